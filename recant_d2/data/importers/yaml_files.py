"""YAML parsing for class names, in which `no`, `null` and `007` are strings."""

from pathlib import Path
from typing import Any

import yaml

from ...errors import RecantError
from ...utils.parsing import read_text


class _StringLoader(yaml.BaseLoader):
    """Loads every scalar as a string, and rejects a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if keys.index(key.value) < index:
                raise yaml.MarkedYAMLError(None, None, f"{key.value!r} is repeated", key.start_mark)
        return super().construct_mapping(node, deep)


def read_yaml_mapping(path: Path, example: str) -> dict[str, Any]:
    """Parse a YAML file whose top level is a mapping. Errors show `example` of a valid line."""
    try:
        content = yaml.load(read_text(path), _StringLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise RecantError(f"{path}, line {line}: invalid YAML: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise RecantError(f"{path}: invalid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise RecantError(f"{path}, line 1: expected a YAML mapping, such as `{example}`.")
    return content
