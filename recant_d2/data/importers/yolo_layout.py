"""Locates the images, label files and class names of a YOLO dataset."""

import os
import re
from collections import defaultdict
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from ...errors import RecantError
from ...utils.image_files import has_image_extension
from ...utils.parsing import read_text
from .directory_index import DirectoryIndex
from .splits import Images, infer_split, normalize_split_name

CLASS_LIST_NAMES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
IMAGE_DIRECTORY = re.compile(r"(?i)(jpeg)?(images?|imgs?)")
SPLIT_KEYS = ("train", "val", "valid", "validation", "test")


def parse_class_names(config: dict[str, Any], path: Path) -> dict[int, str]:
    """Return {class index: label} from the `names`, or else `nc`, of the data.yaml at `path`."""
    names, class_count = config.get("names"), str(config.get("nc", ""))
    if not names and class_count.isdecimal():
        names = [str(index) for index in range(min(int(class_count), 100_000))]
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        key.isdecimal() and isinstance(name, str) and name.strip() for key, name in names.items()
    ):
        raise RecantError(
            f"{path}: `names` must list the class names, as `[cat, dog]` or `{{0: cat, 1: dog}}`."
        )
    if class_count.isdecimal() and int(class_count) != len(names):
        raise RecantError(f"{path}: `nc` is {class_count}, but `names` has {len(names)} entries.")
    return {int(key): name for key, name in names.items()}


def read_class_list(path: Path) -> dict[int, str]:
    """Return {class index: label} from a text file with one label per line."""
    lines = read_text(path).splitlines()
    return {index: line.strip() for index, line in enumerate(lines) if line.strip()}


def list_configured_images(
    config: dict[str, Any], path: Path, image_directory: str = ""
) -> tuple[dict[str, list[Path]], dict[str, str]]:
    """Resolve the split entries of the data.yaml at `path`.

    Returns:
        {split: image paths}, and {split: error message} for entries that were not found.
    """
    directory = path.parent
    roots = [Path(image_directory).expanduser()] if image_directory else [directory]
    # `path` is absolute or relative to a setting, and is stale in most copies of a dataset.
    configured_root = _resolve_entry(str(config.get("path", ".")), [directory])
    if configured_root and not image_directory:
        roots.insert(0, configured_root)
    images: dict[str, list[Path]] = defaultdict(list)
    errors = {}
    for key in SPLIT_KEYS:
        split, value = normalize_split_name(key), config.get(key) or []
        for entry in map(str, value if isinstance(value, list) else [value]):
            location = _resolve_entry(entry, roots)
            if location is None:
                errors[split] = (
                    f"{path}: `{key}` is {entry}, which is not under {roots[0]}. Correct it, or "
                    "pass the dataset's root directory as --images."
                )
            elif location.is_dir():
                images[split] += DirectoryIndex(location).images
            else:
                listed, error = _read_image_list(location, [location.parent, *roots])
                images[split] += listed
                errors[split] = errors.get(split) or error
    return images, errors


def list_images_by_layout(index: DirectoryIndex) -> tuple[dict[str, list[Path]], dict[str, str]]:
    """As `list_configured_images`, by lists such as train.txt, or else by directory names."""
    images, errors = {}, {}
    for file in index.list_files(".txt"):
        if file.parent == index.root and file.stem.lower() in SPLIT_KEYS:
            split = normalize_split_name(file.stem)
            images[split], errors[split] = _read_image_list(file, [index.root])
    if not images:
        for image in index.images:
            images.setdefault(infer_split(image.parent.relative_to(index.root)), []).append(image)
    return images, errors


def list_label_candidates(image: Path) -> list[Path]:
    """Return where the labels of `image` may be: under `labels` for `images`, or beside it."""
    return [directory / f"{image.stem}.txt" for directory in list_label_directories(image.parent)]


@lru_cache
def list_label_directories(image_directory: Path) -> tuple[Path, ...]:
    """Return the directories that may hold the labels of `image_directory`, by priority."""
    parts = image_directory.parts
    indices = [index for index, part in enumerate(parts) if IMAGE_DIRECTORY.fullmatch(part)]
    siblings = [
        Path(*parts[:index], name, *parts[index + 1 :])
        for index in indices[-1:]
        for name in ("labels", "Labels", "annotations")
    ]
    return *siblings, image_directory, image_directory / "labels"


def name_images(paths: list[Path], root: Path) -> Images:
    """Return {real path: path relative to `root`}."""
    return {os.path.realpath(p): Path(os.path.relpath(p, root)).as_posix() for p in paths}


def _read_image_list(path: Path, roots: list[Path]) -> tuple[list[Path], str]:
    """Return the images that `path` lists, and the error for the first missing one."""
    images, error = [], ""
    for line_number, line in enumerate(read_text(path).splitlines(), start=1):
        entry = line.strip()
        if has_image_extension(entry) and (image := _resolve_entry(entry, roots)):
            images.append(image)
        elif entry and not error:
            error = f"{path}, line {line_number}: there is no image at {entry}."
    return images, error


def _resolve_entry(entry: str, roots: list[Path]) -> Path | None:
    """Return `entry` under one of `roots`, or else the longest suffix of it that exists there.

    The suffix finds a path from another machine, and Roboflow's "../train/images". It keeps an
    image's directory and a split's name, without which it could match other images.
    """
    parts = PurePosixPath(os.path.expanduser(entry).replace("\\", "/")).parts
    min_length = 2 if has_image_extension(entry) else 1
    for length in (2, 3) if min_length == 2 else (2,):
        if len(parts) >= length and infer_split(PurePosixPath(parts[-length])):
            min_length = length
    suffixes = [parts, *(parts[start:] for start in range(1, len(parts) - min_length + 1))]
    candidates = (os.path.normpath(root.joinpath(*suffix)) for suffix in suffixes for root in roots)
    return next((Path(path) for path in candidates if os.path.exists(path)), None)
