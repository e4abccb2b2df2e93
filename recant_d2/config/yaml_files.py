"""Reading a YAML config file and its `_BASE_` files as dotted keys."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from detectron2.utils.file_io import PathManager

from ..errors import RecantError

BASE_KEY = "_BASE_"
MERGE_TAG = "tag:yaml.org,2002:merge"


def read_config_file(path: str, depth: int = 0) -> tuple[dict[str, Any], list[str]]:
    """Read a config. A section that the file repeats is merged, where PyYAML would drop the first.

    Args:
        path: a file or URL.
        depth: the number of `_BASE_` references followed so far.

    Returns:
        The values by dotted key, and the paths of all files read.
    """
    if depth > 32:
        raise RecantError(f"{path} inherits from itself through {BASE_KEY}.")
    try:
        content = Path(PathManager.get_local_path(path) if "://" in path else path).read_bytes()
        loader = yaml.SafeLoader(content)
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise RecantError(f"{path} is not a YAML config: it has no KEY: VALUE entries.")
        own_settings = _flatten_mapping(loader, root, path)
    except (yaml.YAMLError, RecursionError) as error:
        raise RecantError(f"{path} is not a YAML config: {' '.join(str(error).split())}") from None
    except OSError as error:
        raise RecantError(f"The config {path} cannot be read: {error.strerror}.") from None
    settings: dict[str, Any] = {}
    paths = [path]
    bases = own_settings.pop(BASE_KEY, [])
    for base in map(str, bases if isinstance(bases, list) else [bases]):
        if "://" not in base:
            base = os.path.join(os.path.dirname(path), os.path.expanduser(base))
        base_settings, base_paths = read_config_file(base, depth + 1)
        settings |= base_settings
        paths += base_paths
    return settings | own_settings, paths


def _flatten_mapping(
    loader: yaml.SafeLoader, node: yaml.MappingNode, path: str, prefix: str = ""
) -> dict[str, Any]:
    def iterate_entries() -> Iterator[tuple[str, Any, int]]:
        for key_node, value_node in node.value:
            key, line = f"{prefix}{key_node.value}", key_node.start_mark.line + 1
            if key_node.tag == MERGE_TAG:
                continue
            if isinstance(value_node, yaml.MappingNode):
                section = _flatten_mapping(loader, value_node, path, f"{key}.")
                yield from ((name, value, line) for name, value in section.items())
            else:
                yield key, loader.construct_object(value_node, deep=True), line

    settings: dict[str, Any] = {}
    for key, value, line in iterate_entries():
        if settings.setdefault(key, value) != value:
            raise RecantError(
                f"{path}, line {line}: {key} is set to both {settings[key]!r} and {value!r}. "
                "Remove one."
            )
    for key_node, merged in node.value:  # `<<: *anchor` has lower priority than explicit keys
        if key_node.tag == MERGE_TAG:
            for source in merged.value if isinstance(merged, yaml.SequenceNode) else [merged]:
                if not isinstance(source, yaml.MappingNode):
                    raise yaml.YAMLError(f"`<<` needs a mapping {source.start_mark}")
                settings = _flatten_mapping(loader, source, path, prefix) | settings
    return settings
