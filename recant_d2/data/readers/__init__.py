"""Dataset readers. Each converts one annotation format to records."""

# `find_reader` tries later registrations first, so ODVG must follow the JSON Lines fallback.
from . import jsonl, mdetr, odvg, refer, vqd  # noqa: F401
from .registry import DATASET_READER_REGISTRY, DatasetReader, DatasetSource

__all__ = ["DATASET_READER_REGISTRY", "DatasetReader", "DatasetSource"]
