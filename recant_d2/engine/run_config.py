"""Resolving a config for training or for evaluation."""

import logging
import secrets

from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer
from detectron2.utils import comm

from ..checkpoint import Checkpoint, get_checkpoint_config, has_checkpoint_config, read_checkpoint
from ..config.compatibility import (
    adopt_architecture,
    adopt_encoder_sources,
    adopt_values,
    inherit_defaults,
)
from ..config.loading import build_default_config, expand_user_paths
from ..config.nodes import clone_mutable, flatten_config, get_origin
from ..config.validation import (
    describe_invalid_values,
    describe_unsupported_keys,
)
from ..errors import RecantError
from ..modeling.encoders.bert import build_vocabulary
from ..utils.devices import resolve_config_device
from .output_directory import OutputDirectory
from .preflight import raise_problems
from .proposal_config import resolve_proposal_config
from .resume import read_last_checkpoint, reset_ignored_settings
from .run_data import RunData
from .solver import resolve_schedule

logger = logging.getLogger(__name__)

# In evaluation, these select the model's classes and must be the checkpoint's.
MODEL_CLASS_KEYS = (
    *("MODEL.META_ARCHITECTURE", "RECANT.TOKENS.SOURCE", "RECANT.VISION.FROZEN"),
    *("RECANT.VISION.NAME", "RECANT.TEXT.NAME", "RECANT.PROPOSALS."),
)
# These are the checkpoint's unless an override sets them. So are a host's keys under MODEL.
PREPROCESSING_KEYS = (
    *("MODEL.MASK_ON", "RECANT.DATA.LONG_SIDE", "RECANT.TEXT.MAX_TOKENS", "RECANT.TOKENS.COUNT"),
    *("MODEL.BACKBONE.FREEZE_AT", "RECANT.TEXT.FROZEN", "DATASETS.TRAIN"),
)
# These are the checkpoint's unless the config file or an override sets them.
EVALUATION_KEYS = (
    *("RECANT.THRESHOLD", "RECANT.PRECISION", "RECANT.COCO_AP", "TEST.DETECTIONS_PER_IMAGE"),
)


def prepare_config(cfg: CfgNode) -> CfgNode:
    """Return a copy of `cfg` in which the keys that depend on DATASETS.TRAIN are filled in.

    `Trainer` does this itself. Another trainer needs it before it builds the model, for
    RECANT.TEXT.WORDS, SOLVER.MAX_ITER, SOLVER.STEPS and the architecture of MODEL.WEIGHTS.
    """
    checkpoint = read_checkpoint(cfg.MODEL.WEIGHTS, lazy=True) if cfg.MODEL.WEIGHTS else None
    resolved = _clone_for_this_machine(cfg)
    raise_problems(describe_invalid_values(resolved))
    if checkpoint and has_checkpoint_config(checkpoint):
        adopt_architecture(resolved, get_checkpoint_config(checkpoint), checkpoint["path"])
    data = RunData(resolved)
    _fill_from_data(resolved, data, checkpoint, len(data.source_records))
    if cfg.is_frozen():
        resolved.freeze()
    return resolved


def resolve_training_config(
    cfg: CfgNode, checkpoint: Checkpoint | None, is_resumed: bool, overridden_methods: set[str]
) -> tuple[CfgNode, RunData]:
    """Validate a copy of `cfg`, load its datasets, and fill in the keys that it leaves open.

    Args:
        cfg: not modified.
        checkpoint: the last checkpoint of the run, or MODEL.WEIGHTS, or None.
        is_resumed: whether `checkpoint` is the run's own.
        overridden_methods: see `describe_unsupported_keys`.
    """
    cfg = _clone_for_this_machine(cfg)
    if checkpoint and has_checkpoint_config(checkpoint):
        stored = get_checkpoint_config(checkpoint)
        if is_resumed:
            reset_ignored_settings(cfg, checkpoint)
            cfg.SEED = stored.SEED if cfg.SEED < 0 else cfg.SEED
        if is_resumed and not stored.MODEL.WEIGHTS:
            adopt_encoder_sources(cfg, stored)
        else:  # a fine-tuning run takes its architecture from the weights, also when it resumes
            adopt_architecture(cfg, stored, checkpoint["path"])
    raise_problems(describe_invalid_values(cfg), describe_unsupported_keys(cfg, overridden_methods))
    cfg = DefaultTrainer.auto_scale_workers(cfg, comm.get_world_size())
    if (world_size := comm.get_world_size()) > cfg.SOLVER.IMS_PER_BATCH:
        raise RecantError(f"SOLVER.IMS_PER_BATCH must be at least the {world_size} processes.")
    if cfg.SEED < 0:
        cfg.SEED = comm.all_gather(secrets.randbelow(2**31))[0]
    data = RunData(cfg)
    if not data.train_records and (
        "build_train_loader" not in overridden_methods or cfg.SOLVER.MAX_ITER <= 0
    ):
        raise RecantError("DATASETS.TRAIN is empty. Name a dataset.")
    _fill_from_data(cfg, data, checkpoint, len(data.train_records))
    return cfg, data


