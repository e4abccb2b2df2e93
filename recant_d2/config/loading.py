"""Building a config from a file and overrides, and serializing it."""

import ast
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode, get_cfg

from ..errors import RecantError, format_suggestion
from .keys import add_recant_config
from .nodes import ConfigOrigin, clone_mutable, flatten_config, get_value, set_origin, set_value
from .yaml_files import read_config_file

CONFIG_DIRECTORY = Path(__file__).parents[1] / "configs"

# The keys that Detectron2's main branch added after 0.6, with their defaults.
MAIN_BRANCH_DEFAULTS = {
    "DATALOADER.REPEAT_SQRT": True,
    "FLOAT32_PRECISION": "",
    "MODEL.ROI_BOX_HEAD.FED_LOSS_FREQ_WEIGHT_POWER": 0.5,
    "MODEL.ROI_BOX_HEAD.FED_LOSS_NUM_CLASSES": 50,
    "MODEL.ROI_BOX_HEAD.USE_FED_LOSS": False,
    "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE": False,
    "SOLVER.BASE_LR_END": 0.0,
    "SOLVER.NUM_DECAYS": 3,
    "SOLVER.RESCALE_INTERVAL": False,
}
NULLABLE_KEYS = ("SOLVER.WEIGHT_DECAY_BIAS", "SOLVER.WEIGHT_DECAY_NORM")  # a float or None
PATH_KEY_SUFFIXES = ("OUTPUT_DIR", ".WEIGHTS", ".PRETRAINED", ".IMAGES", ".DETECTOR", ".BACKBONE")


def shipped_config(name: str) -> str:
    """Return the path of a config in the package, such as "quick/photos.yaml"."""
    path = CONFIG_DIRECTORY / name.removeprefix("configs/")
    if not path.is_file():
        files = CONFIG_DIRECTORY.rglob("*.yaml")
        names = [str(file.relative_to(CONFIG_DIRECTORY)) for file in files]
        hint = format_suggestion(name, names) or f" The shipped ones are in {CONFIG_DIRECTORY}."
        raise RecantError(f"There is no config {name!r}.{hint}")
    return str(path)


def load_config(
    file: str | Path, overrides: Sequence[Any] = (), defaults: CfgNode | None = None
) -> CfgNode:
    """Build a config. An unknown key or a value of the wrong type raises `RecantError`.

    Args:
        file: a YAML file, or the name of a shipped config.
        overrides: `[KEY, VALUE, ...]`, applied after the file.
        defaults: the config to start from, for a host with keys of its own. It is not modified.
    """
    path = os.path.expanduser(file)
    path = path if os.path.isfile(path) else shipped_config(str(file))
    if len(overrides) % 2:
        raise RecantError(f"Overrides are KEY VALUE pairs, but {overrides[-1]!r} is left over.")
    settings, paths = read_config_file(path)
    cfg = build_default_config() if defaults is None else clone_mutable(defaults)
    known = MAIN_BRANCH_DEFAULTS | dict(flatten_config(cfg))
    for key, value in [*settings.items(), *zip(overrides[::2], overrides[1::2], strict=True)]:
        if key in known:
            set_value(cfg, key, _coerce_value(known[key], value, key))
        elif value is not None or not any(name.startswith(f"{key}.") for name in known):
            raise RecantError(f"There is no config key {key}.{format_suggestion(str(key), known)}")
    expand_user_paths(cfg)
    set_origin(cfg, ConfigOrigin(tuple(map(os.path.abspath, paths)), frozenset(overrides[::2])))
    return cfg


def build_default_config() -> CfgNode:
    """Return Detectron2's default config with the RECANT keys."""
    cfg = get_cfg()
    add_recant_config(cfg)
    return cfg


def parse_config(text: str) -> CfgNode:
    """Parse a stored config. Missing keys get their defaults, and unknown keys are kept."""
    cfg = build_default_config()
    known = dict(flatten_config(cfg))
    try:
        stored = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        for key, value in flatten_config(stored):
            set_value(cfg, key, tuple(value) if isinstance(known.get(key), tuple) else value)
    except (yaml.YAMLError, AttributeError, TypeError) as error:
        raise RecantError(f"The stored config is not valid: {error!s:.200}") from None
    return cfg


def dump_config(cfg: CfgNode) -> str:
    """Serialize `cfg` without the main branch's keys at their defaults, so 0.6 can merge it."""
    cfg = clone_mutable(cfg)
    for key, default in MAIN_BRANCH_DEFAULTS.items():
        section, _, name = key.rpartition(".")
        node = get_value(cfg, section) if section else cfg
        if name in node and node[name] == default:
            del node[name]
    return cfg.dump()


def is_complete_config(text: str) -> bool:
    """Return whether `text` is a dump of every key, unlike a config that a person writes."""
    return "\nGLOBAL:\n" in text and "\nRECANT:\n" in text


def expand_user_paths(cfg: CfgNode) -> None:
    """Expand a leading `~` in the keys that hold a path, in place."""
    for key, value in list(flatten_config(cfg)):
        if key.endswith(PATH_KEY_SUFFIXES) and isinstance(value, str | os.PathLike):
            set_value(cfg, key, os.path.expanduser(value))


def _coerce_value(default: Any, given: Any, key: str) -> Any:
    """Convert `given` to the type of `default`. Unlike yacs, accept 0 for 0.0 and 7 for "7"."""
    value = given
    if isinstance(given, str):
        with suppress(ValueError, SyntaxError):
            value = ast.literal_eval(given)
    if key in NULLABLE_KEYS:
        if value in (None, "null"):
            return None
        default = 0.0
    if isinstance(default, str) and not isinstance(value, str) and given is not None:
        return str(given)
    if isinstance(default, float) and value == "inf":
        return float(value)
    if (type(default), type(value)) in ((float, int), (tuple, list), (list, tuple)):
        return type(default)(value)
    if default is not None and type(value) is not type(default):
        example = '("name",)' if key.startswith("DATASETS.") else repr(default)
        raise RecantError(f"{key} takes a value like {example}, not {given!r}.")
    return value
