"""Image sizes for a sample of records, without decoding the whole dataset."""

from collections.abc import Sequence
from contextlib import suppress

from ..errors import RecantError
from ..records import Record, get_labelled_size
from .box_fit import sample_evenly
from .image_io import Size, read_image_size

MAX_OPENED_IMAGES = 100


def read_record_sizes(records: Sequence[Record]) -> list[Size | None]:
    """Return each record's (height, width): as stated, else from the image file, else None.

    At most `MAX_OPENED_IMAGES` files are opened. A missing or unreadable file gives None.
    """
    paths = list(dict.fromkeys(r["file_name"] for r in records if "height" not in r))
    sizes = {}
    for path in sample_evenly(paths, MAX_OPENED_IMAGES):
        with suppress(RecantError):
            sizes[path] = read_image_size(path)
    return [get_labelled_size(record) or sizes.get(record["file_name"]) for record in records]
