"""Conversion of dataset dicts to the model's inputs."""

from random import Random
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.structures import BitMasks, Boxes, Instances
from detectron2.utils import comm
from PIL import Image

from ..errors import RecantError
from ..records import Record, get_labelled_size
from ..utils.devices import is_gpu_device
from ..utils.image_io import Size, read_image
from ..utils.image_tensors import convert_to_tensor, read_image_tensor
from ..utils.rle import decode_segmentation
from .augment import Augmentation, CropResizeTransform
from .feature_files import FeatureFileReader

Sample = dict[str, Any]

MAX_RESIDENT_FEATURE_BYTES = 4 << 30  # for all of a machine's training processes


class ExpressionMapper:
    """Maps one record, as Detectron2's loaders expect, or a group of records of one image."""

    @configurable
    def __init__(
        self,
        *,
        is_train: bool,
        long_side: int,
        augmentation: Augmentation | None = None,
        masks: bool = False,
        bgr: bool = False,
        simd_resize: bool = False,
    ) -> None:
        """
        Args:
            is_train: replace each record's "annotations" with "instances".
            long_side: resize images to this long side. 0 keeps their size.
            augmentation: applied to images, but not to cached features.
            masks: add `gt_masks` to "instances".
            bgr: return images in BGR order.
            simd_resize: as in `convert_to_tensor`. A config sets it for a model on a GPU.
        """
        self.is_train, self.long_side, self.augmentation = is_train, long_side, augmentation
        self.masks, self.bgr, self.simd_resize = masks, bgr, simd_resize
        resident_bytes = MAX_RESIDENT_FEATURE_BYTES // comm.get_world_size() if is_train else 0
        self._feature_reader = FeatureFileReader(resident_bytes)

    @classmethod
    def from_config(cls, cfg: CfgNode, is_train: bool = True) -> dict[str, Any]:
        augment = cfg.RECANT.AUGMENT
        augmentation = Augmentation(augment.SHRINK_STEPS, augment.COLOUR_JITTER, augment.CROP)
        return {
            "is_train": is_train,
            "long_side": cfg.RECANT.DATA.LONG_SIDE,
            "augmentation": augmentation if is_train and not cfg.RECANT.VISION.FROZEN else None,
            "masks": cfg.MODEL.MASK_ON,
            "bgr": cfg.INPUT.FORMAT == "BGR",
            "simd_resize": is_gpu_device(cfg.MODEL.DEVICE),
        }

    def __call__(self, record: Record) -> Sample:
        """Map one record, with an augmentation seed from NumPy's global generator."""
        seed = int(np.random.randint(2**31)) if self.augmentation else 0
        return self.map_group([record], seed)[0]

    def map_group(
        self, records: list[Record], seed: int = 0, scale_seed: int | None = None
    ) -> list[Sample]:
        """Read one image, and return a sample for each of its `records`.

        Args:
            seed: determines the augmentation.
            scale_seed: if given, determines the scale augmentation instead.

        Returns:
            Each record, with the original "height" and "width", and a shared (3, H, W) uint8
            "image". A record with a "features_file" gets "features" instead of "image".
        """
        first = records[0]
        if "features_file" in first:
            features, size = self._feature_reader.read(first["features_file"])
            transforms = [CropResizeTransform.from_long_side(size, self.long_side)] * len(records)
            inputs: list[Sample] = [{"features": features}] * len(records)
        elif self.augmentation:
            inputs, transforms, size = self._augment(self.augmentation, records, seed, scale_seed)
        else:
            image, size = read_image_tensor(
                first["file_name"],
                get_labelled_size(first),
                self.long_side,
                self.bgr,
                self.simd_resize,
            )
            transforms = [CropResizeTransform.from_long_side(size, self.long_side)] * len(records)
            inputs = [{"image": image}] * len(records)
        samples = []
        for record, model_input, transform in zip(records, inputs, transforms, strict=True):
            sample = {**record, **model_input, "height": size[0], "width": size[1]}
            if self.is_train:
                sample["instances"] = self._build_instances(record, size, transform)
                del sample["annotations"]
            samples.append(sample)
        return samples

    def _augment(
        self, augmentation: Augmentation, records: list[Record], seed: int, scale_seed: int | None
    ) -> tuple[list[Sample], list[CropResizeTransform], Size]:
        rng = Random(seed)
        image, size = read_image(records[0]["file_name"], get_labelled_size(records[0]))
        scale_rng = rng if scale_seed is None else Random(scale_seed)
        transforms = augmentation.sample_transforms(
            size,
            augmentation.sample_long_side(self.long_side or max(size), scale_rng),
            [record["expression"] for record in records],
            [_get_boxes(record) for record in records],
            rng,
        )
        image = augmentation.jitter_color(image, rng)
        views = {t: self._transform_image(image, t) for t in set(transforms)}
        return [views[transform] for transform in transforms], transforms, size

    def _transform_image(self, image: Image.Image, transform: CropResizeTransform) -> Sample:
        if transform.window != (0, 0, *image.size):  # only Pillow resamples a fractional window
            image = transform.apply_image(image)
        return {"image": convert_to_tensor(image, transform.size, self.bgr, self.simd_resize)}

    def _build_instances(
        self, record: Record, image_size: Size, transform: CropResizeTransform
    ) -> Instances:
        boxes = transform.apply_boxes(_get_boxes(record)).astype(np.float32)
        instances = Instances(
            transform.size,
            gt_boxes=Boxes(torch.from_numpy(boxes)),
            gt_classes=torch.from_numpy(np.zeros(len(boxes), np.int64)),
        )
        if self.masks:
            masks = np.empty((len(boxes), *transform.size), dtype=bool)
            for mask, annotation in zip(masks, record["annotations"], strict=True):
                if "segmentation" not in annotation:
                    raise RecantError(
                        f"{record['expression']!r} on {record['file_name']} has no mask. "
                        "Give each box a mask, or set MODEL.MASK_ON False."
                    )
                bitmap = decode_segmentation(annotation["segmentation"], *image_size)
                mask[:] = transform.apply_image(Image.fromarray(bitmap))
            instances.gt_masks = BitMasks(torch.from_numpy(masks))
        return instances


def _get_boxes(record: Record) -> np.ndarray:
    return np.array([target["bbox"] for target in record["annotations"]], float).reshape(-1, 4)
