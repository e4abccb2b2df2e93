"""The project's own format: JSON Lines, with one expression per row."""

import os
from contextlib import suppress
from itertools import zip_longest
from typing import Annotated, Any

import msgspec

from ...annotations import (
    Box,
    RawSegmentation,
    build_annotation,
    check_boxes,
    parse_image_size,
    parse_masks,
)
from ...errors import RecantError
from ...records import Id, Record, check_expression
from ...utils.parsing import read_rows
from ..locate import resolve_image_paths
from .registry import DATASET_READER_REGISTRY, DatasetReader, DatasetSource

EXAMPLE_ROW = '{"image": "1.jpg", "expression": "the dog", "boxes": [[8, 20, 90, 140]]}'
# Other tools may use these names with other meanings, so a value of another type is ignored.
OPTIONAL_FIELDS = {
    "categories": list[str],
    "photo_categories": list[str],
    "objects": dict[str, list[Box]],
    "ignored_objects": dict[str, list[Box]],
}


class DatasetRow(msgspec.Struct):
    """One line of the file. docs/data-formats.md describes the fields."""

    image: Annotated[str, msgspec.Meta(min_length=1)]
    expression: str
    id: Id | None = None
    boxes: list[Box] | None = None
    masks: list[RawSegmentation] | None = None
    height: Any = None
    width: Any = None
    kind: Any = None
    source_image: Any = None
    categories: Any = None
    photo_categories: Any = None
    objects: Any = None
    ignored_objects: Any = None


@DATASET_READER_REGISTRY.register()
class JsonLinesReader(DatasetReader):
    """Reads a `.jsonl` file, or a file with any other suffix but `.json` that starts with "{"."""

    description = "JSON Lines (.jsonl) with `image`, `expression` and `boxes`"
    returns_records = True

    def can_read(self, source: DatasetSource) -> bool:
        suffix = source.path.suffix.lower()
        if source.split is not None or suffix == ".json":
            return False
        # A pipe can be read only once, so its head is not inspected.
        return suffix == ".jsonl" or not source.path.is_file() or source.head.startswith("{")

    def read(self, source: DatasetSource) -> list[Record]:
        records: dict[Id, Record] = {}
        for location, row in read_rows(source.path, DatasetRow, EXAMPLE_ROW):
            record_id = len(records) if row.id is None else row.id
            if record_id in records:
                raise RecantError(
                    f"{location}: `id` {record_id!r} is repeated. Give each row a unique id, "
                    "or omit all ids."
                )
            records[record_id] = _build_record(record_id, row, location)
        _resolve_paths(list(records.values()), source)
        return list(records.values())


def _build_record(record_id: Id, row: DatasetRow, location: str) -> Record:
    """Validate a row. The record's paths are still as written in the file."""
    if "\0" in row.image:
        raise RecantError(f"{location}: `image` contains a null character. It must be a path.")
    try:
        check_expression(row.expression)
    except RecantError as error:
        raise RecantError(f"{location}: `expression`: {error}") from None
    record: Any = {"id": record_id, "file_name": row.image, "expression": row.expression}
    masks = parse_masks(row.masks, len(row.boxes or []), location) if row.masks else []
    if row.boxes is not None:
        check_boxes(row.boxes, location)
        record["annotations"] = [build_annotation(*pair) for pair in zip_longest(row.boxes, masks)]
    if row.height is not None:
        record |= parse_image_size(row.height, row.width, location)
    if isinstance(row.kind, str) and row.kind:
        record["kind"] = row.kind
    if isinstance(row.source_image, str) and "\0" not in row.source_image:
        record["source_image"] = row.source_image
    for field, schema in OPTIONAL_FIELDS.items():
        if (value := getattr(row, field)) is not None:
            with suppress(msgspec.ValidationError):
                record[field] = msgspec.convert(value, schema)
    return record


def _resolve_paths(records: list[Record], source: DatasetSource) -> None:
    """Replace the records' image names with real paths, and set `image_id`."""
    names = dict.fromkeys(record["file_name"] for record in records)
    names |= dict.fromkeys(r["source_image"] for r in records if "source_image" in r)
    paths = {name: os.path.join(source.path.parent, name.replace("\\", "/")) for name in names}
    if source.image_directory:
        # `recant generate` writes views beside the annotation file, apart from the other images.
        views = {n for n in names if ".views/" in paths[n] and os.path.isfile(paths[n])}
        moved_names = [name for name in names if name not in views]
        paths |= resolve_image_paths(moved_names, source.path, source.image_directory)
    paths = {name: os.path.realpath(path) for name, path in paths.items()}
    for record in records:
        record["file_name"] = record["image_id"] = paths[record["file_name"]]
        if "source_image" in record:
            record["source_image"] = paths[record["source_image"]]
