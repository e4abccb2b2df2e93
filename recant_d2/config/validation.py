"""Finding values that are out of range, and Detectron2 keys that the trainer would ignore."""

from collections.abc import Collection, Iterator
from functools import cache
from typing import Any

from detectron2.config import CfgNode, get_cfg

from .loading import MAIN_BRANCH_DEFAULTS, load_config, shipped_config
from .nodes import flatten_config, get_value, values_equal

MINIMUM_VALUES = {
    "DATALOADER.NUM_WORKERS": 0,
    "RECANT.DATA.EXPRESSIONS_PER_PHOTO": 1,
    "RECANT.DATA.LONG_SIDE": 1,
    "RECANT.DATA.SWAPPED_NEGATIVES": 0,
    "RECANT.FUSION.LAYERS": 1,
    "RECANT.PROPOSALS.MAX_ITER": 0,
    "RECANT.PROPOSALS.PATCHES": 0,
    "RECANT.SOLVER.ACCUMULATE": 1,
    "RECANT.SOLVER.EPOCHS": 0,
    "RECANT.SOLVER.KEEP_CHECKPOINTS": 1,
    "RECANT.SOLVER.LEAST_STEPS": 1,
    "RECANT.TOKENS.COUNT": 1,
    "SOLVER.BASE_LR": 0,
    "SOLVER.BIAS_LR_FACTOR": 0,
    "SOLVER.IMS_PER_BATCH": 1,
    "SOLVER.REFERENCE_WORLD_SIZE": 0,
    "SOLVER.WEIGHT_DECAY": 0,
    "TEST.DETECTIONS_PER_IMAGE": 1,
}
DATA_DEPENDENT_KEYS = (
    "RECANT.DATA.LONG_SIDE",
    "RECANT.TOKENS.COUNT",
)  # 0 is resolved from the data
CLIP_TYPES = ("norm", "full_model", "value")

# Detectron2's keys that the model, the loaders or the trainer read.
SUPPORTED_KEY_PREFIXES = (
    *("CUDNN_BENCHMARK", "OUTPUT_DIR", "SEED", "VERSION", "INPUT.FORMAT"),
    *("DATALOADER.ASPECT_RATIO_GROUPING", "DATALOADER.NUM_WORKERS"),
    *("DATASETS.TEST", "DATASETS.TRAIN"),
    *("MODEL.BACKBONE.", "MODEL.FPN.", "MODEL.RESNETS.", "MODEL.PIXEL_"),
    *("MODEL.DEVICE", "MODEL.MASK_ON", "MODEL.META_ARCHITECTURE", "MODEL.WEIGHTS"),
    *("SOLVER.BASE_LR", "SOLVER.BIAS_LR_FACTOR", "SOLVER.WEIGHT_DECAY", "SOLVER.CLIP_GRADIENTS."),
    *("SOLVER.CHECKPOINT_PERIOD", "SOLVER.IMS_PER_BATCH", "SOLVER.REFERENCE_WORLD_SIZE"),
    *("SOLVER.GAMMA", "SOLVER.LR_SCHEDULER_NAME", "SOLVER.MAX_ITER", "SOLVER.NUM_DECAYS"),
    *("SOLVER.RESCALE_INTERVAL", "SOLVER.STEPS", "SOLVER.WARMUP_"),
    *("TEST.DETECTIONS_PER_IMAGE", "TEST.EVAL_PERIOD", "TEST.EXPECTED_RESULTS"),
)
# For the other keys, by the first matching prefix: the `Trainer` method whose override could read
# the key, and the alternative.
UNSUPPORTED_KEYS = {
    "SOLVER.AMP.": ("run_step", "Use RECANT.PRECISION bf16 or fp16."),
    "FLOAT32_PRECISION": ("run_step", "Use RECANT.PRECISION."),
    "SOLVER.": ("build_optimizer", "Use RECANT.SOLVER.OPTIMIZER, which is adamw or muon."),
    "INPUT.CROP.": ("build_train_loader", "Use RECANT.AUGMENT.CROP."),
    "INPUT.RANDOM_FLIP": ("build_train_loader", 'A flip makes "left" wrong: see RECANT.AUGMENT.'),
    "INPUT.MASK_FORMAT": ("build_train_loader", "With MODEL.MASK_ON, every format is read."),
    "INPUT.MIN_SIZE_TEST": ("build_test_loader", "Use RECANT.DATA.LONG_SIDE."),
    "INPUT.MAX_SIZE_TEST": ("build_test_loader", "Use RECANT.DATA.LONG_SIDE."),
    "INPUT.": ("build_train_loader", "Use RECANT.DATA.LONG_SIDE and RECANT.AUGMENT.SHRINK_STEPS."),
    "DATALOADER.FILTER_EMPTY_ANNOTATIONS": (
        "build_train_loader",
        "Empty annotations are the no-target samples: remove them from DATASETS.TRAIN instead.",
    ),
    "DATALOADER.": (
        "build_train_loader",
        "Use RECANT.DATA.EXPRESSIONS_PER_PHOTO, or repeat a dataset in DATASETS.TRAIN.",
    ),
    "DATASETS.": ("build_train_loader", "Use RECANT.PROPOSALS.DETECTOR."),
    "TEST.AUG.": ("test", 'Use RECANT.DATA.LONG_SIDE for the scale. A flip makes "left" wrong.'),
    "TEST.PRECISE_BN.": ("build_hooks", "Use MODEL.RESNETS.NORM FrozenBN or GN."),
    "TEST.": ("build_evaluator", "RECANT.THRESHOLD and RECANT.COCO_AP configure the evaluator."),
    "MODEL.ROI_HEADS.SCORE_THRESH_TEST": ("build_model", "Use RECANT.THRESHOLD."),
    "MODEL.RETINANET.SCORE_THRESH_TEST": ("build_model", "Use RECANT.THRESHOLD."),
    "MODEL.": ("build_model", "Use RECANT.TOKENS, or RECANT.PROPOSALS.DETECTOR for a detector."),
    "": ("build_hooks", "Override Trainer.build_hooks, or run `recant report` on the predictions."),
}


