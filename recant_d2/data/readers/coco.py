"""COCO's detection format, which LVIS, the refer layout and MDETR's JSON extend."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from ...annotations import (
    RawSegmentation,
    build_annotation,
    check_boxes,
    parse_segmentation,
    xywh_to_xyxy,
)
from ...errors import RecantError
from ...records import Annotation, Id, Segmentation, normalize_id
from ...utils.box_fit import check_box_fit, sample_evenly
from ...utils.parsing import build_parse_error, read_json

ImageSide = Annotated[int, msgspec.Meta(ge=0)] | None  # 0 and null mean unknown

_decode_segmentation = msgspec.json.Decoder(RawSegmentation | None, strict=False).decode


class CocoImage(msgspec.Struct):
    """An entry of `images`. For LVIS, `read_coco` derives `file_name` from `coco_url`."""

    id: Id
    file_name: str = ""
    height: ImageSide = None
    width: ImageSide = None
    caption: str | None = None  # MDETR's expression
    coco_url: str | int | None = None  # CVAT writes "" or 0
    # LVIS: categories verified to be absent. None means that every category is fully labelled.
    neg_category_ids: list[Id] | None = None
    not_exhaustive_category_ids: list[Id] | None = None  # LVIS: present, but partly labelled

    def get_size(self) -> tuple[int, int] | None:
        """Return the stated (height, width), or None."""
        return (self.height, self.width) if self.height and self.width else None


class CocoAnnotation(msgspec.Struct):
    """An entry of `annotations`. Its methods validate on demand; `path` is for their errors."""

    image_id: Id
    id: Id | None = None
    bbox: list[float] | None = None  # [x, y, width, height]; optional for MDETR's "no target"
    category_id: Id | None = None
    iscrowd: int | bool | None = 0
    # Polygons are most of the file, and most uses need few or none of them.
    segmentation: msgspec.Raw = msgspec.Raw(b"null")
    attributes: msgspec.Raw = msgspec.Raw(b"null")  # CVAT writes {"occluded": ...}

    def parse_box(self, path: Path) -> list[float]:
        """Return `bbox` as [x0, y0, x1, y1]."""
        location = f"{path}, annotation {self.id}"
        if not self.bbox or len(self.bbox) != 4:
            raise RecantError(f"{location}: `bbox` is {self.bbox}. Use [x, y, width, height].")
        check_boxes([self.bbox], location, "bbox", is_xywh=True)
        return xywh_to_xyxy(self.bbox)

    def parse_mask(self, path: Path) -> Segmentation | None:
        """Return `segmentation` as polygons or a single RLE, or None if it is absent or empty."""
        location = f"{path}, annotation {self.id}: `segmentation`"
        try:
            mask = _decode_segmentation(self.segmentation)
        except msgspec.DecodeError as error:
            raise build_parse_error(location, error) from None
        return parse_segmentation(mask, location) if mask and mask != [[]] else None

    def build_target(self, path: Path) -> Annotation:
        """Return the box, mask and crowd flag as an entry of a record's `annotations`."""
        return build_annotation(self.parse_box(path), self.parse_mask(path), self.iscrowd or 0)


class CocoCategory(msgspec.Struct):
    """An entry of `categories`."""

    id: Id
    name: str


class Coco(msgspec.Struct):
    """A COCO file. After `read_coco`, image and category ids are unique."""

    images: list[CocoImage]
    annotations: list[CocoAnnotation]
    categories: list[CocoCategory] = []

    def get_category_names(self) -> dict[Id | None, str]:
        """Return {category id: name}."""
        return {category.id: category.name.strip() for category in self.categories}

    def group_annotations_by_image(self) -> defaultdict[Id, list[CocoAnnotation]]:
        """Return {image id: annotations}, in file order."""
        groups = defaultdict(list)
        for annotation in self.annotations:
            groups[annotation.image_id].append(annotation)
        return groups


def read_coco(path: str | Path, hint: str = "") -> Coco:
    """Read a COCO or LVIS file, and check that its boxes fit the stated image sizes.

    A reference such as `"category_id": "1"` is changed to the spelling of the entry's own `id`.

    Args:
        hint: ends the message if the file is not in COCO's format.
    """
    path = Path(path)
    coco = read_json(path, Coco, hint)
    coco.images = _deduplicate_entries(coco.images, path, "images")
    coco.categories = _deduplicate_entries(coco.categories, path, "categories")
    image_ids, category_ids = _IdLookup(coco.images), _IdLookup(coco.categories)
    for annotation in coco.annotations:
        annotation.image_id = image_ids[annotation.image_id]
        annotation.category_id = category_ids[annotation.category_id]
    for image in coco.images:
        # "http://images.cocodataset.org/val2017/X.jpg" is stored as "val2017/X.jpg".
        image.file_name = image.file_name or "/".join(str(image.coco_url or "").split("/")[-2:])
        if not image.file_name:
            raise RecantError(f"{path}: image {image.id!r} has no `file_name` or `coco_url`.")
        for ids in (image.neg_category_ids, image.not_exhaustive_category_ids):
            if ids:
                ids[:] = [category_ids[category_id] for category_id in ids]

    sizes = {image.id: image.get_size() for image in coco.images}
    image_boxes = (
        (annotation.image_id, sizes.get(annotation.image_id), xywh_to_xyxy(annotation.bbox))
        for annotation in sample_evenly(coco.annotations)
        if annotation.bbox and len(annotation.bbox) == 4
    )
    check_box_fit(image_boxes, path, is_xywh=True)
    return coco


Entry = TypeVar("Entry", CocoImage, CocoCategory)


def _deduplicate_entries(entries: list[Entry], path: Path, field: str) -> list[Entry]:
    """Remove exact repeats. Raise `RecantError` if two different entries have one id."""
    entries_by_id: dict[Id, Entry] = {}
    for entry in entries:
        if entries_by_id.setdefault(entry.id, entry) != entry:
            raise RecantError(
                f"{path}: `id` {entry.id!r} is repeated in `{field}`, so annotations that refer to "
                "it are ambiguous. Give each entry a unique id."
            )
    return list(entries_by_id.values())


class _IdLookup(dict):
    """Maps any spelling of an id, such as 1 or "1", to the spelling in `entries`."""

    def __init__(self, entries: Sequence[CocoImage | CocoCategory]) -> None:
        super().__init__({normalize_id(entry.id): entry.id for entry in entries})
        self.update({entry.id: entry.id for entry in entries})

    def __missing__(self, key: Id | None) -> Id | None:
        return self.get(normalize_id(key), key)
