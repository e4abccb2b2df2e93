# The shapes model with a mask head, trained together from the start.
_BASE_: shapes.yaml
MODEL:
  MASK_ON: True
OUTPUT_DIR: output/shapes_masks
