"""Finding, reading, writing and loading checkpoints. docs/training.md describes the format."""

from .loading import (
    ENCODER_PREFIXES,
    MASK_HEAD_PREFIX,
    build_empty_model,
    build_model_from_checkpoint,
    load_checkpoint_weights,
    load_weights,
)
from .paths import (
    BEST_CHECKPOINT_NAME,
    FINAL_CHECKPOINT_NAME,
    LAST_CHECKPOINT_NAME,
    STARTER_PATH,
    STARTER_PATHS,
    TRAINABLE_WEIGHTS_NAME,
    find_checkpoint,
)
from .storage import (
    FORMAT,
    Checkpoint,
    get_checkpoint_config,
    get_ignored_settings,
    has_checkpoint_config,
    read_checkpoint,
    save_checkpoint,
)
from .trainable import save_trainable_weights

__all__ = [
    "BEST_CHECKPOINT_NAME",
    "ENCODER_PREFIXES",
    "FINAL_CHECKPOINT_NAME",
    "FORMAT",
    "LAST_CHECKPOINT_NAME",
    "MASK_HEAD_PREFIX",
    "STARTER_PATH",
    "STARTER_PATHS",
    "TRAINABLE_WEIGHTS_NAME",
    "Checkpoint",
    "build_empty_model",
    "build_model_from_checkpoint",
    "find_checkpoint",
    "get_checkpoint_config",
    "get_ignored_settings",
    "has_checkpoint_config",
    "load_checkpoint_weights",
    "load_weights",
    "read_checkpoint",
    "save_checkpoint",
    "save_trainable_weights",
]
