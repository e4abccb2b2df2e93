"""The importer for Pascal VOC: one XML file per image, with optional split lists."""

import os
from collections import defaultdict
from pathlib import Path, PureWindowsPath

from ...errors import RecantError
from ...utils.parsing import read_text
from .directory_index import (
    MASK_DIRECTORY,
    DirectoryIndex,
    check_label_files,
    describe_files,
)
from .source import LabelledImage, Source
from .splits import UNSPLIT, Images, ImageSelector, infer_split, normalize_split_name
from .voc_labels import VocDocument


def import_voc(index: DirectoryIndex, selector: ImageSelector, image_directory: str = "") -> Source:
    """Import the XML files of `index`. Their images are in `image_directory`, or else `index`."""
    image_index = DirectoryIndex(Path(image_directory).expanduser()) if image_directory else index
    images_by_stem = defaultdict(list)
    for file in image_index.images:
        if not MASK_DIRECTORY.fullmatch(file.parent.name) or file.parent.name == "Annotations":
            images_by_stem[file.stem].append(file.relative_to(image_index.root))
    documents = [VocDocument(file) for file in index.list_files(".xml")]
    listed_splits = _read_split_lists(index, documents)

    documents_by_image: dict[str, VocDocument] = {}
    images_by_split: dict[str, Images] = defaultdict(dict)
    missing: set[str] = set()
    for document in documents:
        directory = document.path.parent.relative_to(index.root)
        image = _find_image(document, directory, images_by_stem)
        path = os.path.realpath(image_index.root / image if image else document.path)
        if image is None:
            missing.add(path)
        if (other := documents_by_image.setdefault(path, document)) is not document:
            raise RecantError(
                f"{other.path} and {document.path} both label {path}. Remove one of them, or "
                "restore its own image."
            )
        split = infer_split(directory) or infer_split(image.parent if image else directory)
        for name in listed_splits.get(document.path, [split]):
            images_by_split[name][path] = (image or directory / document.path.name).as_posix()

    stems = {Path(path).stem for path in documents_by_image}
    stems |= {document.path.stem for document in documents}
    unlabelled = [paths[0] for stem, paths in images_by_stem.items() if stem not in stems]
    directories = {document.path.parent for document in documents}
    neighbors = (file for file in index.other_files if file.parent in directories)
    check_label_files(neighbors, ".xml", {image.stem for image in unlabelled})

    images = []
    for path, name in selector.select_images(images_by_split, index.root).items():
        document = documents_by_image[path]
        if path in missing:
            raise RecantError(
                f"{document.path} has no image: nothing under {image_index.root} is named "
                f"{document.file_name or document.path.stem}. Restore it, or pass --images."
            )
        images.append(LabelledImage(path, name, document.size, document.boxes))
    categories = sorted({box.category for document in documents for box in document.boxes})
    notes = describe_files(unlabelled, "Images with no XML file, which are skipped")
    return Source(
        images, categories, index.list_files(".xml") + index.list_files(".txt"), notes=notes
    )


def _find_image(
    document: VocDocument, directory: Path, images_by_stem: dict[str, list[Path]]
) -> Path | None:
    """Return the relative path of the image of `document`, which is in the relative `directory`.

    The XML file's own stem has priority, because <filename> is stale after a rename. Among equal
    stems, the image that shares the most directory names with the XML file wins.
    """
    split = infer_split(directory)
    for stem in (document.path.stem, Path(document.file_name).stem, document.file_name):
        scores = {
            image: (len({*image.parts} & {*directory.parts}), image.name == document.file_name)
            for image in images_by_stem.get(stem, ())
            if not split or infer_split(image.parent) in (split, UNSPLIT)
        }
        best = [image for image, score in scores.items() if score == max(scores.values())]
        if len(best) > 1:
            raise RecantError(
                f"{document.path} matches both {best[0]} and {best[1]}. Pass the directory of its "
                "image as --images."
            )
        if best:
            return best[0]
    return None


def _read_split_lists(index: DirectoryIndex, documents: list[VocDocument]) -> dict[Path, list[str]]:
    """Return {XML file: splits} from lists such as ImageSets/Main/train.txt."""
    files_by_stem = defaultdict(list)
    for document in documents:
        files_by_stem[document.path.stem].append(document.path)
    splits = defaultdict(list)
    for file in index.list_files(".txt"):
        split = normalize_split_name(file.stem)
        directories = [part.lower() for part in file.parent.relative_to(index.root).parts]
        if "imagesets" in directories:
            position = directories.index("imagesets")
            # Skip other tasks' lists, and per-class lists such as cat_train.txt.
            if directories[position + 1 :] not in ([], ["main"]) or "_" in split:
                continue
            root = file.parents[len(directories) - position]
        elif infer_split(Path(split)) == split:
            root = index.root
        else:
            continue
        for entry in filter(None, map(str.strip, read_text(file).splitlines())):
            # An entry is a stem, or a path that is optionally followed by its XML file's.
            stems = (entry, PureWindowsPath(entry).stem, PureWindowsPath(entry.split()[0]).stem)
            stem = next((stem for stem in stems if stem in files_by_stem), entry)
            for path in files_by_stem.get(stem, ()):
                if path.is_relative_to(root):
                    splits[path].append(UNSPLIT if split == "default" else split)  # CVAT's name
    return splits
