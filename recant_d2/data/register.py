"""Registers the built-in datasets in Detectron2's catalogs. Each is loaded lazily."""

from functools import partial

from detectron2.data import DatasetCatalog, MetadataCatalog

from ..records import Record
from .builtin import BUILTIN_DATASET_NAMES
from .catalog import load_dataset


def _load_records(name: str) -> list[Record]:
    return load_dataset(name).records


for _name in BUILTIN_DATASET_NAMES:
    DatasetCatalog.register(_name, partial(_load_records, _name))
    MetadataCatalog.get(_name).set(thing_classes=["target"], evaluator_type="grec")
