# Classic REC on RefCOCO+.
_BASE_: refcoco_r50.yaml
DATASETS:
  TRAIN: [recant_refcoco+_train]
  TEST: [recant_refcoco+_val, recant_refcoco+_testA, recant_refcoco+_testB]
OUTPUT_DIR: output/refcoco+_r50
