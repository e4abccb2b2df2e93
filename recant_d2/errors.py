"""The exception for invalid input, and helpers that format its messages."""

from collections.abc import Iterable
from difflib import get_close_matches


class RecantError(ValueError):
    """Invalid input. The message names the cause and the fix; commands print no traceback."""


class FormatError(RecantError):
    """A file does not have the schema of the format that it was read as."""


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean X?" for the choice closest to `word`, or "" if none is close."""
    matches = get_close_matches(word, list(choices), n=1)
    return f" Did you mean {matches[0]}?" if matches else ""


def format_truncated_list(items: Iterable[object], max_items: int = 5) -> str:
    """Join the first `max_items` items with commas, followed by the count of the others."""
    names = [str(item) for item in items]
    suffix = f" and {len(names) - max_items:,} more" if len(names) > max_items else ""
    return ", ".join(names[:max_items]) + suffix
