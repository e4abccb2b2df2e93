"""Lists the images of a directory without labels, for a detector."""

import os
import re
from collections import defaultdict
from pathlib import Path

from ...errors import RecantError
from ...utils.parsing import read_head
from .directory_index import (
    LABEL_SUFFIXES,
    MASK_DIRECTORY,
    DirectoryIndex,
    build_unknown_file_error,
)
from .splits import Images, ImageSelector, infer_split
from .yolo_layout import list_label_candidates, name_images


def list_unlabelled_images(directory: Path, selector: ImageSelector, force: bool = False) -> Images:
    """Return the images to label with a detector, after `import_labels` has returned None.

    Raises `RecantError` if they appear to have labels after all, unless `force` is set.
    """
    index = DirectoryIndex(Path(os.path.abspath(directory)))
    if not force:
        _check_unlabelled(index)
    paths_by_split = defaultdict(list)
    for image in index.images:
        paths_by_split[infer_split(image.parent.relative_to(index.root))].append(image)
    images = {split: name_images(paths, index.root) for split, paths in paths_by_split.items()}
    return selector.select_images(images, directory)


def _check_unlabelled(index: DirectoryIndex) -> None:
    hint = "If the images have no labels, pass --detector to label them with a model."
    stems = {image.stem for image in index.images}
    for file in index.other_files:
        suffix = file.suffix.lower()
        if suffix == ".txt":
            has_coordinates = re.search(r"(\d[\s,;]+[\d.]*){3}\d", read_head(file))
            is_label = file.stem in stems or bool(has_coordinates)
        else:  # The command's own output is not a source.
            is_output = suffix == ".jsonl" and '"expression"' in read_head(file)
            is_label = suffix in LABEL_SUFFIXES and not is_output
        if is_label:
            raise build_unknown_file_error(file, hint=hint)
    for image in index.images:
        if any(map(MASK_DIRECTORY.fullmatch, image.parent.relative_to(index.root).parts)):
            raise build_unknown_file_error(image, hint=hint)
        voc_file = image.parent.parent / "Annotations" / f"{image.stem}.xml"
        for file in (*list_label_candidates(image), voc_file):
            if file.is_file():
                raise RecantError(
                    f"{image} has labels in {file}. To import them, pass the dataset's directory, "
                    f"{os.path.commonpath([image, file])}, as the source."
                )
