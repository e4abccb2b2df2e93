"""From a model's name to its checkpoint file."""

import os
import re
from pathlib import Path

from ..errors import RecantError, format_truncated_list
from ..modeling.pretrained import resolve_model_directory

FINAL_CHECKPOINT_NAME = "model_final.pth"
BEST_CHECKPOINT_NAME = "model_best.pth"
LAST_CHECKPOINT_NAME = "last_checkpoint"
TRAINABLE_WEIGHTS_NAME = "model.safetensors"
STARTER_PATHS = {
    name: Path(__file__).parents[1] / f"{name}.safetensors" for name in ("starter", "starter-large")
}
STARTER_PATH = STARTER_PATHS["starter"]
WEIGHTS_SUFFIXES = (".pth", ".pt", ".pkl", ".bin", ".safetensors")


def is_hub_id(name: object) -> bool:
    """Return whether `name` has the form "owner/name" and cannot be a local path."""
    return (
        isinstance(name, str)
        and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII) is not None
        and not name.endswith(WEIGHTS_SUFFIXES)
        and not os.path.exists(name)
    )


def find_checkpoint(name: str | os.PathLike[str]) -> Path:
    """Return the checkpoint file of a model, downloading it if `name` is a Hugging Face id.

    Args:
        name: "starter", "starter-large", a checkpoint file, a run's output directory, a directory
            that holds `model.safetensors`, or a Hugging Face repository id.
    """
    path = STARTER_PATHS.get(name) or Path(name).expanduser()  # type: ignore[arg-type]
    if path.is_dir():
        for file_name in (FINAL_CHECKPOINT_NAME, TRAINABLE_WEIGHTS_NAME):
            if (path / file_name).is_file():
                return path / file_name
        others = format_truncated_list(sorted(file.name for file in path.glob("*.pth")))
        hint = f"Name one of its checkpoints: {others}." if others else "It holds no checkpoint."
        raise RecantError(f"{path} has no {FINAL_CHECKPOINT_NAME}. {hint}")
    if path.exists():
        return path
    hint = (
        "Give a run's output directory, a checkpoint, a Hugging Face repository id, 'starter' or "
        "'starter-large'."
    )
    # "output/run" is a mistyped path if the directory "output" holds runs, or is the default.
    has_local_runs = str(path.parent) == "output" or any(path.parent.glob("*/config.yaml"))
    if is_hub_id(name) and not has_local_runs:
        try:
            directory = resolve_model_directory(str(name), TRAINABLE_WEIGHTS_NAME)
            return directory / TRAINABLE_WEIGHTS_NAME
        except RecantError as error:
            hint = str(error)
    raise RecantError(f"There is no model at {name}. {hint}")
