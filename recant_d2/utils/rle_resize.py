"""Nearest-neighbour resizing of RLE masks, in time proportional to their number of runs."""

from functools import lru_cache

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from ..records import Rle
from .rle import decompress_counts


def resize_rle(rle: Rle, height: int, width: int) -> Rle:
    """Resize a compressed RLE like Pillow's nearest-neighbour filter, without decoding it."""
    source_height, source_width = rle["size"]
    if (source_height, source_width) == (height, width):
        return rle
    edges = _compute_edges(rle)
    column_starts = _compute_nearest_indices(source_width, width) * source_height
    first = edges.searchsorted(column_starts, "right")
    last = edges.searchsorted(column_starts + source_height, "left")
    # Copy the edges inside each sampled column, and map them to output rows.
    columns = np.repeat(np.arange(width), edge_counts := last - first)
    indices = np.arange(len(columns)) + np.repeat(last - edge_counts.cumsum(), edge_counts)
    source_rows = edges[indices] - column_starts[columns]
    rows = _compute_nearest_indices(source_height, height).searchsorted(source_rows)
    # The value also changes between columns if it differs from that at the previous one's end.
    boundaries = np.flatnonzero((first - np.concatenate(([0], last[:-1]))) % 2) * height
    positions, repeats = np.unique(
        np.concatenate((columns * height + rows, boundaries)), return_counts=True
    )
    positions = positions[(repeats % 2 == 1) & (positions < height * width)]
    runs = np.diff(np.concatenate(([0], positions, [height * width])))
    return coco_mask.frPyObjects({"size": [height, width], "counts": runs.tolist()}, height, width)


def compute_resized_area(rle: Rle, height: int, width: int) -> int:
    """Return the area of `resize_rle(rle, height, width)`, without building the mask."""
    source_height, source_width = rle["size"]
    edges = _compute_edges(rle)
    columns, rows = np.divmod(edges[: len(edges) // 2 * 2], source_height)
    column_totals, column_repeats = _count_nearest_samples(source_width, width)
    row_totals, _ = _count_nearest_samples(source_height, height)
    # The number of output pixels that sample a source pixel before each edge.
    totals = column_totals[columns] * height + column_repeats[columns] * row_totals[rows]
    return int((totals[1::2] - totals[::2]).sum())


@lru_cache(4096)
def _compute_nearest_indices(source_length: int, length: int) -> np.ndarray:
    """Return the (length,) source indices that Pillow samples, including its rounding of ties."""
    ramp = Image.fromarray(np.arange(source_length, dtype=np.int32)[None])
    return np.asarray(ramp.resize((length, 1), Image.Resampling.NEAREST))[0].astype(np.int64)


@lru_cache(4096)
def _count_nearest_samples(source_length: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of samples before, and at, each index from 0 to `source_length`."""
    indices = _compute_nearest_indices(source_length, length)
    repeats = np.bincount(indices, minlength=source_length + 1)
    return repeats.cumsum() - repeats, repeats


def _compute_edges(rle: Rle) -> np.ndarray:
    """Return the column-major pixel index at which each run of a compressed RLE ends."""
    return decompress_counts(rle["counts"]).cumsum()
