"""A backbone that is small enough to train from scratch on a CPU."""

from itertools import pairwise
from typing import Any

import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn

from ..padding import apply_masked_group_norm, downsample_mask, mask_padding


class SmallBackbone(Backbone):
    """Stages "stage1", "stage2" and so on, each of which halves the resolution.

    Args:
        widths: each stage's output channels. Stages after the second have two convolutions.
    """

    def __init__(self, widths: tuple[int, ...] = (16, 32, 48, 64)) -> None:
        super().__init__()
        self.stages: Any = nn.ModuleDict()
        self._out_feature_channels, self._out_feature_strides = {}, {}
        for level, (in_channels, channels) in enumerate(pairwise((3, *widths)), start=1):
            layers = _build_block(in_channels, channels, stride=2)
            if level > 2:
                layers += _build_block(channels, channels, stride=1)
            self.stages[f"stage{level}"] = nn.Sequential(*layers)
            self._out_feature_channels[f"stage{level}"] = channels
            self._out_feature_strides[f"stage{level}"] = 2**level
        self._out_features = list(self.stages)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        """Each stage's output, for (P, 3, H, W) normalized images."""
        feature_maps, x = {}, pixels
        for name, stage in self.stages.items():
            x = feature_maps[name] = stage(x)
        colors = F.avg_pool2d(pixels, self._out_feature_strides[name], ceil_mode=True)
        return feature_maps | {name: _add_colors(x, colors)}

    def forward_padded(self, pixels: Tensor, pixel_mask: Tensor) -> dict[str, Tensor]:
        """`forward` for a padded batch. The (P, 1, H, W) `pixel_mask` is False on padding."""
        feature_maps, x = {}, pixels
        for name, stage in self.stages.items():
            for layer in stage:
                if isinstance(layer, nn.GroupNorm):
                    x = apply_masked_group_norm(layer, x, downsample_mask(pixel_mask, x))
                else:
                    x = layer(mask_padding(x, pixel_mask) if isinstance(layer, nn.Conv2d) else x)
            feature_maps[name] = x
        stride = self._out_feature_strides[name]
        coverage = F.avg_pool2d(pixel_mask.float(), stride).clamp(min=1e-6)
        colors = F.avg_pool2d(pixels * pixel_mask, stride) / coverage
        return feature_maps | {name: _add_colors(x, colors)}


def _add_colors(x: Tensor, colors: Tensor) -> Tensor:
    """Add each cell's mean color, which the box loss alone trains the convolutions to discard."""
    return x + colors.repeat(1, x.shape[1] // 3 + 1, 1, 1)[:, : x.shape[1]] / 2


def _build_block(in_channels: int, out_channels: int, stride: int) -> list[nn.Module]:
    conv = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1)
    return [conv, nn.GroupNorm(1, out_channels), nn.ReLU()]


@BACKBONE_REGISTRY.register()
def build_recant_small_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    return SmallBackbone()
