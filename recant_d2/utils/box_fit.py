"""Detects files whose boxes are not in their images' pixel coordinates."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np

from ..errors import RecantError

T = TypeVar("T")
ImageBox = tuple[object, tuple[int, int] | None, Sequence[float]]  # image, (height, width), box

MAX_SAMPLE_SIZE = 2_000
EDGE_TOLERANCE = 0.05  # A box may pass an edge by this fraction of the image side, plus 1 pixel.
THOUSANDTHS_HINT = "Multiply x by width / 1000 and y by height / 1000."


def sample_evenly(items: Sequence[T], max_count: int = MAX_SAMPLE_SIZE) -> Sequence[T]:
    """Return up to `max_count` evenly spaced items."""
    return items[:: max(1, -(-len(items) // max_count))]


def check_box_fit(image_boxes: Iterable[ImageBox], source: object, is_xywh: bool = False) -> None:
    """Raise `RecantError`, naming the likely cause, if the boxes clearly do not fit their images.

    Isolated boxes outside an image pass. docs/data-formats.md lists the criteria.

    Args:
        image_boxes: (image, size, box) for the whole file or a sample of it. `image` is any
            hashable identifier, `size` is (height, width) or None, `box` is [x0, y0, x1, y1].
        source: the file, for the message.
        is_xywh: whether the boxes were converted from [x, y, width, height].
    """
    # Several expressions can share a target, which counts once.
    distinct = dict.fromkeys((image, size, tuple(box)) for image, size, box in image_boxes)
    entries = [entry for entry in distinct if any(entry[2])]
    if not entries:
        return
    boxes = np.array([box for _, _, box in entries], dtype=float)
    # (N, 2) as (width, height). NaN, for an unknown size, makes every comparison False.
    sizes = np.array([size or (np.nan, np.nan) for _, size, _ in entries], dtype=float)[:, ::-1]
    is_large = sizes.max(1) >= 1250
    large_image_count = len({entries[index][0] for index in np.flatnonzero(is_large)})

    is_normalized = (abs(boxes).max(1) <= 2) & (boxes % 1).any(1)
    if is_normalized.mean() > 0.5:
        cause = (
            f"{is_normalized.sum():,} of {len(boxes):,} sampled boxes lie within about 0 to 1, so "
            "they are probably normalized. Multiply x by the image width and y by its height."
        )
    elif large_image_count >= 5 and is_large.sum() >= 20 and _span_thousandths(boxes):
        cause = (
            f"no sampled coordinate exceeds 1000 on images of up to {np.nanmax(sizes):.0f} pixels, "
            f"so the boxes are probably scaled to 0 to 1000. {THOUSANDTHS_HINT}"
        )
    else:
        is_known = np.isfinite(sizes[:, 0])
        cause = _explain_outside_boxes(boxes[is_known], sizes[is_known], is_xywh)
    if cause:
        raise RecantError(f"{source}: the boxes do not fit the images' pixel coordinates: {cause}")


def _span_thousandths(boxes: np.ndarray) -> bool:
    return bool(boxes.max() <= 1000 and boxes[:, 2:].max(0).min() > 750)


def _find_outside_boxes(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    overshoot = np.maximum(-boxes[:, :2], boxes[:, 2:] - sizes)
    return (overshoot > EDGE_TOLERANCE * sizes + 1).any(1)


def _explain_outside_boxes(boxes: np.ndarray, sizes: np.ndarray, is_xywh: bool) -> str:
    """Return why (N, 4) `boxes` exceed their (N, 2) `sizes`, or "" if too few of them do."""
    is_outside = _find_outside_boxes(boxes, sizes)
    if not (count := int(is_outside.sum())):
        return ""
    fraction, (width, height) = count / len(boxes), sizes[is_outside][0]
    stored = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]) if is_xywh else boxes
    summary = (
        f"{count:,} of {len(boxes):,} sampled boxes extend outside their images, such as "
        f"{stored[is_outside][0].round(2).tolist()} at width {width:.0f} and height {height:.0f}."
    )
    if is_xywh and fraction >= 0.25:
        fits_as_corners = (stored[:, 2:] > stored[:, :2]).all(1)
        if (fits_as_corners & ~_find_outside_boxes(stored, sizes)).mean() >= 0.98:
            return (
                f"{summary} They fit as corners, [x0, y0, x1, y1]. Convert them to this "
                "format's [x, y, width, height]."
            )
    if not ((count >= 2 and fraction > 0.5) or (count >= 10 and fraction >= 0.3)):
        return ""
    causes = []
    if not _find_outside_boxes(boxes, sizes[:, ::-1]).any():
        causes.append("height and width are swapped")
    if stored.max() <= 1000:
        causes.append("they are scaled to 0 to 1000")
    if is_xywh:
        causes.append("they are centre-based instead of [x, y, width, height]")
    causes.append("the images were resized after labelling")
    return f"{summary} Probably {', or '.join(causes)}. Convert them to the images' pixels."
