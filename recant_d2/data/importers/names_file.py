"""The `--names` file: display names and synonyms for a source's class labels."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from ...errors import RecantError, format_suggestion, format_truncated_list
from ...utils.parsing import convert_content
from ..generate.inflection import normalize_text, singularize_name
from ..generate.lexicon import CategoryNames
from .yaml_files import read_yaml_mapping

EXAMPLE = "RBC: red blood cell, erythrocyte"


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    synonyms: str | list[str] = ""
    plural: str = ""


def read_names_file(path: Path) -> dict[str, CategoryNames]:
    """Return {key: names}. A value is comma-separated names, a list, or an `_Entry` mapping."""
    entries = {}
    for key, value in read_yaml_mapping(path, EXAMPLE).items():
        location = f"{path}, `{key}`"
        if isinstance(value, dict):
            entry = convert_content(value, _Entry, location)
            names = _split_names([entry.name, entry.synonyms]) if entry.name.strip() else []
            plural = normalize_text(entry.plural)
        else:
            names, plural = _split_names([value], location), ""
        if not names:
            raise RecantError(f"{location} has no name. Write a line such as `{EXAMPLE}`.")
        name = normalize_text(names[0]) if plural else singularize_name(names[0])
        entries[key] = CategoryNames(name, tuple(map(singularize_name, names[1:])), plural)
    return entries


def match_names(
    entries: dict[str, CategoryNames], categories: Sequence[str], path: Path | None
) -> dict[str, CategoryNames]:
    """Key `entries`, from `path`, by `categories`, ignoring case. An exact match has priority."""
    overrides: dict[str, CategoryNames] = {}
    for key, entry in entries.items():
        labels = [label for label in categories if normalize_text(label) == normalize_text(key)]
        if not labels:
            raise RecantError(
                f"{path}: `{key}` is not a class of the source."
                f"{format_suggestion(key, categories)} "
                f"Its classes are {format_truncated_list(categories, 20)}."
            )
        overrides |= dict.fromkeys([key] if key in labels else labels, entry)
    return overrides


def _split_names(values: list[object], location: str = "") -> list[str]:
    names = []
    for value in values:
        for text in value if isinstance(value, list) else [value]:
            if not isinstance(text, str):
                raise RecantError(f"{location}: expected names, such as `{EXAMPLE}`.")
            names += [" ".join(part.split()) for part in text.split(",")]
    return [name for name in names if name]
