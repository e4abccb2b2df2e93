"""The Python interface for inference."""

import logging
import os
from collections.abc import Iterable, Sized
from itertools import islice
from numbers import Real
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances

from ..checkpoint import (
    Checkpoint,
    build_model_from_checkpoint,
    get_checkpoint_config,
    read_checkpoint,
)
from ..errors import RecantError
from ..modeling.structures import Sample
from ..records import check_expression
from ..utils.devices import resolve_config_device, select_device
from ..utils.image_io import ImageInput
from ..utils.image_tensors import read_image_tensor
from .encoded_image import EncodedImage
from .optimize import optimize_for_inference
from .results import upsample_masks

logger = logging.getLogger(__name__)

CPU_BATCH_SIZE, GPU_BATCH_SIZE = 4, 32


class Predictor:
    """Predicts the boxes and masks that expressions refer to. Calls do not modify its state.

    >>> predictor = Predictor.load("output/run")
    >>> dogs, cats = predictor("image.jpg", ["every dog", "the leftmost cat"])

    Attributes:
        cfg: a copy of the config, with the checkpoint's architecture.
        model: the `RECANTFormer`, in eval mode.
        batch_size: the number of images that `predict_batch` decodes and encodes together.
    """

    def __init__(
        self, cfg: CfgNode, checkpoint: Checkpoint | None = None, *, optimize: bool = True
    ) -> None:
        """
        Args:
            checkpoint: the result of `read_checkpoint`. By default, MODEL.WEIGHTS is read.
            optimize: apply `optimize_for_inference`. Saving or exporting `model` requires False.
        """
        cfg = cfg.clone()
        cfg.defrost()
        cfg.MODEL.DEVICE = resolve_config_device(cfg.MODEL.DEVICE)
        cfg.RECANT.THRESHOLD = _validate_threshold(cfg.RECANT.THRESHOLD)
        if checkpoint is None and cfg.MODEL.WEIGHTS:
            checkpoint = read_checkpoint(cfg.MODEL.WEIGHTS)
        if checkpoint is None:
            logger.warning("MODEL.WEIGHTS is empty, so the model is untrained.")
        with torch.random.fork_rng(devices=[]):  # initialization draws from the global generator
            model = build_model_from_checkpoint(cfg, checkpoint).eval()
        self.cfg = model.config or cfg
        self.model = optimize_for_inference(model, inplace=True) if optimize else model
        self.batch_size = CPU_BATCH_SIZE if model.device.type == "cpu" else GPU_BATCH_SIZE

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str],
        threshold: float | None = None,
        device: str | torch.device | None = None,
        precision: str | None = None,
        *,
        compile: bool = False,
        optimize: bool = True,
    ) -> "Predictor":
        """Load a stored model with its own config.

        Args:
            model: "starter", "starter-large", an output directory, a checkpoint, an exported
                safetensors directory, or a Hugging Face repository id.
            threshold, precision: override RECANT.THRESHOLD and RECANT.PRECISION.
            device: by default, "cuda" if it is available.
            compile: set RECANT.COMPILE. The first call with each input shape is then slow.
            optimize: see the constructor.
        """
        device = select_device(device)
        checkpoint = read_checkpoint(model)
        cfg = get_checkpoint_config(checkpoint)
        cfg.MODEL.DEVICE, cfg.MODEL.WEIGHTS = device, str(checkpoint["path"])
        cfg.RECANT.PRECISION = precision or cfg.RECANT.PRECISION
        cfg.RECANT.COMPILE = compile
        if threshold is not None:
            cfg.RECANT.THRESHOLD = _validate_threshold(threshold)
        return cls(cfg, checkpoint, optimize=optimize)

    def __call__(
        self,
        image: ImageInput,
        expressions: Iterable[str],
        threshold: float | None = None,
        with_masks: bool = True,
    ) -> list[Instances]:
        """
        Args:
            image: a path, bytes, a binary file object, a PIL image, an (H, W, 3) uint8 RGB array,
                or a (3, H, W) or (H, W, 3) uint8 RGB tensor.
            threshold: the minimum score for this call. By default, `model.threshold`.
            with_masks: False skips the mask head.

        Returns:
            One `Instances` per expression, on the CPU, in descending order of score: `pred_boxes`
            (N, 4) in pixels of the EXIF-oriented image, `scores` (N,), `pred_classes` (N,), which
            are 0, and from a mask head, `pred_masks` (N, H, W) bool.
        """
        expressions = self.check_expressions(expressions)
        sample = self.load_sample(image)
        [predictions] = self.predict_samples([sample], [expressions], threshold, with_masks)
        return upsample_masks(predictions)

    def predict_batch(
        self,
        images: Iterable[ImageInput],
        expressions_per_image: Iterable[Iterable[str]],
        threshold: float | None = None,
        with_masks: bool = True,
    ) -> list[list[Instances]]:
        """Return `__call__`'s result for each image. Only `batch_size` images are held at once.

        Args:
            images: any iterable, which is consumed lazily, or an array or tensor with 4 dimensions.
            expressions_per_image: one list of expressions for each image.
        """
        is_one_image = isinstance(images, str | bytes) or hasattr(images, "read")
        if is_one_image or not isinstance(images, Iterable) or getattr(images, "ndim", 4) != 4:
            raise RecantError("images must be a list of images. For one image, pass [image].")
        expression_lists = [self.check_expressions(texts) for texts in expressions_per_image]
        length_error = RecantError(
            f"expressions_per_image has {len(expression_lists):,} lists, which is not the number "
            "of images. Pass one list of expressions for each image."
        )
        if isinstance(images, Sized) and len(images) != len(expression_lists):
            raise length_error
        samples = map(self.load_sample, images)
        results: list[list[Instances]] = []
        while batch := list(islice(samples, self.batch_size)):
            batch_expressions = expression_lists[len(results) : len(results) + len(batch)]
            if len(batch_expressions) != len(batch):
                raise length_error
            predictions = self.predict_samples(batch, batch_expressions, threshold, with_masks)
            results += map(upsample_masks, predictions)
        if len(results) != len(expression_lists):
            raise length_error
        return results

    @torch.no_grad()
    def look(self, image: ImageInput) -> EncodedImage:
        """Encode `image` once, for any number of later expressions."""
        sample = self.load_sample(image)
        [sample["features"]] = self.model.extract_features([sample.pop("image")])
        return EncodedImage(self, sample)

    def load_sample(self, image: ImageInput) -> Sample:
        """Decode and resize: return "image" (3, h, w) uint8 and the original "height", "width"."""
        tensor, (height, width) = read_image_tensor(
            image,
            long_side=self.cfg.RECANT.DATA.LONG_SIDE,
            bgr=self.cfg.INPUT.FORMAT == "BGR",
            simd_resize=self.model.device.type == "cuda",
        )
        return {"image": tensor, "height": height, "width": width}

    @torch.no_grad()
    def predict_samples(
        self,
        samples: list[Sample],
        expressions_per_image: list[list[str]],
        threshold: float | None = None,
        with_masks: bool = True,
    ) -> list[list[Instances]]:
        """Run one batch of `load_sample` results or `EncodedImage.sample` values.

        Returns:
            As `predict_batch`, with `mask_logits` (N, h, w) at the mask head's resolution instead
            of `pred_masks`.
        """
        threshold = None if threshold is None else _validate_threshold(threshold)
        inputs = [
            sample | {"expression": expression}
            for sample, expressions in zip(samples, expressions_per_image, strict=True)
            for expression in self.check_expressions(expressions)
        ]
        outputs = self.model.inference(inputs, threshold, with_masks, upsample_masks=False)
        instances = (output["instances"].to("cpu") for output in outputs)
        return [list(islice(instances, len(expressions))) for expressions in expressions_per_image]

    def check_expressions(self, expressions: Iterable[str]) -> list[str]:
        """Return `expressions` as a list. Raises `RecantError` if the model would truncate one."""
        if isinstance(expressions, str) or not isinstance(expressions, Iterable):
            raise RecantError(f"Pass a list of expressions, also for one: [{expressions!r:.60}].")
        expressions = list(expressions)
        encoders: list[Any] = [self.model.text, self.model.regions]
        for expression in expressions:
            check_expression(expression)
            for encoder in filter(None, encoders):
                if encoder.is_truncated(expression):
                    max_tokens = encoder.tokenizer.truncation["max_length"]
                    raise RecantError(
                        f"The expression {expression[:40] + '...'!r} has more than this model's "
                        f"limit of {max_tokens} tokens (words, word pieces and punctuation). "
                        "Shorten it."
                    )
        return expressions


def _validate_threshold(threshold: float) -> float:
    if not (isinstance(threshold, Real | torch.Tensor) and 0 <= float(threshold) <= 1):
        raise RecantError(f"threshold is {threshold!r}, but must be a number from 0 to 1.")
    return float(threshold)
