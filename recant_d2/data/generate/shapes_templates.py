"""The patterns and the small vocabulary of the synthetic shapes dataset."""

from random import Random

from .generator import ExpressionGenerator, NounSampler, Pattern
from .rules import (
    build_count_rule,
    build_exclusion_rule,
    build_ordinal_rule,
    build_superlative_rule,
    build_union_rule,
    sample_all_query,
    sample_outermost_query,
    sample_unique_query,
)
from .scene import Noun, SceneObject


def _build_sampler(*attribute_sets: str) -> NounSampler:
    """Build a sampler that describes a shape by one of `attribute_sets`, such as "color form"."""

    def sample_noun(obj: SceneObject, rng: Random) -> Noun:
        attributes = rng.choice(attribute_sets)
        return Noun(
            obj.category if "form" in attributes else "shape",
            obj.color if "color" in attributes else "",
            obj.size if "size" in attributes else "",
        )

    return sample_noun


class ShapesGenerator(ExpressionGenerator):
    """Writes a noun as its size, color and form: "small red circle"."""

    def get_noun_forms(self, noun: Noun, rng: Random) -> tuple[str, str]:
        singular = " ".join(filter(None, (noun.size, noun.color, noun.name)))
        return singular, singular + "s"


_HORIZONTAL_RULE = build_superlative_rule("left", "right")
_RANKED_SAMPLER = _build_sampler("", "form", "form", "form", "color")

# fmt: off
SHAPES_GENERATOR = ShapesGenerator(
    Pattern(24, sample_all_query,
            _build_sampler("form", "color", "size", "color form", "color form", "size form",
                           "size color"),
            "every {one}|all {many}|the {many}"),
    Pattern(17, sample_unique_query,
            _build_sampler("form", "color", "color form", "color form", "color form", "size form"),
            "the {one}|{one}"),
    Pattern(12, build_count_rule(2, 2, 3),
            _build_sampler("form", "form", "color", "color form", "size form"),
            "{number} {many}|the {number} {many}"),
    Pattern(11, _HORIZONTAL_RULE, _RANKED_SAMPLER, "the {side}most {one}|{one} on the far {side}"),
    Pattern(5, build_superlative_rule("top", "bottom"), _RANKED_SAMPLER,
            "the {side} {one}|{one} at the {side}"),
    Pattern(4, build_ordinal_rule(1), _build_sampler("", "form"),
            "the {ordinal} {one} from the {side}"),
    Pattern(4, sample_outermost_query, _build_sampler("", "form"),
            "the outermost {many}|the two outermost {many}"),
    Pattern(8, build_union_rule(sample_all_query, sample_all_query),
            _build_sampler("form", "color"),
            "the {many} and the {others}|all {many} and {others}"),
    Pattern(4, build_union_rule(sample_unique_query, sample_unique_query),
            _build_sampler("color form"), "the {one} and the {other}"),
    Pattern(8, build_exclusion_rule(sample_all_query, separate_noun=True),
            _build_sampler("", "form", "color"),
            "every {one} except the {others}|all {many} but the {others}"),
    Pattern(3, build_exclusion_rule(_HORIZONTAL_RULE), _build_sampler("", "form", "form"),
            "every {one} except the {side}most|all {many} but the {side}most"),
)
# fmt: on
