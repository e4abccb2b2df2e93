"""The importer for COCO's detection format, including LVIS, Roboflow and CVAT exports."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from ...errors import RecantError, format_truncated_list
from ...records import Id
from ...utils.image_io import Size
from ..locate import resolve_image_paths
from ..readers.coco import Coco, CocoAnnotation, CocoImage, read_coco
from .lvis import apply_federated_labels
from .source import SUPPORTED_FORMATS, LabelledBox, LabelledImage, Source
from .splits import Images, ImageSelector
from .validation import check_images_exist


def import_coco(
    splits_by_file: Mapping[Path, str],
    selector: ImageSelector,
    image_directory: str = "",
    masks: bool = True,
) -> Source:
    """Import COCO or LVIS files.

    Args:
        splits_by_file: each annotation file, with the name of its split.
        selector: chooses the images.
        image_directory: where the images are, instead of the default locations.
        masks: whether to read `segmentation`.
    """
    files = {file: read_coco(file, SUPPORTED_FORMATS) for file in splits_by_file}
    images_by_split: dict[str, Images] = defaultdict(dict)
    paths: dict[Path, dict[str, str]] = {}
    for file, coco in files.items():
        names = [image.file_name for image in coco.images]
        resolved = resolve_image_paths(names, file, image_directory)
        paths[file] = {name: os.path.realpath(path) for name, path in resolved.items()}
        split = splits_by_file[file]
        # Each split's directory can have its own 1.jpg.
        images_by_split[split] |= {
            path: posixpath.join(split, n) for n, path in paths[file].items()
        }
    description = format_truncated_list(files, 3)
    selected = selector.select_images(images_by_split, description)
    check_images_exist(selected, description)

    images: dict[str, LabelledImage] = {}  # by path, because one file may be listed under two ids
    for file, coco in files.items():
        reader = _AnnotationReader(file, coco, masks)
        for entry in coco.images:
            if (path := paths[file][entry.file_name]) in selected:
                image = reader.read_image(entry, path, selected[path])
                if (first := images.setdefault(path, image)) is not image:
                    _check_same_size(first.size, image.size, f"{file}, image {entry.id}")
                    first.boxes += image.boxes
    categories = [c.name for coco in files.values() for c in coco.categories if c.name.strip()]
    return Source(list(images.values()), list(dict.fromkeys(categories)), list(files))


def _check_same_size(first: Size | None, second: Size | None, location: str) -> None:
    if first and second and first != second:
        raise RecantError(
            f"{location}: this file is listed twice, with (height, width) {first} and {second}."
        )


class _AnnotationReader:
    """Converts the entries of `coco`, which was read from `file`."""

    def __init__(self, file: Path, coco: Coco, masks: bool) -> None:
        self.file, self.masks = file, masks
        self.category_names = coco.get_category_names()
        self.annotations = coco.group_annotations_by_image()
        # Some tools set `iscrowd` on every RLE mask. No dataset consists of crowds alone.
        self.has_only_crowds = all(annotation.iscrowd for annotation in coco.annotations)
        unknown_ids: set[Id] = self.annotations.keys() - {image.id for image in coco.images}
        if unknown_ids:
            raise RecantError(
                f"{file} has annotations whose `image_id` is not in `images`: "
                f"{format_truncated_list(sorted(map(repr, unknown_ids)))}. "
                "List those images, or remove the annotations."
            )

    def read_image(self, entry: CocoImage, path: str, name: str) -> LabelledImage:
        boxes = [self._read_box(annotation) for annotation in self.annotations[entry.id]]
        image = LabelledImage(path, name, entry.get_size(), boxes)
        apply_federated_labels(image, entry, self.category_names)
        return image

    def _read_box(self, annotation: CocoAnnotation) -> LabelledBox:
        location = f"{self.file}, annotation {annotation.id}"
        category = self.category_names.get(annotation.category_id, "")
        if not category.strip():
            raise RecantError(
                f"{location}: `category_id` {annotation.category_id!r} has no name. "
                "Add it to `categories`."
            )
        x0, y0, x1, y1 = annotation.parse_box(self.file)
        mask = annotation.parse_mask(self.file) if self.masks else None
        is_crowd = annotation.iscrowd and not self._is_single_instance_rle(annotation)
        return LabelledBox(category, (x0, y0, x1, y1), location, mask, "crowd" if is_crowd else "")

    def _is_single_instance_rle(self, annotation: CocoAnnotation) -> bool:
        """Return whether `iscrowd` only marks the mask's encoding, as in CVAT's brush masks."""
        is_from_cvat = b'"occluded"' in bytes(annotation.attributes)
        is_rle = b'"counts"' in bytes(annotation.segmentation)
        return is_rle and (is_from_cvat or self.has_only_crowds)
