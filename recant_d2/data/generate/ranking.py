"""Selection of objects by their rank in position or area."""

from collections.abc import Callable
from math import log

from .scene import AmbiguousReferenceError, Scene, SceneObject

MIN_CENTER_GAP = 0.08  # between two ranked centers, as a fraction of the image's width or height
MIN_AREA_RATIO = 1.5  # between two ranked areas

# Each key is scaled so that a difference of 1 is the smallest unambiguous one.
SORT_KEYS: dict[str, Callable[[SceneObject, Scene], float]] = {
    "left": lambda obj, scene: obj.center_x / (MIN_CENTER_GAP * scene.width),
    "right": lambda obj, scene: -obj.center_x / (MIN_CENTER_GAP * scene.width),
    "top": lambda obj, scene: obj.center_y / (MIN_CENTER_GAP * scene.height),
    "bottom": lambda obj, scene: -obj.center_y / (MIN_CENTER_GAP * scene.height),
    "largest": lambda obj, _: -log(obj.area, MIN_AREA_RATIO),
    "smallest": lambda obj, _: log(obj.area, MIN_AREA_RATIO),
    "lowest edge": lambda obj, scene: -obj.box[3] / (MIN_CENTER_GAP * scene.height),
    "highest edge": lambda obj, scene: obj.box[3] / (MIN_CENTER_GAP * scene.height),
}
_AXES = {"left": 0, "right": 0, "top": 1, "bottom": 1}


def select_rank_range(
    group: list[SceneObject], scene: Scene, order: str, start: int, stop: int
) -> list[SceneObject]:
    """Return `group[start:stop]` after sorting by `SORT_KEYS[order]`.

    The result is empty if `group` has at most `start` objects.

    Raises:
        AmbiguousReferenceError: the range is partly empty, is the whole group, or has a boundary
            between two objects whose order is unclear.
    """
    if len(group) <= start:
        return []
    if len(group) < stop or len(group) == stop - start:
        raise AmbiguousReferenceError
    key = SORT_KEYS[order]
    ranked = sorted(group, key=lambda obj: key(obj, scene))
    for rank in (start, stop):
        if 0 < rank < len(ranked) and not _is_order_clear(
            ranked[rank - 1], ranked[rank], scene, order
        ):
            raise AmbiguousReferenceError
    return ranked[start:stop]


def _is_order_clear(first: SceneObject, second: SceneObject, scene: Scene, order: str) -> bool:
    """Return whether the keys differ by 1, or by 0.25 for small boxes that don't overlap."""
    difference = SORT_KEYS[order](second, scene) - SORT_KEYS[order](first, scene)
    if difference >= 1 or difference < 0.25 or order not in _AXES:
        return difference >= 1
    axis, a, b = _AXES[order], first.box, second.box
    return a[axis + 2] <= b[axis] or b[axis + 2] <= a[axis]


def select_rank(
    group: list[SceneObject], scene: Scene, order: str, rank: int = 0
) -> list[SceneObject]:
    """Return the object at the zero-based `rank`, as a list. See `select_rank_range`."""
    return select_rank_range(group, scene, order, rank, rank + 1)
