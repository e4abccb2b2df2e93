# The recipe for objects that COCO lacks. It trains a detector on the boxes that `recant generate`
# stores in the dataset, then a fusion encoder over its proposals. Add DATASETS.TRAIN.
_BASE_: custom.yaml
RECANT:
  DATA:
    LONG_SIDE: 0  # the detector does its own resizing
  PROPOSALS:
    TRAIN: True
  TOKENS:
    COUNT: 0  # from the number of objects in an image
    FEATURE_DROPOUT: 0.0
    NOISE: 1.5
    RANK_FEATURES: True
    RANK_PROBABILITIES: True
  FUSION:
    COUNT_HEAD: True
    GEOMETRY: False  # it reads the boxes without noise, which lets the model memorize them
  LOSS:
    # The validity loss alone favors the expressions with many targets, whose labels are noisiest.
    RANKING: 5.0
    COUNT: 4.0
  SOLVER:
    EPOCHS: 2.5
SOLVER:
  WEIGHT_DECAY: 0.15
SEED: 0
OUTPUT_DIR: output/custom_objects
