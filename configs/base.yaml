# Detectron2's own keys, for the paper's model and recipe. The RECANT keys default to the paper's.
VERSION: 2
MODEL:
  META_ARCHITECTURE: RECANTFormer
  # DETR's ResNet-50, which differs from Detectron2's default in all of these.
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  BACKBONE:
    NAME: build_resnet_backbone
    FREEZE_AT: 2
  RESNETS:
    DEPTH: 50
    STRIDE_IN_1X1: False
    OUT_FEATURES: [res2, res3, res4, res5]
INPUT:
  FORMAT: RGB
  RANDOM_FLIP: none  # a flip makes "left" wrong
  MASK_FORMAT: bitmask
DATALOADER:
  FILTER_EMPTY_ANNOTATIONS: False  # empty annotations are the no-target expressions
SOLVER:
  IMS_PER_BATCH: 64  # image-expression pairs. TransVG's value; the paper gives none
  BASE_LR: 0.0001
  WEIGHT_DECAY: 0.0001
  WEIGHT_DECAY_NORM: null  # normalization layers use WEIGHT_DECAY too, as in DETR and TransVG
  MAX_ITER: 0  # from RECANT.SOLVER.EPOCHS
  STEPS: []  # from RECANT.SOLVER.DROP_EPOCHS
  WARMUP_ITERS: 0
  CLIP_GRADIENTS:
    CLIP_TYPE: norm  # the global norm of all gradients, if ENABLED
