# starter-large's recipe on gRefCOCO, which has its own no-target and many-target expressions.
_BASE_: starter_large.yaml
DATASETS:
  TRAIN: [recant_grefcoco_train]
  TEST: [recant_grefcoco_val, recant_grefcoco_testA, recant_grefcoco_testB]
RECANT:
  DATA:
    CALIBRATION_SHARE: 0.02
    SWAPPED_NEGATIVES: 0.25
  VISION:
    PRETRAINED: weights/detr-r50-unc.pth  # DETR, trained without the test images
  SOLVER:
    EPOCHS: 12.0
DATALOADER:
  NUM_WORKERS: 4
OUTPUT_DIR: output/grec_r50_regions
