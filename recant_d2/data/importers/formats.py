"""Detects a source's format, and calls its importer."""

import os
import re
from pathlib import Path

from ...errors import RecantError, format_truncated_list
from ...utils.parsing import read_head
from .coco import import_coco
from .directory_index import (
    DirectoryIndex,
    build_unknown_file_error,
)
from .source import Source
from .splits import UNSPLIT, ImageSelector, infer_split
from .validation import check_boxes_inside
from .voc import import_voc
from .yolo import import_yolo
from .yolo_labels import YOLO_LINE
from .yolo_layout import CLASS_LIST_NAMES, list_label_candidates

YAML_SUFFIXES = (".yaml", ".yml")


def import_labels(
    path: Path,
    selector: ImageSelector,
    image_directory: str = "",
    masks: bool = True,
    clip_boxes: bool = False,
    indexed_names: tuple[str, ...] = (),
) -> Source | None:
    """Import the labels at `path`, or return None for a directory with none in a known format.

    Args:
        path: a COCO or LVIS file, a YOLO data.yaml, or a dataset's directory.
        selector: chooses the images.
        image_directory: where the images are, instead of the format's default.
        masks: whether to import masks.
        clip_boxes: accept YOLO and VOC boxes that are partly outside their images, as for COCO.
        indexed_names: see `import_yolo`.
    """
    if not path.exists():
        raise RecantError(f"There is no file at {path}, and no directory. Check the path.")
    if image_directory and not Path(image_directory).expanduser().is_dir():
        raise RecantError(f"There is no image directory at {image_directory}. Check the path.")
    coco_files: dict[Path, str] = {}
    if path.is_dir():
        index = DirectoryIndex(Path(os.path.abspath(path)))
        if not index.images and index.root.name.lower() in ("annotations", "labels"):
            index = DirectoryIndex(index.root.parent)
        if config_path := _find_yolo_config(index.other_files):
            source = import_yolo(config_path.parent, config_path, selector, image_directory, masks)
        elif any(re.search(r"<annotation[\s>]", read_head(f)) for f in index.list_files(".xml")):
            source = import_voc(index, selector, image_directory)
        elif coco_files := _find_coco_files(index):
            source = import_coco(coco_files, selector, image_directory, masks)
        elif any(_has_yolo_labels(image, index.root) for image in index.images):
            names_path = _find_class_names(index)
            source = import_yolo(index.root, names_path, selector, "", masks, indexed_names)
        else:
            return None
    elif path.suffix.lower() in YAML_SUFFIXES:
        config_path = Path(os.path.abspath(path))
        source = import_yolo(config_path.parent, config_path, selector, image_directory, masks)
    elif path.is_file() and not read_head(path).startswith(("{", "[")):
        raise build_unknown_file_error(path)
    else:
        coco_files = {path: UNSPLIT}
        source = import_coco(coco_files, selector, image_directory, masks)
    check_boxes_inside(source.images, path, bool(coco_files), clip_boxes or bool(coco_files))
    return source


def _has_yolo_labels(image: Path, root: Path) -> bool:
    """Return whether `image` has a label file under `root` that starts with five numbers."""
    return any(
        file.is_relative_to(root) and file.is_file() and re.match(YOLO_LINE, read_head(file))
        for file in list_label_candidates(image)
    )


def _find_yolo_config(files: list[Path]) -> Path | None:
    """Return the outermost YAML file of `files` that defines classes, preferring data.yaml."""
    ranks = {
        file: (len(file.parts), file.stem not in ("data", "dataset"))
        for file in files
        if file.suffix.lower() in YAML_SUFFIXES
        and re.search(r"""(?m)(^|[{,])\s*["']?names["']?\s*:""", file.read_text(errors="replace"))
    }
    best = [file for file, rank in ranks.items() if rank == min(ranks.values())]
    if len(best) > 1:
        raise RecantError(
            f"Found several YOLO datasets: {format_truncated_list(best)}. Pass one as the source."
        )
    return best[0] if best else None


def _find_class_names(index: DirectoryIndex) -> Path | None:
    """Return a class list in `index`, or the class names of the dataset that contains it."""
    neighbors = DirectoryIndex(index.root.parent, recursive=False).other_files
    lists = [file for file in index.other_files + neighbors if file.name in CLASS_LIST_NAMES]
    return lists[0] if lists else _find_yolo_config(neighbors)


def _find_coco_files(index: DirectoryIndex) -> dict[Path, str]:
    """Return {file: split} for the COCO files of `index`. COCO's other tasks are skipped."""
    keys = (b'"images"', b'"annotations"', b'"categories"')
    files = {
        file: infer_split(file.relative_to(index.root))
        for file in index.list_files(".json")
        if not file.name.startswith(("captions_", "person_keypoints_", "panoptic_", "stuff_"))
        and all(map(file.read_bytes().__contains__, keys))
    }
    for file in files:
        if any(file.parent.glob("*refs(*)*")):
            raise RecantError(
                f"{file.parent} has the refer layout, whose splits are in its refs file. Pass "
                f"{file} as the source, with --only {file.parent}:train."
            )
    if len(set(files.values())) < len(files):
        raise RecantError(
            f"{index.root} has several COCO files for one split: {format_truncated_list(files)}. "
            "Pass one as the source."
        )
    return files
