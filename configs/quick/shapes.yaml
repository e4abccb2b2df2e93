# A small model, trained from scratch on generated scenes. It downloads nothing.
_BASE_: ../base.yaml
DATASETS:
  TRAIN: [recant_shapes_train]
  TEST: [recant_shapes_val]
MODEL:
  BACKBONE:
    NAME: build_recant_small_backbone
RECANT:
  DATA:
    LONG_SIDE: 128
  AUGMENT:
    SHRINK_STEPS: 0
    COLOUR_JITTER: 0.0
  VISION:
    PRETRAINED: ""
    WIDTH: 64
    LAYERS: 0
  TEXT:
    PRETRAINED: ""
    MAX_TOKENS: 128  # an out-of-vocabulary word is split into characters
  TOKENS:
    SOURCE: selected
    COUNT: 8
    SELECT_AFTER: 1
  FUSION:
    WIDTH: 64
    LAYERS: 4
    HEADS: 4
    FEEDFORWARD: 128
    DROPOUT: 0.0
    PRE_NORM: True
    VISUAL_TOKENS: False
    MODULATE: True
    ADD_POSITIONS: True
  MASKS:
    WIDTH: 32
    BOX_PRIOR: True
  LOSS:
    VALIDITY: 2.0
    EVERY_LAYER: True
  SOLVER:
    OPTIMIZER: muon
    EPOCHS: 1.0
    STREAM_LR_FACTOR: 1.0
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  IMS_PER_BATCH: 64
  BASE_LR: 0.01
  WEIGHT_DECAY: 0.01
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 100
  CLIP_GRADIENTS:
    ENABLED: True
SEED: 0
OUTPUT_DIR: output/shapes
