"""The files of a run. A process killed at any moment leaves every complete file intact."""

import fcntl
import hashlib
import json
import logging
import os
import re
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from detectron2.config import CfgNode

from ..checkpoint import BEST_CHECKPOINT_NAME, FINAL_CHECKPOINT_NAME, LAST_CHECKPOINT_NAME
from ..config.loading import dump_config, is_complete_config
from ..config.nodes import get_origin
from ..errors import RecantError
from ..utils.file_io import PARTIAL_SUFFIX, atomic_write

logger = logging.getLogger(__name__)

PERIODIC_CHECKPOINT_PATTERN = "model_" + "[0-9]" * 7 + ".pth"
TEXT_FILE_NAMES = ("results.json", "results.txt", "metrics.json", "log.txt", LAST_CHECKPOINT_NAME)


class OutputDirectory:
    """The directory at `path`, which is a config's OUTPUT_DIR. It need not exist yet."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.release_lock: Callable[[], object] = lambda: None

    def has_checkpoint(self) -> bool:
        """Return whether a new run here could overwrite a model."""
        return (self.path / LAST_CHECKPOINT_NAME).exists() or any(self.path.glob("model_*.pth"))

    def list_resumable_checkpoints(self) -> list[Path]:
        """Return the periodic and final checkpoints, in the order of training."""
        return [*self._list_periodic_checkpoints(), *self.path.glob(FINAL_CHECKPOINT_NAME)]

    def get_last_checkpoint(self) -> Path | None:
        """Return the checkpoint that `last_checkpoint` names or, without that file, the newest."""
        pointer = self.path / LAST_CHECKPOINT_NAME
        if pointer.is_file() and (name := pointer.read_text("utf-8", "replace").strip()):
            return self.path / name
        return next(reversed(self.list_resumable_checkpoints()), None)

    def tag_last_checkpoint(self, checkpoint: Path, max_to_keep: int) -> None:
        """Make `checkpoint` the one to resume from, then delete the oldest periodic ones."""
        self.write_text(LAST_CHECKPOINT_NAME, checkpoint.name)
        for path in self._list_periodic_checkpoints()[:-max_to_keep]:
            if path != checkpoint:
                path.unlink()

    def list_output_files(self) -> list[Path]:
        """Return the existing files that a run could replace, except the config."""
        names = (*TEXT_FILE_NAMES, BEST_CHECKPOINT_NAME, "inference/*/predictions.jsonl")
        return [path for name in names for path in self.path.glob(name)]

    def write_text(self, name: str, text: str) -> None:
        """Atomically replace the file `name`."""
        with atomic_write(self.path / name) as file:
            file.write(text.encode())

    def write_config(self, cfg: CfgNode) -> None:
        """Write `config.yaml`, unless that file is an input of this run or was written by hand."""
        text, input_files = (
            dump_config(cfg),
            [f for f in get_origin(cfg).files if os.path.exists(f)],
        )
        for name in ("config.yaml", "config.resolved.yaml"):
            path = self.path / name
            if path.exists():
                existing = path.read_text("utf-8", "replace")
                if existing == text:
                    return
                is_generated = is_complete_config(existing) and not re.search(r"(^|\s)# ", existing)
                if not is_generated or any(map(path.samefile, input_files)):
                    logger.info(f"{path} is left unchanged. Each checkpoint stores its config.")
                    continue
            self.write_text(name, text)
            return

    def acquire_lock(self) -> None:
        """Exclude other training processes until `release_lock`, and delete partial files."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path / ".lock", os.O_WRONLY | os.O_CREAT, 0o666)
        except OSError as error:
            raise RecantError(
                f"OUTPUT_DIR {self.path} can't be written ({error.strerror}). Choose another."
            ) from None
        self.release_lock = weakref.finalize(self, os.close, descriptor)
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            self.release_lock()
            raise RecantError(
                f"Another run is training in {self.path}. Choose another OUTPUT_DIR."
            ) from None
        except OSError:
            pass  # some cluster file systems do not support locks
        for partial in self.path.glob(f".*{PARTIAL_SUFFIX}"):
            partial.unlink()

    def truncate_metrics(self, iteration: int) -> None:
        """Remove the lines of `metrics.json` from `iteration` on. A writer has it open."""
        path, size = self.path / "metrics.json", 0
        if not path.exists():
            return
        with suppress(ValueError, LookupError, TypeError):  # a line cut short by a kill
            for line in path.read_bytes().splitlines(keepends=True):
                if json.loads(line)["iteration"] >= iteration or not line.endswith(b"\n"):
                    break
                size += len(line)
        os.truncate(path, size)

    def get_prediction_directory(self, dataset_name: str, all_names: Iterable[str]) -> Path:
        """Return the directory for a test set's predictions, distinct among `all_names`."""
        counts = Counter(_sanitize_name(name).casefold() for name in {dataset_name, *all_names})
        name = _sanitize_name(dataset_name)
        if counts[name.casefold()] > 1 or not name:
            name += f"_{hashlib.sha256(dataset_name.encode()).hexdigest():.8}"
        return self.path / "inference" / name

    def _list_periodic_checkpoints(self) -> list[Path]:
        return sorted(self.path.glob(PERIODIC_CHECKPOINT_PATTERN))


def _sanitize_name(dataset_name: str) -> str:
    name = re.sub(r"[^\w+.-]+", "_", dataset_name).strip("_.")[-150:]
    return name.encode()[-240:].decode(errors="ignore")  # a file name has at most 255 bytes
