"""The config keys, and loading and validating a config."""

from .keys import add_recant_config
from .loading import load_config, parse_config, shipped_config

__all__ = ["add_recant_config", "load_config", "parse_config", "shipped_config"]
