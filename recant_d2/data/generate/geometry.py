"""Arithmetic on single (x0, y0, x1, y1) boxes, without the overhead of arrays."""

from .scene import Box


def compute_ioa(box: Box, other: Box) -> float:
    """Return the intersection of the two boxes divided by the area of `box`."""
    if box[2] <= other[0] or other[2] <= box[0] or box[3] <= other[1] or other[3] <= box[1]:
        return 0
    width = min(box[2], other[2]) - max(box[0], other[0])
    height = min(box[3], other[3]) - max(box[1], other[1])
    if width <= 0 or height <= 0:  # one box is empty
        return 0
    return width * height / ((box[2] - box[0]) * (box[3] - box[1]))


def clip_box(box: Box, height: int, width: int) -> Box:
    """Return `box` clipped to an image of `height` by `width` pixels."""
    if box[0] >= 0 and box[1] >= 0 and box[2] <= width and box[3] <= height:
        return box
    x0, x1 = (min(max(x, 0), width) for x in box[::2])
    y0, y1 = (min(max(y, 0), height) for y in box[1::2])
    return x0, y0, x1, y1


def compute_iou(a: Box, b: Box) -> float:
    """Return the intersection over union of the two boxes."""
    if not (ioa := compute_ioa(a, b)):
        return 0
    area_a, area_b = (a[2] - a[0]) * (a[3] - a[1]), (b[2] - b[0]) * (b[3] - b[1])
    return ioa * area_a / (area_a + area_b - ioa * area_a)
