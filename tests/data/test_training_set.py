import shutil

import pytest

from recant_d2.data.catalog import load_dataset
from recant_d2.data.training_set import (
    find_overlapping_images,
    sample_swapped_negatives,
    split_calibration_set,
)
from recant_d2.errors import RecantError


def test_calibration_split_keeps_views_with_source_image():
    records = [{"file_name": f"{i}.jpg"} for i in range(20)]
    records += [{"file_name": f"view{i}.jpg", "source_image": f"{i}.jpg"} for i in range(20)]
    train, calibration = split_calibration_set(records, 0.25)
    assert (len(train), len(calibration)) == (30, 10)
    assert find_overlapping_images(train, calibration) == []


def test_overlap_matches_coco_2014_and_2017_names():
    train = [{"file_name": "a/COCO_train2014_000000000009.jpg"}, {"file_name": "a/1.jpg"}]
    test = [{"file_name": "b/000000000009.jpg"}, {"file_name": "b/1.jpg"}]
    assert find_overlapping_images(train, test) == ["b/000000000009.jpg"]


def test_swapped_negatives_name_only_absent_categories(shapes_file):
    def build_record(file_name, expression, kind, others=()):
        fields = {"categories": [kind], "photo_categories": [kind, *others]}
        return {"file_name": file_name, "expression": expression, "annotations": [{}], **fields}

    records = [
        build_record("dog.jpg", "the dogs", "dog"),
        build_record("cat.jpg", "the animal", "cat"),
        build_record("both.jpg", "a cat", "cat", ["dog"]),
    ]
    negatives = sample_swapped_negatives(records, 10, seed=0)
    assert len(negatives) == 30
    assert {(r["file_name"], r["expression"], len(r["annotations"])) for r in negatives} == {
        ("cat.jpg", "the dogs", 0),
        ("dog.jpg", "a cat", 0),
    }
    with pytest.raises(RecantError, match="photo_categories"):
        sample_swapped_negatives(load_dataset(shapes_file).records, 0.5, seed=0)


def test_overlap_finds_byte_identical_copies(tmp_path):
    for name, content in [("train.jpg", b"12345"), ("same_size.jpg", b"54321"), ("view.jpg", b"1")]:
        (tmp_path / name).write_bytes(content)
    copy = str(shutil.copy(tmp_path / "train.jpg", tmp_path / "copy.jpg"))
    test = [{"file_name": copy}, {"file_name": str(tmp_path / "same_size.jpg")}]
    original = {"file_name": str(tmp_path / "train.jpg")}
    view = {"file_name": str(tmp_path / "view.jpg"), "source_image": original["file_name"]}
    assert find_overlapping_images([original], test) == [copy]
    assert find_overlapping_images([view], test) == [copy]


def test_timestamp_names_are_not_coco_ids():
    train, test = ([{"file_name": f"{camera}/202401011200.jpg"}] for camera in "ab")
    assert find_overlapping_images(train, test) == []
