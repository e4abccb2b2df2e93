"""Training and test loaders. A batch is a list of samples, which share their image tensors."""

from collections.abc import Callable, Generator, Iterable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from detectron2.config import CfgNode, configurable
from detectron2.data import DatasetFromList
from detectron2.utils import comm

from ..errors import RecantError
from ..records import Record, get_labelled_size
from ..utils.devices import is_gpu_device
from ..utils.image_io import read_image_size
from .catalog import load_dataset
from .mapper import ExpressionMapper, Sample
from .sampling import (
    ExpressionGroup,
    GroupedTrainingSampler,
    build_evaluation_batches,
    compute_aspect_ratio_bins,
    compute_key_indices,
)
from .workers import BatchLoader

ExpressionDataLoader = BatchLoader[list[ExpressionGroup], list[Sample]]

DECODE_WORKERS = 8  # for a GPU, where the config's DATALOADER.NUM_WORKERS is for cached features


class TrainingLoader(ExpressionDataLoader):
    """An infinite loader of this rank's shard of `sampler`, from iteration `start_iter` on."""

    def __init__(
        self,
        load_batch: Callable[[list[ExpressionGroup]], list[Sample]],
        sampler: GroupedTrainingSampler,
        start_iter: int,
        num_workers: int,
        pin_memory: bool,
    ) -> None:
        self.mean_group_size = sampler.mean_group_size  # for `ShapeBuckets`
        self._iterate_groups = partial(
            sampler.iterate_batches, rank=comm.get_rank(), world_size=comm.get_world_size()
        )
        super().__init__(load_batch, self._iterate_groups(start_iter), num_workers, pin_memory)

    def iterate_from(self, iteration: int) -> Generator[list[Sample], None, None]:
        """Yield the batches from `iteration` on, without loading the earlier ones."""
        return self._load_tasks(self._iterate_groups(iteration))


