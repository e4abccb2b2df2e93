# Ref-ZOM. No DETR is published that was trained without its test images, so this starts from the stock one.
_BASE_: base.yaml
DATASETS:
  TRAIN: [recant_refzom_train]
  TEST: [recant_refzom_test]
RECANT:
  TOKENS:
    COUNT: 10
OUTPUT_DIR: output/refzom_r50
