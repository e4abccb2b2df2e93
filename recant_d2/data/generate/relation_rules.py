"""Rules that select one object by its relation to another object, the landmark."""

from collections.abc import Callable
from math import hypot
from random import Random

from .geometry import compute_ioa
from .lexicon import PERSON
from .ranking import SORT_KEYS
from .rules import NounSource, Query, Rule, require_count
from .scene import AmbiguousReferenceError, Noun, Scene, SceneObject

# Whether (object, landmark, scene) satisfies the relation. None means undetermined.
Predicate = Callable[[SceneObject, SceneObject, Scene], bool | None]

_CARRIED_CATEGORIES = (
    "umbrella, frisbee, baseball bat, tennis racket, cell phone, remote, wine glass, cup, bottle, "
    "toothbrush, hot dog, donut, sandwich, banana, teddy bear, kite, knife, scissors, handbag, "
    "backpack, suitcase, tie, baseball glove, laptop, surfboard, snowboard, skateboard"
)
# Overlapping boxes support a preposition, but no action such as "holding" or "sitting".
ITEM_PREPOSITIONS = {
    **dict.fromkeys(_CARRIED_CATEGORIES.split(", "), "with"),
    **dict.fromkeys(("horse", "bicycle", "motorcycle", "elephant", "bench", "couch", "bed"), "on"),
}


def _build_relation_query(
    noun: Noun, landmark_noun: Noun, predicate: Predicate, unique_landmark: bool, **slots: str
) -> Query:
    """Build a query for the one match of `noun` that satisfies `predicate` with any landmark."""
    if noun.name == landmark_noun.name:
        raise AmbiguousReferenceError

    def resolve_targets(scene: Scene) -> list[SceneObject]:
        group = scene.find_objects(noun)
        if not group:
            return []
        landmarks = scene.find_objects(landmark_noun)
        if unique_landmark:
            require_count(landmarks, 1)
        targets = []
        for obj in group:
            results = [predicate(obj, landmark, scene) for landmark in landmarks]
            if obj in landmarks or (None in results and True not in results):
                raise AmbiguousReferenceError
            if True in results:
                targets.append(obj)
        return require_count(targets, 1)

    return Query("relation", (noun, landmark_noun), slots, resolve_targets)


def _to_ternary(is_true: bool, is_false: bool) -> bool | None:
    return True if is_true else False if is_false else None


def build_direction_rule(*sides: str) -> Rule:
    """Build the rule for "the cup left of the laptop", with one of `sides`.

    The two boxes must overlap on the other axis, and intersect by under 30% of the smaller.
    """

    def sample_query(sample_noun: NounSource, rng: Random) -> Query:
        side = rng.choice(sides)
        low, high = (1, 3) if side in ("left", "right") else (0, 2)

        def is_on_side(obj: SceneObject, landmark: SceneObject, scene: Scene) -> bool | None:
            offset = SORT_KEYS[side](landmark, scene) - SORT_KEYS[side](obj, scene)
            is_aligned = obj.box[low] < landmark.box[high] and landmark.box[low] < obj.box[high]
            is_true = offset > 1.5 and is_aligned and _compute_max_ioa(obj, landmark) < 0.3
            return _to_ternary(is_true, offset < -1)

        return _build_relation_query(sample_noun(), sample_noun(), is_on_side, True, side=side)

    return sample_query


def sample_adjacent_query(sample_noun: NounSource, _: Random) -> Query:
    """Sample "the cup next to the laptop": side by side, within 4% of the image's long side."""

    def is_adjacent(obj: SceneObject, landmark: SceneObject, scene: Scene) -> bool | None:
        a, b = obj.box, landmark.box
        gap_x, gap_y = max(a[0] - b[2], b[0] - a[2], 0), max(a[1] - b[3], b[1] - a[3], 0)
        gap = hypot(gap_x, gap_y) / max(scene.height, scene.width)
        is_true = gap < 0.04 and not gap_y and _compute_max_ioa(obj, landmark) < 0.5
        return _to_ternary(is_true, gap > 0.15)

    return _build_relation_query(sample_noun(), sample_noun(), is_adjacent, True)


def sample_person_item_query(sample_noun: NounSource, _: Random) -> Query:
    """Sample "the person with an umbrella" or "on a horse": the only one whose box overlaps it."""
    nouns = (sample_noun(), sample_noun())
    person, item = sorted(nouns, key=lambda noun: noun.name != PERSON)
    preposition = ITEM_PREPOSITIONS.get(item.name)
    if person.name != PERSON or not preposition:
        raise AmbiguousReferenceError

    def has_item(obj: SceneObject, landmark: SceneObject, _: Scene) -> bool | None:
        overlap = _compute_max_ioa(obj, landmark)
        if preposition == "on":
            is_centered = landmark.box[0] < obj.center_x < landmark.box[2]
            is_true = is_centered and obj.center_y < landmark.center_y and overlap > 0.35
        else:
            is_true = compute_ioa(landmark.box, obj.box) > 0.5
        return _to_ternary(is_true, overlap < 0.1)

    return _build_relation_query(person, item, has_item, False, preposition=preposition)


def _compute_max_ioa(a: SceneObject, b: SceneObject) -> float:
    """Return the intersection of the two boxes divided by the smaller area."""
    return max(compute_ioa(a.box, b.box), compute_ioa(b.box, a.box))
