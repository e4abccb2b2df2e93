# The starter's box model. scripts/train_starter.py builds its datasets, trains it and adds masks.
_BASE_: custom.yaml
RECANT:
  DATA:
    CALIBRATION_SHARE: 0.0  # the script calibrates on its own split of the training images
  TOKENS:
    RANK_FEATURES: True
  FUSION:
    COUNT_HEAD: True
  LOSS:
    RANKING: 1.0
    COUNT: 2.0
  SOLVER:
    EPOCHS: 1.5
SOLVER:
  IMS_PER_BATCH: 128
  BASE_LR: 0.002
  WEIGHT_DECAY: 0.1
SEED: 0
OUTPUT_DIR: output/starter
