"""BERT's network, with the parameter names and order of transformers' `BertModel`.

It loads a checkpoint without importing transformers, which takes seconds, and it builds its
attention mask without waiting for the device.
"""

from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers import Linear
from ..transformer import build_padding_bias, split_heads

CONFIG_KEYS = {
    "attention_probs_dropout_prob",
    "hidden_act",
    "hidden_dropout_prob",
    "hidden_size",
    "intermediate_size",
    "layer_norm_eps",
    "max_position_embeddings",
    "num_attention_heads",
    "num_hidden_layers",
    "pad_token_id",
    "type_vocab_size",
    "vocab_size",
}


def is_standard_bert(config: dict[str, Any]) -> bool:
    """Whether `BertEncoder` implements the model that this transformers `config` describes."""
    return (
        config.get("model_type") == "bert"
        and config.keys() >= CONFIG_KEYS
        and config["hidden_act"] == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
    )


class BertEncoder(nn.Module):
    """
    Args:
        config: the contents of a config.json that `is_standard_bert`. The weights must be loaded.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.config = c = SimpleNamespace(**config)
        self.embeddings: Any = nn.Module()
        self.embeddings.word_embeddings = _build_embedding(c.vocab_size, c, c.pad_token_id)
        self.embeddings.position_embeddings = _build_embedding(c.max_position_embeddings, c)
        self.embeddings.token_type_embeddings = _build_embedding(c.type_vocab_size, c)
        self.embeddings.LayerNorm = nn.LayerNorm(c.hidden_size, c.layer_norm_eps)
        self.dropout = nn.Dropout(c.hidden_dropout_prob)
        layers = nn.ModuleList(_BertLayer(c) for _ in range(c.num_hidden_layers))
        self.encoder: Any = nn.ModuleDict({"layer": layers})

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor]:
        """Return the (B, T, C) states for (B, T) inputs, in a tuple as transformers does."""
        tables = self.embeddings
        x = tables.word_embeddings(input_ids) + tables.token_type_embeddings.weight[0]
        x = x + tables.position_embeddings.weight[: input_ids.shape[1]]
        x, bias = self.dropout(tables.LayerNorm(x)), build_padding_bias(attention_mask.bool())
        for layer in self.encoder.layer:
            x = layer(x, bias)
        return (x,)


class _BertLayer(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        hidden_dim, inner_dim = config.hidden_size, config.intermediate_size
        self.num_heads = config.num_attention_heads
        self.attention_dropout = config.attention_probs_dropout_prob
        projections = {name: Linear(hidden_dim, hidden_dim) for name in ("query", "key", "value")}
        self.attention: Any = nn.ModuleDict(
            {"self": nn.ModuleDict(projections), "output": _ResidualOutput(hidden_dim, config)}
        )
        self.intermediate = nn.ModuleDict({"dense": Linear(hidden_dim, inner_dim)})
        self.output = _ResidualOutput(inner_dim, config)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        q, k, v = (split_heads(p(x), self.num_heads) for p in self.attention["self"].values())
        dropout = self.attention_dropout if self.training else 0.0
        context = F.scaled_dot_product_attention(q, k, v, bias.to(q.dtype), dropout)
        x = self.attention["output"](context.transpose(1, 2).flatten(2), x)
        return self.output(F.gelu(self.intermediate["dense"](x)), x)


class _ResidualOutput(nn.Module):
    def __init__(self, input_dim: int, config: Any) -> None:
        super().__init__()
        self.dense = Linear(input_dim, config.hidden_size)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        return self.LayerNorm(self.dropout(self.dense(x)) + residual)


def _build_embedding(row_count: int, config: Any, padding_id: int | None = None) -> nn.Embedding:
    weight = torch.empty(row_count, config.hidden_size)
    return nn.Embedding.from_pretrained(weight, freeze=False, padding_idx=padding_id)
