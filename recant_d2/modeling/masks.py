"""The mask head of RECANTFormer+: the paper's appendix J."""

from collections import defaultdict
from itertools import pairwise
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from ..utils.devices import copy_to_device
from .batching import batch_features, stack_padded, unbatch_features
from .padding import apply_masked_group_norm, build_pixel_mask
from .positions import compute_grid_boxes
from .structures import ImageFeatureBatch
from .transformer import build_padding_bias, compute_attention_weights

MASK_FEATURE_PREFIXES = ("visual", "lateral")  # of the image features that the head reads


class MaskLogits(NamedTuple):
    logits: Tensor  # (M, h, w), padded
    sizes: Tensor  # (M, 2): each mask's unpadded rows and columns


class MaskHead(nn.Module):
    """Upsamples each token's attention over the visual tokens, through lateral connections."""

    @configurable
    def __init__(
        self,
        *,
        token_dim: int,
        visual_dim: int,
        lateral_dims: list[int],
        hidden_dim: int,
        num_heads: int,
        box_prior: bool = False,
    ) -> None:
        """
        Args:
            token_dim, visual_dim: the widths of the localization and visual tokens.
            lateral_dims: the channels of each lateral feature map, coarsest first.
            hidden_dim: the channels at the coarsest level. They halve at each finer one.
            box_prior: also give each level an encoding of the token's box.
        """
        super().__init__()
        self.num_heads = num_heads
        self.query = nn.Linear(token_dim, token_dim)
        self.key = nn.Linear(visual_dim, token_dim)
        dims = [max(hidden_dim >> level, 8) for level in range(len(lateral_dims) + 2)]
        self.entry = nn.Conv2d(visual_dim + num_heads, dims[0], 1)
        self.adapters = nn.ModuleList(
            nn.Conv2d(*pair, 1) for pair in zip(lateral_dims, dims[1:], strict=False)
        )
        self.priors = nn.ModuleList(nn.Conv2d(4, dim, 1) for dim in dims[:-1] if box_prior)
        self.blocks = nn.ModuleList(_build_block(*pair) for pair in pairwise(dims))
        self.out = nn.Conv2d(dims[-1], 1, 3, padding=1)

    @classmethod
    def from_config(cls, cfg: CfgNode, visual_dim: int, lateral_dims: list[int]) -> dict[str, Any]:
        return {
            "token_dim": cfg.RECANT.FUSION.WIDTH,
            "visual_dim": visual_dim,
            "lateral_dims": lateral_dims,
            "hidden_dim": cfg.RECANT.MASKS.WIDTH,
            "num_heads": cfg.RECANT.FUSION.HEADS,
            "box_prior": cfg.RECANT.MASKS.BOX_PRIOR,
        }

    def forward(self, outputs: dict[str, Tensor], samples: Tensor, tokens: Tensor) -> MaskLogits:
        """Segment M > 0 tokens: in one padded pass on a GPU, and size by size on a CPU.

        Args:
            outputs: from `RECANTFormer.forward_tensors`.
            samples, tokens: (M,) CPU indices of the tokens to segment.
        """
        features = {k: v for k, v in outputs.items() if k.startswith(MASK_FEATURE_PREFIXES)}
        device = outputs["pred_boxes"].device
        samples, tokens = copy_to_device(torch.stack([samples, tokens]), device)
        image_features = ImageFeatureBatch(features, outputs["image_indices"][samples])
        is_padded = any(name.endswith("_size") for name in features)
        segment = self._segment_by_size if is_padded and device.type == "cpu" else self.segment
        logits = segment(image_features, outputs, samples, tokens)
        finest = f"lateral{len(self.adapters) - 1}" if self.adapters else "visual"
        if f"{finest}_size" in features:
            sizes = image_features.gather_per_expression(features[f"{finest}_size"])
        else:
            sizes = copy_to_device(torch.tensor(logits.shape[1:]), device).expand(len(logits), 2)
        return MaskLogits(logits, sizes)

    def segment(
        self,
        image_features: ImageFeatureBatch,
        outputs: dict[str, Tensor],
        samples: Tensor,
        tokens: Tensor,
    ) -> Tensor:
        """(M, h, w) logits, undefined on padding. `image_features` has an index for each mask."""
        features, gather = image_features.features, image_features.gather_per_expression
        rows, columns = features["visual"].shape[1], features["visual"].shape[2]
        if "fused_visual" in outputs:
            visual = outputs["fused_visual"][:, :rows, :columns].index_select(0, samples)
        else:
            visual = gather(features["visual"])
        sizes = {k.removesuffix("_size"): gather(v) for k, v in features.items() if "_size" in k}
        size = sizes.get("visual")
        visual, bias, token_count = visual.flatten(1, 2), None, rows * columns
        if size is not None:
            bias = build_padding_bias(build_pixel_mask(size, rows, columns).flatten(1))
            token_count = (size[:, 0] * size[:, 1])[:, None, None]  # type: ignore[assignment]
        queries = self.query(outputs["token_states"][samples, tokens])[:, None]
        attention = compute_attention_weights(queries, self.key(visual), self.num_heads, bias)
        # Relative to uniform attention, so the scale is independent of the image size.
        x = torch.cat([visual, (attention[:, :, 0].transpose(1, 2) * token_count).log1p()], dim=-1)
        x = self.entry(x.reshape(-1, rows, columns, x.shape[-1]).permute(0, 3, 1, 2))
        boxes = outputs["pred_boxes"][-1][samples, tokens].detach()
        for level, block in enumerate(self.blocks):
            if level:
                name = f"lateral{level - 1}"
                lateral = features[name].contiguous(memory_format=torch.channels_last)
                lateral, size = self.adapters[level - 1](lateral), sizes.get(name)
                lateral = gather(lateral.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
                x = lateral + F.interpolate(x, lateral.shape[2:], mode="nearest")
            if self.priors:
                x = x + self.priors[level](_encode_box_prior(boxes, x, size))
            x = block(x) if size is None else _run_padded_block(block, x, size)
        return self.out(x)[:, 0].float()

    def _segment_by_size(
        self,
        image_features: ImageFeatureBatch,
        outputs: dict[str, Tensor],
        samples: Tensor,
        tokens: Tensor,
    ) -> Tensor:
        """`segment`, with no arithmetic on padding."""
        per_image = unbatch_features(image_features.features)
        groups = defaultdict(list)
        for index, image_index in enumerate(image_features.image_indices.tolist()):
            groups[tuple(value.shape for value in per_image[image_index].values())].append(index)
        logits: dict[int, Tensor] = {}
        for indices in groups.values():
            images, inverse = image_features.image_indices[indices].unique(return_inverse=True)
            group = batch_features([per_image[index] for index in images.tolist()], samples.device)
            rows = self.segment(
                ImageFeatureBatch(group, inverse), outputs, samples[indices], tokens[indices]
            )
            logits |= zip(indices, rows, strict=True)
        shape = [max(row.shape[axis] for row in logits.values()) for axis in (0, 1)]
        return stack_padded([logits[index] for index in range(len(samples))], shape)


def _run_padded_block(block: Any, x: Tensor, sizes: Tensor) -> Tensor:
    (conv, norm, relu), mask = block, build_pixel_mask(sizes, x.shape[2], x.shape[3])
    x = conv(x * mask)
    x = apply_masked_group_norm(norm, x, mask) if isinstance(norm, nn.GroupNorm) else x
    return relu(x) * mask


def _build_block(in_channels: int, out_channels: int) -> nn.Module:
    # On a CPU, a GroupNorm with under 16 channels in a group costs several times the convolution.
    has_norm = out_channels % 16 == 0
    norm = nn.GroupNorm(out_channels // 16, out_channels) if has_norm else nn.Identity()
    return nn.Sequential(nn.Conv2d(in_channels, out_channels, 3, padding=1), norm, nn.ReLU())


def _encode_box_prior(boxes: Tensor, x: Tensor, sizes: Tensor | None) -> Tensor:
    """(M, 4, h, w), as `x`: a soft box mask, a centerness, and the x and y offsets in the box."""
    centers = compute_grid_boxes(x.permute(0, 2, 3, 1), sizes)[..., :2]
    offsets = (centers - boxes[:, None, :2]) / (boxes[:, None, 2:] / 2 + 1e-4)  # +-1 at the edges
    box_mask = (12 * (1.05 - offsets.abs().amax(-1, keepdim=True))).sigmoid()
    centerness = (-offsets.square().sum(-1, keepdim=True)).exp()
    prior = 2 * torch.cat([box_mask, centerness, box_mask * offsets], dim=-1)
    return prior.reshape(-1, x.shape[2], x.shape[3], 4).permute(0, 3, 1, 2)
