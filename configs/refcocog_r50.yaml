# Classic REC on RefCOCOg, in Google's partition.
_BASE_: refcoco_r50.yaml
DATASETS:
  TRAIN: [recant_refcocog_google_train]
  TEST: [recant_refcocog_google_val]
RECANT:
  VISION:
    PRETRAINED: weights/detr-r50-gref.pth  # DETR, trained without the test images
OUTPUT_DIR: output/refcocog_r50
