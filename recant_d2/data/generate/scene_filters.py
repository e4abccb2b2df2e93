"""Filters that reduce a scene to the objects that an informal expression considers."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace

from .lexicon import PERSON
from .relation_rules import ITEM_PREPOSITIONS
from .scene import Scene, SceneObject

BELOW_MIN_AREA = "tiny"  # the `size` of an object that is ignored only because of its area
BACKGROUND_AREA_RATIO = 0.2  # an object under this fraction of its category's largest area


def filter_small_objects(scene: Scene) -> Scene:
    """Remove ignored background objects, so that they don't make "the leftmost dog" ambiguous."""
    is_background = _build_background_predicate(scene)
    return _filter_objects(scene, lambda obj: not (obj.ignore and is_background(obj)))


def filter_background_objects(scene: Scene) -> Scene:
    """Remove objects under `BACKGROUND_AREA_RATIO` of their category's largest area."""
    is_background = _build_background_predicate(scene)
    return _filter_objects(scene, lambda obj: not is_background(obj))


def filter_repeated_categories(scene: Scene) -> Scene:
    """Keep the foreground objects that share a name with another."""
    scene = filter_background_objects(scene)
    counts = Counter(name for obj in scene.objects for name in obj.names)
    return _filter_objects(scene, lambda obj: any(counts[name] > 1 for name in obj.names))


def filter_colored_categories(scene: Scene) -> Scene:
    """Keep the foreground objects that have a color, or share a name with one that has."""
    scene = filter_background_objects(scene)
    names = {name for obj in scene.objects if obj.color for name in obj.names}
    return _filter_objects(scene, lambda obj: not names.isdisjoint(obj.names))


def filter_salient_category(scene: Scene) -> Scene:
    """Keep the repeated category, if any, that a nounless "the left one" refers to.

    It has over two thirds of the weighted box area. People have weight 3, other repeated
    categories 1, and single objects 0.3.
    """
    scene = filter_background_objects(scene)
    counts = Counter(obj.category for obj in scene.objects)
    saliency: dict[str, float] = defaultdict(float)
    for obj in scene.objects:
        weight = 3 if _is_person(obj) else 1 if counts[obj.category] > 1 else 0.3
        saliency[obj.category] += weight * obj.area
    threshold = max(2 / 3 * sum(saliency.values()), 0.1 * scene.height * scene.width)
    return _filter_objects(
        scene, lambda obj: counts[obj.category] > 1 and saliency[obj.category] > threshold
    )


def filter_dominant_objects(scene: Scene) -> Scene:
    """Keep each repeated category's largest object, if it has twice the area of the next."""
    areas = defaultdict(list)
    for obj in scene.objects:
        areas[obj.category].append(obj.area)
    runner_up = {name: sorted(values)[-2] for name, values in areas.items() if len(values) > 1}
    return _filter_objects(
        scene, lambda obj: obj.category in runner_up and obj.area >= 2 * runner_up[obj.category]
    )


def filter_people_and_items(scene: Scene) -> Scene:
    """Keep foreground people and `ITEM_PREPOSITIONS` items. Small items count too."""
    items = [
        replace(obj, ignore=False) if obj.size == BELOW_MIN_AREA else obj
        for obj in scene.objects
        if obj.category in ITEM_PREPOSITIONS
    ]
    people = list(filter(_is_person, filter_background_objects(scene).objects)) if items else []
    return replace(scene, objects=people + items if people else [])


def _filter_objects(scene: Scene, predicate: Callable[[SceneObject], bool]) -> Scene:
    return replace(scene, objects=list(filter(predicate, scene.objects)))


def _is_person(obj: SceneObject) -> bool:
    return obj.category == PERSON


def _build_background_predicate(scene: Scene) -> Callable[[SceneObject], bool]:
    max_areas: dict[str, float] = defaultdict(float)
    for obj in scene.objects:
        if not obj.ignore:
            max_areas[obj.category] = max(max_areas[obj.category], obj.area)
    return lambda obj: max_areas[obj.category] > obj.area / BACKGROUND_AREA_RATIO
