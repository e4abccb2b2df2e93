"""DETR's decoder and heads, as a proposal generator."""

from typing import cast

import torch
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from torch import Tensor, nn

from ..structures import Features, batched_gather
from ..transformer import MLP, Attention

CLASSES = {category["id"]: category["name"] for category in COCO_CATEGORIES if category["isthing"]}
NUM_QUERIES = 100
NUM_LOGITS = 92  # one for each COCO id, used or not, then "no object"


class DecoderLayer(nn.Module):
    def __init__(self, hidden_dim: int, num_heads: int, dim_feedforward: int) -> None:
        super().__init__()
        self.attention = Attention(hidden_dim, num_heads)
        self.attention_norm = nn.LayerNorm(hidden_dim)
        self.cross = Attention(hidden_dim, num_heads)
        self.cross_norm = nn.LayerNorm(hidden_dim)
        self.feedforward = MLP(hidden_dim, dim_feedforward, hidden_dim)
        self.feedforward_norm = nn.LayerNorm(hidden_dim)

    def forward(
        self, x: Tensor, positions: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The (P, Q, C) output states, and the (P, Q, C) queries of the cross-attention."""
        x = self.attention_norm(x + self.attention(x + positions, x + positions, x))
        queries = x + positions
        x = self.cross_norm(x + self.cross(queries, keys, values, bias))
        return self.feedforward_norm(x + self.feedforward(x)), queries


class DetrProposalGenerator(nn.Module):
    """Proposes the `num_proposals` highest-scoring of DETR's detections, for any expression."""

    class_ids: Tensor

    def __init__(
        self,
        hidden_dim: int,
        num_heads: int,
        dim_feedforward: int,
        num_layers: int,
        num_proposals: int,
    ) -> None:
        super().__init__()
        self.class_names, self.feature_dim = list(CLASSES.values()), hidden_dim
        self.num_proposals = min(num_proposals, NUM_QUERIES)
        self.queries = nn.Embedding(NUM_QUERIES, hidden_dim)
        self.layers = nn.ModuleList(
            DecoderLayer(hidden_dim, num_heads, dim_feedforward) for _ in range(num_layers)
        )
        self.norm = nn.LayerNorm(hidden_dim)
        self.classifier = nn.Linear(hidden_dim, NUM_LOGITS)
        self.box = MLP(hidden_dim, hidden_dim, hidden_dim, 4)
        self.register_buffer("class_ids", torch.tensor(list(CLASSES)), persistent=False)

    def extra_repr(self) -> str:
        return f"num_proposals={self.num_proposals}"

    def forward(self, visual: Tensor, positions: Tensor, bias: Tensor | None = None) -> Features:
        """
        Args:
            visual: (P, rows, columns, C), the output of DETR's encoder.
            positions: (P, rows * columns, C).
            bias: the attention bias that excludes padding.

        Returns:
            In descending order of score: "objects" (P, K, C); "boxes" (P, K, 4); "classes"
            (P, K, 80), the probabilities of `class_names`; "attention" (P, K, rows, columns).
        """
        values = visual.flatten(1, 2)
        query_positions = self.queries.weight.expand(visual.shape[0], -1, -1)
        x, keys = torch.zeros_like(query_positions), values + positions
        for layer in self.layers:
            x, queries = layer(x, query_positions, keys, values, bias)
        with torch.autocast(x.device.type, enabled=False):
            x = self.norm(x)
            classes = self.classifier(x).softmax(-1).index_select(-1, self.class_ids)
            topk_indices = classes.amax(-1).topk(self.num_proposals).indices
            x, classes, queries = (batched_gather(v, topk_indices) for v in (x, classes, queries))
            boxes = self.box(x).sigmoid()
        attention = cast(DecoderLayer, layer).cross.compute_weights(queries, keys, bias)
        attention = attention.reshape(x.shape[0], x.shape[1], visual.shape[1], visual.shape[2])
        return {"objects": x, "boxes": boxes, "classes": classes, "attention": attention}
