"""Rules that select objects by their approximate position in the image."""

from collections.abc import Callable
from random import Random

from .ranking import MIN_CENTER_GAP, select_rank, select_rank_range
from .rules import NUMBER_WORDS, NounSource, Query, Rule
from .scene import AmbiguousReferenceError, Scene, SceneObject

SIDES = ("left", "right")
MIN_OFFSET = 0.1  # from the image's center, as a fraction of its width or height

Selector = Callable[[list[SceneObject], Scene], list[SceneObject]]


def _compute_offset(obj: SceneObject, scene: Scene, side: str) -> float:
    """Return the normalized offset of `obj` from the image's center, positive towards `side`."""
    position = obj.center_x / scene.width if side in SIDES else obj.center_y / scene.height
    return 0.5 - position if side in ("left", "top") else position - 0.5


def _sample_position_query(select: Selector, sample_noun: NounSource, **slots: str) -> Query:
    """Sample a query that applies `select` to a noun's matches.

    It has no target only if the noun has no match. An empty selection is ambiguous.
    """
    noun = sample_noun()

    def resolve_targets(scene: Scene) -> list[SceneObject]:
        group = scene.find_objects(noun)
        if not group:
            return []
        if selected := select(group, scene):
            return selected
        raise AmbiguousReferenceError

    return Query("position", (noun,), slots, resolve_targets)


def build_side_rule(*sides: str) -> Rule:
    """Build the rule for "the dog on the left", with one of `sides`.

    The target is a single dog in that half, or the leftmost if at most two are in that half.
    """

    def sample_query(sample_noun: NounSource, rng: Random) -> Query:
        side = rng.choice(sides)

        def select_targets(group: list[SceneObject], scene: Scene) -> list[SceneObject]:
            in_half = [obj for obj in group if _compute_offset(obj, scene, side) > MIN_OFFSET]
            if len(group) == 1:
                return in_half
            return select_rank(group, scene, side) if len(in_half) <= 2 else []

        return _sample_position_query(select_targets, sample_noun, side=side)

    return sample_query


def sample_middle_query(sample_noun: NounSource, _: Random) -> Query:
    """Sample "the middle dog": the median of three or five, or the only one near the center."""

    def select_targets(group: list[SceneObject], scene: Scene) -> list[SceneObject]:
        if len(group) in (3, 5):
            return select_rank(group, scene, "left", len(group) // 2)
        distances = {obj: abs(_compute_offset(obj, scene, "left")) for obj in group}
        nearest, *others = sorted(group, key=distances.__getitem__)
        is_isolated = all(distances[obj] > 2 * MIN_OFFSET for obj in others)
        return [nearest] if is_isolated and distances[nearest] < MIN_OFFSET else []

    return _sample_position_query(select_targets, sample_noun)


def sample_quadrant_query(sample_noun: NounSource, rng: Random) -> Query:
    """Sample "the top left bowl": the only one in that quadrant."""
    level, side = rng.choice(("top", "bottom")), rng.choice(SIDES)

    def select_targets(group: list[SceneObject], scene: Scene) -> list[SceneObject]:
        offsets = {
            obj: min(_compute_offset(obj, scene, level), _compute_offset(obj, scene, side))
            for obj in group
        }
        inside = [obj for obj in group if offsets[obj] > 0]
        return inside if len(inside) == 1 and offsets[inside[0]] > MIN_OFFSET else []

    return _sample_position_query(select_targets, sample_noun, level=level, side=side)


def build_depth_rule(area_order: str, edge_order: str) -> Rule:
    """Build the rule for "the dog in front": the object that ranks first in both orders."""

    def select_targets(group: list[SceneObject], scene: Scene) -> list[SceneObject]:
        selected = select_rank(group, scene, area_order)
        return selected if selected == select_rank(group, scene, edge_order) else []

    return lambda sample_noun, _: _sample_position_query(select_targets, sample_noun)


def sample_top_k_query(sample_noun: NounSource, rng: Random) -> Query:
    """Sample "the two dogs on the left", of three or more."""
    side, count = rng.choice(SIDES), rng.choice((2, 2, 3))

    def select_targets(group: list[SceneObject], scene: Scene) -> list[SceneObject]:
        return select_rank_range(group, scene, side, 0, count)

    slots = {"side": side, "number": NUMBER_WORDS[count], "digit": str(count)}
    return _sample_position_query(select_targets, sample_noun, **slots)


def sample_half_query(sample_noun: NounSource, rng: Random) -> Query:
    """Sample "the dogs on the left": two or more in that half, with none near the center."""
    side = rng.choice(SIDES)

    def select_targets(group: list[SceneObject], scene: Scene) -> list[SceneObject]:
        offsets = {obj: _compute_offset(obj, scene, side) for obj in group}
        inside = [obj for obj in group if offsets[obj] > 0]
        is_separated = all(abs(offset) > MIN_CENTER_GAP for offset in offsets.values())
        return inside if is_separated and len(inside) > 1 else []

    return _sample_position_query(select_targets, sample_noun, side=side)


def build_nounless_rule(rule: Rule) -> Rule:
    """Wrap `rule` for text without a noun ("the left one"), which can't be a no-target row."""

    def sample_query(sample_noun: NounSource, rng: Random) -> Query:
        query = rule(sample_noun, rng)

        def resolve_targets(scene: Scene) -> list[SceneObject]:
            if targets := query.resolve_targets(scene):
                return targets
            raise AmbiguousReferenceError

        return query._replace(resolve_targets=resolve_targets)

    return sample_query
