"""The cache directory, file digests, atomic writes, and protection of input files."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

from ..errors import RecantError

PARTIAL_SUFFIX = ".partial"

StrPath = str | os.PathLike[str]


def get_cache_directory() -> Path:
    """Return `$XDG_CACHE_HOME/recant`, or `~/.cache/recant` if the variable is unset."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "recant"


def compute_file_digest(path: StrPath) -> str:
    """Return the file's SHA-256 in hexadecimal, cached until its size or timestamps change."""
    status = os.stat(path)
    return _hash_file(os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def check_no_overwrite(outputs: Iterable[StrPath | None], inputs: Iterable[StrPath | None]) -> None:
    """Raise `RecantError` if a path in `outputs` is the same file as a path in `inputs`.

    Files are compared by device and inode, which covers relative paths, symbolic links, hard
    links and case-insensitive file systems. None and paths that do not exist are ignored.

    Args:
        outputs: the files that a command will write or delete.
        inputs: the files that it reads. Not iterated unless an output already exists.
    """
    existing_outputs = dict(_identify_files(outputs))
    for file_id, input_path in _identify_files(inputs) if existing_outputs else ():
        if file_id in existing_outputs:
            raise RecantError(
                f"The output {existing_outputs[file_id]} is also an input ({input_path}) and "
                "would be overwritten. Choose another output path."
            )


@contextmanager
def atomic_write(path: StrPath, durable: bool = True) -> Iterator[IO[bytes]]:
    """Open a temporary binary file that replaces `path` if the block exits without an error.

    Args:
        path: the destination. A symbolic link is kept, and its target is replaced. An existing
            file keeps its permissions. A pipe or device is written to directly.
        durable: call `fsync` before the rename, so that the file survives a power failure.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as stream:
            yield stream
        return
    destination = Path(os.path.realpath(path))
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial = destination.with_name(f".{destination.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            with suppress(OSError):  # The destination is new, or the file system has no modes.
                shutil.copymode(destination, partial)
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(destination)
    finally:
        partial.unlink(missing_ok=True)


def _identify_files(paths: Iterable[StrPath | None]) -> Iterator[tuple[tuple[int, int], StrPath]]:
    """Yield `((device, inode), path)` for each path that resolves to a regular file."""
    for path in filter(None, paths):
        for candidate in dict.fromkeys([os.fspath(path), os.path.expanduser(path)]):
            # `atomic_write` uses `realpath`, which also resolves "missing_directory/../file".
            if os.path.isfile(resolved := os.path.realpath(candidate)):
                status = os.stat(resolved)
                yield (status.st_dev, status.st_ino), path


@cache
def _hash_file(path: str, *cache_key: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
