# RECANTFormer+: the gRefCOCO box model, fine-tuned for boxes and masks together.
# The paper gives no schedule for this. It is that of DETR's mask head.
_BASE_: grec_r50.yaml
MODEL:
  MASK_ON: True
  WEIGHTS: output/grec_r50/model_final.pth  # "" trains both from the start
RECANT:
  SOLVER:
    EPOCHS: 25.0
    DROP_EPOCHS: [15]
OUTPUT_DIR: output/gres_r50
