"""Writing and reading checkpoint files, and the configs that they store."""

import json
import os
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from safetensors import safe_open

from ..config.loading import dump_config, is_complete_config, parse_config
from ..config.nodes import flatten_config, set_value, values_equal
from ..config.validation import get_unsupported_defaults
from ..errors import RecantError
from ..modeling import RECANTFormer
from ..modeling.encoders.detector import DetectorEncoder
from ..modeling.pretrained import read_weights
from ..utils.file_io import atomic_write
from .digests import compute_digests, compute_tensor_digest
from .paths import find_checkpoint

FORMAT = 2
# Format 1's release ignored these keys, and behaved as if they had these values.
FORMAT_1_EFFECTIVE_VALUES = {
    "DATALOADER.ASPECT_RATIO_GROUPING": False,
    "SOLVER.BIAS_LR_FACTOR": 1.0,
    "SOLVER.CLIP_GRADIENTS.CLIP_TYPE": "norm",
    "SOLVER.CLIP_GRADIENTS.NORM_TYPE": 2.0,
    "SOLVER.REFERENCE_WORLD_SIZE": 0,
    "SOLVER.WEIGHT_DECAY_BIAS": None,
    "SOLVER.WEIGHT_DECAY_NORM": None,
    "TEST.EXPECTED_RESULTS": [],
}

Checkpoint = dict[str, Any]


def save_checkpoint(path: Path, model: RECANTFormer, cfg: CfgNode, **extras: Any) -> None:
    """Atomically write `model`, `cfg` and `extras`, which must be tensors and plain data."""
    content = {
        "format": FORMAT,
        "model": model.state_dict(),
        "config": dump_config(cfg),
        "language_model": model.text.serialize(),
        "proposal_generator": get_proposal_spec(model),
        "digests": compute_digests(model),
    }
    try:
        with atomic_write(path) as file:
            torch.save(content | extras, file)
    except (OSError, RuntimeError) as error:
        raise RecantError(
            f"Could not save {path} ({error.__context__ or error}). Earlier checkpoints are "
            "intact: free some disk space, then continue with --resume."
        ) from None


def get_proposal_spec(model: RECANTFormer) -> dict[str, str] | None:
    """Return the architecture and preprocessing of the detector of RECANT.PROPOSALS, if any."""
    return model.vision.get_proposal_spec() if isinstance(model.vision, DetectorEncoder) else None


def read_checkpoint(name: str | os.PathLike[str], lazy: bool = False) -> Checkpoint:
    """Read a checkpoint, and add its file as "path".

    Args:
        name: anything that `find_checkpoint` accepts.
        lazy: memory-map the tensors and skip their checksums, to read only the metadata.
    """
    path = find_checkpoint(name)
    content = read_weights(path, lazy)
    checkpoint: Checkpoint = content if "model" in content else {"model": content}
    if path.suffix == ".safetensors":
        with safe_open(path, "pt") as file:
            checkpoint |= json.loads((file.metadata() or {}).get("recant", "{}"))
    if checkpoint.get("format", FORMAT) > FORMAT:
        raise RecantError(
            f"{path} has format {checkpoint['format']}, from a newer release of recant-d2. "
            f"This one reads up to {FORMAT}: upgrade it."
        )
    checksum = None if lazy else checkpoint.get("checksum")
    if checksum and checksum != compute_tensor_digest(checkpoint["model"].values()):
        raise RecantError(
            f"{path} is damaged: its weights fail their checksum. Get an intact copy."
        )
    return checkpoint | {"path": path}


def has_checkpoint_config(checkpoint: Checkpoint) -> bool:
    """Return whether `checkpoint` stores its config, or has its run's complete one beside it."""
    if "config" in checkpoint:
        return True
    path = checkpoint["path"].with_name("config.yaml")
    return path.is_file() and is_complete_config(path.read_text("utf-8", "replace"))


def get_checkpoint_config(checkpoint: Checkpoint) -> CfgNode:
    """Return the config in effect when `checkpoint` was trained.

    For a checkpoint that Detectron2 saved, it is the `config.yaml` in the same directory.
    """
    if "config" in checkpoint:
        cfg = parse_config(checkpoint["config"])
        for key, value in _get_effective_values(checkpoint, cfg).items():
            set_value(cfg, key, value)
        return cfg
    path = checkpoint["path"].with_name("config.yaml")
    if not path.is_file() or "RECANT" not in (text := path.read_text("utf-8", "replace")):
        raise RecantError(
            f"{checkpoint['path']} holds no config. Put its run's config.yaml beside it, or set it "
            "as MODEL.WEIGHTS of the config that describes the model."
        )
    return parse_config(text)


def get_ignored_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the settings of a run that began in format 1 which that release did not apply."""
    if checkpoint.get("format") != 1:
        return dict(checkpoint.get("ignored_settings", {}))
    cfg = parse_config(checkpoint["config"])
    values = dict(flatten_config(cfg))
    return {
        key: values[key]
        for key, effective in _get_effective_values(checkpoint, cfg).items()
        if not values_equal(values[key], effective)
    }


def _get_effective_values(checkpoint: Checkpoint, cfg: CfgNode) -> dict[str, Any]:
    if checkpoint.get("format") != 1:
        return {}
    effective = get_unsupported_defaults() | FORMAT_1_EFFECTIVE_VALUES
    effective["TEST.DETECTIONS_PER_IMAGE"] = max(100, cfg.RECANT.TOKENS.COUNT)
    return {key: effective[key] for key, _ in flatten_config(cfg) if key in effective}
