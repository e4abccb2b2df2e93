"""The base class that samples a pattern, resolves its query and fills in a template."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from random import Random
from typing import NamedTuple

from .rules import Query, Rule
from .scene import AmbiguousReferenceError, Noun, Scene, SceneObject

MAX_ATTEMPTS_PER_PATTERN = 4  # retries keep rarely applicable patterns near their weight

NounSampler = Callable[[SceneObject, Random], Noun]  # may raise AmbiguousReferenceError


class Pattern(NamedTuple):
    """A `rule` with its sampling `weight`, its `noun_sampler`, and "|"-separated `templates`.

    `requires_number` skips a noun whose singular and plural are equal, for templates in which only
    that distinguishes the meaning from another pattern's: "the fish on the left".
    """

    weight: float
    rule: Rule
    noun_sampler: NounSampler
    templates: str
    requires_number: bool = False


class Expression(NamedTuple):
    """A generated row: its `text`, `kind` and `targets`, and the `query` that the text states."""

    text: str
    kind: str
    targets: list[SceneObject]
    query: Query


class ExpressionGenerator(ABC):
    """Generates expressions from weighted `patterns`. Subclasses supply the words for a noun."""

    def __init__(self, *patterns: Pattern) -> None:
        self.patterns = patterns
        self.cumulative_weights = list(accumulate(pattern.weight for pattern in patterns))

    @abstractmethod
    def get_noun_forms(self, noun: Noun, rng: Random) -> tuple[str, str]:
        """Return the singular and the plural text of `noun`."""

    def filter_scene(self, scene: Scene) -> Scene:
        """Return `scene` with only the objects that this generator's expressions consider."""
        return scene

    def postprocess_text(self, text: str, rng: Random) -> str:
        """Return the final form of a filled-in template."""
        return text

    def generate_expression(
        self, scene: Scene, candidates: Sequence[SceneObject], max_targets: int, rng: Random
    ) -> Expression | None:
        """Sample an expression with 1 to `max_targets` targets, whose nouns describe `candidates`.

        Returns None if the sampled pattern doesn't apply to `scene`.
        """
        [pattern] = rng.choices(self.patterns, cum_weights=self.cumulative_weights)
        for _ in range(MAX_ATTEMPTS_PER_PATTERN):
            try:
                query = pattern.rule(lambda: pattern.noun_sampler(rng.choice(candidates), rng), rng)
                targets = query.resolve_targets(scene)
            except AmbiguousReferenceError:
                continue
            if 0 < len(targets) <= max_targets:
                text = self._fill_template(pattern, query, rng)
                return Expression(text, query.kind, targets, query) if text else None
        return None

    def _fill_template(self, pattern: Pattern, query: Query, rng: Random) -> str | None:
        template = rng.choice(_split_templates(pattern.templates))
        slots = {"color": query.nouns[0].color, **query.slots}
        slots["one"], slots["many"] = self.get_noun_forms(query.nouns[0], rng)
        if pattern.requires_number and slots["one"] == slots["many"]:
            return None
        if len(query.nouns) > 1:
            slots["other"], slots["others"] = self.get_noun_forms(query.nouns[1], rng)
        return self.postprocess_text(template.format_map(slots), rng)


@cache
def _split_templates(templates: str) -> list[str]:
    return templates.split("|")
