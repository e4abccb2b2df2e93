from random import Random

import pytest

from recant_d2.data.generate import relation_rules, rules, scene_filters, spatial_rules
from recant_d2.data.generate.scene import AmbiguousReferenceError, Noun, Scene, SceneObject

AMBIGUOUS = None


def make_object(x, y=50, side=16, name="dog", **attributes):
    return SceneObject(
        (x - side / 2, y - side / 2, x + side / 2, y + side / 2), (name,), **attributes
    )


def resolve_rule(rule, objects, *nouns):
    """Return the indices of the targets in `objects`, or AMBIGUOUS."""
    names = iter([Noun(*noun.split()[::-1]) for noun in nouns or ["dog"]])
    try:
        targets = rule(lambda: next(names), Random(0)).resolve_targets(Scene(objects, 100, 100))
    except AmbiguousReferenceError:
        return AMBIGUOUS
    return sorted(map(objects.index, targets))


FRONT_RULE = spatial_rules.build_depth_rule("largest", "lowest edge")
ROW = [make_object(20), make_object(50), make_object(80)]


@pytest.mark.parametrize(
    ("rule", "objects", "expected"),
    [
        (rules.sample_all_query, [make_object(20)], [0]),
        (rules.sample_all_query, [make_object(20), make_object(80, ignore=True)], AMBIGUOUS),
        (rules.sample_all_query, [make_object(20, name="cat", ignore=True)], []),
        (rules.sample_unique_query, ROW, AMBIGUOUS),
        (rules.build_count_rule(2), ROW, AMBIGUOUS),
        (rules.build_superlative_rule("right"), ROW, [2]),
        (
            rules.build_superlative_rule("left"),
            [make_object(20), make_object(25), make_object(80)],
            AMBIGUOUS,
        ),
        (rules.build_superlative_rule("largest"), [make_object(20), make_object(60, side=30)], [1]),
        (
            rules.build_superlative_rule("largest"),
            [make_object(20), make_object(60, side=17)],
            AMBIGUOUS,
        ),
        (rules.build_ordinal_rule(2, sides=("right",)), ROW, [0]),
        (rules.build_ordinal_rule(3), ROW, []),
        (rules.sample_outermost_query, ROW, [0, 2]),
        (rules.build_exclusion_rule(rules.build_superlative_rule("left")), ROW, [1, 2]),
        (spatial_rules.build_side_rule("left"), [make_object(20)], [0]),
        (spatial_rules.build_side_rule("left"), [make_object(80)], AMBIGUOUS),
        (spatial_rules.sample_middle_query, ROW, [1]),
        (spatial_rules.sample_middle_query, [make_object(40), make_object(60)], AMBIGUOUS),
        (FRONT_RULE, [make_object(20), make_object(60, 70, side=30)], [1]),
        (FRONT_RULE, [make_object(20), make_object(60, 20, side=30)], AMBIGUOUS),
        (spatial_rules.build_nounless_rule(rules.build_ordinal_rule(3)), ROW, AMBIGUOUS),
    ],
)
def test_rules_with_one_noun(rule, objects, expected):
    assert resolve_rule(rule, objects) == expected


@pytest.mark.parametrize(
    ("rule", "objects", "expected"),
    [
        (
            rules.build_union_rule(rules.sample_all_query, rules.sample_all_query),
            [make_object(20), make_object(50, name="cat")],
            [0, 1],
        ),
        (
            rules.build_union_rule(rules.sample_all_query, rules.sample_all_query),
            [make_object(20)],
            AMBIGUOUS,
        ),
        (
            relation_rules.build_direction_rule("left"),
            [make_object(20), make_object(50, name="cat"), make_object(80)],
            [0],
        ),
        (
            relation_rules.build_direction_rule("left"),
            [make_object(50, name="cat"), make_object(80)],
            [],
        ),
        (
            relation_rules.build_direction_rule("left"),
            [make_object(20), make_object(50, name="cat"), make_object(47)],
            AMBIGUOUS,
        ),
        (
            relation_rules.build_direction_rule("top"),
            [make_object(50, 20), make_object(50, name="cat"), make_object(50, 80)],
            [0],
        ),
        (
            relation_rules.sample_adjacent_query,
            [make_object(10), make_object(60, name="cat"), make_object(78)],
            [2],
        ),
        (
            relation_rules.sample_adjacent_query,
            [make_object(42), make_object(60, name="cat"), make_object(78)],
            AMBIGUOUS,
        ),
    ],
)
def test_rules_with_two_nouns(rule, objects, expected):
    assert resolve_rule(rule, objects, "dog", "cat") == expected


@pytest.mark.parametrize(("other", "expected"), [(80, [0]), (32, AMBIGUOUS)])
def test_item_must_overlap_exactly_one_person(other, expected):
    people = [make_object(x, side=40, name="person") for x in (25, other)]
    objects = [*people, make_object(25, side=6, name="tie")]
    assert (
        resolve_rule(relation_rules.sample_person_item_query, objects, "tie", "person") == expected
    )


@pytest.mark.parametrize(
    ("possible_colors", "expected"), [(("blue",), [0]), (("blue", "red"), AMBIGUOUS)]
)
def test_color_must_be_ruled_out_for_other_objects(possible_colors, expected):
    assert (
        resolve_rule(
            rules.sample_unique_query,
            [make_object(20, color="red"), make_object(80, possible_colors=possible_colors)],
            "red dog",
        )
        == expected
    )


@pytest.mark.parametrize(("gap", "side", "expected"), [(5, 4, [0]), (5, 6, None), (1, 1, None)])
def test_small_boxes_are_ranked_if_they_do_not_overlap(gap, side, expected):
    objects = [make_object(20, side=side), make_object(20 + gap, side=side)]
    assert resolve_rule(rules.build_superlative_rule("left"), objects) == expected


def test_small_object_is_ambiguous_unless_filtered():
    objects = [
        make_object(30, side=30),
        make_object(70, side=30),
        make_object(5, side=4, ignore=True),
    ]
    assert resolve_rule(spatial_rules.build_side_rule("left"), objects) == AMBIGUOUS
    filtered = scene_filters.filter_background_objects(Scene(objects, 100, 100)).objects
    assert resolve_rule(spatial_rules.build_side_rule("left"), filtered) == [0]
