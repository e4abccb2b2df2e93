"""Conversion of the network's outputs to Detectron2's `Instances`."""

from itertools import islice

import torch
import torch.nn.functional as F
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ..errors import RecantError
from ..utils.box_ops import box_cxcywh_to_xyxy
from ..utils.devices import copy_to_device
from .masks import MaskHead
from .structures import Output, Sample, batched_gather

MASK_CHUNK_SIZE = 32  # masks in one pass of the mask head
MAX_MASK_BYTES = 2 << 30  # of the bitmaps that one call returns


def build_instances(
    outputs: dict[str, Tensor], batched_inputs: list[Sample], threshold: float, max_detections: int
) -> tuple[list[Output], Tensor, Tensor]:
    """Each sample's result, in descending order of score.

    Returns:
        The results; and the (M,) CPU sample and token indices of their "instances", in order.
    """
    scores, order = outputs["scores"].sort(descending=True, stable=True)
    sizes = [get_output_size(sample) for sample in batched_inputs]
    scale = copy_to_device(torch.tensor([size[::-1] * 2 for size in sizes]), scores.device)[:, None]
    boxes = box_cxcywh_to_xyxy(batched_gather(outputs["pred_boxes"][-1], order)).clamp(0, 1) * scale
    token_mask = outputs["token_mask"].gather(1, order)
    order, token_mask, is_valid = torch.stack([order, token_mask, scores >= threshold]).cpu()
    is_valid = (token_mask & is_valid).bool()
    is_valid[:, max_detections:] = False
    classes = torch.zeros_like(scores, dtype=torch.long)

    def take_first(index: int, count: int) -> Instances:
        return Instances(
            sizes[index],
            pred_boxes=Boxes(boxes[index, :count]),
            scores=scores[index, :count],
            pred_classes=classes[index, :count],
        )

    counts = zip(is_valid.sum(1).tolist(), token_mask.sum(1).tolist(), strict=True)
    results = [
        {"instances": take_first(index, num_valid), "candidates": take_first(index, num_tokens)}
        for index, (num_valid, num_tokens) in enumerate(counts)
    ]
    return results, is_valid.nonzero()[:, 0], order[is_valid]


def add_mask_logits(
    results: list[Output],
    head: MaskHead,
    outputs: dict[str, Tensor],
    samples: Tensor,
    tokens: Tensor,
) -> None:
    """Give all "instances" their (n, h, w) `mask_logits`. The indices are `build_instances`'s."""
    logits: list[Tensor] = []
    for start in range(0, len(samples), MASK_CHUNK_SIZE):
        chunk = slice(start, start + MASK_CHUNK_SIZE)
        masks = head(outputs, samples[chunk], tokens[chunk])
        pairs = zip(masks.logits, masks.sizes.tolist(), strict=True)
        logits += [mask[:height, :width] for mask, (height, width) in pairs]
    remaining = iter(logits)
    for instances in (result["instances"] for result in results):
        rows = list(islice(remaining, len(instances)))
        instances.mask_logits = torch.stack(rows) if rows else instances.scores.new_empty(0, 1, 1)


def convert_mask_logits(results: list[Output]) -> None:
    """Replace the `mask_logits` of all "instances" with `pred_masks` at the output resolution."""
    instances_list = [result["instances"] for result in results]
    byte_count = sum(len(x) * x.image_size[0] * x.image_size[1] for x in instances_list)
    if byte_count > MAX_MASK_BYTES:
        raise RecantError(
            f"The predicted masks need {byte_count / 2**30:.1f} GiB, and the limit for one call is "
            f"{MAX_MASK_BYTES >> 30} GiB. Pass fewer expressions or a smaller image, raise the "
            "threshold, or predict without masks."
        )
    for instances in instances_list:
        logits, size = instances.get_fields().pop("mask_logits"), instances.image_size
        instances.pred_masks = logits.new_empty(len(logits), *size, dtype=torch.bool)
        for bitmap, mask_logits in zip(instances.pred_masks, logits, strict=True):
            bitmap.copy_(upsample_mask(mask_logits, size))


def upsample_mask(logits: Tensor, size: tuple[int, int]) -> Tensor:
    """The boolean mask of (height, width) `size`, for (h, w) `logits`."""
    return F.interpolate(logits[None, None], size, mode="bilinear")[0, 0] > 0


def get_output_size(sample: Sample) -> tuple[int, int]:
    if "height" in sample:
        return sample["height"], sample["width"]
    return tuple(sample["image"].shape[1:])
