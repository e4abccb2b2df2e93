# The paper's model and recipe on gRefCOCO.
_BASE_: base.yaml
DATASETS:
  TRAIN: [recant_grefcoco_train]
  TEST: [recant_grefcoco_val, recant_grefcoco_testA, recant_grefcoco_testB]
RECANT:
  VISION:
    PRETRAINED: weights/detr-r50-unc.pth  # DETR, trained without the test images
  TOKENS:
    COUNT: 5
  DATA:
    EXPRESSIONS_PER_PHOTO: 4  # the project's choice, for speed: 1 gives the paper's sampling
  SOLVER:
    EPOCHS: 90.0
TEST:
  EVAL_PERIOD: 16355  # five epochs
OUTPUT_DIR: output/grec_r50
