"""The expression templates for real images, with their rules and sampling weights.

In a template, {one} and {many} are the singular and plural of the query's first noun, and {other}
and {others} are those of its second. Repeating an alternative makes it more frequent.

Every word must follow from the labels or the pixels, so there is none for a pose, an action or a
garment. A model would learn that such a word means nothing.
"""

from itertools import product

from . import relation_rules, rules, scene_filters, spatial_rules
from .generator import ExpressionGenerator, Pattern
from .image_generators import InformalGenerator, PlainGenerator
from .lexicon import Lexicon
from .noun_samplers import (
    sample_category,
    sample_clothing_color,
    sample_colored_name,
    sample_name,
    sample_person,
)
from .rules import build_exclusion_rule, build_superlative_rule, build_union_rule
from .spatial_rules import build_nounless_rule


def _combine(*parts: str) -> str:
    """Return the Cartesian product of "|"-separated `parts`. An alternative may be empty."""
    choices = product(*(part.split("|") for part in parts))
    return "|".join(" ".join(filter(None, words)) for words in choices)


def _join(*templates: str) -> str:
    return "|".join(templates)


_ALL = "every {one}|all {many}|the {many}"
_THE_ONE = "{one}|{one}|{one}|the {one}|the {one}|a {one}"
_OF_IMAGE = "of the picture|of the photo|of the image|of the frame"
_ON_SIDE = "on {side}|on the {side}|on the {side}|to the {side}|at {side}|{side}|on {side} side"
_CLOTHING = "clothes|clothes|outfit|clothing"  # labels don't identify a garment
_WEARING = _join(
    "in {color}|" * 7 + "wearing {color}|wearing {color}|dressed in {color}",
    _combine("in|with|wearing", "{color}", "clothes|clothing"),
)
_NTH = "{ordinal}|{nth}"

_ALL_RULE, _UNIQUE_RULE = rules.sample_all_query, rules.sample_unique_query
_END_RULE, _LARGEST_RULE = (
    build_superlative_rule("left", "right"),
    build_superlative_rule("largest"),
)
_SIDE_RULE = spatial_rules.build_side_rule("left", "right")
_VERTICAL_RULE = spatial_rules.build_side_rule("top", "bottom")
_FRONT_RULE = spatial_rules.build_depth_rule("largest", "lowest edge")
_BACK_RULE = spatial_rules.build_depth_rule("smallest", "highest edge")

# fmt: off
PLAIN_PATTERNS = (
    Pattern(24, _ALL_RULE, sample_category,
            _join(_ALL, _ALL, _ALL, "all the {many}|each {one}|{many}")),
    Pattern(14, _UNIQUE_RULE, sample_category, "the {one}|the {one}|the {one}|{one}"),
    Pattern(22, _END_RULE, sample_category, "the {side}most {one}|{one} on the far {side}"),
    Pattern(8, _LARGEST_RULE, sample_category, "the largest {one}|biggest {one}"),
    Pattern(5, rules.sample_outermost_query, sample_category, "the two outermost {many}"),
    Pattern(7, build_exclusion_rule(_END_RULE), sample_category,
            "every {one} except the {side}most"),
    Pattern(20, build_union_rule(_ALL_RULE, _ALL_RULE), sample_category,
            _combine(_ALL, "and", "every {other}|all {others}|the {others}")),
)

GROUP_PATTERNS = (
    Pattern(8, _ALL_RULE, sample_name, _join(
        _ALL, "{many}|all the {many}|all of the {many}|each {one}|any {many}|every single {one}")),
    Pattern(8, rules.build_count_rule(2, 2, 3, 4, 5), sample_name,
            _combine("|the|all", "{number}|{number}|{digit}", "{many}")),
    Pattern(3, rules.build_count_rule(2), sample_name,
            "both {many}|both of the {many}|the pair of {many}"),
    Pattern(3, _ALL_RULE, sample_colored_name, _ALL),
    Pattern(2, _ALL_RULE, sample_clothing_color,
            _combine("{many}|the {many}|all {many}|everyone", _WEARING)),
    Pattern(3, spatial_rules.sample_half_query, sample_name,
            _combine("{many}|the {many}|all the {many}", _ON_SIDE), requires_number=True),
    Pattern(3, spatial_rules.sample_top_k_query, sample_name, _join(
        _combine("|the", "{number}|{digit}", "{many} on the {side}|{side}most {many}"),
        "{side} {number} {many}|the first {number} {many} from the {side}")),
    Pattern(2, rules.sample_outermost_query, sample_name,
            "the outermost {many}|{many} at both ends|the leftmost and rightmost {many}"),
    Pattern(4, build_exclusion_rule(_END_RULE), sample_name, _combine(
        _ALL, "except|but|apart from|other than|excluding",
        "the {side}most|the one on the far {side}|the {side} one")),
    Pattern(1, build_exclusion_rule(_LARGEST_RULE), sample_name,
            _combine(_ALL, "except|but", "the largest|the biggest one")),
    Pattern(2, build_exclusion_rule(_ALL_RULE, separate_noun=True), sample_name,
            _combine(_ALL, "except|but not|other than", "the {others}")),
    Pattern(3, build_union_rule(_ALL_RULE, _ALL_RULE), sample_name,
            _combine("{many}|all the {many}", "and|plus|as well as", "{others}|the {others}")),
    Pattern(3, build_union_rule(_UNIQUE_RULE, _UNIQUE_RULE), sample_name,
            "{one} and {other}|the {one} and the {other}|both the {one} and the {other}"),
    Pattern(4, build_union_rule(_SIDE_RULE, _UNIQUE_RULE), sample_name,
            _combine("{side} {one}|the {one} on the {side}", "and", "{other}|the {other}")),
)

