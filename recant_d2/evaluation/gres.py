"""Mask metrics, on the union of each expression's masks. docs/metrics.md defines each."""

import os
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from pycocotools import mask as coco_mask

from ..errors import RecantError
from ..records import Prediction, Record, Rle, Segmentation, get_labelled_size
from ..utils.image_io import Size, read_image_size
from ..utils.rle import convert_to_rle
from ..utils.rle_resize import compute_resized_area, resize_rle
from .aggregation import Metrics, compute_no_target_accuracy, compute_percentages

BENCHMARK_MASK_SIZE = 480  # The official code of ReLA and of Ref-ZOM scores at 480 x 480.


def compute_gres_metrics(
    records: Sequence[Record],
    predictions: Sequence[Prediction],
    threshold: float,
    mask_size: int | None = None,
) -> Metrics:
    """Return the `gres` metrics, for `predictions` in the order of `records`.

    Args:
        threshold: the masks of boxes with at least this score are the prediction.
        mask_size: compute ReLA's metrics on a square with this side instead of at the image size.
            `oIoU` and `mIoU` always follow Ref-ZOM's code: 480 x 480, with crowds.
    """
    # [expression, ReLA or Ref-ZOM, intersection or union]
    areas = np.zeros((len(records), 2, 2), dtype=np.int64)
    has_prediction = np.zeros(len(records), dtype=bool)
    read_size = cache(read_image_size)
    for index, (record, prediction) in enumerate(zip(records, predictions, strict=True)):
        masks = select_masks(prediction, threshold)
        has_prediction[index] = bool(masks)
        if masks or record["annotations"]:
            try:
                size = _get_image_size(record, [] if mask_size else masks, read_size)
                areas[index] = _compute_areas(record, masks, size, mask_size)
            except RecantError as error:
                raise RecantError(f"Expression {record['id']!r}: {error}") from None

    iou, refzom_iou = (areas[..., 0] / np.maximum(areas[..., 1], 1)).T
    has_target = np.array([bool(record["annotations"]) for record in records])
    return (
        compute_percentages({"gIoU": np.where(has_target, iou, ~has_prediction)})
        | _compute_cumulative_iou("cIoU", areas[:, 0])
        | compute_percentages(compute_no_target_accuracy(has_target, has_prediction))
        | compute_percentages({f"Pr{p}": iou[has_target] >= p / 100 for p in (70, 80, 90)})
        | _compute_cumulative_iou("oIoU", areas[has_target, 1])
        | compute_percentages({"mIoU": refzom_iou[has_target]})
    )


def select_masks(prediction: Prediction, threshold: float) -> list[Rle]:
    """Return the masks of the boxes that score at least `threshold`."""
    pairs = zip(prediction.get("masks", ()), prediction["scores"], strict=False)
    return [mask for mask, score in pairs if score >= threshold]


def _compute_areas(
    record: Record, masks: list[Rle], size: Size, side: int | None
) -> list[list[int]]:
    """Return (intersection, union) by ReLA's definition, then by Ref-ZOM's."""
    segmentations = [annotation["segmentation"] for annotation in record["annotations"]]
    non_crowds = [a["segmentation"] for a in record["annotations"] if not a.get("iscrowd")]
    predicted = _merge_masks(masks, size, side)
    overlap = _intersect_and_unite(_merge_masks(non_crowds, size, side), predicted)
    rela_areas = [int(coco_mask.area(rle)) if rle else 0 for rle in overlap]
    if not segmentations:
        return [rela_areas, [0, 0]]
    if side or len(non_crowds) < len(segmentations):
        target = _merge_masks(segmentations, size, None)
        if side and target:  # Ref-ZOM rasterizes polygons before it resizes them.
            target = resize_rle(target, side, side)
        overlap = _intersect_and_unite(target, predicted)
    square = BENCHMARK_MASK_SIZE, BENCHMARK_MASK_SIZE
    return [rela_areas, [compute_resized_area(rle, *square) if rle else 0 for rle in overlap]]


def _merge_masks(masks: Sequence[Segmentation], size: Size, side: int | None) -> Rle | None:
    """Return the union of `masks` at the image's `size` or on a square, or None if empty."""
    rles = [_convert_to_square(m, size, side) if side else convert_to_rle(m, *size) for m in masks]
    return coco_mask.merge(rles) if len(rles) > 1 else next(iter(rles), None)


def _intersect_and_unite(a: Rle | None, b: Rle | None) -> tuple[Rle | None, Rle | None]:
    if a and b:
        return coco_mask.merge([a, b], intersect=True), coco_mask.merge([a, b])
    return None, a or b


def _compute_cumulative_iou(name: str, areas: np.ndarray) -> Metrics:
    intersection, union = areas.sum(0).tolist()
    return {name: 100 * intersection / union} if union else {}


def _get_image_size(record: Record, masks: list[Rle], read_size: Callable[[str], Size]) -> Size:
    """Return the stated size, else the image file's, else that of the first RLE mask."""
    if size := get_labelled_size(record):
        return size
    segmentations = [*(annotation["segmentation"] for annotation in record["annotations"]), *masks]
    sizes = [mask["size"] for mask in segmentations if isinstance(mask, dict)]
    if sizes and not os.path.isfile(record.get("file_name", "")):
        return sizes[0][0], sizes[0][1]
    return read_size(record["file_name"])


def _convert_to_square(mask: Segmentation, size: Size, side: int) -> Rle:
    """Resize a mask of an image of `size` to (side, side). It may already have that size."""
    if isinstance(mask, list):  # ReLA scales polygons before it rasterizes them.
        scale = (side / size[1], side / size[0])
        polygons = [(np.reshape(polygon, (-1, 2)) * scale).ravel().tolist() for polygon in mask]
        return convert_to_rle(polygons, side, side)
    source_size = (side, side) if list(mask["size"]) == [side, side] else size
    return resize_rle(convert_to_rle(mask, *source_size), side, side)
