"""Finds image files by their extension."""

import os
from pathlib import Path

# HEIC and JPEG XL need a Pillow plugin. Without one they are reported as unreadable, not skipped.
IMAGE_EXTENSIONS = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".jxl", ".avif", ".heic", ".heif"),
    *(".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".pbm", ".pgm", ".pnm", ".ppm"),
}


def has_image_extension(path: str | os.PathLike[str]) -> bool:
    """Whether the extension of `path` is that of an image format, in any letter case."""
    return os.path.splitext(path)[1].lower() in IMAGE_EXTENSIONS


def list_image_files(directory: str | os.PathLike[str]) -> list[Path]:
    """Return the sorted image paths under `directory`, at any depth.

    Hidden files and directories are skipped. Links to directories are followed, each target once.
    An unreadable directory raises `OSError`.
    """
    paths, visited_directories = [], set()
    for parent, children, names in os.walk(directory, onerror=_raise_error, followlinks=True):
        if (real_path := os.path.realpath(parent)) in visited_directories:
            children.clear()
            continue
        visited_directories.add(real_path)
        children[:] = sorted(name for name in children if not name.startswith("."))
        paths += [
            Path(parent, name)
            for name in names
            if has_image_extension(name) and not name.startswith(".")
        ]
    return sorted(paths)


def _raise_error(error: OSError) -> None:
    raise error
