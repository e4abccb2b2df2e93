"""The focal and dice losses, for masks of different sizes in one padded batch."""

from itertools import accumulate

import torch
import torch.nn.functional as F
from detectron2.structures import Instances
from fvcore.nn import sigmoid_focal_loss
from torch import Tensor

from ..errors import RecantError
from ..utils.devices import copy_to_device
from .masks import MaskLogits
from .matcher import Match


def compute_mask_losses(
    masks: MaskLogits, match: Match, gt_instances: list[Instances]
) -> tuple[Tensor, Tensor]:
    """Return the focal and dice losses, summed over the matched pairs.

    Each mask is compared with its target at half the resolution of its own image.
    """
    bitmaps, image_sizes = _gather_bitmaps(match, gt_instances, masks.logits.device)
    coverage, interpolation = [], []
    for axis in (0, 1):
        indices = torch.arange(bitmaps.shape[axis + 1] // 2, device=bitmaps.device)
        lengths, input_lengths = image_sizes[:, axis, None], masks.sizes[:, axis, None]
        coverage.append((lengths - 2 * indices).clamp(0, 2) / 2)  # 0.5 at an odd size's border
        # Bilinear upsampling as a matrix for each mask, since each has its own scale.
        sources = (indices + 0.5) * input_lengths / ((lengths + 1) // 2) - 0.5
        sources = sources.clamp(min=0).minimum(input_lengths - 1)
        inputs = torch.arange(masks.logits.shape[axis + 1], device=bitmaps.device)
        interpolation.append((1 - (sources[..., None] - inputs).abs()).clamp(min=0))
    area = (coverage[0][:, :, None] * coverage[1][:, None]).flatten(1)
    labels = F.avg_pool2d(bitmaps[:, None].float(), 2).flatten(1) / area.clamp(min=0.25)
    logits = (interpolation[0] @ masks.logits @ interpolation[1].mT).float().flatten(1)
    pixel_mask = area > 0
    focal = sigmoid_focal_loss(logits, labels, alpha=0.25, gamma=2) * pixel_mask
    probabilities = logits.sigmoid() * pixel_mask
    intersection = (probabilities * labels).sum(1)
    dice = 1 - (2 * intersection + 1) / (probabilities.sum(1) + labels.sum(1) + 1)
    return (focal.sum(1) / pixel_mask.sum(1)).sum(), dice.sum()


def _gather_bitmaps(
    match: Match, gt_instances: list[Instances], device: torch.device
) -> tuple[Tensor, Tensor]:
    """The matched targets' (M, H, W) bitmaps, padded to an even size, and their (M, 2) sizes."""
    labelled = [instances for instances in gt_instances if len(instances)]
    if not all(instances.has("gt_masks") for instances in labelled):
        raise RecantError("MODEL.MASK_ON requires gt_masks in each sample's instances.")
    stacks = [instances.gt_masks.tensor for instances in labelled]
    height, width = (max(x.shape[axis] + x.shape[axis] % 2 for x in stacks) for axis in (1, 2))
    padded = [
        F.pad(copy_to_device(x, device), (0, width - x.shape[2], 0, height - x.shape[1]))
        for x in stacks
    ]
    offsets = torch.tensor([0, *accumulate(map(len, gt_instances))])
    sizes = torch.tensor([x.shape[1:] for x in stacks for _ in range(len(x))])
    indices = offsets[match.sample] + match.target
    table = copy_to_device(torch.cat([indices[:, None], sizes[indices]], dim=1), device)
    return torch.cat(padded)[table[:, 0]], table[:, 1:]
