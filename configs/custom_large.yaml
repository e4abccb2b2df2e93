# Fine-tunes starter-large, whose architecture it adopts. Add DATASETS.TRAIN and DATASETS.TEST.
_BASE_: custom.yaml
MODEL:
  WEIGHTS: starter-large
RECANT:
  REGIONS:
    PRETRAINED: google/siglip2-base-patch16-224
  LOSS:
    RANKING: 1.0
    COUNT: 2.0
  SOLVER:
    EPOCHS: 3.0
    LEAST_STEPS: 300
SOLVER:
  BASE_LR: 0.0005
  WARMUP_ITERS: 30
OUTPUT_DIR: output/custom_large
