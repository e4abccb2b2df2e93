"""Preparation of the training records: calibration split, overlap check and extra negatives."""

import os
import re
from collections.abc import Sequence
from functools import cache
from random import Random

from ..errors import RecantError
from ..records import Record
from ..utils.file_io import compute_file_digest
from .locate import parse_coco_image_id

MAX_ATTEMPTS_PER_NEGATIVE = 20


def split_calibration_set(
    records: Sequence[Record], fraction: float
) -> tuple[list[Record], list[Record]]:
    """Return (training records, calibration records), with `fraction` of the images in the latter.

    The split is deterministic, and keeps the views of an image together.
    """
    image_keys = _compute_image_keys(records)
    distinct_keys = list(dict.fromkeys(image_keys))
    calibration_keys = set(Random(0).sample(distinct_keys, int(fraction * len(distinct_keys))))
    splits: tuple[list[Record], list[Record]] = ([], [])
    for record, key in zip(records, image_keys, strict=True):
        splits[key in calibration_keys].append(record)
    return splits


def find_overlapping_images(train: Sequence[Record], test: Sequence[Record]) -> list[str]:
    """Return the sorted paths of the `test` images that also occur in `train`.

    Two images match if they have the same path, the same COCO id or identical bytes. A view also
    matches what its `source_image` matches.
    """
    train_keys = set(_compute_image_keys(train))
    train_sizes, test_sizes = _read_file_sizes(train), _read_file_sizes(test)
    # Only files of equal size can be identical, so few are hashed.
    common_sizes = set(train_sizes.values()) & set(test_sizes.values())
    train_digests = {compute_file_digest(p) for p, n in train_sizes.items() if n in common_sizes}
    copies = {
        path
        for path, size in test_sizes.items()
        if size in common_sizes and compute_file_digest(path) in train_digests
    }
    return sorted(
        {
            record["file_name"]
            for record, key in zip(test, _compute_image_keys(test), strict=True)
            if key in train_keys or not copies.isdisjoint(_list_image_paths(record))
        }
    )


def sample_swapped_negatives(records: Sequence[Record], fraction: float, seed: int) -> list[Record]:
    """Return up to `fraction * len(records)` no-target records, with other images' expressions.

    An expression is eligible for an image if it names the categories of its targets, and the
    image's `photo_categories` has none of them.
    """
    requested_count = round(fraction * len(records))
    if not requested_count:
        return []
    image_records = [record for record in records if "photo_categories" in record]
    text_records = [record for record in records if _mentions_target_categories(record)]
    if not image_records or not text_records:
        raise RecantError(
            "RECANT.DATA.SWAPPED_NEGATIVES needs the refer layout, or rows with `categories` and "
            "`photo_categories`, and expressions that name those categories. Set it to 0."
        )
    rng = Random(seed)
    negatives: list[Record] = []
    for _ in range(MAX_ATTEMPTS_PER_NEGATIVE * requested_count):
        image_record, text_record = rng.choice(image_records), rng.choice(text_records)
        if set(text_record["categories"]).isdisjoint(image_record["photo_categories"]):
            expression = text_record["expression"]
            negatives.append(
                {**image_record, "expression": expression, "annotations": [], "categories": []}
            )
            if len(negatives) == requested_count:
                break
    return negatives


def _compute_image_keys(records: Sequence[Record]) -> list[int | str]:
    """Return each record's COCO image id or absolute path. A view has its source image's key."""

    @cache
    def compute_key(path: str) -> int | str:
        return parse_coco_image_id(path) or os.path.abspath(path)

    return [compute_key(record.get("source_image", record["file_name"])) for record in records]


def _list_image_paths(record: Record) -> tuple[str, str]:
    return record["file_name"], record.get("source_image", record["file_name"])


def _read_file_sizes(records: Sequence[Record]) -> dict[str, int]:
    paths = {path for record in records for path in _list_image_paths(record)}
    return {path: os.path.getsize(path) for path in paths if os.path.isfile(path)}


def _mentions_target_categories(record: Record) -> bool:
    names, text = record.get("categories"), record["expression"].lower()
    return bool(names) and all(
        re.search(rf"\b{re.escape(name.lower())}(e?s)?\b", text) for name in set(names or [])
    )
