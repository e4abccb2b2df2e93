"""Resolves the image names in an annotation file to paths."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path

from ..errors import RecantError
from ..utils.box_fit import sample_evenly

COCO_SUBDIRECTORIES = ["", "train2014", "val2014", "train2017", "val2017"]
COCO_SUBDIRECTORIES += ["trainval2014", "mscoco/images/train2014"]  # Ref-ZOM's and refer's layouts
COCO_PREFIXES = ("", "COCO_train2014_", "COCO_val2014_")
COCO_NAME = re.compile(r"COCO_(?:train|val)2014_(\d{12})(?:_\d+)?\.jpg|(0{6}\d{6})\.jpg")
# Directory names that only mean "the images", unlike "day2" or "camera1".
GENERIC_DIRECTORY = re.compile(
    r"|\.\.?|(jpeg)?(images?|imgs?)|photos|pictures|data|(ms)?coco|(train|val|trainval)201[47]",
    re.IGNORECASE,
)
MAX_PROBE_COUNT = 500  # names tried against each candidate directory


def get_datasets_root() -> Path:
    """Return `$DETECTRON2_DATASETS`, or `./datasets` if the variable is unset."""
    return Path(os.environ.get("DETECTRON2_DATASETS") or "datasets").expanduser()


def parse_coco_image_id(file_name: str) -> int | None:
    """Return the image id in a COCO 2014 or 2017 file name, or None for any other name."""
    match = COCO_NAME.fullmatch(file_name.replace("\\", "/").rpartition("/")[2])
    return int(match[1] or match[2]) if match else None


def resolve_image_paths(
    file_names: Iterable[str], annotation_file: str | Path, image_directory: str = ""
) -> dict[str, str]:
    """Map each image name in an annotation file to its path, or its expected path if missing.

    One directory is selected for all of the names, so that a missing image is never replaced by
    another file with the same base name. COCO's names identify an image wherever it is, and are
    resolved individually.

    Args:
        file_names: all image names in the file.
        annotation_file: the default directories are relative to this.
        image_directory: search this instead of the default directories.
    """
    names = {file_name: file_name.replace("\\", "/") for file_name in file_names}
    directories = _list_search_directories(Path(annotation_file).absolute(), image_directory)
    paths = {name: path for name in names.values() if (path := _find_coco_image(name, directories))}
    if other_names := [name for name in dict.fromkeys(names.values()) if name not in paths]:
        parent, name = os.path.split(directories[0])
        if image_directory and any(other.startswith(f"{name}/") for other in other_names):
            directories.append(parent)
        paths |= zip(other_names, _select_paths(other_names, directories), strict=True)
    return {file_name: os.path.normpath(paths[name]) for file_name, name in names.items()}


def _list_search_directories(annotation_file: Path, image_directory: str) -> list[str]:
    """Return the existing candidates in order of priority, or else the first candidate."""
    parent, root = annotation_file.parent, get_datasets_root()
    bases = [parent / "images", parent / "../images", parent, parent / "data", parent / ".."]
    bases += [root / "coco", root / "images"]
    if image_directory:
        bases = [Path(image_directory).expanduser()]
        if not bases[0].is_dir():
            raise RecantError(f"There is no image directory at {image_directory}. Check the path.")
    # CVAT and COCO name the subdirectory in the file: instances_Train.json has images/Train/.
    subset = annotation_file.stem.partition("_")[2]
    candidates = [base / name for base in bases for name in [subset, *COCO_SUBDIRECTORIES]]
    existing = dict.fromkeys(str(path.resolve()) for path in candidates if path.is_dir())
    return list(existing) or [str(bases[0])]


def _find_coco_image(name: str, directories: list[str]) -> str | None:
    if (image_id := parse_coco_image_id(name)) is None:
        return None
    if "COCO_" not in name and not _is_generic_directory(os.path.dirname(name)):
        return None  # A video frame such as clip2/000000000001.jpg.
    aliases = dict.fromkeys([name, *(f"{prefix}{image_id:012d}.jpg" for prefix in COCO_PREFIXES)])
    paths = (os.path.join(directory, alias) for directory in directories for alias in aliases)
    return next(filter(os.path.isfile, paths), None)


def _select_paths(names: list[str], directories: list[str]) -> list[str]:
    """Return a path per name, from the first combination of prefix and directory that has any."""
    for relative_names, require_all in _strip_prefixes(names):
        probes = sample_evenly(relative_names, MAX_PROBE_COUNT)
        for directory in directories:
            exists = (os.path.isfile(os.path.join(directory, name)) for name in probes)
            if all(exists) if require_all else any(exists):
                return [os.path.join(directory, name) for name in relative_names]
        # An existing subdirectory shows that the prefix is right, and the files are missing.
        parents = {os.path.dirname(name) for name in probes if not name.startswith(("/", "."))}
        if any(os.path.isdir(os.path.join(directories[0], p)) for p in parents if p):
            break
    return [os.path.join(directories[0], name) for name in names]


def _strip_prefixes(names: list[str]) -> Iterator[tuple[list[str], bool]]:
    """Yield `names` with ever more leading directories removed, and whether all must then exist.

    A directory such as "day2" may be all that distinguishes two files. It is removed only if that
    resolves every one of several names, or if the path is outside the dataset's directory.
    """
    yield names, False
    components = [name.split("/") for name in names]
    columns = zip(*(parts[:-1] for parts in components), strict=False)
    prefix = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
    is_external = bool(prefix) and (prefix[0] in ("", "..") or prefix[0].endswith(":"))
    for length in range(1, len(prefix) + 1):
        is_generic = is_external or _is_generic_directory(prefix[length - 1])
        if is_generic or len(names) > 1:
            yield ["/".join(parts[length:]) for parts in components], not is_generic
    base_names = [parts[-1] for parts in components]
    if len(set(base_names)) == len(names) > 1:
        yield base_names, True


def _is_generic_directory(directory: str) -> bool:
    return bool(GENERIC_DIRECTORY.fullmatch(directory.rpartition("/")[2]))
