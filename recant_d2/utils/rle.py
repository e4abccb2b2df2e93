"""COCO's run-length encoding (RLE) of masks."""

from collections.abc import Sequence

import numpy as np
from pycocotools import mask as coco_mask

from ..errors import RecantError
from ..records import Rle, Segmentation

MAX_MASK_PIXELS = 2**31 - 1  # pycocotools counts pixels in 32 bits
MAX_DIGIT_COUNT = 8  # characters per compressed run length


def convert_to_rle(segmentation: Segmentation, height: int, width: int) -> Rle:
    """Convert polygons or RLE to compressed RLE, for an image of size (`height`, `width`)."""
    if isinstance(segmentation, list):
        # pycocotools would read a polygon of two points as a box.
        polygons = [polygon for polygon in segmentation if len(polygon) >= 6]
        if polygons:
            rles = coco_mask.frPyObjects(polygons, height, width)
            return rles[0] if len(rles) == 1 else coco_mask.merge(rles)
        segmentation = {"size": [height, width], "counts": [height * width]}
    if list(segmentation["size"]) != [height, width]:
        raise RecantError(
            f"A mask's size is {list(segmentation['size'])}, but its image's [height, width] is "
            f"{[height, width]}. Encode masks at the image size."
        )
    if isinstance(segmentation["counts"], list):
        return coco_mask.frPyObjects(segmentation, height, width)
    return segmentation


def decode_segmentation(segmentation: Segmentation, height: int, width: int) -> np.ndarray:
    """Return a (height, width) uint8 array that is 1 on the object and 0 elsewhere."""
    return coco_mask.decode(convert_to_rle(segmentation, height, width))


def encode_bitmap(bitmap: np.ndarray) -> Rle:
    """Encode a (height, width) binary array as compressed, JSON-serializable RLE."""
    return _make_serializable(coco_mask.encode(np.asfortranarray(bitmap, dtype=np.uint8)))


def merge_rles(rles: Sequence[Rle]) -> Rle:
    """Return the union of one or more RLEs of equal size as compressed, JSON-serializable RLE."""
    return _make_serializable(coco_mask.merge([convert_to_rle(r, *r["size"]) for r in rles]))


def is_valid_rle(rle: Rle) -> bool:
    """Return whether the runs sum to the mask's area. pycocotools can hang if they do not."""
    match rle:
        case {"size": [int(height), int(width)], "counts": str(text)} if text:
            runs = decompress_counts(text)
        case {"size": [int(height), int(width)], "counts": [*counts]}:
            runs = np.array([count if isinstance(count, int) else -1 for count in counts])
        case _:
            return False
    if min(height, width) <= 0 or height * width > MAX_MASK_PIXELS:
        return False
    return runs.sum() == height * width and runs.min() >= 0


def _make_serializable(rle: Rle) -> Rle:
    return {"size": list(rle["size"]), "counts": rle["counts"].decode()}


def decompress_counts(text: str | bytes) -> np.ndarray:
    """Return the run lengths of compressed `counts`, or [-1] if `text` is malformed.

    Each character holds five bits of a signed integer, least significant first, and a continuation
    bit. From the fourth integer on, each is the difference from the run two positions earlier.
    """
    codes = np.frombuffer(text.encode() if isinstance(text, str) else text, np.uint8) - np.uint8(48)
    if codes.max() > 63 or codes[-1] & 32:
        return np.array([-1])
    [ends] = (codes < 32).nonzero()
    runs = (codes[ends] ^ 16).astype(np.int64) - 16  # the signed, most significant digit
    # Append the lower digits of the few integers that have any. codes[-1] is never one of them.
    [pending] = (codes[ends - 1] >= 32).nonzero()
    for _ in range(MAX_DIGIT_COUNT):
        if not len(pending):
            break
        ends[pending] -= 1
        positions = ends[pending]
        runs[pending] = runs[pending] * 32 + (codes[positions] & 31)
        pending = pending[codes[positions - 1] >= 32]
    else:
        return np.array([-1])
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs
