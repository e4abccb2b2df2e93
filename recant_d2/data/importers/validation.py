"""Checks that every importer applies to its images and boxes."""

import os
from collections.abc import Iterable
from typing import cast

from ...errors import RecantError, format_truncated_list
from ...utils.box_fit import check_box_fit, sample_evenly
from ...utils.image_io import Size, read_image_size
from .source import LabelledImage

MAX_OVERHANG = 0.02  # a box may pass an edge by this fraction of the image's side, plus 1 pixel


def check_images_exist(paths: Iterable[str], source: object) -> None:
    """Raise `RecantError` if any of `paths`, which `source` lists, is not a file."""
    if missing := [path for path in paths if not os.path.isfile(path)]:
        raise RecantError(
            f"{source} lacks {len(missing):,} of its images: {format_truncated_list(missing, 3)}. "
            "Restore them, or pass their directory as --images."
        )


def check_boxes_inside(
    images: list[LabelledImage], source: object, is_coco: bool, allow_overhang: bool
) -> None:
    """Raise `RecantError` for a box outside its image, or a source that isn't in pixels.

    Reads each unknown `size` from the image's header.

    Args:
        images: the images to check.
        source: named in the error about the source as a whole.
        is_coco: whether the boxes were converted from [x, y, width, height].
        allow_overhang: accept a box that is only partly inside its image. It is clipped later.
    """
    for image in images:
        image.size = image.size or read_image_size(image.path)
    boxes = [(image.path, image.size, labelled.box) for image in images for labelled in image.boxes]
    if is_coco:  # A cause in the whole file explains more than one box does.
        check_box_fit(sample_evenly(boxes), source, is_xywh=True)
    _check_each_box(images, allow_overhang)
    if not is_coco:
        check_box_fit(sample_evenly(boxes), source)


def _check_each_box(images: list[LabelledImage], allow_overhang: bool) -> None:
    for image in images:
        height, width = cast(Size, image.size)
        for labelled in image.boxes:
            x0, y0, x1, y1 = labelled.box
            overhang = max((max(-x0, x1 - width) - 1) / width, (max(-y0, y1 - height) - 1) / height)
            is_disjoint = x1 <= 0 or y1 <= 0 or x0 >= width or y0 >= height
            if overhang > MAX_OVERHANG and (is_disjoint or not allow_overhang):
                raise RecantError(
                    f"{labelled.location}: the box from ({x0:g}, {y0:g}) to ({x1:g}, {y1:g}) is "
                    f"{'' if is_disjoint else 'partly '}outside {image.name}, which has width "
                    f"{width} and height {height}. Correct the box"
                    + ("." if is_disjoint else ", or pass --clip-boxes to clip it to the image.")
                )
