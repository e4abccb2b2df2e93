"""Generates the expressions for an imported source, and writes them as JSON Lines."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import msgspec

from ...errors import RecantError
from ...utils.file_io import StrPath, atomic_write, check_no_overwrite
from ...utils.parsing import disable_gc
from ..importers.source import Source
from .absent_names import list_absent_names
from .class_table import format_class_table
from .generator import Expression
from .image_processing import list_views, process_images
from .lexicon import Lexicon
from .rows import build_image_fields, build_rows
from .sampling import MAX_TARGETS, sample_expressions
from .scene import Scene
from .scene_builder import SceneBuilder
from .templates import build_generators

# The default limit per image is the one that gives about DEFAULT_ROW_COUNT rows, within this range.
DEFAULT_ROW_COUNT, PER_IMAGE_RANGE = 18_000, (30, 100)


@dataclass(frozen=True)
class GenerationOptions:
    """The options of `write_expressions`.

    Attributes:
        max_per_image: the limit on one image's or view's rows, or None for the default.
        view_count: the number of views to add for each image.
        min_area: see `SceneBuilder`.
        max_targets: an expression with more targets is skipped.
        absent_names: nouns for no-target rows, or None to choose from the built-in ones.
        seed: determines the rows and the views.
    """

    max_per_image: int | None = None
    view_count: int = 0
    min_area: float | None = None
    max_targets: int = MAX_TARGETS
    absent_names: Sequence[str] | None = None
    seed: int = 0


class GenerationSummary(NamedTuple):
    """The `row_counts` by number of targets, and the per-class table as text."""

    row_counts: Counter[int]
    class_table: str


@disable_gc()
def write_expressions(
    source: Source,
    lexicon: Lexicon,
    output: Path,
    options: GenerationOptions,
    other_inputs: Sequence[StrPath | None] = (),
) -> GenerationSummary:
    """Write the rows for `source` to `output`, and its views to a directory beside that.

    Nothing is written if it would replace a file of `source` or one of `other_inputs`.
    """
    views = [list_views(image, output, options.view_count, options.seed) for image in source.images]
    check_no_overwrite(
        [output, *(view.path for image_views in views for view in image_views)],
        [*source.annotation_files, *(image.path for image in source.images), *other_inputs],
    )
    builder = SceneBuilder(lexicon, options.min_area)
    originals = [builder.build_scene(image) for image in source.images]
    image_fields: dict[Scene, dict[str, Any]] = {}
    for image, scene, view_path in process_images(source.images, originals, views):
        builder.ignore_small_objects(scene, count_skipped=view_path is None)
        image_fields[scene] = build_image_fields(
            scene, image.path, view_path, output, source.model_labelled
        )

    low, high = PER_IMAGE_RANGE
    expressions = sample_expressions(
        list(image_fields),
        build_generators(lexicon),
        options.max_per_image or min(max(DEFAULT_ROW_COUNT // len(image_fields), low), high),
        Random(options.seed),
        options.max_targets,
        _select_absent_names(source, lexicon, options.absent_names),
    )
    _count_unused_objects(image_fields, expressions, builder)
    table = format_class_table(source, lexicon, builder.skipped_counts, expressions)
    if not any(expressions):
        raise RecantError(f"No box can be a target. {_suggest_fix(builder)}\n{table}")
    with atomic_write(output) as file:
        encoder = msgspec.json.Encoder()
        for (scene, fields), group in zip(image_fields.items(), expressions, strict=True):
            file.write(encoder.encode_lines(build_rows(scene, fields, group)))
    row_counts = Counter(len(expression.targets) for group in expressions for expression in group)
    return GenerationSummary(row_counts, table)


def _select_absent_names(
    source: Source, lexicon: Lexicon, requested: Sequence[str] | None
) -> Sequence[str]:
    words = {word for n in lexicon.display_names.values() for word in (n, *lexicon.get_synonyms(n))}
    if requested is not None:
        if present := sorted(words.intersection(requested)):
            raise RecantError(f"--absent names {present[0]!r}, which is a class of the source.")
        return requested
    # COCO has enough classes for the labels to supply negatives. LVIS verifies no other name.
    if lexicon.includes_coco or any(i.verified_categories is not None for i in source.images):
        return ()
    return list_absent_names(words)


def _count_unused_objects(
    image_fields: dict[Scene, dict[str, Any]],
    expressions: list[list[Expression]],
    builder: SceneBuilder,
) -> None:
    """Add the original images' valid objects that no expression targets to the skipped counts."""
    for (scene, fields), group in zip(image_fields.items(), expressions, strict=True):
        if "source_image" not in fields:
            targets = {obj for expression in group for obj in expression.targets}
            for obj in scene.objects:
                if not obj.ignore and obj not in targets:
                    builder.skipped_counts[obj.label]["targeted by no expression"] += 1


def _suggest_fix(builder: SceneBuilder) -> str:
    reasons = " ".join(reason for counts in builder.skipped_counts.values() for reason in counts)
    if not reasons:
        return "The selected images have no labels."
    hints = {
        "--min-area": "For small objects, lower --min-area.",
        "crowd": "Boxes with `iscrowd` 1 are skipped: set it to 0 for single objects.",
        "low score": "For a less confident detector, lower --min-score.",
    }
    return " ".join(hint for reason, hint in hints.items() if reason in reasons)
