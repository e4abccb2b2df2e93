"""Assignment of records to training and evaluation batches."""

from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache
from itertools import count, groupby, pairwise
from typing import NamedTuple

import numpy as np

from ..utils.image_io import Size

ASPECT_RATIO_BINS = 25  # per orientation: at a long side of 800, a bin is 32 pixels wide


class ExpressionGroup(NamedTuple):
    """Records of one image that are mapped together, and so share its augmentation."""

    record_indices: list[int]
    seed: int = 0  # for the augmentation
    selection: slice = slice(None)  # the records in this batch: a group can span two batches
    scale_seed: int | None = None  # for the scale augmentation, if the whole batch shares it


class _Epoch(NamedTuple):
    record_indices: np.ndarray  # (N,), with each group's records adjacent
    group_offsets: np.ndarray  # (G + 1,): where each group starts in `record_indices`
    seeds: np.ndarray  # one for each group
    positions: np.ndarray  # (N,): indices into `record_indices`, in sampling order


def compute_key_indices(keys: Iterable[Hashable]) -> np.ndarray:
    """Number the distinct `keys` in order of appearance, and return each key's number."""
    indices: dict[Hashable, int] = {}
    return np.array([indices.setdefault(key, len(indices)) for key in keys], dtype=np.int64)


def compute_aspect_ratio_bins(sizes: Iterable[Size]) -> np.ndarray:
    """Return a bin for each (height, width): negative for portrait, positive for landscape."""
    height, width = np.array(list(sizes), dtype=np.int64).reshape(-1, 2).T
    short_side, long_side = np.minimum(height, width), np.maximum(height, width)
    return np.sign(width - height) * (ASPECT_RATIO_BINS * (long_side - short_side) // long_side)


class GroupedTrainingSampler:
    """An infinite sequence of batches in which each record appears once per epoch.

    The sequence depends only on the arguments, so a run can resume at any iteration, and the
    global batch doesn't depend on the number of processes.

    Args:
        image_indices: (N,). Only records with the same index can form a group.
        group_size: the maximum number of records in a group.
        batch_size: the number of records in a global batch.
        seed: determines the order and the augmentation.
        aspect_ratio_bins: (N,). If given, a batch holds images of similar aspect ratios, and
            they share one scale augmentation.
    """

    def __init__(
        self,
        image_indices: np.ndarray,
        group_size: int,
        batch_size: int,
        seed: int,
        aspect_ratio_bins: np.ndarray | None = None,
    ) -> None:
        self.image_indices, self.aspect_ratio_bins = image_indices, aspect_ratio_bins
        self.group_size, self.batch_size, self.seed = group_size, batch_size, seed
        self._get_epoch = lru_cache(maxsize=2)(self._build_epoch)

    @property
    def mean_group_size(self) -> float:
        group_counts = -(-np.bincount(self.image_indices) // self.group_size)
        return len(self.image_indices) / int(group_counts.sum())

    def iterate_batches(
        self, start_iter: int = 0, rank: int = 0, world_size: int = 1
    ) -> Iterator[list[ExpressionGroup]]:
        """Yield the shard of `rank` for each global batch from `start_iter` on."""
        size = self.batch_size
        for iteration in count(start_iter):
            start, end = (iteration * size + size * r // world_size for r in (rank, rank + 1))
            scale_seed = None if self.aspect_ratio_bins is None else (self.seed << 32) + iteration
            yield list(self._iterate_groups(start, end, scale_seed))

    def _iterate_groups(
        self, start: int, end: int, scale_seed: int | None
    ) -> Iterator[ExpressionGroup]:
        while start < end:
            epoch_index, offset = divmod(start, len(self.image_indices))
            epoch = self._get_epoch(epoch_index)
            positions = epoch.positions[offset : offset + end - start]
            groups = epoch.group_offsets.searchsorted(positions, "right") - 1
            boundaries = [0, *(np.flatnonzero(np.diff(groups)) + 1).tolist(), len(positions)]
            for first, stop in pairwise(boundaries):
                group, position = groups[first], int(positions[first])
                low, high = epoch.group_offsets[group : group + 2].tolist()
                selection = slice(position - low, position - low + stop - first)
                indices = epoch.record_indices[low:high].tolist()
                yield ExpressionGroup(indices, int(epoch.seeds[group]), selection, scale_seed)
            start += len(positions)

    def _build_epoch(self, epoch_index: int) -> _Epoch:
        # Stored runs resume with this order of random draws.
        rng = np.random.default_rng([self.seed, epoch_index])
        positions = np.arange(len(self.image_indices))
        order = np.lexsort([rng.random(len(positions)), self.image_indices])
        images = self.image_indices[order]
        starts_group = (positions - images.searchsorted(images)) % self.group_size == 0
        groups = rng.permutation(starts_group.sum())[starts_group.cumsum() - 1]
        offsets = np.concatenate([[0], np.bincount(groups).cumsum()])
        order, seeds = order[groups.argsort(kind="stable")], rng.integers(2**63, size=len(offsets))
        if self.aspect_ratio_bins is not None:
            positions = self.aspect_ratio_bins[order].argsort(kind="stable")
            head_size = -epoch_index * len(order) % self.batch_size
            positions = _shuffle_batches(positions, head_size, self.batch_size, rng)
        return _Epoch(order, offsets, seeds, positions)


def _shuffle_batches(
    positions: np.ndarray, head_size: int, batch_size: int, rng: np.random.Generator
) -> np.ndarray:
    """Cut the sorted `positions` into batches, and shuffle the batches.

    The first `head_size` results complete the previous epoch's last batch. They and the final
    partial batch come from the middle of `positions`, so that such a batch is uniform too.
    """
    batch_count = max(len(positions) - head_size, 0) // batch_size
    start = batch_count // 2 * batch_size
    partial = slice(start, start + len(positions) - batch_count * batch_size)
    head, tail = np.split(positions[partial], [head_size])
    batches = np.delete(positions, partial).reshape(batch_count, batch_size)
    return np.concatenate([head, rng.permutation(batches).ravel(), tail])


def build_evaluation_batches(
    image_indices: np.ndarray,
    max_images: int,
    max_expressions: int,
    aspect_ratio_bins: np.ndarray | None = None,
) -> list[list[ExpressionGroup]]:
    """Return batches that hold each record once, with one group for each image.

    Args:
        image_indices: (N,), each record's image.
        max_images: the limit on groups in a batch.
        max_expressions: the limit on records in a batch. Only a single group can exceed it.
        aspect_ratio_bins: (N,). If given, the images are sorted by it.
    """
    keys = [image_indices] if aspect_ratio_bins is None else [image_indices, aspect_ratio_bins]
    batches: list[list[ExpressionGroup]] = []
    expression_count = 0
    for _, members in groupby(np.lexsort(keys).tolist(), image_indices.__getitem__):
        indices = list(members)
        expression_count += len(indices)
        if not batches or len(batches[-1]) == max_images or expression_count > max_expressions:
            batches.append([])
            expression_count = len(indices)
        batches[-1].append(ExpressionGroup(indices))
    return batches
