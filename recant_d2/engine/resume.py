"""Exact resume: finding the last checkpoint, verifying the run, and restoring the schedule."""

import warnings
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver import LRMultiplier

from ..checkpoint import (
    LAST_CHECKPOINT_NAME,
    Checkpoint,
    get_checkpoint_config,
    get_ignored_settings,
    read_checkpoint,
)
from ..config.compatibility import find_differences
from ..config.nodes import flatten_config, get_value, set_value, values_equal
from ..errors import RecantError, format_truncated_list
from .output_directory import OutputDirectory
from .run_data import RunData

IMMUTABLE_KEY_PREFIXES = (
    *("MODEL.", "RECANT.", "SOLVER.", "INPUT.", "SEED"),
    "DATALOADER.ASPECT_RATIO_GROUPING",
)
# These set the run's location, length, execution or reporting.
MUTABLE_KEYS = (
    *("MODEL.DEVICE", "MODEL.WEIGHTS", "RECANT.DATA.IMAGES"),
    *("RECANT.SOLVER.DROP_EPOCHS", "RECANT.SOLVER.EPOCHS", "RECANT.SOLVER.LEAST_STEPS"),
    *("SOLVER.MAX_ITER", "SOLVER.STEPS", "SOLVER.WARMUP_ITERS", "SOLVER.REFERENCE_WORLD_SIZE"),
    *("RECANT.COMPILE", "RECANT.PRECISION", "RECANT.SOLVER.ACCUMULATE"),
    *("RECANT.COCO_AP", "RECANT.THRESHOLD"),
    *("RECANT.SOLVER.KEEP_CHECKPOINTS", "SOLVER.CHECKPOINT_PERIOD"),
)


def read_last_checkpoint(directory: OutputDirectory) -> Checkpoint | None:
    """Read the last checkpoint of `directory`. If it is damaged, the error names an intact one."""
    if (last_path := directory.get_last_checkpoint()) is None:
        return None
    try:
        return read_checkpoint(last_path)
    except RecantError as error:
        message = str(error)
    for path in reversed(directory.list_resumable_checkpoints()):
        try:
            iteration = read_checkpoint(path)["iteration"]
        except (RecantError, KeyError):
            continue
        message += (
            f" {path} (iteration {iteration}) is intact. To use it, run: "
            f"echo {path.name} > {directory.path / LAST_CHECKPOINT_NAME}"
        )
        break
    raise RecantError(message)


def reset_ignored_settings(cfg: CfgNode, checkpoint: Checkpoint) -> None:
    """Keep ignoring, in place, the settings of `cfg` that had no effect when the run began."""
    if ignored_settings := get_ignored_settings(checkpoint):
        values = dict(flatten_config(cfg))
        stored = get_checkpoint_config(checkpoint)
        for key, value in ignored_settings.items():
            if key in values and values_equal(values[key], value):
                set_value(cfg, key, get_value(stored, key))


def check_resume_compatibility(cfg: CfgNode, data: RunData, checkpoint: Checkpoint) -> None:
    """Raise `RecantError` unless `cfg` and `data` continue the run that wrote `checkpoint`."""
    path = checkpoint["path"]
    hint = f"To start a new run from its weights, use MODEL.WEIGHTS {path} and a new OUTPUT_DIR."
    if "optimizer" not in checkpoint or "data" not in checkpoint:
        raise RecantError(
            f"{path.parent} already holds a run, but {path.name} has no training state to resume "
            f"from. {hint}"
        )
    immutable = {
        key: value
        for key, value in flatten_config(get_checkpoint_config(checkpoint))
        if key.startswith(IMMUTABLE_KEY_PREFIXES) and key not in MUTABLE_KEYS
    }
    changes = [
        f"{key} was {value!r:.60}" for key, value in find_differences(cfg, immutable).items()
    ]
    if checkpoint["data"] != data.compute_fingerprint(checkpoint["format"]):
        changes.append("the training data was different")
    if changes:
        raise RecantError(
            f"{path.parent} already holds a run. Resuming needs its original settings and data, "
            f"but {format_truncated_list(changes)}. Use --config-file "
            f"{path.with_name('config.yaml')}. {hint}"
        )
    if (completed := checkpoint["iteration"] + 1) > cfg.SOLVER.MAX_ITER:
        raise RecantError(
            f"SOLVER.MAX_ITER is {cfg.SOLVER.MAX_ITER}, but {path} has completed {completed} "
            f"iterations. Set it to {completed} to finish the run there, or higher to continue."
        )


def restore_optimizer(
    optimizer: torch.optim.Optimizer, scheduler: Any, state: dict[str, Any], iteration: int
) -> None:
    """Load `state` into a new `optimizer`, with the learning rates of `scheduler` at `iteration`.

    The rates come from the current schedule, not from `state`, because the run's length can change.
    """
    if isinstance(scheduler, LRMultiplier):
        scheduler.last_epoch = iteration
        learning_rates = scheduler.get_lr()
    else:
        with warnings.catch_warnings(action="ignore"):  # about stepping before the optimizer
            for _ in range(iteration - scheduler.last_epoch):
                scheduler.step()
        learning_rates = [group["lr"] for group in optimizer.param_groups]
    try:
        optimizer.load_state_dict(state)
    except (ValueError, KeyError) as error:
        raise RecantError(
            f"The checkpoint's optimizer state does not fit this optimizer ({error}). Resume with "
            "the same `build_optimizer`."
        ) from None
    for group, learning_rate in zip(optimizer.param_groups, learning_rates, strict=True):
        group["lr"] = learning_rate
