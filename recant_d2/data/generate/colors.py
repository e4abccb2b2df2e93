"""Color names for objects in real images, estimated from a grid of pixels in each box."""

from functools import cache
from itertools import compress

import numpy as np
from PIL import Image

from .geometry import clip_box, compute_ioa
from .lexicon import PERSON
from .scene import Box, Scene, SceneObject

# Each color's strict range of hue (degrees), saturation and value (percent).
HSV_RANGES = {
    "red": ((-15, 10), (58, 100), (30, 100)),
    "orange": ((16, 36), (72, 100), (72, 100)),
    "yellow": ((44, 64), (50, 100), (60, 100)),
    "green": ((80, 165), (30, 100), (22, 100)),
    "blue": ((192, 245), (28, 100), (28, 100)),
    "purple": ((260, 295), (28, 100), (25, 100)),
    "pink": ((310, 345), (22, 70), (62, 100)),
    "brown": ((14, 36), (35, 85), (22, 58)),
    "white": ((-180, 360), (0, 17), (68, 100)),
    "gray": ((-180, 360), (0, 10), (36, 58)),
    "black": ((-180, 360), (0, 100), (0, 17)),
}
COLORS = tuple(HSV_RANGES)
HSV_TOLERANCE = (12, 12, 13)  # widens a strict range into a loose one
SKIN_COLORS = ("brown", "orange")
MIN_DOMINANT_FRACTION = 0.42  # of pixels in the strict range, for `color`
MIN_POSSIBLE_FRACTION = 0.3  # of pixels in the loose range, for `possible_colors`
GRID_SIZE = 16  # sampled pixels along each side of a region


def assign_colors(scene: Scene, image: Image.Image) -> None:
    """Set each object's `color` and `possible_colors` from `image`. A person's are the torso's."""
    objects = scene.objects
    centers = [_get_subregion(obj.box, 0.15, 0.15, 0.85, 0.85) for obj in objects]
    people = [index for index, obj in enumerate(objects) if obj.category == PERSON]
    regions = centers.copy()
    for index in people:
        regions[index] = _estimate_torso(objects[index].box)
    matches = _classify_pixels(image, regions + [centers[index] for index in people])
    fractions = matches.sum((1, 2), dtype=np.uint16) / GRID_SIZE**2
    strict, loose = fractions[: len(objects), 0], fractions[: len(objects), 1]
    # "In blue" may also describe a person's legs.
    loose[people] = np.maximum(loose[people], 0.7 * fractions[len(objects) :, 1])

    candidates = []
    for obj, region, row, loose_row in zip(
        objects, regions, strict.tolist(), (loose >= MIN_POSSIBLE_FRACTION).tolist(), strict=True
    ):
        obj.possible_colors = COLORS if obj.ignore else tuple(compress(COLORS, loose_row))
        second_fraction, fraction = sorted(row)[-2:]
        index = row.index(fraction)
        min_ratio = 4 if COLORS[index] == "black" else 2  # shadows are black on any color
        is_skin = obj.category == PERSON and COLORS[index] in SKIN_COLORS
        if fraction >= max(MIN_DOMINANT_FRACTION, min_ratio * second_fraction) and not is_skin:
            candidates.append((obj, region, index, fraction))

    # The box of a thin object is mostly background, so reject a color that also surrounds it.
    padded_boxes = [_get_subregion(obj.box, -0.1, -0.1, 1.1, 1.1) for obj, *_ in candidates]
    padded = _classify_pixels(image, padded_boxes)[..., 0, :]
    borders = np.concatenate([padded[:, 0], padded[:, :, 0], padded[:, :, -1]], axis=1).mean(1)
    for (obj, region, index, fraction), border in zip(candidates, borders, strict=True):
        if border[index] < 0.6 * fraction and not _may_be_occluded(region, obj, scene):
            obj.color = COLORS[index]


def _get_subregion(box: Box, left: float, top: float, right: float, bottom: float) -> Box:
    """Return the region whose edges are these fractions of the width and height of `box`."""
    x, y, width, height = box[0], box[1], box[2] - box[0], box[3] - box[1]
    return x + left * width, y + top * height, x + right * width, y + bottom * height


def _estimate_torso(box: Box) -> Box:
    """Return a person's torso. A low aspect ratio means a partial body, with the torso lower."""
    top = float(np.interp((box[3] - box[1]) / (box[2] - box[0]), (1, 2.5), (0.42, 0.2)))
    return _get_subregion(box, 0.25, top, 0.75, top + 0.26)


def _may_be_occluded(region: Box, obj: SceneObject, scene: Scene) -> bool:
    """Return whether a smaller object, a person or one of the same category covers `region`."""
    return any(
        other.area < 1.5 * obj.area or other.names == obj.names or other.category == PERSON
        for other in scene.objects
        if other is not obj and compute_ioa(region, other.box) > 0.4
    )


def _classify_pixels(image: Image.Image, regions: list[Box]) -> np.ndarray:
    """Return (regions, GRID_SIZE, GRID_SIZE, 2, colors) bool: in the strict and loose ranges."""
    grids = Image.new("RGB", (GRID_SIZE, GRID_SIZE * max(len(regions), 1)))
    for index, region in enumerate(regions):
        region = clip_box(region, image.height, image.width)
        grid = image.resize((GRID_SIZE, GRID_SIZE), Image.Resampling.NEAREST, region)
        grids.paste(grid, (0, GRID_SIZE * index))
    hsv = np.asarray(grids.convert("HSV")).reshape(-1, GRID_SIZE, GRID_SIZE, 3)[: len(regions)]
    hue, saturation, value = (
        table.take(hsv[..., channel], axis=0)
        for channel, table in enumerate(_build_lookup_tables())
    )
    return hue & saturation & value


@cache
def _build_lookup_tables() -> np.ndarray:
    """Return (3, 256, 2, len(COLORS)) bool: each channel level in the strict and loose ranges."""
    levels = np.linspace(0, (360, 100, 100), 256).T[:, :, None, None]
    low, high = np.array(list(HSV_RANGES.values())).T[:, :, None, None, :]
    tolerance = np.outer(HSV_TOLERANCE, (0, 1))[:, None, :, None]
    wrapped_levels = levels - np.array([360, 0, 0])[:, None, None, None]  # red's hue wraps at 0
    in_range = [(low - tolerance <= x) & (x <= high + tolerance) for x in (levels, wrapped_levels)]
    return np.ascontiguousarray(np.any(in_range, axis=0))
