"""DETR's transformer layers, which add position embeddings to every layer's queries and keys."""

from itertools import pairwise
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import RecantError
from .layers import Linear


class Attention(nn.Module):
    """Multi-head attention with separate query, key, value and output projections."""

    def __init__(self, hidden_dim: int, num_heads: int, dropout: float = 0.0) -> None:
        super().__init__()
        if hidden_dim % num_heads:
            raise RecantError(
                f"hidden_dim ({hidden_dim}) must be divisible by num_heads ({num_heads})."
            )
        self.num_heads, self.dropout = num_heads, dropout
        self.query, self.key, self.value, self.out = (
            Linear(hidden_dim, hidden_dim) for _ in range(4)
        )

    def extra_repr(self) -> str:
        return f"num_heads={self.num_heads}"

    def forward(
        self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        """
        Args:
            queries: (B, Q, C), which is also the result's shape.
            keys, values: (B, K, C).
            bias: added to the attention logits. It broadcasts to (B, num_heads, Q, K).
        """
        projections = [self.query(queries), self.key(keys), self.value(values)]
        # On a CPU the fused kernel is faster in fp32, by several times in the backward pass.
        dtype = torch.float32 if queries.is_cpu else projections[0].dtype
        with torch.autocast(queries.device.type, enabled=False):
            q, k, v = (split_heads(x, self.num_heads).to(dtype) for x in projections)
            bias = None if bias is None else bias.to(dtype)
            dropout = self.dropout if self.training else 0.0
            output = F.scaled_dot_product_attention(q, k, v, bias, dropout)
        return self.out(output.transpose(1, 2).flatten(2))

    def compute_weights(self, queries: Tensor, keys: Tensor, bias: Tensor | None = None) -> Tensor:
        """(B, Q, K): the attention weights of `forward`, averaged over the heads."""
        queries, keys = self.query(queries), self.key(keys)
        return compute_attention_weights(queries, keys, self.num_heads, bias).mean(1)


class MLP(nn.ModuleList):
    """Linear layers between consecutive `dims`, with a ReLU after all but the last."""

    def __init__(self, *dims: int, dropout: float = 0.0) -> None:
        super().__init__(Linear(*pair) for pair in pairwise(dims))
        self.dropout = dropout

    @property
    def output_layer(self) -> Linear:
        return cast(Linear, self[-1])

    def forward(self, x: Tensor, fp32_output: bool = False) -> Tensor:
        """With `fp32_output`, autocast does not apply to the output layer."""
        for layer in list(self)[:-1]:
            x = F.dropout(layer(x, relu=True), self.dropout, self.training)
        if not fp32_output:
            return self.output_layer(x)
        with torch.autocast(x.device.type, enabled=False):
            return self.output_layer(x.float())


class EncoderLayer(nn.Module):
    """Self-attention and a feedforward block. `pre_norm` moves each LayerNorm before its block."""

    def __init__(
        self,
        hidden_dim: int,
        num_heads: int,
        dim_feedforward: int,
        dropout: float = 0.0,
        pre_norm: bool = False,
    ) -> None:
        super().__init__()
        self.pre_norm = pre_norm
        self.attention = Attention(hidden_dim, num_heads, dropout)
        self.attention_norm = nn.LayerNorm(hidden_dim)
        self.feedforward = MLP(hidden_dim, dim_feedforward, hidden_dim, dropout=dropout)
        self.feedforward_norm = nn.LayerNorm(hidden_dim)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self,
        x: Tensor,
        positions: Tensor,
        bias: Tensor | None = None,
        num_outputs: int | None = None,
    ) -> Tensor:
        """
        Args:
            x, positions: (B, L, C).
            bias: as in `Attention.forward`.
            num_outputs: compute only this many leading tokens. The default is all L.
        """
        values = self.attention_norm(x) if self.pre_norm else x
        queries = keys = values + positions
        if num_outputs is not None:
            x, queries = x[:, :num_outputs], queries[:, :num_outputs]
            bias = None if bias is None else bias[:, :, :num_outputs]
        x = x + self.dropout(self.attention(queries, keys, values, bias))
        if self.pre_norm:
            return x + self.dropout(self.feedforward(self.feedforward_norm(x)))
        x = self.attention_norm(x)
        return self.feedforward_norm(x + self.dropout(self.feedforward(x)))

    def compute_weights(self, x: Tensor, positions: Tensor, bias: Tensor) -> Tensor:
        """(B, L, L): the attention weights of `forward`, averaged over the heads."""
        queries = (self.attention_norm(x) if self.pre_norm else x) + positions
        return self.attention.compute_weights(queries, queries, bias)


def build_padding_bias(attention_mask: Tensor) -> Tensor:
    """The (B, 1, 1, L) attention bias that excludes the False entries of a (B, L) mask."""
    return torch.where(attention_mask, 0.0, -torch.inf)[:, None, None]


def split_heads(x: Tensor, num_heads: int) -> Tensor:
    """(B, L, C) to (B, num_heads, L, C / num_heads)."""
    return x.reshape(x.shape[0], x.shape[1], num_heads, x.shape[2] // num_heads).transpose(1, 2)


def compute_attention_weights(
    queries: Tensor, keys: Tensor, num_heads: int, bias: Tensor | None = None
) -> Tensor:
    """(B, num_heads, Q, K) softmax weights, from projected (B, Q, C) queries and (B, K, C) keys."""
    queries, keys = split_heads(queries, num_heads), split_heads(keys, num_heads)
    logits = (queries * queries.shape[-1] ** -0.5 @ keys.transpose(2, 3)).float()
    return (logits if bias is None else logits + bias).softmax(-1)


def init_xavier(module: nn.Module) -> None:
    """Initialize the weight of every linear layer in `module`."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
