"""Localization tokens that are selected from the visual tokens, given the expression."""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import nn

from ...errors import RecantError
from ..heads import Heads
from ..positions import BoxEmbedding
from ..structures import (
    PADDING_LOGIT,
    ImageFeatureBatch,
    Sequence,
    TextFeatures,
    Tokens,
    batched_gather,
)
from ..text import TextEncoder
from .source import TokenSource


class SelectedTokens(TokenSource, name="selected"):
    """The `num_queries` visual tokens that score highest after `num_early_layers` fusion layers.

    Each visual token also predicts a box, which becomes its reference box.
    """

    @configurable
    def __init__(self, *, num_queries: int, hidden_dim: int, num_early_layers: int) -> None:
        super().__init__()
        self.num_queries, self.num_early_layers = num_queries, num_early_layers
        self.norm = nn.LayerNorm(hidden_dim)
        self.heads = Heads(hidden_dim, refine_boxes=True)
        self.box_embedding = BoxEmbedding(hidden_dim)

    @classmethod
    def from_config(cls, cfg: CfgNode, text: TextEncoder) -> dict[str, Any]:
        tokens, fusion = cfg.RECANT.TOKENS, cfg.RECANT.FUSION
        if not 0 < tokens.SELECT_AFTER < fusion.LAYERS:
            raise RecantError(
                f"RECANT.TOKENS.SELECT_AFTER is {tokens.SELECT_AFTER}. With RECANT.FUSION.LAYERS "
                f"{fusion.LAYERS}, it must be from 1 to {fusion.LAYERS - 1}."
            )
        return {
            "num_queries": tokens.COUNT,
            "hidden_dim": fusion.WIDTH,
            "num_early_layers": tokens.SELECT_AFTER,
        }

    def forward(
        self, image_features: ImageFeatureBatch, text: TextFeatures, visual: Sequence | None
    ) -> Tokens:
        assert visual is not None
        cells = image_features.gather_per_expression(image_features.get_grid_boxes())
        anchors = torch.cat([cells[..., :2], (1.5 * cells[..., 2:]).clamp(max=0.9)], dim=-1)
        selection = self.heads(self.norm(visual.states)[None], anchors, visual.attention_mask)
        # A small image can have fewer than `num_queries` cells.
        logits = F.pad(selection.pred_logits[0], (0, self.num_queries), value=PADDING_LOGIT)
        topk_logits, topk_indices = logits.topk(self.num_queries)
        attention_mask = topk_logits > PADDING_LOGIT
        topk_indices = topk_indices * attention_mask
        references = batched_gather(selection.pred_boxes[0], topk_indices).detach()
        positions = self.box_embedding(references).float()
        states = batched_gather(visual.states, topk_indices) + positions
        return Tokens(Sequence(states, positions, attention_mask), references, selection)
