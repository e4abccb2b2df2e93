"""The vision encoder: a backbone, a 1 x 1 convolution and a transformer encoder, as in DETR."""

import hashlib
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.modeling import Backbone, build_backbone
from torch import Tensor, nn

from ..config.proposal_keys import has_custom_detector
from ..errors import RecantError
from ..utils.registry import Registry
from .freezable import FreezableModule
from .layers import fold_frozen_norms
from .padding import forward_padded, supports_padding
from .positions import compute_grid_boxes, compute_sine_positions
from .pretrained import load_detr
from .proposal_generator.colors import compute_color_histograms
from .proposal_generator.detr import DetrProposalGenerator
from .structures import Features
from .tokens import get_token_source_class
from .transformer import EncoderLayer, build_padding_bias, init_xavier

VISION_ENCODER_REGISTRY = Registry("RECANT.VISION.NAME")
CHANNEL_POOL_SIZE = 8  # a frozen encoder averages groups of lateral channels, for a smaller cache


@VISION_ENCODER_REGISTRY.register()
class VisionEncoder(FreezableModule):
    """Encodes images independently of the text, and of the other images in the batch."""

    pixel_mean: Tensor
    pixel_std: Tensor
    traceable = True  # False makes `preprocess`, instead of `forward_tensors`, call the encoder

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone,
        hidden_dim: int,
        layers: list[EncoderLayer],
        pixel_mean: list[float],
        pixel_std: list[float],
        bgr: bool = False,
        proposer: DetrProposalGenerator | None = None,
        laterals: bool = False,
        pretrained: str = "",
        frozen: bool = False,
    ) -> None:
        """
        Args:
            backbone: its coarsest output with a stride of 32 or less gives the visual tokens.
            hidden_dim: the width of the visual tokens and of `layers`.
            pixel_mean, pixel_std: the normalization, in the input's channel order.
            bgr: whether the input is BGR.
            proposer: the proposal generator, for a token source that requires one.
            laterals: also return up to three finer feature maps, for a mask head.
            pretrained: DETR's weights, as a hub name or a path. "" is random initialization.
            frozen: don't train the encoder.
        """
        super().__init__()
        shapes = backbone.output_shape()
        self.strides = {name: shape.stride for name, shape in shapes.items()}
        names = sorted(shapes, key=lambda name: -shapes[name].stride)
        self.in_feature, *finer = [n for n in names if shapes[n].stride <= 32] or names[-1:]
        self.laterals = finer[:3] if laterals else []
        self.pool_size = CHANNEL_POOL_SIZE if frozen else 1
        self.lateral_dims = [-(-shapes[n].channels // self.pool_size) for n in self.laterals]
        self.hidden_dim, self.bgr = hidden_dim, bgr
        fold_frozen_norms(backbone)
        self.supports_padding = supports_padding(backbone)
        self.size_divisibility = getattr(backbone, "size_divisibility", 0)
        self.backbone = backbone
        self.projection = nn.Conv2d(shapes[self.in_feature].channels, hidden_dim, 1)
        self.layers = nn.ModuleList(layers)
        self.proposer = proposer
        self.register_buffer("pixel_mean", torch.tensor(list(pixel_mean)).view(3, 1, 1), False)
        self.register_buffer("pixel_std", torch.tensor(list(pixel_std)).view(3, 1, 1), False)
        init_xavier(self.layers)
        if pretrained:
            load_detr(self, pretrained)
        self.freeze(frozen)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, proposal_spec: Any = None, load_pretrained: bool = True
    ) -> dict[str, Any]:
        vision, tokens = cfg.RECANT.VISION, cfg.RECANT.TOKENS
        dims = (vision.WIDTH, vision.HEADS, vision.FEEDFORWARD)
        proposer = None
        if get_token_source_class(cfg).requires_proposals and not has_custom_detector(cfg):
            if not vision.FROZEN:
                raise RecantError(
                    f"RECANT.TOKENS.SOURCE {tokens.SOURCE} requires RECANT.VISION.FROZEN True, "
                    "because no loss trains the detector."
                )
            proposer = DetrProposalGenerator(*dims, vision.LAYERS, tokens.COUNT)
        if cfg.INPUT.FORMAT not in ("RGB", "BGR"):
            raise RecantError(f"INPUT.FORMAT is {cfg.INPUT.FORMAT!r}. Use RGB or BGR.")
        return {
            "backbone": build_backbone(cfg),
            "hidden_dim": vision.WIDTH,
            "layers": [EncoderLayer(*dims, vision.DROPOUT) for _ in range(vision.LAYERS)],
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "bgr": cfg.INPUT.FORMAT == "BGR",
            "proposer": proposer,
            "laterals": cfg.MODEL.MASK_ON,
            "pretrained": vision.PRETRAINED if load_pretrained else "",
            "frozen": vision.FROZEN,
        }

    def get_cache_key(self) -> str:
        """A digest of the architecture and weights, which determine the features."""
        return compute_module_digest(self, self.laterals, self.bgr)

    def forward(self, images: Tensor, image_sizes: Tensor | None = None) -> Features:
        """
        Args:
            images: (P, 3, H, W), from 0 to 255.
            image_sizes: (P, 2), the unpadded sizes. Only if `supports_padding`.

        Returns:
            "visual" (P, rows, columns, C); for a mask head, "lateral0", "lateral1" and so on
            (P, C, h, w), coarsest first; with a proposer, its outputs and "colours". With
            `image_sizes`, each spatial feature also has its unpadded (P, 2) "NAME_size".
        """
        feature_maps = self._run_backbone(images, image_sizes)
        features = {}
        sources = {f"lateral{level}": name for level, name in enumerate(self.laterals)}
        for key, name in sources.items():
            features[key] = _pool_channels(feature_maps[name], self.pool_size)
        if image_sizes is not None:
            for key, name in (sources | {"visual": self.in_feature}).items():
                features[f"{key}_size"] = (image_sizes - 1) // self.strides[name] + 1

        grid = self.projection(feature_maps[self.in_feature]).permute(0, 2, 3, 1).float()
        grid_boxes = compute_grid_boxes(grid, features.get("visual_size"))
        positions = compute_sine_positions(grid_boxes, self.hidden_dim)
        bias = None if image_sizes is None else build_padding_bias(grid_boxes[..., 2] > 0)
        visual = grid.flatten(1, 2)
        for layer in self.layers:
            visual = layer(visual, positions, bias)
        if not self.layers:  # No LayerNorm has run: normalize to the scale of the text features.
            visual = F.layer_norm(visual, (self.hidden_dim,))
        features["visual"] = visual.reshape(grid.shape)

        if self.proposer is not None:
            features |= self.proposer(features["visual"], positions, bias)
            rgb = images.flip(1) if self.bgr else images
            features["colours"] = compute_color_histograms(rgb, features["boxes"], image_sizes)
            if image_sizes is not None:
                features["attention_size"] = features["visual_size"]
        return features

    def _run_backbone(self, images: Tensor, image_sizes: Tensor | None) -> dict[str, Tensor]:
        pixels = (images.float() - self.pixel_mean) / self.pixel_std
        pixels = pixels.flip(1) if self.bgr else pixels
        if image_sizes is not None:
            return forward_padded(self.backbone, pixels, image_sizes)
        if (divisor := self.size_divisibility) > 1:
            size = [(side + divisor - 1) // divisor * divisor for side in pixels.shape[2:]]
            pixels = F.interpolate(pixels, size, mode="bilinear")
        feature_maps = self.backbone(pixels)
        if self.training and not self.supports_padding:
            # DistributedDataParallel requires a gradient for the layers of unused outputs too.
            zero = 0 * sum(x[0, 0, 0, 0] for x in feature_maps.values())
            feature_maps = feature_maps | {self.in_feature: feature_maps[self.in_feature] + zero}
        return feature_maps


def compute_module_digest(module: nn.Module, *settings: object) -> str:
    """A hex digest of the `repr` of `module` and `settings`, and of the module's tensors."""
    digest = hashlib.sha256(repr((module, *settings)).encode())
    for tensor in [*module.parameters(), *module.buffers()]:
        digest.update(tensor.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()


def _pool_channels(x: Tensor, pool_size: int) -> Tensor:
    """Average each `pool_size` consecutive channels of (P, C, H, W) `x`."""
    if pool_size == 1:
        return x
    x = F.pad(x.permute(0, 2, 3, 1), (0, -x.shape[1] % pool_size))
    return x.reshape(*x.shape[:3], -1, pool_size).mean(-1).permute(0, 3, 1, 2)
