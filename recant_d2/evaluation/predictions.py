"""Converts a model's outputs to predictions, and writes and reads predictions files."""

from collections.abc import Iterable, Mapping, Sequence
from math import isfinite
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..errors import FormatError, RecantError
from ..records import Id, Prediction, Record
from ..utils.file_io import atomic_write
from ..utils.parsing import disable_gc, read_head
from ..utils.rle import encode_bitmap
from .prediction_files import read_coco_results, read_json_lines

SUPPORTED_FORMATS = (
    "Supported prediction formats: JSON Lines with `id`, `boxes` and `scores`; COCO results, a "
    "JSON list with `image_id`, `bbox` and `score`."
)


def build_prediction(id: Id, output: Mapping[str, Any]) -> Prediction:
    """Convert one model output to JSON-serializable data.

    Args:
        id: the id of the expression.
        output: "instances", with `pred_boxes` (N, 4), `scores` (N,) and optionally `pred_masks`
            (N, height, width) at the image size. The optional "candidates" hold every token's box
            and score by decreasing score, so that "instances" are their first N rows.
    """
    instances = output["instances"]
    candidates = output.get("candidates", instances)
    boxes = _convert_to_decimals(candidates.pred_boxes.tensor)
    scores = _convert_to_decimals(candidates.scores)
    if not isfinite(sum(scores) + sum(map(sum, boxes))):
        raise RecantError(
            f"The model's output for expression {id!r} is not finite. Training diverged, or the "
            "precision overflowed: try an earlier checkpoint, or fp32."
        )
    if not instances.has("pred_masks"):
        return {"id": id, "boxes": boxes, "scores": scores}
    valid_count = len(instances)
    return {
        "id": id,
        "boxes": boxes[:valid_count],
        "scores": scores[:valid_count],
        "masks": [encode_bitmap(mask.cpu().numpy()) for mask in instances.pred_masks],
        "low_boxes": boxes[valid_count:],
        "low_scores": scores[valid_count:],
    }


def write_predictions(path: str | Path, predictions: Iterable[Mapping[str, Any]]) -> None:
    """Write one JSON line per prediction, atomically."""
    with atomic_write(path) as file:
        file.writelines(msgspec.json.encode(prediction) + b"\n" for prediction in predictions)


@disable_gc()
def read_predictions(path: str | Path, records: Sequence[Record] = ()) -> list[Prediction]:
    """Read and validate a predictions file.

    Args:
        records: the dataset. Required for COCO results, and for rows without an `id`.
    """
    path = Path(path)
    try:
        head = read_head(path) if path.is_file() else ""  # A pipe can be read only once.
        if head.startswith("["):
            return read_coco_results(path, records)
        if not head.startswith("{") and head and path.suffix.lower() != ".jsonl":
            raise FormatError(f"{path} is not JSON.")
        return read_json_lines(path, records)
    except FormatError as error:
        raise RecantError(f"{error} {SUPPORTED_FORMATS}") from None


def _convert_to_decimals(tensor: Any) -> list[Any]:
    """Return each float32 as the shortest decimal that round-trips.

    No score crosses a threshold: float32(0.7), which passes PyTorch's comparison with 0.7, is
    written as 0.7 and not as 0.699999988.
    """
    return tensor.detach().float().cpu().numpy().astype(np.bytes_).astype(float).tolist()
