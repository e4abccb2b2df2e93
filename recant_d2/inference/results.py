"""Converts `mask_logits` to full-resolution masks, and predictions to JSON rows."""

from collections.abc import Iterator
from typing import Any

from detectron2.structures import Instances
from torch import Tensor

from ..evaluation.predictions import build_prediction
from ..modeling.postprocessing import convert_mask_logits, upsample_mask
from ..utils.rle import encode_bitmap


def iterate_masks(instances: Instances) -> Iterator[Tensor]:
    """Yield an (H, W) bool mask for each of `instances.mask_logits`, one at a time."""
    return (upsample_mask(logits, instances.image_size) for logits in instances.mask_logits)


def upsample_masks(predictions: list[Instances]) -> list[Instances]:
    """Replace any `mask_logits` of one image's predictions with (N, H, W) `pred_masks`."""
    convert_mask_logits([{"instances": x} for x in predictions if x.has("mask_logits")])
    return predictions


def build_result_row(expression: str, instances: Instances) -> dict[str, Any]:
    """Return "expression", "boxes", "scores" and, if `instances` has masks, "masks" as COCO RLE."""
    fields: dict[str, Any] = {**build_prediction(expression, {"instances": instances})}
    if instances.has("mask_logits"):
        fields["masks"] = [encode_bitmap(mask.numpy()) for mask in iterate_masks(instances)]
    names = [name for name in ("boxes", "scores", "masks") if name in fields]
    return {"expression": expression} | {name: fields[name] for name in names}
