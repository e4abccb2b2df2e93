"""Filling in the RECANT.PROPOSALS keys, and the related keys, that follow the training data."""

import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from detectron2.config import CfgNode

from ..config.proposal_keys import has_custom_detector
from ..errors import RecantError, format_truncated_list
from ..modeling.encoders.detector import reads_feature_maps
from ..records import Record, get_labelled_size
from ..utils.image_io import Size, read_image_size

logger = logging.getLogger(__name__)

MIN_TOKENS, MAX_TOKENS, TOKENS_PER_OBJECT = 16, 128, 1.25
FEATURE_MAP_LONG_SIDE = 640
PATCHES_PER_OBJECT_SIDE = 3  # for an object at the first quartile of size
MIN_PATCHES, MAX_PATCHES = 768, 1600
# Many images lower the limit from MAX_PATCHES to LARGE_DATASET_PATCHES, to bound the time.
TOTAL_PATCHES, LARGE_DATASET_PATCHES = 512_000, 1024
MIN_HEAD_ITERATIONS, MAX_HEAD_ITERATIONS = 300, 3000

BoxesByClass = dict[str, list[list[float]]]  # xyxy, in pixels


class BoxAnnotations(NamedTuple):
    """All labelled boxes of one image."""

    file_name: str
    size: Size
    objects: BoxesByClass
    ignored_objects: BoxesByClass


def collect_box_annotations(records: Sequence[Record]) -> list[BoxAnnotations]:
    """Return the annotations of the images that have a record with `objects`, once for each."""
    labelled = {record["file_name"]: record for record in records if "objects" in record}
    return [
        BoxAnnotations(
            file_name,
            get_labelled_size(record) or read_image_size(file_name),
            record["objects"],
            record.get("ignored_objects", {}),
        )
        for file_name, record in labelled.items()
    ]


def resolve_proposal_config(cfg: CfgNode, records: Sequence[Record], has_weights: bool) -> None:
    """Fill in `cfg`, in place.

    Args:
        records: every record of DATASETS.TRAIN.
        has_weights: whether a checkpoint provides the detector.
    """
    recant, proposals = cfg.RECANT, cfg.RECANT.PROPOSALS
    images = collect_box_annotations(records)
    if proposals.WEIGHTS and not proposals.DETECTOR:
        raise RecantError(
            "RECANT.PROPOSALS.WEIGHTS requires RECANT.PROPOSALS.DETECTOR, its config."
        )
    if proposals.CLASS_NAMES and not has_custom_detector(cfg):
        raise RecantError("RECANT.PROPOSALS.CLASS_NAMES requires RECANT.PROPOSALS.DETECTOR.")
    trains_heads = proposals.TRAIN and not proposals.DETECTOR
    if trains_heads and not (has_weights and proposals.CLASS_NAMES and not images):
        _resolve_head_config(proposals, images)
    if not recant.TOKENS.COUNT:
        recant.TOKENS.COUNT = _compute_token_count(records, images)
        cfg.TEST.DETECTIONS_PER_IMAGE = max(cfg.TEST.DETECTIONS_PER_IMAGE, recant.TOKENS.COUNT)
        logger.info(f"RECANT.TOKENS.COUNT is {recant.TOKENS.COUNT}, from the training data.")
    if has_custom_detector(cfg) and reads_feature_maps(cfg):
        recant.DATA.LONG_SIDE = recant.DATA.LONG_SIDE or FEATURE_MAP_LONG_SIDE
    elif has_custom_detector(cfg):  # Only the detector reads the image, and it does its resizing.
        recant.DATA.LONG_SIDE, recant.VISION.PRETRAINED = 0, ""
    elif not recant.DATA.LONG_SIDE:
        raise RecantError("RECANT.DATA.LONG_SIDE is 0. Set it to 1 or more.")


def _resolve_head_config(proposals: CfgNode, images: list[BoxAnnotations]) -> None:
    names = sorted({name for image in images for name, boxes in image.objects.items() if boxes})
    if not names:
        raise RecantError(
            "RECANT.PROPOSALS.TRAIN needs every labelled box of the training images, but no row of "
            "DATASETS.TRAIN has boxes under `objects`. Write the dataset with `recant generate`."
        )
    proposals.CLASS_NAMES = proposals.CLASS_NAMES or names
    if unknown := [name for name in names if name not in proposals.CLASS_NAMES]:
        raise RecantError(
            f"DATASETS.TRAIN has classes that RECANT.PROPOSALS.CLASS_NAMES lacks: "
            f"{format_truncated_list(unknown)}. Train without that key and without MODEL.WEIGHTS."
        )
    proposals.PATCHES = proposals.PATCHES or _compute_patch_count(images)
    default_iterations = min(max(len(images), MIN_HEAD_ITERATIONS), MAX_HEAD_ITERATIONS)
    proposals.MAX_ITER = proposals.MAX_ITER or default_iterations


def _compute_patch_count(images: list[BoxAnnotations]) -> int:
    area_fractions = [
        (x1 - x0) * (y1 - y0) / math.prod(image.size)
        for image in images
        for boxes in image.objects.values()
        for x0, y0, x1, y1 in boxes
    ]
    needed = PATCHES_PER_OBJECT_SIDE**2 / max(np.quantile(area_fractions, 0.25), 1e-9)
    limit = np.clip(TOTAL_PATCHES // len(images), LARGE_DATASET_PATCHES, MAX_PATCHES)
    return int(np.clip(needed, MIN_PATCHES, limit))


def _compute_token_count(records: Sequence[Record], images: list[BoxAnnotations]) -> int:
    """Cover the objects of 99% of the images, with a margin, and the targets of every record."""
    object_counts = [sum(map(len, image.objects.values())) for image in images]
    target_count = max((len(record["annotations"]) for record in records), default=0)
    # Without `objects`, the images can hold many objects that no expression refers to.
    object_count = np.quantile(object_counts, 0.99) if images else max(target_count, 25)
    count = max(TOKENS_PER_OBJECT * object_count, target_count)
    return min(max(8 * math.ceil(count / 8), MIN_TOKENS), MAX_TOKENS)
