"""The formats of a predictions file: the project's JSON Lines, and COCO results files."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from pycocotools import mask as coco_mask

from ..annotations import (
    Box,
    check_boxes,
    check_length,
    parse_masks,
    parse_segmentation,
    xywh_to_xyxy,
)
from ..errors import FormatError, RecantError
from ..records import Id, Prediction, Record, Rle, normalize_id
from ..utils.parsing import read_json, read_rows
from ..utils.rle import merge_rles

EXAMPLE_ROW = '{"id": 17, "boxes": [[9.1, 20.4, 88.0, 139.2]], "scores": [0.93]}'


class PredictionRow(msgspec.Struct):
    """One line of a predictions file. docs/metrics.md describes the fields."""

    boxes: list[Box]
    scores: list[float]
    id: Id | None = None
    masks: list[Rle | list[Rle]] | None = None
    low_boxes: list[Box] = []
    low_scores: list[float] = []
    # `recant predict DIRECTORY` writes these instead of `id`.
    image: Any = None
    expression: Any = None


class CocoResult(msgspec.Struct):
    """One detection in a COCO results file."""

    image_id: Id  # the id of the expression, as in MDETR's JSON
    score: float
    bbox: Box | None = None  # [x, y, width, height]
    segmentation: Rle | list[Rle] | None = None


def read_json_lines(path: Path, records: Sequence[Record]) -> list[Prediction]:
    """Read one prediction per row. Rows without `id` are looked up for each of `records`."""
    resolve_path = cache(os.path.realpath)
    predictions, unidentified_rows = [], {}
    for location, row in read_rows(path, PredictionRow, EXAMPLE_ROW):
        if row.id is not None:
            predictions.append(_build_prediction(row.id, row, location))
        elif isinstance(row.image, str) and isinstance(row.expression, str):
            image_path = resolve_path(os.path.join(path.parent, row.image.replace("\\", "/")))
            unidentified_rows[image_path, row.expression] = row, location
        else:
            raise FormatError(f"{location}: the row needs `id`, or `image` and `expression`.")
    for record in records if unidentified_rows else ():
        if match := unidentified_rows.get(
            (resolve_path(record["file_name"]), record["expression"])
        ):
            predictions.append(_build_prediction(record["id"], *match))
    return predictions


def read_coco_results(path: Path, records: Sequence[Record]) -> list[Prediction]:
    """Group detections by expression. An expression without any gets an empty prediction."""
    ids = {normalize_id(r["id"]): r["id"] for r in records} | {r["id"]: r["id"] for r in records}
    rows: dict[Id, PredictionRow] = defaultdict(lambda: PredictionRow([], []))
    hint = "A JSON list is read as COCO results."
    for index, result in enumerate(read_json(path, list[CocoResult], hint)):
        location, id = f"{path}, entry {index}", result.image_id
        row = rows[ids.get(id, ids.get(normalize_id(id), id))]
        box = result.bbox
        if result.segmentation:
            mask: Any = parse_segmentation(result.segmentation, f"{location}: `segmentation`")
            row.masks = [*(row.masks or []), mask]
            box = box or coco_mask.toBbox(merge_rles([mask])).tolist()
        if box is None:
            raise FormatError(f"{location} has no `bbox` or `segmentation`.")
        check_boxes([box], location, "bbox", is_xywh=True)
        row.boxes.append(xywh_to_xyxy(box))
        row.scores.append(result.score)

    image_ids = {record["id"]: record.get("image_id") for record in records}
    if rows.keys() <= set(image_ids.values()) and any(image_ids.get(id) != id for id in rows):
        raise RecantError(
            f"{path}: each `image_id` is the id of an image of the dataset, so the expression of "
            "each detection is unknown. Set `image_id` to the expression's id."
        )
    return [
        _build_prediction(id, rows[id], f"{path}, `image_id` {id!r}")
        for id in {**image_ids, **rows}
    ]


def _build_prediction(id: Id, row: PredictionRow, location: str) -> Prediction:
    fields = {"": (row.boxes, row.scores), "low_": (row.low_boxes, row.low_scores)}
    for prefix, (boxes, scores) in fields.items():
        check_boxes(boxes, location, f"{prefix}boxes")
        check_length(scores, len(boxes), location, f"{prefix}scores")
        if not all(0 <= score <= 1 for score in scores):
            raise RecantError(
                f"{location}: `{prefix}scores` are not all between 0 and 1. "
                "They must be probabilities, not logits or percentages."
            )
    prediction: Any = {"id": id, "boxes": row.boxes, "scores": row.scores}
    if row.masks is not None:
        prediction["masks"] = parse_masks(row.masks, len(row.boxes), location)
    if row.low_boxes:
        prediction["low_boxes"], prediction["low_scores"] = row.low_boxes, row.low_scores
    return prediction
