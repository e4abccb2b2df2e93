"""Validation and conversion of boxes, masks and image sizes that come from files."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, TypedDict

import msgspec

from .errors import RecantError
from .records import Annotation, Record, Segmentation
from .utils.rle import is_valid_rle, merge_rles

XYXY_ABS = 0  # Detectron2's BoxMode.XYXY_ABS, whose import would load PyTorch
MAX_COORDINATE = 1e6  # in pixels

Box = Annotated[list[float], msgspec.Meta(min_length=4, max_length=4)]
# RLE, or a list of polygons, of [x, y] points, of one polygon's coordinates, or of RLEs.
RawSegmentation = list[float | list[float] | dict[str, Any]] | dict[str, Any]


class _RleSchema(TypedDict):
    size: list[int]
    counts: str | list[int]


def xywh_to_xyxy(box: Sequence[float]) -> list[float]:
    """Convert COCO's [x, y, width, height] to [x0, y0, x1, y1]."""
    x, y, width, height = box
    return [x, y, x + width, y + height]


def build_annotation(
    box: list[float], mask: Segmentation | None = None, iscrowd: int = 0
) -> Annotation:
    """Build a target from an [x0, y0, x1, y1] box. An empty `mask` is omitted."""
    annotation: Annotation = {
        "bbox": box,
        "bbox_mode": XYXY_ABS,
        "category_id": 0,
        "iscrowd": int(iscrowd),
    }
    if mask:
        annotation["segmentation"] = mask
    return annotation


def normalize_annotation(annotation: Mapping[str, Any]) -> Annotation:
    """Convert a Detectron2 instance annotation in any `bbox_mode` to a target."""
    box = [float(value) for value in annotation["bbox"]]
    if annotation.get("bbox_mode", XYXY_ABS) != XYXY_ABS:
        from detectron2.structures import BoxMode

        box = BoxMode.convert(box, BoxMode(annotation["bbox_mode"]), BoxMode.XYXY_ABS)
    return build_annotation(box, annotation.get("segmentation"), annotation.get("iscrowd", 0))


def lacks_masks(record: Record) -> bool:
    """Return whether any target of `record` has no segmentation."""
    return any("segmentation" not in annotation for annotation in record["annotations"])


def parse_image_size(height: object, width: object, location: str) -> Record:
    """Return {"height", "width"} as integers, or {} unless both are positive numbers.

    682, 682.0 and "682" are equivalent. Other values with digits, such as 682.5 or "682px", raise
    `RecantError`, because ignoring them would disable the image size check.
    """
    if type(height) is not int or type(width) is not int:
        if not all(any(map(str.isdigit, str(side))) for side in (height, width)):
            return {}
        try:
            sides = [str(side).strip() for side in (height, width)]
            height, width = msgspec.convert(sides, tuple[int, int], strict=False)
        except msgspec.ValidationError:
            raise RecantError(
                f"{location}: `height` and `width` are {height!r} and {width!r}. "
                "Both must be integer pixel counts."
            ) from None
    assert isinstance(height, int) and isinstance(width, int)
    return {"height": height, "width": width} if height > 0 and width > 0 else {}


def check_boxes(
    boxes: list[list[float]], location: str, field: str = "boxes", is_xywh: bool = False
) -> None:
    """Raise `RecantError` for a box that is not finite or has a negative width or height.

    Args:
        boxes: [x0, y0, x1, y1] each, or [x, y, width, height] if `is_xywh`.
        location: the file and line, for the message.
        field: the name of the list in the file, for the message.
    """
    for index, box in enumerate(boxes):
        x0, y0, x1, y1 = xywh_to_xyxy(box) if is_xywh else box
        if not abs(x0) + abs(y0) + abs(x1) + abs(y1) < 4 * MAX_COORDINATE:  # False for NaN too
            cause = "Coordinates must be finite and in pixels."
        elif x0 <= x1 and y0 <= y1:
            continue
        elif is_xywh:
            cause = "It has a negative size: the format is [x, y, width, height]."
        else:
            cause = "Its corners are out of order: convert [x, y, w, h] to [x0, y0, x1, y1]."
        name = field if field == "bbox" else f"{field}[{index}]"
        raise RecantError(f"{location}: `{name}` is {box}. {cause}")


def check_length(values: Sequence[object], box_count: int, location: str, field: str) -> None:
    """Raise `RecantError` unless the list `field` has one entry per box."""
    if len(values) != box_count:
        raise RecantError(
            f"{location}: `{field}` has {len(values)} entries for {box_count} boxes. "
            "It must have one per box."
        )


def parse_masks(masks: Sequence[Any], box_count: int, location: str) -> list[Segmentation]:
    """Apply `parse_segmentation` to a row's `masks`, which must have one entry per box."""
    check_length(masks, box_count, location, "masks")
    return [parse_segmentation(mask, f"{location}: `masks[{i}]`") for i, mask in enumerate(masks)]


def parse_segmentation(mask: Any, location: str) -> Segmentation:
    """Validate a `RawSegmentation`, and return it as a list of polygons or a single RLE."""
    if isinstance(mask, dict):
        with suppress(msgspec.ValidationError):  # 96.0 and "96" become 96.
            mask = msgspec.convert(mask, _RleSchema, strict=False)
        if not is_valid_rle(mask):
            raise RecantError(
                f"{location} is not COCO RLE. It needs `size`, which is [height, width], and "
                "`counts` that sum to height * width: use pycocotools.mask.encode."
            )
        return mask
    if mask and all(isinstance(part, dict) for part in mask):
        rles: Any = [parse_segmentation(part, location) for part in mask]
        if len({tuple(rle["size"]) for rle in rles}) > 1:
            raise RecantError(f"{location} lists RLEs of different sizes. Use the image size.")
        return merge_rles(rles)
    if mask and all(isinstance(part, int | float) for part in mask):
        mask = [mask]
    elif len(mask) > 2 and all(isinstance(part, list) and len(part) == 2 for part in mask):
        mask = [[coordinate for point in mask for coordinate in point]]
    if not all(map(_is_valid_polygon, mask)):
        raise RecantError(f"{location} is not COCO polygons. Use [[x, y, x, y, ...], ...].")
    return mask


def _is_valid_polygon(polygon: object) -> bool:
    if not isinstance(polygon, list) or len(polygon) % 2:
        return False
    return sum(map(abs, polygon)) <= MAX_COORDINATE * len(polygon)  # False for NaN too
