"""Verifies a dataset's image files against its labels."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from ..errors import RecantError
from ..records import Id, Record, get_labelled_size
from ..utils.image_io import Size, read_image, verify_image_file

# Up to this total file size, every JPEG is decoded, which also finds corruption before its end.
MAX_FULL_DECODE_BYTES = 50_000_000
MAX_THREADS = 8
FILES_PER_TASK = 64


@dataclass
class ImageCheckResult:
    """The outcome of `check_image_files`.

    Attributes:
        sizes: {path: (height, width)} for each valid image.
        missing: the paths that do not exist.
        unreadable: {path: error message} for truncated, corrupt or unsupported files.
        wrong_size: {path: error message} for images whose size is not the stated one.
    """

    sizes: dict[str, Size] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)
    wrong_size: dict[str, str] = field(default_factory=dict)

    def get_size(self, record: Record) -> Size | None:
        """Return the (height, width) that a record's labels refer to, or None if it is unknown."""
        return get_labelled_size(record) or self.sizes.get(record["file_name"])

    def find_wrong_size_masks(self, records: Sequence[Record]) -> list[Id]:
        """Return the ids of the records with an RLE mask whose size is not the image's."""
        return [
            record["id"]
            for record in records
            for annotation in record.get("annotations", ())
            if isinstance(mask := annotation.get("segmentation"), dict)
            and self.get_size(record) not in (None, tuple(mask["size"]))
        ]


def check_image_files(records: Sequence[Record]) -> ImageCheckResult:
    """Verify each distinct image of `records` once, in parallel threads."""
    labelled_sizes: dict[str, set[Size | None]] = defaultdict(set)
    for record in records:
        labelled_sizes[record["file_name"]].add(get_labelled_size(record))
    result = ImageCheckResult()
    paths: list[str] = []
    for path in labelled_sizes:
        (paths if os.path.isfile(path) else result.missing).append(path)
    decode_all = sum(map(os.path.getsize, paths)) <= MAX_FULL_DECODE_BYTES

    def check_batch(start: int) -> None:
        for path in paths[start : start + FILES_PER_TASK]:
            _check_image_file(path, labelled_sizes[path], decode_all, result)

    with ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1)) as executor:
        list(executor.map(check_batch, range(0, len(paths), FILES_PER_TASK)))
    result.unreadable = dict(sorted(result.unreadable.items()))
    result.wrong_size = dict(sorted(result.wrong_size.items()))
    return result


def _check_image_file(
    path: str, labelled_sizes: Collection[Size | None], decode: bool, result: ImageCheckResult
) -> None:
    errors = result.unreadable
    try:
        size = result.sizes[path] = (
            read_image(path, long_side=1)[1] if decode else verify_image_file(path)
        )
        errors = result.wrong_size
        for labelled_size in set(labelled_sizes) - {None, size}:
            read_image(path, labelled_size, long_side=1)  # Accepts the size before EXIF rotation.
    except RecantError as error:
        errors[path] = str(error)
