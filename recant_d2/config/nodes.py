"""Dotted-key access to a config, and the record of where its values came from."""

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple

from detectron2.config import CfgNode


class ConfigOrigin(NamedTuple):
    """The files that `load_config` read, and the keys that its `KEY VALUE` overrides set."""

    files: tuple[str, ...] = ()
    overridden_keys: frozenset[str] = frozenset()


def get_origin(cfg: CfgNode) -> ConfigOrigin:
    """Return the origin of `cfg`. It is empty unless `load_config` built `cfg`."""
    return vars(cfg).get("origin", ConfigOrigin())


def set_origin(cfg: CfgNode, origin: ConfigOrigin) -> None:
    """Attach `origin` to `cfg`. `clone` and pickle keep it, and `dump` omits it."""
    vars(cfg)["origin"] = origin


def flatten_config(node: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield `(dotted key, value)` for each leaf of `node`."""
    for name, value in node.items():
        if isinstance(value, Mapping):
            yield from flatten_config(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def get_value(cfg: CfgNode, key: str) -> Any:
    """Return the value of the dotted `key`."""
    return reduce(getattr, key.split("."), cfg)


def set_value(cfg: CfgNode, key: str, value: Any) -> None:
    """Set the dotted `key`, creating missing sections."""
    *sections, name = key.split(".")
    for section in sections:
        cfg = cfg.setdefault(section, CfgNode())
    cfg[name] = value


def clone_mutable(cfg: CfgNode) -> CfgNode:
    """Return a deep copy of `cfg` that is not frozen."""
    cfg = cfg.clone()
    cfg.defrost()
    return cfg


def values_equal(first: Any, second: Any) -> bool:
    """Compare two config values, treating tuples and lists as equal, as YAML does."""
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(values_equal, first, second))
    return bool(first == second)
