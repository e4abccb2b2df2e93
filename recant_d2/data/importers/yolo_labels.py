"""Parses one YOLO label file."""

import math
from pathlib import Path

from ...errors import RecantError
from ...utils.image_io import Size
from ...utils.parsing import read_text
from .source import LabelledBox

YOLO_LINE = r"([-\d.e]+[ \t]+){4}[-\d.]"
LINE_FORMAT = "`class center_x center_y width height` or `class x1 y1 x2 y2 x3 y3 ...`"


def read_label_file(
    path: Path, class_names: dict[int, str], size: Size, has_keypoints: bool, masks: bool
) -> list[LabelledBox]:
    """Return the boxes in `path`, in pixels.

    Args:
        path: the label file.
        class_names: {class index: label}.
        size: the image's (height, width).
        has_keypoints: whether the values after a box are keypoints, which are dropped.
        masks: whether to keep a polygon as the box's mask.
    """
    height, width = size
    boxes = []
    for line_number, line in enumerate(read_text(path).splitlines(), start=1):
        if not line.strip():
            continue
        location = f"{path}, line {line_number}"
        class_index, values = _parse_line(line, location, has_keypoints)
        if class_index not in class_names:
            raise RecantError(
                f"{location}: class index {class_index:g} is out of range. The dataset has "
                f"{len(class_names)} classes, from {min(class_names)} to {max(class_names)}."
            )
        xs, ys = [x * width for x in values[::2]], [y * height for y in values[1::2]]
        polygons = None
        if len(values) == 4:
            box = xs[0] - xs[1] / 2, ys[0] - ys[1] / 2, xs[0] + xs[1] / 2, ys[0] + ys[1] / 2
        else:
            box = min(xs), min(ys), max(xs), max(ys)
            if masks:
                polygons = [[round(v, 2) for point in zip(xs, ys, strict=True) for v in point]]
        boxes.append(LabelledBox(class_names[int(class_index)], box, location, polygons))
    return boxes


def _parse_line(line: str, location: str, has_keypoints: bool) -> tuple[float, list[float]]:
    """Return the class index and the normalized coordinates of a label line."""
    try:
        class_index, *values = map(float, line.split())
    except ValueError:
        class_index, values = 0, []
    if has_keypoints or (len(values) == 5 and line.split()[-1].isdecimal()):  # CVAT's track id
        values = values[:4]
    if len(values) < 4 or len(values) % 2 or not math.isfinite(sum(values)):
        raise RecantError(f"{location}: {line.strip()[:80]!r} is not {LINE_FORMAT}.")
    if len(values) == 4 and min(values[2:]) < 0:
        raise RecantError(f"{location}: the box has a negative width or height.")
    if max(values) > 2:
        raise RecantError(
            f"{location}: the coordinate {max(values):g} is outside the image. YOLO coordinates "
            "are fractions of the image's width and height, from 0 to 1."
        )
    return class_index, values
