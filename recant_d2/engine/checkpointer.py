"""The trainer's checkpointer."""

import logging
from collections.abc import Callable
from fnmatch import fnmatch
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm
from fvcore.common.checkpoint import Checkpointer

from ..checkpoint import (
    FINAL_CHECKPOINT_NAME,
    load_checkpoint_weights,
    read_checkpoint,
    save_checkpoint,
)
from ..modeling import RECANTFormer
from .output_directory import PERIODIC_CHECKPOINT_PATTERN, OutputDirectory

logger = logging.getLogger(__name__)


class RunCheckpointer(Checkpointer):
    """fvcore's `Checkpointer`, with atomic, self-contained files and strict loading.

    Detectron2's hooks, such as `BestCheckpointer`, accept it.

    Args:
        model: not wrapped.
        cfg: stored in every checkpoint. It gives OUTPUT_DIR and the number of files to keep.
        get_training_state: returns the entries that resuming needs.
    """

    def __init__(
        self, model: RECANTFormer, cfg: CfgNode, get_training_state: Callable[[], dict[str, Any]]
    ) -> None:
        super().__init__(model, cfg.OUTPUT_DIR, save_to_disk=comm.is_main_process())
        self._cfg, self._get_training_state = cfg, get_training_state

    def save(self, name: str, **kwargs: Any) -> None:
        """Write `name`.pth on the main process, with `kwargs` as additional entries.

        Only `model_NNNNNNN` and `model_final` get the training state and move `last_checkpoint`.
        """
        if not self.save_to_disk:
            return
        directory = OutputDirectory(self.save_dir)
        path = directory.path / f"{name}.pth"
        is_resumable = path.name == FINAL_CHECKPOINT_NAME or fnmatch(
            path.name, PERIODIC_CHECKPOINT_PATTERN
        )
        if is_resumable:
            states = {key: item.state_dict() for key, item in self.checkpointables.items()}
            kwargs = self._get_training_state() | states | kwargs
        save_checkpoint(path, self.model, self._cfg, **kwargs)
        if is_resumable:
            directory.tag_last_checkpoint(path, self._cfg.RECANT.SOLVER.KEEP_CHECKPOINTS)
        logger.info(f"Saved {path}")

    def load(self, path: str, checkpointables: list[str] | None = None) -> dict[str, Any]:
        """Load the weights at `path` and the state of `checkpointables`, by default all of them."""
        if not path:
            return {}
        checkpoint = read_checkpoint(path)
        load_checkpoint_weights(self.model, checkpoint)
        self.load_checkpointables(checkpoint, checkpointables)
        return {key: value for key, value in checkpoint.items() if key != "model"}

    def load_checkpointables(
        self, checkpoint: dict[str, Any], names: list[str] | None = None
    ) -> None:
        """Restore the objects registered with `add_checkpointable`, or those in `names`."""
        for name in self.checkpointables if names is None else names:
            if name in checkpoint:
                self.checkpointables[name].load_state_dict(checkpoint[name])