SUPERLATIVE_PATTERNS = (
    Pattern(8, _END_RULE, sample_name, _join(
        _combine("|the", "{side}most|far {side}|{side} most|farthest {side}|very {side}", "{one}"),
        _combine("{one}|the {one}",
                 "far {side}|on far {side}|all the way {side}|furthest to the {side}"),
        "first {one} from the {side}|first {one} on {side}|{one} on the {side} end")),
    Pattern(2, _LARGEST_RULE, sample_name, _combine("|the", "big|biggest|larger|large", "{one}")),
    Pattern(2, build_superlative_rule("smallest"), sample_name,
            _combine("|the", "small|smallest|smaller|little", "{one}")),
    Pattern(1, build_superlative_rule("top"), sample_name,
            _combine("|the", "topmost|highest|uppermost", "{one}")),
    Pattern(1, build_superlative_rule("bottom"), sample_name,
            _combine("|the", "bottommost|lowest", "{one}")),
)

POSITION_PATTERNS = (
    Pattern(14, _SIDE_RULE, sample_name, "{side} {one}|{side} {one}|{side} {one}|the {side} {one}"),
    Pattern(14, _SIDE_RULE, sample_name, _combine(_THE_ONE, _ON_SIDE)),
    Pattern(3, _SIDE_RULE, sample_name, _combine(
        "a {one}|the {one}", "|that is", "on the {side} side|on the {side} hand side", _OF_IMAGE)),
    Pattern(2, _SIDE_RULE, sample_person, _combine(
        _THE_ONE, "who is|that we can see", "on the {side}|to the {side}")),
    Pattern(3, _VERTICAL_RULE, sample_name,
            "{side} {one}|{side} {one}|the {side} {one}|{one} at the {side}|{one} on {side}"),
    Pattern(9, spatial_rules.sample_middle_query, sample_name, _join(
        "middle {one}|middle {one}|center {one}|the middle {one}|the central {one}",
        _combine("{one}|the {one}", "in the middle|in middle|in the center|in the centre|middle"))),
    Pattern(5, spatial_rules.sample_quadrant_query, sample_name, _join(
        "{level} {side} {one}|{level} {side} {one}|{one} {level} {side}|{side} {level} {one}",
        _combine("{one}|the {one}", "at|in the", "{level} {side}|{level} {side} corner"))),
    Pattern(9, rules.build_ordinal_rule(1, 1, 1, 2, 3), sample_name, _join(
        _combine("|the", _NTH, "{one}", "from {side}|from the {side}|on the {side}"),
        _combine("{one}", _NTH, "from {side}|from the {side}"))),
    Pattern(6, _FRONT_RULE, sample_name, _join(
        _combine("|the", "front|closest|nearest|foreground", "{one}"),
        _combine(_THE_ONE,
                 "in front|up front|closest to us|in the foreground|nearest the camera"))),
    Pattern(4, _BACK_RULE, sample_name, _join(
        _combine("|the", "back|farthest|rear|background", "{one}"),
        _combine(_THE_ONE, "in back|in the back|at the back|in the background|further away"))),
)

COLOR_PATTERNS = (
    Pattern(19, _UNIQUE_RULE, sample_clothing_color, _combine(_THE_ONE, _WEARING)),
    Pattern(4, _UNIQUE_RULE, sample_clothing_color, _combine("{color}", _CLOTHING, "|||{one}")),
    Pattern(3, _SIDE_RULE, sample_clothing_color, _join(
        _combine("{side} {one}|{one} on the {side}", "in {color}|wearing {color}"),
        _combine("{color} clothes|{one} in {color}", "on {side}|on the {side}"))),
    Pattern(2, _SIDE_RULE, sample_clothing_color, _combine(
        "a {one}|the {one}", _WEARING, "who is|", "on the {side} side", _OF_IMAGE)),
    Pattern(12, _UNIQUE_RULE, sample_colored_name, _THE_ONE, requires_number=True),
    Pattern(2, _SIDE_RULE, sample_colored_name, _combine(_THE_ONE, _ON_SIDE)),
)

