# The box model of starter-large: the starter's recipe, with SigLIP 2's region-text similarities.
_BASE_: starter.yaml
RECANT:
  REGIONS:
    PRETRAINED: google/siglip2-base-patch16-224
OUTPUT_DIR: output/starter-large
