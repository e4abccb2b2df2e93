"""The format-independent result of an importer."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...records import Segmentation
from ...utils.image_io import Size
from ..generate.scene import Box

SUPPORTED_FORMATS = (
    "The source must be a COCO or LVIS file, a YOLO data.yaml or directory, a Pascal VOC "
    "directory, or a directory of unlabelled images."
)
VIEWS_SUFFIX = ".views"  # of the directory that holds an output's views


class LabelledBox(NamedTuple):
    """One annotation.

    Attributes:
        category: the class label, as the source spells it.
        box: (x0, y0, x1, y1) in pixels.
        location: the file and line or annotation id, for error messages.
        segmentation: the mask, in one of COCO's formats.
        ignore_reason: why the box can't be a target, or "".
    """

    category: str
    box: Box
    location: str = ""
    segmentation: Segmentation | None = None
    ignore_reason: str = ""


@dataclass(slots=True)
class LabelledImage:
    """One image and its annotations.

    Attributes:
        path: the file's real path.
        name: identifies the image wherever the dataset is stored, and seeds its views.
        size: (height, width), if known.
        boxes: the annotations.
        verified_categories: the labels whose instances are all annotated, or None for every label.
    """

    path: str
    name: str
    size: Size | None
    boxes: list[LabelledBox]
    verified_categories: set[str] | None = None


@dataclass
class Source:
    """The selected images of a detection dataset.

    Attributes:
        images: the images of the selected split.
        categories: every class label of the dataset.
        annotation_files: the files that an output must not replace, besides the images.
        model_labelled: whether the boxes are a detector's predictions.
        notes: messages about the import, for the user.
    """

    images: list[LabelledImage]
    categories: list[str]
    annotation_files: list[Path] = field(default_factory=list)
    model_labelled: bool = False
    notes: list[str] = field(default_factory=list)
