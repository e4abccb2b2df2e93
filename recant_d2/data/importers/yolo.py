"""The importer for YOLO datasets: one text file of boxes or polygons per image."""

import os
import re
from pathlib import Path

from ...errors import RecantError
from ...utils.image_io import read_image_size
from ...utils.parsing import read_head
from .directory_index import DirectoryIndex, check_label_files, describe_files
from .source import LabelledImage, Source
from .splits import ImageSelector, normalize_split_name
from .yaml_files import read_yaml_mapping
from .yolo_labels import YOLO_LINE, read_label_file
from .yolo_layout import (
    CLASS_LIST_NAMES,
    SPLIT_KEYS,
    list_configured_images,
    list_images_by_layout,
    list_label_candidates,
    list_label_directories,
    name_images,
    parse_class_names,
    read_class_list,
)


def import_yolo(
    root: Path,
    names_path: Path | None,
    selector: ImageSelector,
    image_directory: str = "",
    masks: bool = True,
    indexed_names: tuple[str, ...] = (),
) -> Source:
    """Import a YOLO dataset.

    Args:
        root: the dataset's directory, or one split's.
        names_path: its data.yaml or class list. A data.yaml in `root` also defines the splits.
        selector: chooses the images.
        image_directory: resolve the data.yaml's paths against this.
        masks: whether to keep polygons.
        indexed_names: the keys of the --names file, which are the classes without `names_path`.
    """
    config = {}
    if names_path is None:
        class_names = {int(key): key for key in indexed_names if key.isdecimal()}
    elif names_path.name in CLASS_LIST_NAMES:
        class_names = read_class_list(names_path)
    else:
        config = read_yaml_mapping(names_path, "names: [cat, dog]")
        class_names = parse_class_names(config, names_path)
    if not class_names:
        raise RecantError(
            f"{root} has YOLO label files but no class names. Add a data.yaml or classes.txt, or "
            "pass --names with a line such as `0: cat` for each class index."
        )
    if names_path and names_path.parent == root and any(map(config.get, SPLIT_KEYS)):
        paths_by_split, errors = list_configured_images(config, names_path, image_directory)
    else:
        paths_by_split, errors = list_images_by_layout(DirectoryIndex(root))
    split = normalize_split_name(selector.split)
    default_split = selector.preferred_split if selector.preferred_split in errors else "train"
    if error := errors.get(default_split if split in ("", "all") else split):
        raise RecantError(error)
    images_by_split = {split: name_images(paths, root) for split, paths in paths_by_split.items()}
    selected = selector.select_images(images_by_split, root)

    # Labels are located by an image's listed path, because its real path may be in a cache.
    listed = {path: Path(os.path.normpath(root / name)) for path, name in selected.items()}
    label_files = {
        image: next(filter(os.path.isfile, list_label_candidates(image)), None)
        for image in listed.values()
    }
    notes = _check_label_directories(label_files, root)
    images = []
    for path, name in selected.items():
        size, boxes = read_image_size(path), []
        if label_file := label_files[listed[path]]:
            boxes = read_label_file(label_file, class_names, size, "kpt_shape" in config, masks)
        images.append(LabelledImage(path, name, size, boxes))
    files = [file for file in (names_path, *root.glob("*.txt"), *label_files.values()) if file]
    return Source(images, list(dict.fromkeys(class_names.values())), files, notes=notes)


def _check_label_directories(label_files: dict[Path, Path | None], root: Path) -> list[str]:
    """Refuse labels in another format. Return notes on the unpaired files of {image: labels}."""
    unlabelled = [image for image, file in label_files.items() if file is None]
    used_directories = {file.parent for file in label_files.values() if file}
    orphans = []
    for image_directory in sorted({image.parent for image in label_files}):
        stems = {image.stem for image in DirectoryIndex(image_directory, recursive=False).images}
        unlabelled_stems = {image.stem for image in unlabelled if image.parent == image_directory}
        for directory in list_label_directories(image_directory):
            if directory in used_directories or not used_directories:
                index = DirectoryIndex(directory, recursive=False)
                check_label_files(index.other_files, ".txt", unlabelled_stems)
                orphans += [
                    file
                    for file in index.list_files(".txt")
                    if file.stem not in stems and re.match(YOLO_LINE, read_head(file))
                ]
    if not used_directories:
        raise RecantError(
            f"{root} has no label file for any selected image. "
            f"Expected, for example, {list_label_candidates(unlabelled[0])[0]}."
        )
    return [
        *describe_files(unlabelled, "Images with no label file, which count as background"),
        *describe_files(orphans, "Label files with no image, which are skipped"),
    ]
