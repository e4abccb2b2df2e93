"""The per-class statistics that `recant generate` prints."""

from collections import Counter
from collections.abc import Mapping, Sequence

from tabulate import tabulate

from ..importers.source import Source
from .generator import Expression
from .lexicon import Lexicon

MAX_CLASSES_LISTED_IF_EMPTY = 30  # in a larger vocabulary, classes without boxes are omitted


def format_class_table(
    source: Source,
    lexicon: Lexicon,
    skipped_counts: Mapping[str, Counter[str]],
    expressions: Sequence[Sequence[Expression]],
) -> str:
    """Return a row per class: its name, boxes, expressions that target it, and skipped boxes.

    Args:
        source: the imported labels.
        lexicon: gives the display names.
        skipped_counts: {label: {reason: box count}}.
        expressions: those of each image and view.
    """
    box_counts = Counter(box.category for image in source.images for box in image.boxes)
    expression_counts = Counter(
        label
        for group in expressions
        for expression in group
        for label in {obj.label for obj in expression.targets}
    )
    rows = []
    for label in source.categories:
        if box_counts[label] or len(source.categories) <= MAX_CLASSES_LISTED_IF_EMPTY:
            skipped = skipped_counts.get(label, Counter())
            counts = (box_counts[label], expression_counts[label], skipped.total())
            reasons = "; ".join(f"{count:,} {reason}" for reason, count in skipped.most_common())
            rows.append([label, lexicon.display_names[label], *(f"{n:,}" for n in counts), reasons])
    return tabulate(
        rows,
        headers=("class", "name", "boxes", "expressions", "skipped", "reason"),
        colalign=("left", "left", "right", "right", "right", "left") if rows else None,
        disable_numparse=True,
    )
