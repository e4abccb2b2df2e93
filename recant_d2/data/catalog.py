"""Resolves a dataset name to its files, and loads it."""

import logging
import os
from pathlib import Path
from typing import cast

from ..errors import FormatError, RecantError, format_suggestion, format_truncated_list
from ..records import Record
from ..utils.box_fit import check_box_fit, sample_evenly
from ..utils.image_sizes import read_record_sizes
from ..utils.parsing import disable_gc
from .builtin import (
    BENCHMARK_SPLITS,
    BUILTIN_DATASET_NAMES,
    SYNTHETIC_SPLITS,
    identify_grefcoco_release,
)
from .dataset import Dataset
from .readers.dataset_dicts import (
    list_registered_datasets,
    normalize_dataset_dicts,
    read_registered_dataset,
)
from .readers.refer import INSTANCES_FILE_NAME, find_refs_files
from .readers.registry import DatasetSource, describe_supported_formats, find_reader

logger = logging.getLogger(__name__)


@disable_gc()
def load_dataset(name: str, images: str = "") -> Dataset:
    """Read and validate a dataset's annotations. The images need not exist.

    Args:
        name: a registered name, DIRECTORY:SPLIT, REFS_FILE:SPLIT, or an annotation file.
        images: the image directory, if it is not one of the default directories.
    """
    name = os.fspath(name)
    if location := _locate_annotations(name):
        dataset = _read_files(name, DatasetSource(*location, os.fspath(images)))
    elif name in SYNTHETIC_SPLITS:
        from .generate.shapes import shapes_records

        dataset = Dataset(name, shapes_records(SYNTHETIC_SPLITS[name]))
    else:
        dataset = Dataset(name, read_registered_dataset(name))
    records = dataset.records
    if not records:
        raise RecantError(f"{name} has no expressions. Check that it is the intended file.")
    if len({record["id"] for record in records}) < len(records):
        logger.warning(f"{name} repeats some ids, so each expression's id is its index from 0.")
        dataset.records = [{**record, "id": index} for index, record in enumerate(records)]
    sample = sample_evenly([record for record in records if record.get("annotations")])
    image_boxes = (
        (record["file_name"], size, annotation["bbox"])
        for record, size in zip(sample, read_record_sizes(sample), strict=True)
        for annotation in record["annotations"]
    )
    check_box_fit(image_boxes, name)
    return dataset


def describe_missing_files(name: str) -> str | None:
    """Return why a dataset's annotation files cannot be found, or None. Reads no file."""
    try:
        _locate_annotations(name)
    except RecantError as error:
        return str(error)
    return None


def _read_files(name: str, source: DatasetSource) -> Dataset:
    try:
        reader = find_reader(source)
        entries = reader.read(source)
    except FormatError as error:
        raise RecantError(f"{error} {describe_supported_formats()}") from None
    if reader.returns_records:
        records = cast(list[Record], entries)
    else:
        records = normalize_dataset_dicts(entries, name)
    annotation_files = tuple(map(str, reader.list_annotation_files(source)))
    release = identify_grefcoco_release(source.path, len(records))
    return Dataset(name, records, release, annotation_files)


def _locate_annotations(name: str) -> tuple[Path, str | None] | None:
    """Return (annotation file, split), or None for a dataset that has no file."""
    if name in BENCHMARK_SPLITS:
        return _locate_benchmark(name)
    if name in SYNTHETIC_SPLITS or name in list_registered_datasets():
        return None
    path = Path(os.path.expanduser(name))
    if os.path.isdir(path) and not find_refs_files(path):
        raise RecantError(
            f"{name} is a directory without a refs file. Name an annotation file. "
            + describe_supported_formats()
        )
    is_refs = os.path.isfile(path) and (path.suffix == ".p" or path in find_refs_files(path.parent))
    if os.path.isdir(path) or is_refs:
        raise RecantError(f"{name} is in the refer layout, so add a split, as in {name}:val.")
    if os.path.exists(path):
        return path, None
    prefix, _, split = str(path).rpartition(":")
    if os.path.isdir(prefix):
        return _select_refs_file(Path(prefix), split), split
    if os.path.exists(prefix):
        return Path(prefix), split
    suggestion = format_suggestion(name, BUILTIN_DATASET_NAMES + list_registered_datasets())
    raise RecantError(
        f"There is no dataset {name!r}: it is not a registered name, a file or DIRECTORY:SPLIT."
        + (suggestion or " Check the path.")
    )


def _locate_benchmark(name: str) -> tuple[Path, str | None]:
    benchmark, split = BENCHMARK_SPLITS[name]
    path = benchmark.find_annotation_file(split)
    is_refer = path.stem != split
    required_files = [path, path.with_name(INSTANCES_FILE_NAME)] if is_refer else [path]
    if missing_names := [file.name for file in required_files if not file.is_file()]:
        raise RecantError(
            f"{name} needs {' and '.join(missing_names)} in {path.parent.absolute()}. Download "
            f"from {benchmark.download_url}, or set $DETECTRON2_DATASETS to the directory that "
            f"contains {path.parent.name}/."
        )
    return path, split if is_refer else None


def _select_refs_file(directory: Path, split: str) -> Path:
    files = find_refs_files(directory)
    if len(files) > 1:
        raise RecantError(
            f"{directory} has several refs files: {format_truncated_list(f.name for f in files)}. "
            f"Name one, as in '{files[0]}:{split}'."
        )
    if not files or not (directory / INSTANCES_FILE_NAME).is_file():
        raise RecantError(
            f"{directory} is not in the refer layout, which is {INSTANCES_FILE_NAME} beside a file "
            f"such as refs(unc).p or grefs(unc).json. {describe_supported_formats()}"
        )
    return files[0]