def get_inference_batch_size(long_side: int, on_gpu: bool) -> int:
    """Return how many images of this `long_side` to encode at once, without gradients."""
    image_area = (long_side or 800) ** 2  # 0 keeps each image's own size
    return max(1, min(64, (32 * 800**2 if on_gpu else 512**2) // image_area))


def _get_train_loader_arguments(
    cfg: CfgNode, records: Sequence[Record] | None = None, start_iter: int = 0
) -> dict[str, Any]:
    if records is None:
        datasets = [load_dataset(name, cfg.RECANT.DATA.IMAGES) for name in cfg.DATASETS.TRAIN]
        records = [record for dataset in datasets for record in dataset.records]
    return {
        "records": records,
        "mapper": ExpressionMapper(cfg, True),
        "total_batch_size": cfg.SOLVER.IMS_PER_BATCH,
        "expressions_per_image": cfg.RECANT.DATA.EXPRESSIONS_PER_PHOTO,
        "aspect_ratio_grouping": cfg.DATALOADER.ASPECT_RATIO_GROUPING
        and not cfg.RECANT.VISION.FROZEN,
        "seed": cfg.SEED,
        "start_iter": start_iter,
        "num_workers": cfg.DATALOADER.NUM_WORKERS,
        "pin_memory": is_gpu_device(cfg.MODEL.DEVICE),
    }


@configurable(from_config=_get_train_loader_arguments)
def build_train_loader(
    records: Sequence[Record],
    *,
    mapper: ExpressionMapper,
    total_batch_size: int,
    expressions_per_image: int = 4,
    aspect_ratio_grouping: bool = True,
    seed: int = 0,
    start_iter: int = 0,
    num_workers: int = 0,
    pin_memory: bool = False,
) -> TrainingLoader:
    """Build an infinite loader of this rank's training batches.

    `build_train_loader(cfg, records=None, start_iter=0)` reads the other arguments from `cfg`,
    and `records` defaults to DATASETS.TRAIN.

    Args:
        records: dataset dicts, one for each expression.
        mapper: converts the records of one image to samples.
        total_batch_size: image-expression pairs in a batch, over all ranks.
        expressions_per_image: how many records of one image are drawn together.
        aspect_ratio_grouping: give each batch images of similar shape, to reduce padding.
        seed: determines the order and the augmentation. Negative draws one for all ranks.
        start_iter: the iteration of the first batch.
        num_workers: loader processes. 0 loads in this process.
        pin_memory: return the workers' tensors in pinned memory.
    """
    if not len(records):
        raise RecantError("There are no training records. Set DATASETS.TRAIN.")
    keys: Iterable[Any] = (record["file_name"] for record in records)
    if aspect_ratio_grouping and (augmentation := mapper.augmentation) and augmentation.crop:
        # A group with both kinds of expression would need two views of its image.
        keys = ((r["file_name"], augmentation.allows_crop(r["expression"])) for r in records)
    sampler = GroupedTrainingSampler(
        compute_key_indices(keys),
        expressions_per_image,
        total_batch_size,
        seed if seed >= 0 else comm.shared_random_seed(),
        _read_aspect_ratio_bins(records) if aspect_ratio_grouping else None,
    )
    load_batch = _bind_mapper(records, mapper)
    return TrainingLoader(load_batch, sampler, start_iter, num_workers, pin_memory)


def _get_test_loader_arguments(cfg: CfgNode, dataset: str | Sequence[Record]) -> dict[str, Any]:
    if isinstance(dataset, str):
        dataset = load_dataset(dataset, cfg.RECANT.DATA.IMAGES).records
    on_gpu, num_workers = is_gpu_device(cfg.MODEL.DEVICE), cfg.DATALOADER.NUM_WORKERS
    max_images = get_inference_batch_size(cfg.RECANT.DATA.LONG_SIDE, on_gpu)
    if len(dataset) and "features_file" in dataset[0]:
        max_images = 64 if on_gpu else 16
    elif on_gpu and cfg.RECANT.VISION.FROZEN:
        num_workers = num_workers or DECODE_WORKERS
    return {
        "records": dataset,
        "mapper": ExpressionMapper(cfg, False),
        "max_images": max_images,
        "max_expressions": 256 if on_gpu and not cfg.MODEL.MASK_ON else 64,
        "num_workers": num_workers,
        "pin_memory": on_gpu,
    }


@configurable(from_config=_get_test_loader_arguments)
def build_test_loader(
    records: Sequence[Record],
    *,
    mapper: ExpressionMapper,
    max_images: int = 1,
    max_expressions: int = 256,
    num_workers: int = 0,
    pin_memory: bool = False,
) -> ExpressionDataLoader:
    """Build a loader of this rank's shard of `records`, which reads each image once.

    `build_test_loader(cfg, dataset)` takes a dataset's name or its records.

    Args:
        records, mapper, num_workers, pin_memory: as for `build_train_loader`.
        max_images: the limit on images in a batch.
        max_expressions: the limit on samples in a batch. Only a single image can exceed it.
    """
    image_indices = compute_key_indices(record["file_name"] for record in records)
    pads_images = max_images > 1 and len(records) and "features_file" not in records[0]
    bins = _read_aspect_ratio_bins(records) if pads_images else None
    # Batches are formed before sharding, so that no metric depends on the number of ranks.
    batches = build_evaluation_batches(image_indices, max_images, max_expressions, bins)
    batches = batches[comm.get_rank() :: comm.get_world_size()]
    num_workers = min(num_workers, len(batches))
    return BatchLoader(_bind_mapper(records, mapper), batches, num_workers, pin_memory)


def _bind_mapper(
    records: Sequence[Record], mapper: ExpressionMapper
) -> Callable[[list[ExpressionGroup]], list[Sample]]:
    # Serialized, because reference counting would copy the records' pages into every worker.
    dataset = DatasetFromList(list(records), copy=False, serialize=len(records) > 0)

    def load_batch(groups: list[ExpressionGroup]) -> list[Sample]:
        samples = []
        for indices, seed, selection, scale_seed in groups:
            samples += mapper.map_group([dataset[i] for i in indices], seed, scale_seed)[selection]
        return samples

    return load_batch


def _read_aspect_ratio_bins(records: Sequence[Record]) -> np.ndarray:
    read_size = cache(read_image_size)
    return compute_aspect_ratio_bins(
        get_labelled_size(record) or read_size(record["file_name"]) for record in records
    )