def describe_invalid_values(cfg: CfgNode) -> Iterator[str]:
    """Yield a message for each value of `cfg` that is out of range."""
    for key, minimum in MINIMUM_VALUES.items():
        value = get_value(cfg, key)
        if not value >= minimum and not (value == 0 and key in DATA_DEPENDENT_KEYS):
            yield f"{key} is {value}. Set it to {minimum} or more."
    if not 0 <= (threshold := cfg.RECANT.THRESHOLD) <= 1:
        yield f"RECANT.THRESHOLD is {threshold}. Set it from 0 to 1."
    if not 0 <= (fraction := cfg.RECANT.DATA.CALIBRATION_SHARE) < 1:
        yield f"RECANT.DATA.CALIBRATION_SHARE is {fraction}. Set it from 0 to under 1."
    solver, clip = cfg.SOLVER, cfg.SOLVER.CLIP_GRADIENTS
    if clip.CLIP_TYPE not in CLIP_TYPES:
        yield f"SOLVER.CLIP_GRADIENTS.CLIP_TYPE is {clip.CLIP_TYPE!r}. Use norm or value."
    for name in ("CLIP_VALUE", "NORM_TYPE"):
        if clip.ENABLED and not clip[name] > 0:
            yield f"SOLVER.CLIP_GRADIENTS.{name} is {clip[name]}. Set it above 0."
    if solver.IMS_PER_BATCH % (solver.REFERENCE_WORLD_SIZE or 1):
        yield "SOLVER.IMS_PER_BATCH must be a multiple of SOLVER.REFERENCE_WORLD_SIZE."
    for entry in cfg.TEST.EXPECTED_RESULTS:
        if not isinstance(entry, list | tuple) or len(entry) != 4 or len(cfg.DATASETS.TEST) != 1:
            yield (
                "TEST.EXPECTED_RESULTS needs exactly one dataset in DATASETS.TEST, and entries "
                f'like ["grec", "Pr", 70.0, 1.0]: task, metric, value, tolerance. Got {entry!r}.'
            )


def describe_unsupported_keys(
    cfg: CfgNode, overridden_methods: Collection[str] = ()
) -> Iterator[str]:
    """Yield a message for each Detectron2 key that is set in `cfg` but would have no effect.

    Args:
        cfg: the config.
        overridden_methods: the `Trainer` methods that a subclass overrides. Their keys are allowed.
    """
    values = dict(flatten_config(cfg))
    for key, default in get_unsupported_defaults().items():
        if values_equal(values.get(key, default), default):
            continue
        method, hint = next(v for prefix, v in UNSUPPORTED_KEYS.items() if key.startswith(prefix))
        if key.startswith(SUPPORTED_KEY_PREFIXES):
            method, hint = "build_lr_scheduler", "It needs Detectron2's main branch."
        if method not in overridden_methods:
            yield f"{key} {values[key]!r} has no effect here: leave it at {default!r}. {hint}"


@cache
def get_unsupported_defaults() -> dict[str, Any]:
    """Return each Detectron2 key that nothing reads, with its value in `base.yaml`."""
    installed = dict(flatten_config(get_cfg()))
    defaults = MAIN_BRANCH_DEFAULTS | dict(flatten_config(load_config(shipped_config("base.yaml"))))
    return {
        key: value
        for key, value in defaults.items()
        if not key.startswith("RECANT.")
        and not (key in installed and key.startswith(SUPPORTED_KEY_PREFIXES))
    }
