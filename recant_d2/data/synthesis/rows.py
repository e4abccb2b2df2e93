"""The mixture of synthesized rows, and its JSON Lines file."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Any

import msgspec

from ...errors import RecantError
from ...records import Record
from ...utils.file_io import atomic_write
from ..dataset import Dataset
from .joins import join_records
from .negatives import WRONG_ATTRIBUTE, NegativeSampler, RegionScorer

# The maximum number of rows of each kind, for each human-written row.
HUMAN_JOINS, MIXED_JOINS = 2, 2
ABSENT_CATEGORY, ABSENT_CONTEXT, UNLABELLED_CATEGORY, WRONG_ATTRIBUTES = 1.5, 0.3, 0.25, 1.5
MAX_PART_WORDS = 10  # so that a join stays within the text encoder's 40 tokens


def select_single_target_records(dataset: Dataset) -> list[Record]:
    """The records that synthesis starts from. Raises `RecantError` if there are none."""
    records = [
        record
        for record in dataset.records
        if len(record.get("annotations", [])) == 1
        and len(record.get("categories", [])) == 1
        and "photo_categories" in record
    ]
    if not records:
        raise RecantError(
            f"{dataset.name} has no row with one box, its category in `categories`, and every "
            "category of its image in `photo_categories`. The refer layout provides these fields."
        )
    return records


def synthesize_records(
    records: Sequence[Record],
    generated: Sequence[Record] = (),
    scorer: RegionScorer | None = None,
    seed: int = 0,
) -> Iterator[Record]:
    """
    Args:
        records: from `select_single_target_records`.
        generated: from `recant generate` on the same images, to join with `records`.
        scorer: enables the model-labelled negatives.
    """
    rng = Random(seed)
    generated_parts = _group_join_parts(r for r in generated if " and " not in r["expression"])
    for path, parts in _group_join_parts(records).items():
        yield from join_records(parts, parts, HUMAN_JOINS * len(parts), "join", rng)
        others = generated_parts[path]
        yield from join_records(parts, others, MIXED_JOINS * len(parts), "mixed join", rng)
    sampler, count = NegativeSampler(records, rng), len(records)
    yield from sampler.sample_absent_category(round(ABSENT_CATEGORY * count))
    yield from sampler.sample_absent_context(round(ABSENT_CONTEXT * count))
    yield from sampler.sample_unlabelled_category(round(UNLABELLED_CATEGORY * count))
    if scorer is not None:
        yield from sampler.sample_wrong_attribute(round(WRONG_ATTRIBUTES * count), scorer)


def write_records(records: Iterable[Record], output: Path) -> Counter[str]:
    """Write `records` as JSON Lines, and return the row count of each kind."""
    counts: Counter[str] = Counter()
    directory = os.path.dirname(os.path.realpath(output))
    with atomic_write(output) as file:
        for record in records:
            file.write(msgspec.json.encode(_build_row(record, directory)) + b"\n")
            counts[record.get("kind", "")] += 1
    return counts


def _group_join_parts(records: Iterable[Record]) -> defaultdict[str, list[Record]]:
    parts = defaultdict(list)
    for record in records:
        # "All but the left one and the dog" would be ambiguous.
        is_simple = record.get("kind") != "exclusion" and 0 < len(record["annotations"]) <= 3
        if is_simple and len(record["expression"].split()) <= MAX_PART_WORDS:
            parts[record["file_name"]].append(record)
    return parts


def _build_row(record: Any, directory: str) -> dict[str, Any]:
    annotations = record["annotations"]
    row = {
        "image": os.path.relpath(record["file_name"], directory),
        "expression": record["expression"],
        "boxes": [annotation["bbox"] for annotation in annotations],
    }
    fields = ("kind", "height", "width", "categories", "photo_categories")
    row |= {name: record[name] for name in fields if name in record}
    if "source_image" in record:
        row["source_image"] = os.path.relpath(record["source_image"], directory)
    if annotations and all("segmentation" in annotation for annotation in annotations):
        row["masks"] = [annotation["segmentation"] for annotation in annotations]
    if record.get("kind") == WRONG_ATTRIBUTE:
        row["labels"] = "model"
    return row
