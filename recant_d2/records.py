"""The dicts that readers, loaders and evaluators exchange."""

from typing import Any, TypedDict

from .errors import RecantError

DEFAULT_THRESHOLD = 0.7  # the score threshold of the benchmarks
MAX_CHARACTERS = 2_000  # per expression

Id = int | str
Rle = dict[str, Any]  # COCO's {"size": [height, width], "counts": ...}
Segmentation = list[list[float]] | Rle  # COCO polygons, or compressed or uncompressed RLE


class Annotation(TypedDict, total=False):
    """One target, as a Detectron2 instance annotation. Several records may share the dict."""

    bbox: list[float]  # [x0, y0, x1, y1] in pixels
    bbox_mode: int  # always 0, which is BoxMode.XYXY_ABS
    category_id: int  # always 0: targets have no class
    iscrowd: int
    segmentation: Segmentation


class Record(TypedDict, total=False):
    """One expression about one image, as a Detectron2 dataset dict."""

    id: Id  # identifies the expression within its dataset
    expression: str
    file_name: str
    image_id: Id
    height: int  # `height` and `width` are absent unless the dataset states both
    width: int
    annotations: list[Annotation]  # [] means no target; absent means unlabelled
    kind: str  # optional: Pr is also reported per kind
    categories: list[str]  # optional: the category names of the targets
    photo_categories: list[str]  # optional: the category names of all objects in the image
    source_image: str  # optional: the image that this one was flipped or cropped from
    # Optional, on one record per image: all [x0, y0, x1, y1] boxes by category name, and the
    # regions that are neither positives nor background.
    objects: dict[str, list[list[float]]]
    ignored_objects: dict[str, list[list[float]]]
    features_file: str  # set by a run whose vision encoder is frozen


class Prediction(TypedDict, total=False):
    """A model's output for one expression."""

    id: Id
    boxes: list[list[float]]  # [x0, y0, x1, y1] in pixels
    scores: list[float]
    masks: list[Rle]  # optional: one per box
    # Optional: boxes that scored below the threshold, for which no mask was computed.
    low_boxes: list[list[float]]
    low_scores: list[float]


def get_labelled_size(record: Record) -> tuple[int, int] | None:
    """Return the (height, width) that the dataset states, or None."""
    return (record["height"], record["width"]) if "height" in record else None


def normalize_id(value: Id | None) -> Id | None:
    """Convert a decimal string such as "17" to an integer. Return other values unchanged."""
    is_decimal = isinstance(value, str) and value.strip().removeprefix("-").isdecimal()
    return int(value) if is_decimal and value else value


def check_expression(expression: object) -> None:
    """Raise `RecantError` unless `expression` is a non-blank string within `MAX_CHARACTERS`."""
    if not isinstance(expression, str):
        raise RecantError(f"An expression must be a string, not {type(expression).__name__}.")
    if not expression.strip():
        raise RecantError('The expression is empty. Describe the targets, as in "every dog".')
    if len(expression) > MAX_CHARACTERS:
        raise RecantError(
            f"The expression has {len(expression):,} characters. "
            f"Shorten it to {MAX_CHARACTERS:,} or fewer."
        )
    try:
        expression.encode()
    except UnicodeEncodeError:
        raise RecantError(
            f"The expression {expression!a} is not valid Unicode. Pass it as UTF-8."
        ) from None
