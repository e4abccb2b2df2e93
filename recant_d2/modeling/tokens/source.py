"""The interface and registry of token sources."""

from typing import Any

from detectron2.config import CfgNode
from torch import nn

from ...utils.registry import Registry
from ..structures import ImageFeatureBatch, Sequence, TextFeatures, Tokens
from ..text import TextEncoder

TOKEN_SOURCE_REGISTRY = Registry("RECANT.TOKENS.SOURCE")


class TokenSource(nn.Module):
    """Builds the localization tokens. Subclass it with `name="..."` to register the subclass.

    A source is constructed as `Source(cfg, text)`, where `text` is the `TextEncoder`.
    """

    num_early_layers = 0  # fusion layers that run on the text and visual tokens alone
    has_references = True  # whether the tokens have reference boxes
    requires_proposals = False  # whether the image features must include a detector's proposals

    def __init_subclass__(cls, name: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if name is not None:
            TOKEN_SOURCE_REGISTRY.register(cls, name=name)

    def bind_encoders(self, vision: Any, text: TextEncoder, regions: Any) -> None:
        """Called once by the meta-architecture, to build layers that depend on its encoders."""

    def forward(
        self, image_features: ImageFeatureBatch, text: TextFeatures, visual: Sequence | None
    ) -> Tokens:
        """`visual` is the fusion encoder's current visual tokens, or None if it has none."""
        raise NotImplementedError


def get_token_source_class(cfg: CfgNode) -> type[TokenSource]:
    return TOKEN_SOURCE_REGISTRY.get(cfg.RECANT.TOKENS.SOURCE)


def build_token_source(cfg: CfgNode, text: TextEncoder) -> TokenSource:
    return get_token_source_class(cfg)(cfg, text)
