"""The paper's localization tokens."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import nn

from ...errors import RecantError
from ..structures import ImageFeatureBatch, Sequence, TextFeatures, Tokens
from ..text import TextEncoder
from .source import TokenSource


class LearnedTokens(TokenSource, name="learned"):
    """`num_queries` learned embeddings of width `hidden_dim`, shared by all inputs."""

    has_references = False

    @configurable
    def __init__(self, *, num_queries: int, hidden_dim: int) -> None:
        super().__init__()
        self.states = nn.Parameter(torch.randn(num_queries, hidden_dim))
        self.positions = nn.Parameter(torch.randn(num_queries, hidden_dim))

    @classmethod
    def from_config(cls, cfg: CfgNode, text: TextEncoder) -> dict[str, Any]:
        if not cfg.RECANT.FUSION.VISUAL_TOKENS:
            raise RecantError(
                "Learned tokens require RECANT.FUSION.VISUAL_TOKENS True, their only image input."
            )
        return {"num_queries": cfg.RECANT.TOKENS.COUNT, "hidden_dim": cfg.RECANT.FUSION.WIDTH}

    def forward(
        self, image_features: ImageFeatureBatch, text: TextFeatures, visual: Sequence | None
    ) -> Tokens:
        shape = (text.states.shape[0], -1, -1)
        states, positions = self.states.expand(shape), self.positions.expand(shape)
        attention_mask = torch.ones_like(states[..., 0], dtype=torch.bool)
        return Tokens(Sequence(states, positions, attention_mask))
