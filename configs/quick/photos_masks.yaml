# Adds masks to a run of photos.yaml. Add DATASETS.TRAIN and DATASETS.TEST, with masks.
_BASE_: photos.yaml
MODEL:
  MASK_ON: True
  WEIGHTS: output/photos/model_final.pth
RECANT:
  SOLVER:
    EPOCHS: 10.0
    MASK_LR_FACTOR: 50.0  # the head is new, and the rest is trained already
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.0001
OUTPUT_DIR: output/photos_masks
