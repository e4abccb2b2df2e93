"""One recursive listing of a source directory, for format detection and the importers."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from ...errors import RecantError, format_truncated_list
from ...utils.image_files import has_image_extension
from .source import SUPPORTED_FORMATS, VIEWS_SUFFIX

MASK_DIRECTORY = re.compile(r"(?i)masks?|labels?|annotations?|segmentation(class|object)\w*")
LABEL_SUFFIXES = {".json", ".jsonl", ".ndjson", ".geojson", ".odgt", ".xml", ".csv", ".tsv"}
LABEL_SUFFIXES |= {".parquet", ".tfrecord", ".record", ".mat", ".xlsx"}


class DirectoryIndex:
    """The sorted `images` and `other_files` under `root`, or directly in it unless `recursive`.

    Hidden entries, macOS archive metadata and directories of generated views are skipped.
    """

    def __init__(self, root: Path, recursive: bool = True) -> None:
        self.root = root
        self.images: list[Path] = []
        self.other_files: list[Path] = []
        ancestors = {str(root): {os.path.realpath(root)}}  # real paths, to detect link cycles
        for parent, children, names in os.walk(root, followlinks=True):
            kept_children = []
            for name in sorted(children) if recursive else ():
                child = os.path.join(parent, name)
                real_path = os.path.realpath(child)
                is_skipped = name.startswith((".", "__MACOSX")) or name.endswith(VIEWS_SUFFIX)
                if not is_skipped and real_path not in ancestors[parent]:
                    ancestors[child] = ancestors[parent] | {real_path}
                    kept_children.append(name)
            children[:] = kept_children
            directory = Path(parent)
            for name in sorted(names):
                if not name.startswith("."):
                    files = self.images if has_image_extension(name) else self.other_files
                    files.append(directory / name)

    def list_files(self, *suffixes: str) -> list[Path]:
        """Return the `other_files` with one of the lowercase `suffixes`."""
        return [file for file in self.other_files if file.suffix.lower() in suffixes]


def check_label_files(
    files: Iterable[Path], suffix: str, unlabelled_stems: Collection[str]
) -> None:
    """Raise `RecantError` if `files`, from a format's label directories, has another format's.

    That is a file without the format's `suffix`, either in a directory that is only for labels or
    named after an image in `unlabelled_stems`. A converted copy of a valid label file is accepted.
    """
    files = list(files)
    valid_files = {file.with_suffix("") for file in files if file.suffix.lower() == suffix}
    for file in files:
        if file.with_suffix("") not in valid_files:
            is_label = file.suffix.lower() in LABEL_SUFFIXES and file.suffix != ".jsonl"
            in_label_directory = any(map(MASK_DIRECTORY.fullmatch, file.parts[-3:-1]))
            if file.stem in unlabelled_stems or (is_label and in_label_directory):
                raise build_unknown_file_error(file)


def build_unknown_file_error(path: Path, line_number: int = 1, hint: str = "") -> RecantError:
    """Build the error for a file that appears to hold labels in an unsupported format."""
    return RecantError(
        f"{path}, line {line_number}: unknown label format. {SUPPORTED_FORMATS} {hint}".strip()
    )


def describe_files(files: Collection[Path], description: str) -> list[str]:
    """Return a note with `description` and the first names of `files`, unless there are none."""
    names = format_truncated_list((file.name for file in files), 3)
    return [f"{description}: {names}."] if files else []