def resolve_evaluation_config(cfg: CfgNode, resume: bool = False) -> CfgNode:
    """Return the config for `--eval-only`: `cfg` with a checkpoint's model and preprocessing.

    Args:
        cfg: from `load_config`. An override that the weights contradict raises `RecantError`.
        resume: prefer the run in OUTPUT_DIR even to an overridden MODEL.WEIGHTS.

    Returns:
        A copy whose MODEL.WEIGHTS is the checkpoint's file.
    """
    cfg = _clone_for_this_machine(cfg)
    checkpoint = _select_checkpoint(cfg, resume)
    path, overridden_keys = checkpoint["path"], get_origin(cfg).overridden_keys
    cfg.MODEL.WEIGHTS = str(path)
    if has_checkpoint_config(checkpoint):
        stored = get_checkpoint_config(checkpoint)
        reset_ignored_settings(cfg, checkpoint)
        values = dict(flatten_config(stored))
        adopt_values(cfg, {k: v for k, v in values.items() if k.startswith(MODEL_CLASS_KEYS)}, path)
        keys = [key for key in PREPROCESSING_KEYS if key not in overridden_keys]
        known_keys = {*dict(flatten_config(build_default_config())), *overridden_keys}
        keys += [k for k in values if k.startswith("MODEL.") and k not in known_keys]
        adopt_values(cfg, {key: values[key] for key in keys}, path)
        inherit_defaults(cfg, stored, EVALUATION_KEYS)
        adopt_architecture(cfg, stored, path)
    return cfg


def _select_checkpoint(cfg: CfgNode, resume: bool) -> Checkpoint:
    weights = cfg.MODEL.WEIGHTS
    if weights and not resume and "MODEL.WEIGHTS" in get_origin(cfg).overridden_keys:
        return read_checkpoint(weights, lazy=True)
    last = read_last_checkpoint(OutputDirectory(cfg.OUTPUT_DIR))
    # A fine-tuning config file names the weights that the run started from, not its result.
    if last and (resume or not weights or weights == get_checkpoint_config(last).MODEL.WEIGHTS):
        return last
    if not weights:
        raise RecantError(f"{cfg.OUTPUT_DIR} holds no run to evaluate. Set MODEL.WEIGHTS.")
    return read_checkpoint(weights, lazy=True)


def _clone_for_this_machine(cfg: CfgNode) -> CfgNode:
    cfg = clone_mutable(cfg)
    expand_user_paths(cfg)
    cfg.MODEL.DEVICE = resolve_config_device(cfg.MODEL.DEVICE)
    return cfg


def _fill_from_data(
    cfg: CfgNode, data: RunData, checkpoint: Checkpoint | None, sample_count: int
) -> None:
    resolve_proposal_config(cfg, data.source_records, has_weights=checkpoint is not None)
    token_count = cfg.RECANT.TOKENS.COUNT
    if count := sum(len(record["annotations"]) > token_count for record in data.source_records):
        logger.info(f"{count:,} expressions have more targets than the {token_count} tokens.")
    resolve_schedule(cfg, sample_count)
    text = cfg.RECANT.TEXT
    if not (text.PRETRAINED or text.WORDS or (checkpoint and has_checkpoint_config(checkpoint))):
        text.WORDS = build_vocabulary(record["expression"] for record in data.train_records)