NOUNLESS_PATTERNS = tuple(pattern._replace(rule=build_nounless_rule(pattern.rule)) for pattern in (
    Pattern(6, _SIDE_RULE, sample_category,
            "{side}|{side} one|the {side} one|on the {side}|one on {side}|the one on the {side}"),
    Pattern(3, _END_RULE, sample_category, _combine("far {side}|{side}most", "|one")),
    Pattern(3, spatial_rules.sample_middle_query, sample_category,
            "middle|center|middle one|the one in the middle"),
    Pattern(3, rules.build_ordinal_rule(1, 1, 2), sample_category,
            _combine(_NTH, "||one", "from {side}|from the {side}")),
    Pattern(1, _VERTICAL_RULE, sample_category, "{side}|{side} one"),
    Pattern(1, spatial_rules.sample_quadrant_query, sample_category,
            _combine("{level} {side}", "|one|corner")),
    Pattern(1, _FRONT_RULE, sample_category,
            "front|front one|closest|closest one|the one in front"),
    Pattern(1, _BACK_RULE, sample_category, "back one|farthest one|the one in the back"),
    Pattern(2, _UNIQUE_RULE, sample_clothing_color, "{color}|in {color}|the one in {color}"),
    Pattern(1, _UNIQUE_RULE, sample_colored_name, "{color}|{color} one|the {color} one"),
))

RELATION_PATTERNS = (
    Pattern(5, _UNIQUE_RULE, sample_name, _join(_THE_ONE, "that {one}|this {one}"),
            requires_number=True),
    Pattern(2, _SIDE_RULE, sample_name, _combine(_THE_ONE, _ON_SIDE)),
    Pattern(5, relation_rules.build_direction_rule("left", "right"), sample_category, _combine(
        _THE_ONE, "{side} of|to the {side} of|on the {side} side of", "the {other}|{other}")),
    Pattern(2, relation_rules.build_direction_rule("top"), sample_category,
            _combine(_THE_ONE, "above|above|over", "the {other}")),
    Pattern(2, relation_rules.build_direction_rule("bottom"), sample_category,
            _combine(_THE_ONE, "below|under|beneath", "the {other}")),
    Pattern(4, relation_rules.sample_adjacent_query, sample_category, _combine(
        _THE_ONE, "next to|next to|beside|by|near|that is next to", "the {other}|{other}")),
)

DOMINANT_PATTERNS = (
    Pattern(3, _UNIQUE_RULE, sample_category, _THE_ONE, requires_number=True),
    Pattern(2, _UNIQUE_RULE, sample_category, _combine("|the", "main|prominent|dominant", "{one}")),
    Pattern(2, _UNIQUE_RULE, sample_category, _combine(
        _THE_ONE, "taking up the most room|with the most space|filling more of the frame")),
)

PERSON_ITEM_PATTERNS = (
    Pattern(4, relation_rules.sample_person_item_query, sample_category,
            _combine(_THE_ONE, "{preposition}", "{other}|the {other}|a {other}")),
    Pattern(1, relation_rules.sample_person_item_query, sample_category,
            "there is a {one} {preposition} a {other}|{preposition} {other}"),
)
# fmt: on


def build_generators(lexicon: Lexicon) -> dict[ExpressionGenerator, float]:
    """Return the generators for `lexicon`, each with its maximum fraction of an image's rows.

    Most images support fewer rows than that, so the fractions sum to more than 1. About half of
    all generated expressions are plain.
    """
    informal = (
        (PERSON_ITEM_PATTERNS, scene_filters.filter_people_and_items, 0.06),
        (COLOR_PATTERNS, scene_filters.filter_colored_categories, 0.16),
        (POSITION_PATTERNS, scene_filters.filter_repeated_categories, 0.3),
        (NOUNLESS_PATTERNS, scene_filters.filter_salient_category, 0.1),
        (DOMINANT_PATTERNS, scene_filters.filter_dominant_objects, 0.06),
        (SUPERLATIVE_PATTERNS, scene_filters.filter_small_objects, 0.05),
        (RELATION_PATTERNS, scene_filters.filter_background_objects, 0.06),
        (GROUP_PATTERNS, None, 0.06),
    )
    return {
        PlainGenerator(lexicon, PLAIN_PATTERNS): 0.44,
        **{
            InformalGenerator(lexicon, patterns, scene_filter): fraction
            for patterns, scene_filter, fraction in informal
        },
    }
