# The best recipe for your own data: frozen pretrained encoders, and tokens that DETR proposes.
# Add DATASETS.TRAIN and DATASETS.TEST. For objects unlike COCO's, see docs/own-data.md.
_BASE_: base.yaml
RECANT:
  DATA:
    LONG_SIDE: 640
    CALIBRATION_SHARE: 0.1
  VISION:
    PRETRAINED: facebook/detr-resnet-50
    FROZEN: True
  TEXT:
    PRETRAINED: sentence-transformers/all-MiniLM-L6-v2
    FROZEN: True
  TOKENS:
    SOURCE: proposed
    COUNT: 32
    FEATURE_DROPOUT: 0.5
  FUSION:
    WIDTH: 128
    LAYERS: 3
    HEADS: 4
    FEEDFORWARD: 256
    DROPOUT: 0.0
    PRE_NORM: True
    VISUAL_TOKENS: False
    GEOMETRY: True
  MASKS:
    WIDTH: 128
    BOX_PRIOR: True
  LOSS:
    VALIDITY: 2.0
    EVERY_LAYER: True
  SOLVER:
    OPTIMIZER: muon
    EPOCHS: 5.0
    LEAST_STEPS: 600
DATALOADER:
  NUM_WORKERS: 0  # cached features load faster than a worker could hand them over
SOLVER:
  IMS_PER_BATCH: 64
  BASE_LR: 0.003
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 100
  CLIP_GRADIENTS:
    ENABLED: True
OUTPUT_DIR: output/custom
