# Classic REC on RefCOCO. The figure to read is top1.
_BASE_: base.yaml
DATASETS:
  TRAIN: [recant_refcoco_train]
  TEST: [recant_refcoco_val, recant_refcoco_testA, recant_refcoco_testB]
RECANT:
  VISION:
    PRETRAINED: weights/detr-r50-unc.pth  # DETR, trained without the test images
  TOKENS:
    COUNT: 1
  AUGMENT:
    CROP: True
  SOLVER:
    EPOCHS: 180.0
OUTPUT_DIR: output/refcoco_r50
