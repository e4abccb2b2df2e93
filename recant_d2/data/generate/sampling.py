"""Sampling of the expressions for a set of scenes, a quarter of them with no target.

A no-target expression is another scene's positive expression that this scene's labels prove false.
Both kinds therefore have the same text distribution, and the text doesn't predict the label.
The exception is `absent_names`, whose nouns are there to predict it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from random import Random

from .absent_names import generate_absent_name_negatives
from .generator import Expression, ExpressionGenerator
from .scene import AmbiguousReferenceError, Scene

NO_TARGET_FRACTION = 0.25
ABSENT_NAME_FRACTION = 0.25  # of the no-target expressions, at least
MAX_TARGETS = 100
MAX_ATTEMPTS_PER_EXPRESSION = 6
# The scenes tried for one negative: first those that contain or verify its noun, then any.
MAX_HARD_NEGATIVE_ATTEMPTS, MAX_NEGATIVE_ATTEMPTS = 6, 30

ExpressionsByText = dict[str, Expression]  # a scene never has the same text twice


def sample_expressions(
    scenes: Sequence[Scene],
    generators: Mapping[ExpressionGenerator, float],
    max_per_scene: int,
    rng: Random,
    max_targets: int = MAX_TARGETS,
    absent_names: Sequence[str] = (),
) -> list[list[Expression]]:
    """Return up to `max_per_scene` expressions for each of `scenes`, in random order.

    Args:
        scenes: the scenes to describe.
        generators: each generator, with its maximum fraction of a scene's positive expressions.
        max_per_scene: the limit on positive and no-target expressions together.
        rng: the source of all randomness.
        max_targets: an expression with more targets is skipped.
        absent_names: nouns that match nothing in any scene. They fill `ABSENT_NAME_FRACTION` of
            the no-target quota, and any part of it that the labels can't.
    """
    expressions: dict[Scene, ExpressionsByText] = {}
    negative_quota: dict[Scene, int] = {}
    for scene in scenes:
        max_count = max(1, _round_stochastic(max_per_scene * (1 - NO_TARGET_FRACTION), rng))
        expressions[scene] = _generate_positives(scene, generators, max_count, max_targets, rng)
        count = len(expressions[scene])
        quota = _round_stochastic(count * NO_TARGET_FRACTION / (1 - NO_TARGET_FRACTION), rng)
        negative_quota[scene] = min(max_per_scene - count, quota) if count else 1
    reserved_quota = dict.fromkeys(scenes, 0)
    for scene in scenes if absent_names else ():
        reserved_quota[scene] = _round_stochastic(negative_quota[scene] * ABSENT_NAME_FRACTION, rng)
        negative_quota[scene] -= reserved_quota[scene]
    described_scenes = [scene for scene in scenes if expressions[scene]]
    _assign_negatives(expressions, negative_quota, rng)
    for scene in scenes if absent_names and described_scenes else ():
        count = reserved_quota[scene] + negative_quota[scene]
        has_targets = any(expression.targets for expression in expressions[scene].values())
        layout = scene if has_targets else rng.choice(described_scenes)
        expressions[scene] |= generate_absent_name_negatives(
            scene, layout, generators, absent_names, count, rng
        )
    return [rng.sample(list(by_text.values()), len(by_text)) for by_text in expressions.values()]


def _round_stochastic(value: float, rng: Random) -> int:
    """Round up or down, with an expectation of `value`."""
    return int(value + rng.random())


def _generate_positives(
    scene: Scene,
    generators: Mapping[ExpressionGenerator, float],
    max_count: int,
    max_targets: int,
    rng: Random,
) -> ExpressionsByText:
    positives: ExpressionsByText = {}
    # A small `max_count` can round every quota to 0, so the first generator gets a second turn.
    for turn, (generator, fraction) in enumerate(
        [*generators.items(), (next(iter(generators)), 1)]
    ):
        if turn == len(generators) and positives:
            break
        filtered_scene = generator.filter_scene(scene)
        candidates = [obj for obj in filtered_scene.objects if not obj.ignore]
        quota = _round_stochastic(max_count * fraction, rng)
        stop_count = min(max_count, len(positives) + quota)
        for _ in range(MAX_ATTEMPTS_PER_EXPRESSION * quota if candidates else 0):
            if len(positives) == stop_count:
                break
            if expression := generator.generate_expression(
                filtered_scene, candidates, max_targets, rng
            ):
                positives.setdefault(expression.text, expression)
    return positives


def _assign_negatives(
    expressions: dict[Scene, ExpressionsByText], negative_quota: dict[Scene, int], rng: Random
) -> None:
    """Add other scenes' positives that have no target here, and decrement `negative_quota`."""
    positives = [expression for by_text in expressions.values() for expression in by_text.values()]
    rng.shuffle(positives)
    unfilled_scenes = [scene for scene in expressions if negative_quota[scene]]
    scenes_by_name = defaultdict(list)
    for scene in unfilled_scenes:
        for name in scene.verified_names or {name for obj in scene.objects for name in obj.names}:
            scenes_by_name[name].append(scene)

    def sample_scenes(name: str) -> Iterator[Scene]:
        if scenes_by_name[name] and rng.random() < 0.5:
            yield from rng.choices(scenes_by_name[name], k=MAX_HARD_NEGATIVE_ATTEMPTS)
        for _ in range(min(MAX_NEGATIVE_ATTEMPTS, len(unfilled_scenes))):
            index = rng.randrange(len(unfilled_scenes))
            yield unfilled_scenes[index]
            if not negative_quota[unfilled_scenes[index]]:
                unfilled_scenes[index] = unfilled_scenes[-1]
                unfilled_scenes.pop()

    for text, _, _, query in positives:
        if not unfilled_scenes:
            break
        for scene in sample_scenes(query.nouns[0].name):
            if not negative_quota[scene] or text in expressions[scene]:
                continue
            try:
                if query.resolve_targets(scene):
                    continue
            except AmbiguousReferenceError:
                continue
            is_hard = all(scene.contains_name_and_color(noun) for noun in query.nouns)
            kind = "hard negative" if is_hard else "absent"
            expressions[scene][text] = Expression(text, kind, [], query)
            negative_quota[scene] -= 1
            break
