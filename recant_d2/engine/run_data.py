"""A run's datasets: loading, checking, splitting and feature caching."""

import hashlib
import logging
from functools import cache, cached_property

import numpy as np
from detectron2.config import CfgNode

from ..data.catalog import describe_missing_files, load_dataset
from ..data.dataset import Dataset
from ..data.training_set import (
    find_overlapping_images,
    sample_swapped_negatives,
    split_calibration_set,
)
from ..errors import RecantError, format_truncated_list
from ..feature_cache import cache_features
from ..modeling import RECANTFormer
from ..records import Record
from ..utils.file_io import check_no_overwrite, compute_file_digest
from .head_training import use_out_of_fold_proposals
from .output_directory import OutputDirectory

logger = logging.getLogger(__name__)

MIN_CALIBRATION_RECORDS = 100  # with fewer, sampling noise would dominate the calibration


class RunData:
    """The checked datasets of `cfg`.

    Args:
        cfg: gives DATASETS and RECANT.DATA. For training, its SEED must be resolved.
        is_train: also load DATASETS.TRAIN, and require masks if MODEL.MASK_ON.

    Attributes:
        test_sets: the datasets of DATASETS.TEST, by name.
        source_records: every record of DATASETS.TRAIN.
        train_records: those outside the calibration split, and the synthesized ones.
        calibration_records: the held-out split, which can be empty.
    """

    def __init__(self, cfg: CfgNode, is_train: bool = True) -> None:
        self.cfg, self.is_train = cfg, is_train
        self.test_sets = {name: self._load_dataset(name) for name in cfg.DATASETS.TEST}
        train_sets = [self._load_dataset(name) for name in cfg.DATASETS.TRAIN if is_train]
        records = self.source_records = [r for dataset in train_sets for r in dataset.records]
        train, held_out = split_calibration_set(records, cfg.RECANT.DATA.CALIBRATION_SHARE)
        if len(held_out) < MIN_CALIBRATION_RECORDS:
            train, held_out = records, []
        fraction = cfg.RECANT.DATA.SWAPPED_NEGATIVES
        self.train_records = train + sample_swapped_negatives(train, fraction, cfg.SEED)
        # Ids are unique only within a dataset, and these records are scored together.
        self.calibration_records: list[Record] = [
            {**record, "id": index} for index, record in enumerate(held_out)
        ]

    def matches(self, cfg: CfgNode) -> bool:
        """Return whether `cfg` describes the same records and cached features."""
        return (cfg.DATASETS, cfg.RECANT.DATA) == (self.cfg.DATASETS, self.cfg.RECANT.DATA)

    @cached_property
    def overlap_counts(self) -> dict[str, int]:
        """For each test set, the number of its images that are also in DATASETS.TRAIN."""
        records, counts = self.source_records, {}
        if not self.is_train:
            records = [r for name in self.cfg.DATASETS.TRAIN for r in self._read_if_present(name)]
        for name, dataset in self.test_sets.items() if records else ():
            images = find_overlapping_images(records, dataset.records)
            counts[name] = len(images)
            if images:
                logger.warning(
                    f"{len(images):,} images of the test set {name} are also in the training data, "
                    f"so its scores will be too high: {format_truncated_list(images, 3)}."
                )
        return counts

    def compute_fingerprint(self, checkpoint_format: int) -> str:
        """Return a digest of the training data that does not depend on its paths.

        Args:
            checkpoint_format: in format 1 it covers only the text. Later formats add the boxes,
                the image files, the masks if they are trained, and the calibration split.
        """
        text = "\n".join(record["expression"] for record in self.train_records)
        digest = hashlib.sha256(text.encode())
        get_image_digest = cache(compute_file_digest)
        for record in (
            self.train_records + self.calibration_records if checkpoint_format > 1 else ()
        ):
            annotations = record["annotations"]
            digest.update(
                f"\n{record['expression']}{get_image_digest(record['file_name'])}".encode()
            )
            digest.update(np.array([a["bbox"] for a in annotations], np.float32).tobytes())
            if self.cfg.MODEL.MASK_ON:
                digest.update(repr([a.get("segmentation") for a in annotations]).encode())
        return digest.hexdigest()

    def cache_features(self, model: RECANTFormer) -> None:
        """Run each frozen encoder of `model` once over the images and training expressions."""
        tested = [r for dataset in self.test_sets.values() for r in dataset.records]
        trained = self.train_records + self.calibration_records
        long_side = self.cfg.RECANT.DATA.LONG_SIDE
        if model.vision.frozen and trained:
            with use_out_of_fold_proposals(self.cfg, model, self.source_records):
                cache_features(model, trained, long_side)
        if model.vision.frozen and tested:
            cache_features(model, tested, long_side)
        if model.regions is not None:
            with model.autocast():
                expressions = [record["expression"] for record in trained + tested]
                model.regions.cache_embeddings(expressions, model.dtype)
        if self.train_records:
            model.cache_text_features(record["expression"] for record in self.train_records)

    def _load_dataset(self, name: str) -> Dataset:
        dataset = load_dataset(name, self.cfg.RECANT.DATA.IMAGES)
        outputs = OutputDirectory(self.cfg.OUTPUT_DIR).list_output_files()
        check_no_overwrite(outputs, dataset.annotation_files)
        dataset.require_labels()
        if self.cfg.MODEL.MASK_ON and self.is_train:
            dataset.require_masks()
        dataset.check_images()
        logger.info(dataset.describe())
        return dataset

    def _read_if_present(self, name: str) -> list[Record]:
        """Evaluation does not require the training data, which can be on another machine."""
        try:
            if not describe_missing_files(name):
                dataset = load_dataset(name, self.cfg.RECANT.DATA.IMAGES)
                dataset.require_images()
                return dataset.records
        except RecantError:
            pass
        logger.info(f"The training set {name} is not available, so its overlap is not counted.")
        return []
