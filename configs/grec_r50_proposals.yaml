# Beyond the paper: proposed tokens at full scale. DETR is frozen, and BERT is trained.
_BASE_: grec_r50.yaml
RECANT:
  DATA:
    CALIBRATION_SHARE: 0.02
  VISION:
    FROZEN: True
  TOKENS:
    SOURCE: proposed
    COUNT: 32
  FUSION:
    PRE_NORM: True
    GEOMETRY: True
  MASKS:
    BOX_PRIOR: True
  LOSS:
    EVERY_LAYER: True
  SOLVER:
    EPOCHS: 15.0
SOLVER:
  BASE_LR: 0.0002
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 1000
  CLIP_GRADIENTS:
    ENABLED: True
OUTPUT_DIR: output/grec_r50_proposals
