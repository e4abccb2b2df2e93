"""The built-in benchmarks: their registered names, files, download pages and releases."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .locate import get_datasets_root


@dataclass(frozen=True)
class Benchmark:
    """The files and splits of a published dataset."""

    directories: tuple[str, ...]  # accepted names under $DETECTRON2_DATASETS, the default first
    file_names: tuple[str, ...]  # accepted names of the annotation file, the default first
    splits: tuple[str, ...]
    download_url: str

    def find_annotation_file(self, split: str) -> Path:
        """Return the annotation file of `split`, or its default path if it does not exist."""
        paths = [
            get_datasets_root() / directory / file_name.format(split=split)
            for directory in self.directories
            for file_name in self.file_names
        ]
        return next((path for path in paths if path.is_file()), paths[0])


# The original server is down. The README of lichengunc/refer points to this comment.
_REFER_URL = "https://github.com/lichengunc/refer/issues/14#issuecomment-1258318183"
_UNC_SPLITS = ("train", "val", "testA", "testB")
BENCHMARKS = {
    "grefcoco": Benchmark(
        ("grefcoco",),
        ("grefs(unc).json", "grefs(unc).p"),
        _UNC_SPLITS,
        "https://github.com/henghuiding/gRefCOCO",
    ),
    "refzom": Benchmark(
        ("refzom", "ref-zom", "Ref-ZOM"),
        ("refs(final).p", "Ref-ZOM(final).p", "Ref_ZOM.p"),
        ("train", "test"),
        "https://github.com/toggle1995/RIS-DMMI",
    ),
    "vqd": Benchmark(
        ("vqd",), ("{split}.json",), ("train", "val"), "https://github.com/manoja328/VQD_dataset"
    ),
    "refcoco": Benchmark(("refcoco",), ("refs(unc).p",), _UNC_SPLITS, _REFER_URL),
    "refcoco+": Benchmark(("refcoco+",), ("refs(unc).p",), _UNC_SPLITS, _REFER_URL),
    "refcocog_google": Benchmark(("refcocog",), ("refs(google).p",), ("train", "val"), _REFER_URL),
    "refcocog_umd": Benchmark(
        ("refcocog",), ("refs(umd).p",), ("train", "val", "test"), _REFER_URL
    ),
}
BENCHMARK_SPLITS = {
    f"recant_{name}_{split}": (benchmark, split)
    for name, benchmark in BENCHMARKS.items()
    for split in benchmark.splits
}
SYNTHETIC_SPLITS: dict[str, Literal["train", "val"]] = {
    "recant_shapes_train": "train",
    "recant_shapes_val": "val",
}
BUILTIN_DATASET_NAMES = [*BENCHMARK_SPLITS, *SYNTHETIC_SPLITS]

# The files do not state their release, so it is inferred from a split's expression count.
_GREFCOCO_SIZES = {
    "the paper's release": {"val": 16_870, "testA": 18_712, "testB": 14_933},
    "the current release": {"val": 14_229, "testA": 19_200, "testB": 16_063},
    "either release": {"train": 209_344},
}


def identify_grefcoco_release(path: Path, expression_count: int) -> str | None:
    """Return the gRefCOCO release of the split in `path`, or None for another dataset."""
    if not any(keyword in path.name.lower() for keyword in ("grefs", "grefcoco")):
        return None
    for release, sizes in _GREFCOCO_SIZES.items():
        if expression_count in sizes.values():
            return f"gRefCOCO, {release}"
    return "not a published split of gRefCOCO"
