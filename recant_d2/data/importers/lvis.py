"""LVIS's federated labels: each image is annotated for only some of the categories."""

from collections.abc import Mapping

from ...records import Id
from ..readers.coco import CocoImage
from .source import LabelledImage


def apply_federated_labels(
    image: LabelledImage, entry: CocoImage, category_names: Mapping[Id | None, str]
) -> None:
    """Set `image.verified_categories` from the LVIS fields of `entry`, if it has any.

    A category is verified if it is in `neg_category_ids`, or has boxes and is not in
    `not_exhaustive_category_ids`. The boxes of a non-exhaustive category are ignored.
    """
    if entry.neg_category_ids is None and entry.not_exhaustive_category_ids is None:
        return
    absent = {category_names.get(i, "") for i in entry.neg_category_ids or ()}
    partial = {category_names.get(i, "") for i in entry.not_exhaustive_category_ids or ()}
    image.verified_categories = ({box.category for box in image.boxes} | absent) - partial - {""}
    image.boxes = [
        box._replace(ignore_reason="not exhaustively labelled") if box.category in partial else box
        for box in image.boxes
    ]
