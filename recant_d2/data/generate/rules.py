"""The semantics of expressions. A rule samples a query, which any scene can then resolve.

Each `sample_*_query` function is a `Rule`, and each `build_*_rule` function returns one.
"""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from .ranking import select_rank
from .scene import AmbiguousReferenceError, Noun, Scene, SceneObject

NUMBER_WORDS = {2: "two", 3: "three", 4: "four", 5: "five"}
ORDINAL_WORDS = {1: ("second", "2nd"), 2: ("third", "3rd"), 3: ("fourth", "4th")}  # by rank


class Query(NamedTuple):
    """The meaning of an expression, independent of its text and of any scene.

    Attributes:
        kind: the row's `kind`.
        nouns: the noun for a template's {one} and {many}, then the one for {other} and {others}.
        slots: the values of the template's remaining fields.
        resolve_targets: returns a scene's targets, or raises `AmbiguousReferenceError`.
    """

    kind: str
    nouns: tuple[Noun, ...]
    slots: dict[str, str]
    resolve_targets: Callable[[Scene], list[SceneObject]]


NounSource = Callable[[], Noun]  # returns a noun for a random object of the current scene
Rule = Callable[[NounSource, Random], Query]


def require_count(group: list[SceneObject], count: int) -> list[SceneObject]:
    """Return `group` if it has 0 or `count` objects; otherwise the reference is ambiguous."""
    if len(group) not in (0, count):
        raise AmbiguousReferenceError
    return group


def _get_kind(noun: Noun) -> str:
    return "attribute" if noun.color or noun.size else "category"


def sample_all_query(sample_noun: NounSource, _: Random) -> Query:
    """Sample "every dog", which also matches a single dog."""
    noun = sample_noun()
    return Query(_get_kind(noun), (noun,), {}, lambda scene: scene.find_objects(noun))


def sample_unique_query(sample_noun: NounSource, _: Random) -> Query:
    """Sample "the dog", which is ambiguous in a scene with several dogs."""
    noun = sample_noun()
    return Query(_get_kind(noun), (noun,), {}, lambda s: require_count(s.find_objects(noun), 1))


def build_count_rule(*counts: int) -> Rule:
    """Build the rule for "two dogs", with one of `counts`, which the scene must match exactly."""

    def sample_query(sample_noun: NounSource, rng: Random) -> Query:
        noun, count = sample_noun(), rng.choice(counts)
        slots = {"number": NUMBER_WORDS[count], "digit": str(count)}
        return Query("count", (noun,), slots, lambda s: require_count(s.find_objects(noun), count))

    return sample_query


def build_superlative_rule(*orders: str) -> Rule:
    """Build the rule for "the leftmost dog" or "the largest dog". `orders` are `SORT_KEYS` keys."""

    def sample_query(sample_noun: NounSource, rng: Random) -> Query:
        noun, order = sample_noun(), rng.choice(orders)
        slots = {"side": order}
        return Query(
            "position", (noun,), slots, lambda s: select_rank(s.find_objects(noun), s, order)
        )

    return sample_query


def build_ordinal_rule(*ranks: int, sides: tuple[str, ...] = ("left", "right")) -> Rule:
    """Build the rule for "the second dog from the left", with zero-based `ranks` from `sides`."""

    def sample_query(sample_noun: NounSource, rng: Random) -> Query:
        noun, side, rank = sample_noun(), rng.choice(sides), rng.choice(ranks)
        slots = {"side": side, "ordinal": ORDINAL_WORDS[rank][0], "nth": ORDINAL_WORDS[rank][1]}
        return Query(
            "ordinal", (noun,), slots, lambda s: select_rank(s.find_objects(noun), s, side, rank)
        )

    return sample_query


def sample_outermost_query(sample_noun: NounSource, _: Random) -> Query:
    """Sample "the outermost dogs": the leftmost and the rightmost of three or more."""
    noun = sample_noun()

    def resolve_targets(scene: Scene) -> list[SceneObject]:
        group = scene.find_objects(noun)
        if len(group) == 2:
            raise AmbiguousReferenceError
        return select_rank(group, scene, "left") + select_rank(group, scene, "right")

    return Query("position", (noun,), {}, resolve_targets)


def build_union_rule(first_rule: Rule, second_rule: Rule) -> Rule:
    """Build the rule for "the dogs and the cat". It is ambiguous if only one part has targets."""

    def sample_query(sample_noun: NounSource, rng: Random) -> Query:
        first, second = first_rule(sample_noun, rng), second_rule(sample_noun, rng)
        if first.nouns == second.nouns:
            raise AmbiguousReferenceError

        def resolve_targets(scene: Scene) -> list[SceneObject]:
            targets, others = first.resolve_targets(scene), second.resolve_targets(scene)
            if bool(targets) != bool(others) or not set(targets).isdisjoint(others):
                raise AmbiguousReferenceError
            return targets + others

        nouns, slots = first.nouns + second.nouns, first.slots | second.slots
        return Query("compound", nouns, slots, resolve_targets)

    return sample_query


def build_exclusion_rule(excluded_rule: Rule, separate_noun: bool = False) -> Rule:
    """Build the rule for "every dog except the leftmost".

    Args:
        excluded_rule: selects the objects to exclude.
        separate_noun: sample another noun for them, as in "every animal except the cats".
    """

    def sample_query(sample_noun: NounSource, rng: Random) -> Query:
        noun = sample_noun()
        exclusion = excluded_rule(sample_noun if separate_noun else lambda: noun, rng)

        def resolve_targets(scene: Scene) -> list[SceneObject]:
            group, excluded = scene.find_objects(noun), exclusion.resolve_targets(scene)
            remaining = [obj for obj in group if obj not in excluded]
            if group and len(remaining) == len(group):
                raise AmbiguousReferenceError
            return remaining

        nouns = (noun, *exclusion.nouns) if separate_noun else (noun,)
        return Query("exclusion", nouns, exclusion.slots, resolve_targets)

    return sample_query
