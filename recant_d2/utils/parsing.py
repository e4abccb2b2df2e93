"""Typed readers for JSON, JSON Lines and pickle files, whose errors name the line and field."""

import gc
import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec

from ..errors import FormatError, RecantError

T = TypeVar("T")

HEAD_LENGTH = 65_536  # characters
DEFAULT_HINT = "Correct the file, or download it again."


def read_head(path: Path) -> str:
    """Return the start of any file as text, without leading whitespace, to identify its format."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(HEAD_LENGTH).lstrip()


def read_json(path: Path, schema: type[T], hint: str = "") -> T:
    """Parse a JSON file as the msgspec type `schema`. `hint` ends the message of any error."""
    text = read_text(path)
    try:
        return msgspec.json.decode(text, type=schema, strict=False)
    except msgspec.ValidationError as error:
        raise build_parse_error(path, error, hint, FormatError) from None
    except msgspec.DecodeError as error:
        line_number, context = _locate_syntax_error(text, error)
        location = f"{path}, line {line_number}{context}" if line_number else path
        raise build_parse_error(location, error, hint) from None


def read_rows(path: Path, schema: type[T], example: str) -> Iterator[tuple[str, T]]:
    """Yield ("FILE, line N", row) for each non-blank line of a JSON Lines file.

    Args:
        schema: the msgspec type of a row.
        example: a valid row, for error messages.
    """
    decoder = msgspec.json.Decoder(schema, strict=False)
    error_type: type[RecantError] = FormatError  # until one row has parsed
    for line_number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            location = f"{path}, line {line_number}"
            try:
                yield location, decoder.decode(line)
            except msgspec.DecodeError as error:
                location += _locate_syntax_error(line, error)[1]
                hint = f"Each line must be one object, such as {example}."
                raise build_parse_error(location, error, hint, error_type) from None
            error_type = RecantError


def read_pickle(path: Path, schema: type[T]) -> T:
    """Parse a pickle of lists, dicts, strings and numbers, without importing or calling code."""

    class RestrictedUnpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> NoReturn:
            raise RecantError(
                f"{path} references {module}.{name}, so unpickling it could execute code. "
                "Use the dataset's original file, or convert it to JSON."
            )

    with path.open("rb") as file:
        try:
            content = RestrictedUnpickler(file, encoding="utf-8", errors="replace").load()
        except RecantError:
            raise
        except Exception as error:  # pickle raises almost any type for a corrupt file
            hint = "The pickle is truncated or corrupt: download it again."
            raise build_parse_error(path, error, hint) from None
    return convert_content(content, schema, path)


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte-order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise RecantError(f"There is no file at {path}. Check the path.") from None
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise RecantError(
            f"{path}, line {line_number}: this is not UTF-8. Save the file as UTF-8."
        ) from None


def convert_content(content: Any, schema: type[T], location: object) -> T:
    """Validate Python data against the msgspec type `schema`, as `read_json` would."""
    try:
        return msgspec.convert(content, schema, strict=False)
    except msgspec.ValidationError as error:
        raise build_parse_error(location, error) from None


def build_parse_error(
    location: object, error: Exception, hint: str = "", error_type: type[RecantError] = RecantError
) -> RecantError:
    """Format a parser's `error` as one line: "LOCATION: CAUSE. HINT"."""
    cause = " ".join(str(error).split()).replace(" - at `$.", " in `").replace(" - at `$", " in `")
    return error_type(f"{location}: {cause}. {hint or DEFAULT_HINT}")


@contextmanager
def disable_gc() -> Iterator[None]:
    """Pause garbage collection, which doubles the time to parse large, acyclic data."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _locate_syntax_error(text: str, error: Exception) -> tuple[int, str]:
    """Return the line number of a JSON syntax error and the text near it, or (0, "")."""
    offset_match = re.search(r"\(byte (\d+)\)", str(error))
    if not offset_match:
        return 0, ""
    prefix = text.encode()[: int(offset_match[1])].decode(errors="ignore")
    fields = re.findall(r'"(\w+)"\s*:', prefix[-10_000:])
    context = f", after `{fields[-1]}`" if fields else ""
    return prefix.count("\n") + 1, f"{context}, at {text[len(prefix) : len(prefix) + 12]!r}"
