"""The files of the feature cache: one safetensors file for each image."""

import os
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, load_file, save
from torch import Tensor
from torch.utils.data import get_worker_info

from ..errors import RecantError
from ..utils.file_io import atomic_write
from ..utils.image_io import Size

Features = dict[str, Tensor]

MAX_RESIDENT_FILE_BYTES = 1 << 20  # larger files, such as those with laterals, are memory-mapped


def write_feature_file(path: Path, features: Features, image_size: Size) -> None:
    """Store an image's CPU `features` and its original (height, width)."""
    tensors = {name: value.contiguous() for name, value in features.items()}
    with atomic_write(path, durable=False) as file:  # an incomplete file is recomputed
        file.write(save({**tensors, "size": torch.tensor(image_size)}))


def is_complete_feature_file(path: Path) -> bool:
    """Whether `path` exists, and has a valid header and the length that the header states."""
    try:
        with safe_open(path, "numpy"):
            return True
    except (OSError, SafetensorError):
        return False


class FeatureFileReader:
    """Reads feature files, and keeps up to `max_resident_bytes` of the small ones in memory.

    Loader workers keep none, since each would hold its own copy. A large file is memory-mapped,
    so only the tensors that are used are read from disk.
    """

    def __init__(self, max_resident_bytes: int = 0) -> None:
        self._free_bytes = max_resident_bytes
        self._resident: dict[str, tuple[Features, Size]] = {}

    def read(self, path: str) -> tuple[Features, Size]:
        """Return the features in `path`, and the image's original (height, width)."""
        if path in self._resident:
            return self._resident[path]
        try:
            byte_count = os.path.getsize(path)
            is_small = byte_count <= MAX_RESIDENT_FILE_BYTES
            features = load(Path(path).read_bytes()) if is_small else load_file(path)
        except (OSError, SafetensorError) as error:
            raise RecantError(
                f"The feature cache file {path} was deleted or damaged during the run ({error}). "
                "Run again, with --resume for training, to recompute it."
            ) from None
        height, width = features.pop("size").tolist()
        if is_small and byte_count <= self._free_bytes and get_worker_info() is None:
            self._free_bytes -= byte_count
            self._resident[path] = features, (height, width)
        return features, (height, width)
