"""The multi-modal fusion module: one encoder over localization, text and visual tokens."""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from .freezable import FreezableModule
from .positions import BoxEmbedding, GeometryBias, compute_sine_positions
from .structures import (
    FusionOutput,
    ImageFeatureBatch,
    Sequence,
    TextFeatures,
    concat_sequences,
    slice_sequence,
)
from .text import TextEncoder
from .tokens import TokenSource, build_token_source
from .transformer import EncoderLayer, build_padding_bias, init_xavier


class Fusion(FreezableModule):
    @configurable
    def __init__(
        self,
        *,
        source: TokenSource,
        layers: list[EncoderLayer],
        hidden_dim: int,
        visual_dim: int,
        text_dim: int,
        max_tokens: int,
        visual_tokens: bool = True,
        modulate: bool = False,
        add_positions: bool = False,
        geometry: bool = False,
        every_layer: bool = False,
    ) -> None:
        """
        Args:
            source: builds the localization tokens.
            hidden_dim: the width of `layers`.
            visual_dim, text_dim: the output widths of the two encoders.
            max_tokens: the maximum text length.
            visual_tokens: the localization tokens attend to the visual tokens.
            modulate: scale and shift the visual tokens by the expression (FiLM).
            add_positions: add a position embedding to the visual tokens' states.
            geometry: add a `GeometryBias` between tokens that have reference boxes.
            every_layer: in training, return every layer's states, for auxiliary losses.
        """
        super().__init__()
        self.hidden_dim, self.visual_tokens = hidden_dim, visual_tokens
        self.every_layer = every_layer
        self.uses_visual_features = uses_visual = visual_tokens or source.num_early_layers > 0
        self.text_projection = nn.Linear(text_dim, hidden_dim)
        self.text_positions = nn.Parameter(torch.randn(max_tokens, hidden_dim))
        self.visual_projection = nn.Linear(visual_dim, hidden_dim) if uses_visual else None
        self.cell_embedding = BoxEmbedding(hidden_dim) if uses_visual and add_positions else None
        modulate = uses_visual and modulate
        self.modulation = nn.Linear(hidden_dim, 2 * hidden_dim) if modulate else None
        self.layers = nn.ModuleList(layers)
        self.norm = nn.LayerNorm(hidden_dim) if layers[0].pre_norm else nn.Identity()
        init_xavier(self)
        if self.modulation is not None:  # Training suppresses a randomly initialized modulation.
            nn.init.zeros_(self.modulation.weight)
        geometry = geometry and source.has_references
        self.geometry = GeometryBias(layers[0].attention.num_heads) if geometry else None
        self.source = source

    @classmethod
    def from_config(cls, cfg: CfgNode, text: TextEncoder) -> dict[str, Any]:
        fusion = cfg.RECANT.FUSION
        layer = (fusion.WIDTH, fusion.HEADS, fusion.FEEDFORWARD, fusion.DROPOUT, fusion.PRE_NORM)
        return {
            "source": build_token_source(cfg, text),
            "layers": [EncoderLayer(*layer) for _ in range(fusion.LAYERS)],
            "hidden_dim": fusion.WIDTH,
            "visual_dim": cfg.RECANT.VISION.WIDTH,
            "text_dim": text.hidden_dim,
            "max_tokens": text.max_tokens,
            "visual_tokens": fusion.VISUAL_TOKENS,
            "modulate": fusion.MODULATE,
            "add_positions": fusion.ADD_POSITIONS,
            "geometry": fusion.GEOMETRY,
            "every_layer": cfg.RECANT.LOSS.EVERY_LAYER,
        }

    def forward(
        self,
        image_features: ImageFeatureBatch,
        text_features: TextFeatures,
        with_visual: bool = False,
        with_attention: bool = False,
    ) -> FusionOutput:
        """
        Args:
            with_visual: also return the visual tokens' states. Otherwise the last layer computes
                only the localization tokens.
            with_attention: also return the last layer's attention among the localization tokens.
        """
        text = self._embed_text(text_features)
        visual = self._embed_visual(image_features, text) if self.uses_visual_features else None
        layers, text_length = list(self.layers), text.states.shape[1]
        if visual is not None and (num_early := self.source.num_early_layers):
            early = concat_sequences(text, visual)
            states = _run_layers(
                layers[:num_early], early, build_padding_bias(early.attention_mask)
            )
            early = Sequence(states[-1], early.positions, early.attention_mask)
            text, visual = slice_sequence(early, 0, text_length), slice_sequence(early, text_length)
            layers = layers[num_early:]

        tokens = self.source(image_features, text_features, visual)
        num_queries = tokens.sequence.states.shape[1]
        context = [text, visual] if visual is not None and self.visual_tokens else [text]
        sequence = concat_sequences(tokens.sequence, *context)
        bias = build_padding_bias(sequence.attention_mask)
        if self.geometry is not None:
            context_length = sequence.states.shape[1] - num_queries
            bias = bias + F.pad(self.geometry(tokens.references), (0, context_length) * 2)
        all_outputs = with_visual and self.visual_tokens
        states = _run_layers(layers, sequence, bias, None if all_outputs else num_queries)

        visual_states = attention = None
        if visual is not None and with_visual:
            visual_start = num_queries + text_length
            visual_states = self.norm(
                states[-1][:, visual_start:] if all_outputs else visual.states
            )
        if with_attention:
            last_layer: Any = layers[-1]
            attention = last_layer.compute_weights(states[-2], sequence.positions, bias)
            attention = attention[:, :num_queries, :num_queries]
        supervised = states[1:] if self.every_layer and self.training else states[-1:]
        token_states = self.norm(torch.stack([x[:, :num_queries] for x in supervised]))
        return FusionOutput(tokens, token_states, visual_states, attention)

    def _embed_text(self, text_features: TextFeatures) -> Sequence:
        states = self.text_projection(text_features.states).float()
        positions = self.text_positions[: states.shape[1]].expand_as(states)
        return Sequence(states, positions, text_features.attention_mask)

    def _embed_visual(self, image_features: ImageFeatureBatch, text: Sequence) -> Sequence:
        assert self.visual_projection is not None
        gather, grid_boxes = image_features.gather_per_expression, image_features.get_grid_boxes()
        states = gather(self.visual_projection(image_features.get_visual_tokens()).float())
        if self.modulation is not None:
            # With a mean instead of a sum, a word's effect would depend on the text length.
            pooled = (text.states * text.attention_mask[..., None]).sum(1, keepdim=True) / 3
            scale, shift = self.modulation(pooled).chunk(2, -1)
            states = states * (1 + scale) + shift
        if self.cell_embedding is not None:
            states = states + gather(self.cell_embedding(grid_boxes))
        positions = gather(compute_sine_positions(grid_boxes, self.hidden_dim))
        return Sequence(states, positions, gather(grid_boxes[..., 2] > 0))


def _run_layers(
    layers: list[nn.Module], sequence: Sequence, bias: Tensor, num_outputs: int | None = None
) -> list[Tensor]:
    """The input states, then each layer's output. `num_outputs` applies to the last layer."""
    states = [sequence.states]
    for number, layer in enumerate(layers, start=1):
        layer_outputs = num_outputs if number == len(layers) else None
        states.append(layer(states[-1], sequence.positions, bias, layer_outputs))
    return states
