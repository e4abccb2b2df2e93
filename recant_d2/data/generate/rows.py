"""The JSON Lines rows of generated expressions. docs/generating.md describes the fields."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .generator import Expression
from .scene import Scene, SceneObject
from .scene_filters import BELOW_MIN_AREA


def build_image_fields(
    scene: Scene, image_path: str, view_path: Path | None, output: Path, model_labelled: bool
) -> dict[str, Any]:
    """Return the fields that all rows of `scene` share, with paths for the file `output`.

    `scene` describes `view_path`, a view of `image_path`, or that image itself if it is None.
    """
    directory = os.path.realpath(output.parent)
    # A link to another directory has two parents, so no relative path suits both.
    is_relative = os.path.dirname(os.path.realpath(output)) == directory

    def format_path(path: str) -> str:
        return (os.path.relpath(path, directory) if is_relative else path).replace(os.sep, "/")

    fields: dict[str, Any] = {
        "image": format_path(os.path.realpath(view_path) if view_path else image_path),
        "height": scene.height,
        "width": scene.width,
    }
    if scene.verified_names is None:  # Readers take any other category to be absent.
        fields["photo_categories"] = sorted({obj.label for obj in scene.objects})
    if view_path:
        fields["source_image"] = format_path(image_path)
    if model_labelled:
        fields["labels"] = "model"
    return fields


def build_rows(
    scene: Scene, image_fields: dict[str, Any], expressions: list[Expression]
) -> Iterator[dict[str, Any]]:
    """Yield a row for each of `expressions`. The first also lists every box of `scene`."""
    for index, (text, kind, targets, _) in enumerate(expressions):
        row = {
            "image": image_fields["image"],
            "expression": text,
            "boxes": [_round_box(obj) for obj in targets],
            "kind": kind,
            "categories": sorted({obj.label for obj in targets}),
            **image_fields,
        }
        masks = [obj.segmentation for obj in targets]
        if masks and all(masks):
            row["masks"] = masks
        yield row if index else row | _build_object_fields(scene)


def _build_object_fields(scene: Scene) -> dict[str, dict[str, list[list[float]]]]:
    objects: dict[str, list[list[float]]] = defaultdict(list)
    ignored_objects: dict[str, list[list[float]]] = defaultdict(list)
    for obj in scene.objects:
        is_ignored = obj.ignore and obj.size != BELOW_MIN_AREA
        (ignored_objects if is_ignored else objects)[obj.category].append(_round_box(obj))
    return {"objects": objects} | ({"ignored_objects": ignored_objects} if ignored_objects else {})


def _round_box(obj: SceneObject) -> list[float]:
    return [round(value, 2) for value in obj.box]
