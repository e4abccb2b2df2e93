"""The sources of localization tokens."""

from .learned import LearnedTokens
from .proposed import ProposedTokens
from .selected import SelectedTokens
from .source import TOKEN_SOURCE_REGISTRY, TokenSource, build_token_source, get_token_source_class

__all__ = [
    "TOKEN_SOURCE_REGISTRY",
    "LearnedTokens",
    "ProposedTokens",
    "SelectedTokens",
    "TokenSource",
    "build_token_source",
    "get_token_source_class",
]
