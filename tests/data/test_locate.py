import os

import pytest

from recant_d2.data.catalog import load_dataset
from recant_d2.data.locate import resolve_image_paths
from tests import formats


@pytest.fixture
def resolve_existing(tmp_path):
    """Creates `files`, and returns each name's relative path, or None if it is missing."""

    def resolve_names(files, names, annotation_file="labels.json", image_directory=""):
        for file in [*files, annotation_file]:
            (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / file).touch()
        directory = image_directory and str(tmp_path / image_directory)
        paths = resolve_image_paths(names, tmp_path / annotation_file, directory).values()
        return [os.path.relpath(p, tmp_path) if os.path.exists(p) else None for p in paths]

    return resolve_names


@pytest.mark.parametrize(
    ("annotation_file", "name", "expected", "other_files"),
    [
        ("valid/_annotations.coco.json", "a.jpg", "valid/a.jpg", ["train/a.jpg"]),
        ("annotations/instances_default.json", "a.jpg", "images/default/a.jpg", []),
        ("annotations/instances_Test.json", "a.jpg", "images/Test/a.jpg", ["images/Train/a.jpg"]),
        ("annotations/instances_default.json", "x/a.jpg", "images/x/a.jpg", ["images/a.jpg"]),
        ("annotations/instances_val2017.json", "a.jpg", "val2017/a.jpg", ["train2017/a.jpg"]),
        ("result.json", "images\\a.jpg", "images/a.jpg", []),
    ],
)
def test_export_layouts_resolve(annotation_file, name, expected, other_files, resolve_existing):
    assert resolve_existing([expected, *other_files], [name], annotation_file) == [expected]


@pytest.mark.parametrize(
    ("files", "names", "expected"),
    [
        (["1.jpg"], ["day2/1.jpg"], [None]),
        (["1.jpg"], ["1.jpg", "day2/1.jpg"], ["1.jpg", None]),
        (["1.jpg"], ["day1/1.jpg", "day2/1.jpg"], [None, None]),
        (["1.jpg", "day1/1.jpg"], ["day1/1.jpg", "day2/1.jpg"], ["day1/1.jpg", None]),
        (["1.jpg", "2.jpg", "day2/2.jpg"], ["day2/1.jpg", "day2/2.jpg"], [None, "day2/2.jpg"]),
        (["1.jpg", "2.jpg", "day2/3.jpg"], ["day2/1.jpg", "day2/2.jpg"], [None, None]),
        (["1.jpg"], ["day2/1.jpg", "day2/2.jpg"], [None, None]),
        (["000000000001.jpg"], ["clip2/000000000001.jpg"], [None]),
        (["000000000001.jpg"], ["000000000001_flipped.jpg"], [None]),
        (["1.jpg"], ["images/1.jpg", "images/2.jpg"], ["1.jpg", None]),
        (["1.jpg"], ["C:\\old\\scans\\1.jpg"], ["1.jpg"]),
        (["1.jpg"], ["../old/moved/1.jpg"], ["1.jpg"]),
        (["1.jpg"], ["moved/1.jpg", "day2/1.jpg"], ["1.jpg", None]),
        (["1.jpg", "2.jpg"], ["a/1.jpg", "b/2.jpg"], ["1.jpg", "2.jpg"]),
        (["a/1.jpg", "b/1.jpg"], ["/old/a/1.jpg", "/old/b/1.jpg"], ["a/1.jpg", "b/1.jpg"]),
    ],
)
def test_image_directory_never_substitutes_another_file(files, names, expected, resolve_existing):
    paths = resolve_existing([f"moved/{file}" for file in files], names, image_directory="moved")
    assert paths == [path and f"moved/{path}" for path in expected]


def test_default_directories_never_substitute_another_file(resolve_existing):
    assert resolve_existing(["images/1.jpg", "2.jpg"], ["1.jpg", "2.jpg"]) == ["images/1.jpg", None]


def test_views_stay_beside_dataset_when_images_move(tmp_path):
    formats.write_images(tmp_path / "moved", {9: "a.jpg"})
    formats.write_images(tmp_path / "rows.views", {9: "a.jpg"})
    row = {"image": "rows.views/a.jpg", "source_image": "images/a.jpg", "expression": "it"}
    name = formats.write_rows(tmp_path / "rows.jsonl", [row])
    [record] = load_dataset(name, str(tmp_path / "moved")).records
    assert record["file_name"] == str(tmp_path / "rows.views/a.jpg")
    assert record["source_image"] == str(tmp_path / "moved/a.jpg")
