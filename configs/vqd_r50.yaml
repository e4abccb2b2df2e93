# VQD. No DETR is published that was trained without its test images, so this starts from the stock one.
_BASE_: base.yaml
DATASETS:
  TRAIN: [recant_vqd_train]
  TEST: [recant_vqd_val]
RECANT:
  TOKENS:
    COUNT: 10
  SOLVER:
    EPOCHS: 40.0
OUTPUT_DIR: output/vqd_r50
