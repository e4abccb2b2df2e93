"""Rewrite the table of keys in docs/config.md from the comments in recant_d2/config/*keys.py."""

import json
import re
from pathlib import Path

from recant_d2.config.loading import build_default_config
from recant_d2.config.nodes import flatten_config

ROOT = Path(__file__).parents[1]
TABLE_HEADER = "| key | default | description |\n|---|---|---|\n"


def read_descriptions() -> dict[str, str]:
    """Return the comment above each key and section, by its name under RECANT."""
    descriptions, sections = {}, {"recant": ""}  # from a local variable to its key prefix
    for path in sorted((ROOT / "recant_d2/config").glob("*keys.py")):
        pattern = r"((?: +# .*\n)+) +(?:(\w+) = )?(\w+)\.([A-Z0-9_]+) = "
        for comment, variable, parent, name in re.findall(pattern, path.read_text("utf-8")):
            key = sections[parent] + name
            descriptions[key] = " ".join(line.strip("# ") for line in comment.splitlines())
            if variable:
                sections[variable] = f"{key}."
    return descriptions


def build_key_table() -> str:
    """Return the Markdown table. A key without a comment raises `KeyError`."""
    descriptions, rows, previous_section = read_descriptions(), [], ""
    for key, default in flatten_config(build_default_config().RECANT):
        if (section := key.rpartition(".")[0]) != previous_section:
            rows.append(f"| **{section}** | | {descriptions[section]} |\n")
            previous_section = section
        literal = json.dumps(default) if isinstance(default, str) else default
        rows.append(f"| `{key}` | `{literal}` | {descriptions[key]} |\n")
    return TABLE_HEADER + "".join(rows)


if __name__ == "__main__":
    page = ROOT / "docs/config.md"
    introduction = page.read_text("utf-8").split(TABLE_HEADER)[0]
    page.write_text(introduction + build_key_table(), "utf-8")
