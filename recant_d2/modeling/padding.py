"""Padded batches whose features equal those of each image alone.

The padding is zeroed before every layer with a spatial kernel. That layer then reads the same
zeros at an image's border as its own padding would supply.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.modeling import ResNet
from detectron2.modeling.backbone.resnet import BasicStem
from torch import Tensor, nn

from .layers import FoldedBottleneck

SIZE_DIVISIBILITY = 32  # of a padded batch: the coarsest stride


def supports_padding(backbone: Any) -> bool:
    """True for a ResNet with frozen norms, or a backbone with `forward_padded(pixels, mask)`."""
    return hasattr(backbone, "forward_padded") or (
        type(backbone) is ResNet
        and type(backbone.stem) is BasicStem
        and all(type(block) is FoldedBottleneck for stage in backbone.stages for block in stage)
    )


def forward_padded(backbone: Any, pixels: Tensor, image_sizes: Tensor) -> dict[str, Tensor]:
    """The feature maps of a backbone that `supports_padding`. Their padding is undefined.

    Args:
        pixels: (P, 3, H, W) normalized images, padded at the bottom and right.
        image_sizes: (P, 2), each image's unpadded height and width.
    """
    pixel_mask = build_pixel_mask(image_sizes, pixels.shape[2], pixels.shape[3])
    if hasattr(backbone, "forward_padded"):
        return backbone.forward_padded(pixels, pixel_mask)
    mask = partial(mask_padding, pixel_mask=pixel_mask)
    x = F.max_pool2d(mask(backbone.stem.conv1(mask(pixels), relu=True)), 3, 2, 1)
    feature_maps = {"stem": x}
    for name in backbone.stage_names:
        for block in getattr(backbone, name):
            x = feature_maps[name] = block(x, mask)
    return feature_maps


def build_pixel_mask(sizes: Tensor, height: int, width: int) -> Tensor:
    """(P, 1, height, width), True inside each of the (P, 2) unpadded `sizes`."""
    rows = torch.arange(height, device=sizes.device) < sizes[:, :1]
    columns = torch.arange(width, device=sizes.device) < sizes[:, 1:]
    return rows[:, None, :, None] & columns[:, None, None, :]


def downsample_mask(pixel_mask: Tensor, x: Tensor) -> Tensor:
    """The (P, 1, H, W) `pixel_mask` at the resolution of the feature map `x`."""
    stride = pixel_mask.shape[-1] // x.shape[-1]
    return pixel_mask[..., ::stride, ::stride]


def mask_padding(x: Tensor, pixel_mask: Tensor) -> Tensor:
    return x * downsample_mask(pixel_mask, x)


def apply_masked_group_norm(norm: nn.GroupNorm, x: Tensor, mask: Tensor) -> Tensor:
    """`norm(x)`, with statistics over the cells where the (P, 1, H, W) `mask` is True."""
    groups, mask = x.float().unflatten(1, (norm.num_groups, -1)), mask[:, None]
    dims = (2, 3, 4)
    count = mask.sum(dims, keepdim=True) * groups.shape[2]
    centered = (groups - (groups * mask).sum(dims, keepdim=True) / count) * mask
    variance = centered.square().sum(dims, keepdim=True) / count
    x = (centered * (variance + norm.eps).rsqrt()).flatten(1, 2)
    return x * norm.weight[:, None, None] + norm.bias[:, None, None]
