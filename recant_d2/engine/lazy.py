"""Call targets for LazyConfig files, whose values cannot hold loops or attribute lookups."""

from collections.abc import Sequence
from typing import Any

from ..data.catalog import load_dataset
from ..modeling.transformer import EncoderLayer
from ..records import Record


def load_records(names: str | Sequence[str], image_directory: str = "") -> list[Record]:
    """Return the checked dataset dicts of `names`, including those with no target.

    Args:
        names: one or more datasets, in any form that DATASETS.TRAIN accepts.
        image_directory: as RECANT.DATA.IMAGES.
    """
    records = []
    for name in [names] if isinstance(names, str) else names:
        dataset = load_dataset(name, image_directory)
        dataset.require_labels()
        dataset.check_images()
        records += dataset.records
    return records


def build_encoder_layers(num_layers: int, **layer_arguments: Any) -> list[EncoderLayer]:
    """Return `num_layers` independent instances of `EncoderLayer(**layer_arguments)`."""
    return [EncoderLayer(**layer_arguments) for _ in range(num_layers)]
