"""Split selection, format detection, and labelling with a detector."""

import json

import pytest

from recant_d2.data.generate.lexicon import Lexicon
from recant_d2.data.generate.writer import GenerationOptions, write_expressions
from recant_d2.data.importers.detections import import_detections
from recant_d2.data.importers.formats import import_labels
from recant_d2.data.importers.splits import ImageSelector
from recant_d2.data.importers.unlabelled import list_unlabelled_images
from recant_d2.errors import RecantError
from tests.generate_factories import (
    BOXES,
    get_image_stems,
    run_generate,
    write_coco,
    write_image,
    write_text,
    write_voc_image,
    write_yolo_image,
)


def test_source_without_splits_is_split_by_image(root, output):
    source = write_coco(root, [BOXES] * 10)

    def list_stems(*options):
        return set(get_image_stems(run_generate(source, output, "--per-photo", 2, *options)))

    train, val = list_stems("--split", "train"), list_stems("--split", "val", "--seed", 1)
    assert (len(train), len(val)) == (8, 2)
    assert train | val == list_stems()
    assert len(list_stems("--val-fraction", 0.5)) == 5


def test_augmented_copies_stay_in_one_split():
    images = {f"/{i}_jpg.rf.{c}.jpg": f"{i}_jpg.rf.{c}.jpg" for i in range(10) for c in "abc"}
    val = ImageSelector("val").select_images({"": images}, "source")
    assert len(val) == 6 and len({name[0] for name in val.values()}) == 2


def test_val_that_repeats_train_is_not_a_split():
    images = {"/a": "a", "/b": "b"}
    assert ImageSelector().select_images({"train": images, "val": images}, "source") == images


@pytest.mark.parametrize(
    ("output_name", "expected"), [("out", "a"), ("train_test", "a"), ("valid", "b"), ("test", "a")]
)
def test_output_name_selects_a_split_that_exists(root, tmp_path, output_name, expected):
    for split, stem in (("train", "a"), ("val", "b")):
        write_voc_image(root / split / f"{stem}.jpg", root / split / f"{stem}.xml")
    assert get_image_stems(run_generate(root, tmp_path / f"{output_name}.jsonl")) == [expected]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", '{"shapes": [], "imagePath": "a.png"}'),
        ("_annotations.csv", "filename,class,xmin,ymin,xmax,ymax"),
        ("annotations.xml", "<annotations><image/></annotations>"),
        ("label_2/a.txt", "Car 0.00 0 -1.5 10 20 50 60"),
        ("ground_truth.txt", "a.png 10,20,50,60,0"),
        ("metadata.jsonl", '{"file_name": "a.png", "objects": {}}'),
    ],
)
def test_unknown_label_files_are_not_model_labelled(root, output, name, content):
    write_image(root / "a.png")
    write_text(root / name, content)
    with pytest.raises(SystemExit, match=f"{name}, line 1: unknown label format.*YOLO.*VOC"):
        run_generate(root, output)


def test_images_with_labels_beside_them_are_not_model_labelled(root, output):
    write_yolo_image(root / "yolo/images/a.png", root / "yolo/labels/a.txt")
    write_voc_image(root / "voc/JPEGImages/a.jpg", root / "voc/Annotations/a.xml")
    for source in ("yolo/images", "voc/JPEGImages"):
        with pytest.raises(SystemExit, match="has labels in"):
            run_generate(root / source, output)
    with pytest.raises(SystemExit, match="not model-labelled"):
        run_generate(root / "voc", output, "--detector")


def test_unlabelled_directory_lists_only_its_own_images(root):
    for name in ("a.png", "day2/b.JPG", ".hidden/c.png", "rows.views/a-1.jpg"):
        write_image(root / name)
    write_text(root / "README.txt", "Taken in 2024.")
    write_text(root / "rows.jsonl", '{"image": "a.png", "expression": "the cat"}')
    assert import_labels(root, ImageSelector()) is None
    assert list(list_unlabelled_images(root, ImageSelector()).values()) == ["a.png", "day2/b.JPG"]
    write_text(root / "album.json", "{}")
    with pytest.raises(RecantError, match="pass --detector"):
        list_unlabelled_images(root, ImageSelector())
    assert len(list_unlabelled_images(root, ImageSelector(), force=True)) == 2


def test_only_confident_and_distinct_detections_are_targets():
    detections = [
        ("dog", 0.99, [0, 0, 20, 20]),
        ("dog", 0.2, [0, 0, 18, 20]),
        ("cat", 0.2, [30, 0, 50, 20]),
        ("car", 0.95, [60, 0, 90, 20]),
        ("truck", 0.92, [60, 0, 91, 20]),
    ]
    [image] = import_detections({"/a.jpg": "a.jpg"}, [detections], []).images
    assert [(box.category, box.ignore_reason) for box in image.boxes] == [
        ("dog", ""),
        ("cat", "low score"),
        ("car", "overlapping detections"),
        ("truck", "overlapping detections"),
    ]


def test_rows_from_detections_are_marked_model_labelled(root, output):
    images = {str(write_image(root / name)): name for name in ("a.png", "b.png")}
    detections = [("cup", 0.99, [4, 4, 40, 40]), ("widget", 0.6, [80, 4, 120, 40])]
    source = import_detections(images, [detections] * 2, ["cup", "widget"])
    write_expressions(source, Lexicon(source.categories), output, GenerationOptions(view_count=1))
    rows = [json.loads(line) for line in output.read_text().splitlines()]
    assert {row["labels"] for row in rows} == {"model"}
    assert not any("widget" in row["expression"].lower() for row in rows)


@pytest.mark.parametrize(
    ("name", "split", "image_count", "box_count"),
    [("bccd", "", 205, 2805), ("bccd", "test", 72, 945), ("aquarium", "valid", 127, 909)],
)
def test_published_datasets_are_read_unchanged(shared_data, name, split, image_count, box_count):
    images = import_labels(shared_data / name, ImageSelector(split)).images
    assert (len(images), sum(len(image.boxes) for image in images)) == (image_count, box_count)
