"""Dataset dicts that users' code supplies, through `DatasetCatalog` or a custom reader."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

from ...annotations import check_boxes, normalize_annotation, parse_image_size
from ...errors import RecantError
from ...records import Record


def list_registered_datasets() -> list[str]:
    """Return the names in `DatasetCatalog`, which is empty unless Detectron2 is imported."""
    catalog = getattr(sys.modules.get("detectron2.data"), "DatasetCatalog", None)
    return [] if catalog is None else catalog.list()


def read_registered_dataset(name: str) -> list[Record]:
    """Return the records of a name in `list_registered_datasets()`."""
    return normalize_dataset_dicts(sys.modules["detectron2.data"].DatasetCatalog.get(name), name)


def normalize_dataset_dicts(entries: Iterable[Mapping[str, Any]], name: str) -> list[Record]:
    """Copy `entries` to records, with default ids and validated [x0, y0, x1, y1] boxes."""
    records = []
    for index, entry in enumerate(entries):
        location = f"Entry {index} of {name}"
        record: Any = {"id": index, **entry}
        try:
            record["file_name"], record["expression"] = str(entry["file_name"]), entry["expression"]
            if "annotations" in entry:
                record["annotations"] = [normalize_annotation(a) for a in entry["annotations"]]
                check_boxes([a["bbox"] for a in record["annotations"]], location, "annotations")
        except KeyError as key:
            raise RecantError(
                f"{location} has no {key}. Each expression needs one dict with `file_name`, "
                "`expression`, and `annotations` that each have a `bbox`."
            ) from None
        record.setdefault("image_id", record["file_name"])
        record |= parse_image_size(record.pop("height", None), record.pop("width", None), location)
        records.append(record)
    return records
