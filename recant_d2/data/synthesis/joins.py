"""Many-target records, from joining expressions about different objects of one image."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from random import Random

from ...records import Record

MAX_IOU = 0.5  # two targets that overlap more may be one object
THREE_PART_PROBABILITY = 0.1


def join_records(
    first_parts: Sequence[Record], other_parts: Sequence[Record], count: int, kind: str, rng: Random
) -> Iterator[Record]:
    """Yield up to `count` distinct joins of one of `first_parts` and one or two `other_parts`.

    Both sequences are records of the same image, each with one or more targets.
    """
    expressions: set[str] = set()
    for _ in range(6 * count if first_parts and other_parts else 0):
        other_count = 2 if rng.random() < THREE_PART_PROBABILITY else 1
        parts = [rng.choice(first_parts), *rng.choices(other_parts, k=other_count)]
        if any(_share_a_target(*pair) for pair in combinations(parts, 2)):
            continue
        rng.shuffle(parts)
        texts = [part["expression"].strip(" .!?") for part in parts]
        expression = f"{rng.choice([', ', ' and ']).join(texts[:-1])} and {texts[-1]}"
        if expression in expressions:
            continue
        expressions.add(expression)
        yield {
            **parts[0],
            "expression": expression,
            "annotations": [annotation for part in parts for annotation in part["annotations"]],
            "categories": sorted({name for part in parts for name in part.get("categories", [])}),
            "kind": kind,
        }
        if len(expressions) == count:
            return


def _share_a_target(first: Record, second: Record) -> bool:
    return any(
        _compute_iou(one["bbox"], other["bbox"]) > MAX_IOU
        for one in first["annotations"]
        for other in second["annotations"]
    )


def _compute_iou(first: list[float], second: list[float]) -> float:
    width, height = (min(first[i + 2], second[i + 2]) - max(first[i], second[i]) for i in (0, 1))
    intersection = max(width, 0) * max(height, 0)
    union = sum((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in (first, second)) - intersection
    return intersection / union if union > 0 else 1.0
