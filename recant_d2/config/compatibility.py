"""Reconciling a config with the config that a checkpoint was trained with."""

import logging
from collections.abc import Iterable
from typing import Any

from detectron2.config import CfgNode

from ..errors import RecantError, format_truncated_list
from .loading import build_default_config
from .nodes import flatten_config, get_origin, get_value, set_value, values_equal
from .proposal_keys import has_custom_detector

logger = logging.getLogger(__name__)

# These name where the encoders' weights came from. A checkpoint's weights replace those.
ENCODER_SOURCE_KEYS = ("RECANT.VISION.PRETRAINED", "RECANT.TEXT.PRETRAINED", "RECANT.TEXT.WORDS")
# These determine the shapes or the meaning of the weights...
ARCHITECTURE_KEY_PREFIXES = (
    *("MODEL.PIXEL_", "MODEL.BACKBONE.NAME", "MODEL.RESNETS.", "MODEL.FPN.", "INPUT.FORMAT"),
    *("RECANT.VISION.", "RECANT.TEXT.", "RECANT.REGIONS.", "RECANT.FUSION."),
    *("RECANT.TOKENS.SELECT_AFTER", "RECANT.TOKENS.RANK_", "RECANT.PROPOSALS."),
)
# ...except these. Fine-tuning can substitute a registered subclass for a NAME.
NON_ARCHITECTURE_KEY_SUFFIXES = (".DROPOUT", ".FROZEN", "VISION.NAME", "TEXT.NAME")


def get_architecture(cfg: CfgNode, stored: CfgNode) -> dict[str, Any]:
    """Return the values in `stored` that a model of `cfg` needs in order to use its weights."""
    prefixes: tuple[str, ...] = ARCHITECTURE_KEY_PREFIXES
    if cfg.MODEL.MASK_ON and stored.MODEL.MASK_ON:
        prefixes += ("RECANT.MASKS.",)
    if cfg.RECANT.TOKENS.SOURCE == stored.RECANT.TOKENS.SOURCE == "learned":
        prefixes += ("RECANT.TOKENS.COUNT",)
    architecture = {
        key: value
        for key, value in flatten_config(stored)
        if key.startswith(prefixes)
        and not key.endswith(NON_ARCHITECTURE_KEY_SUFFIXES + ENCODER_SOURCE_KEYS)
    }
    if stored.RECANT.TEXT.PRETRAINED:  # the limit does not size a pretrained model's embeddings
        del architecture["RECANT.TEXT.MAX_TOKENS"]
    return architecture


def find_differences(cfg: CfgNode, expected: dict[str, Any]) -> dict[str, Any]:
    """Return the entries of `expected` whose key has another value in `cfg`."""
    values = dict(flatten_config(cfg))
    return {k: v for k, v in expected.items() if not values_equal(values.get(k, v), v)}


def build_conflict_error(cfg: CfgNode, differences: dict[str, Any], source: object) -> RecantError:
    """Build the error for the `differences` between `cfg` and the checkpoint at `source`."""
    conflicts = (
        f"{key} {value!r:.60}, not {get_value(cfg, key)!r:.60}"
        for key, value in differences.items()
    )
    return RecantError(
        f"{source} was trained with {'; '.join(conflicts)}. Its weights need its own "
        "settings: remove yours, or train without these weights."
    )


def adopt_values(cfg: CfgNode, stored_values: dict[str, Any], source: object) -> None:
    """Set `stored_values` in `cfg`, in place. An override that contradicts one is an error."""
    differences = find_differences(cfg, stored_values)
    overridden_keys = get_origin(cfg).overridden_keys
    if conflicts := {key: value for key, value in differences.items() if key in overridden_keys}:
        raise build_conflict_error(cfg, conflicts, source)
    for key, value in stored_values.items():
        set_value(cfg, key, value)
    if differences:
        settings = (f"{key} {value!r:.60}" for key, value in differences.items())
        logger.info(f"Using the settings of {source}: {format_truncated_list(settings, 20)}.")


def inherit_defaults(cfg: CfgNode, stored: CfgNode, keys: Iterable[str]) -> None:
    """Take each of `keys` from `stored`, in place, unless the file or an override sets it."""
    defaults, overridden_keys = build_default_config(), get_origin(cfg).overridden_keys
    for key in keys:
        if key not in overridden_keys and get_value(cfg, key) == get_value(defaults, key):
            set_value(cfg, key, get_value(stored, key))


def adopt_encoder_sources(cfg: CfgNode, stored: CfgNode) -> None:
    """Name the pretrained encoders and the vocabulary of `stored` in `cfg`, in place."""
    for key in ENCODER_SOURCE_KEYS:
        set_value(cfg, key, get_value(stored, key))


def adopt_architecture(cfg: CfgNode, stored: CfgNode, source: object) -> None:
    """Make `cfg` describe a model that fits the weights trained with `stored`, in place.

    Args:
        cfg: a mutable config.
        stored: the checkpoint's config.
        source: the checkpoint's path, for messages.
    """
    if cfg.RECANT.REGIONS.PRETRAINED and not stored.RECANT.REGIONS.PRETRAINED:
        raise build_conflict_error(cfg, {"RECANT.REGIONS.PRETRAINED": ""}, source)
    if has_custom_detector(cfg) and not has_custom_detector(stored):
        expected = {"RECANT.PROPOSALS.DETECTOR": "", "RECANT.PROPOSALS.TRAIN": False}
        raise build_conflict_error(cfg, find_differences(cfg, expected), source)
    architecture = get_architecture(cfg, stored)
    if "RECANT.REGIONS.PRETRAINED" in get_origin(cfg).overridden_keys and (
        cfg.RECANT.REGIONS.PRETRAINED
    ):
        del architecture["RECANT.REGIONS.PRETRAINED"]  # another copy, which its digest verifies
    adopt_encoder_sources(cfg, stored)
    adopt_values(cfg, architecture, source)
    inherit_defaults(cfg, stored, ["RECANT.TEXT.MAX_TOKENS"])
