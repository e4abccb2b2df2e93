"""The structures that the model's parts exchange.

Dimensions: B expressions, P distinct images, L visual tokens, T text tokens, N localization
tokens, K proposals, S supervised fusion layers and C channels. Boxes are (cx, cy, w, h),
normalized by the image size. An `attention_mask` is False on padding.
"""

from typing import Any, NamedTuple

import torch
from detectron2.structures import Instances
from torch import Tensor

from .positions import compute_grid_boxes

Sample = dict[str, Any]
Output = dict[str, Instances]
Features = dict[str, Tensor]  # see VisionEncoder.forward

PADDING_LOGIT = -1e4  # the validity logit of a padding token


class ImageFeatureBatch(NamedTuple):
    """The vision encoder's output for the distinct images of a batch."""

    features: Features  # each (P, ...)
    image_indices: Tensor  # (B,): each expression's image

    def gather_per_expression(self, per_image: Tensor) -> Tensor:
        """(P, ...) to (B, ...)."""
        return per_image.index_select(0, self.image_indices)

    def get_visual_tokens(self) -> Tensor:
        """(P, L, C)."""
        return self.features["visual"].flatten(1, 2)

    def get_grid_boxes(self) -> Tensor:
        """(P, L, 4): each visual token's box, which is all zeros on padding."""
        return compute_grid_boxes(self.features["visual"], self.features.get("visual_size"))


class TextFeatures(NamedTuple):
    """The text encoders' output."""

    states: Tensor  # (B, T, C)
    attention_mask: Tensor  # (B, T)
    phrase_embeddings: Tensor | None = None  # (B, M, D) from the region encoder; zero on padding


class Sequence(NamedTuple):
    """Tokens in the fusion encoder."""

    states: Tensor  # (B, length, C)
    positions: Tensor  # (B, length, C)
    attention_mask: Tensor  # (B, length)


class HeadOutput(NamedTuple):
    """Every token's box and validity logit, after each supervised fusion layer."""

    pred_boxes: Tensor  # (S, B, N, 4)
    pred_logits: Tensor  # (S, B, N)
    attention_mask: Tensor  # (B, N)


class Tokens(NamedTuple):
    """The localization tokens from a token source."""

    sequence: Sequence
    references: Tensor | None = None  # (B, N, 4): boxes that the box head refines
    selection: HeadOutput | None = None  # the predictions that selected the tokens, for the loss


class FusionOutput(NamedTuple):
    tokens: Tokens
    states: Tensor  # (S, B, N, C): the localization tokens' output states
    visual: Tensor | None  # (B, L, C): the visual tokens' output states, if requested
    token_attention: Tensor | None  # (B, N, N): the last layer's attention weights, if requested


def concat_sequences(*sequences: Sequence) -> Sequence:
    return Sequence(*(torch.cat([sequence[i] for sequence in sequences], dim=1) for i in range(3)))


def slice_sequence(sequence: Sequence, start: int, end: int | None = None) -> Sequence:
    return Sequence(*(field[:, start:end] for field in sequence))


def batched_gather(values: Tensor, indices: Tensor) -> Tensor:
    """(B, K, C): the rows of (B, L, C) `values` at (B, K) `indices`."""
    return values.gather(1, indices[..., None].expand(-1, -1, values.shape[-1]))
