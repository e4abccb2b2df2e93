"""The interface of a dataset reader, and the registry that `load_dataset` selects from."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ...errors import FormatError
from ...records import Record
from ...utils.parsing import read_head
from ...utils.registry import Registry
from ..locate import parse_coco_image_id, resolve_image_paths

DATASET_READER_REGISTRY = Registry("DATASET_READER")

UNSUPPORTED_FORMATS = {
    ".parquet": "Parquet",
    ".arrow": "Arrow",
    ".csv": "CSV",
    ".tsv": "TSV",
    ".xml": "XML",
    ".pth": "PyTorch data",
    **dict.fromkeys([".yaml", ".yml"], "YAML"),
    **dict.fromkeys([".zip", ".tar", ".gz"], "an archive"),
}


@dataclass(frozen=True)
class DatasetSource:
    """The input of a reader.

    Attributes:
        path: the annotation file.
        split: the SPLIT of a name of the form PATH:SPLIT, or None.
        image_directory: the value of `--images` or `RECANT.DATA.IMAGES`, or "".
    """

    path: Path
    split: str | None = None
    image_directory: str = ""

    @cached_property
    def head(self) -> str:
        """The first 64 KB of the file as text, without leading whitespace."""
        return read_head(self.path)

    def resolve_images(self, file_names: Iterable[str]) -> dict[str, Record]:
        """Map each of the file's image names to the `file_name` and `image_id` of a record.

        `image_id` is COCO's id if the name holds one, and otherwise the path. The file's own ids
        are not used, because those of two datasets would collide.
        """
        paths = resolve_image_paths(file_names, self.path, self.image_directory)
        return {
            name: {"file_name": path, "image_id": parse_coco_image_id(name) or path}
            for name, path in paths.items()
        }


class DatasetReader(ABC):
    """Reads one annotation format. Register a subclass in `DATASET_READER_REGISTRY`.

    Attributes:
        description: the format's name, for the list of supported formats in error messages.
        returns_records: whether `read` returns complete, validated records. If False,
            `load_dataset` validates its dicts like `DatasetCatalog` entries, and fills in defaults.
    """

    description = ""
    returns_records = False

    @abstractmethod
    def can_read(self, source: DatasetSource) -> bool:
        """Return whether `source` is in this format, from its `path`, `split` or `head`."""

    @abstractmethod
    def read(self, source: DatasetSource) -> Iterable[Mapping[str, Any]]:
        """Return a dict per expression, with `file_name`, `expression` and `annotations`."""

    def list_annotation_files(self, source: DatasetSource) -> list[Path]:
        """Return every file that `read` opens, so that no command overwrites one."""
        return [source.path]


def find_reader(source: DatasetSource) -> DatasetReader:
    """Return the most recently registered reader that accepts `source`."""
    for _, reader_class in reversed(list(DATASET_READER_REGISTRY)):
        if (reader := reader_class()).can_read(source):
            return reader
    if source.split is not None:
        cause = "is not in the refer layout. Name a file of another format without :SPLIT."
    elif name := UNSUPPORTED_FORMATS.get(source.path.suffix.lower()):
        cause = f"is {name}, which is not a supported format."
    else:
        cause = "is not in a supported format."
    raise FormatError(f"{source.path} {cause}")


def describe_supported_formats() -> str:
    """Return the sentences that end the message for a file in an unsupported format."""
    names = [reader.description or name for name, reader in DATASET_READER_REGISTRY]
    return (
        f"Supported formats: {'; '.join(names)}. "
        "For boxes without expressions (COCO, LVIS, YOLO, VOC), run `recant generate` first."
    )
