# Trains on natural images on a CPU. Add DATASETS.TRAIN and DATASETS.TEST.
_BASE_: ../custom.yaml
SEED: 0
OUTPUT_DIR: output/photos
