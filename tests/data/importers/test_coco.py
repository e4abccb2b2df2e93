import json
import re

import numpy as np
import pytest

from recant_d2.utils.rle import encode_bitmap
from tests.generate_factories import (
    BOXES,
    HEIGHT,
    WIDTH,
    build_coco,
    get_imported_boxes,
    run_generate,
    write_coco,
    write_text,
)

CAT, DOG = BOXES


@pytest.fixture
def generate_from(root, output):
    """Return a function that saves COCO content and runs the command on it."""
    return lambda coco, *options: run_generate(
        write_text(root / "instances.json", json.dumps(coco)), output, *options
    )


def encode_box_mask(box):
    bitmap = np.zeros((HEIGHT, WIDTH), bool)
    bitmap[box[1] : box[3], box[0] : box[2]] = True
    return encode_bitmap(bitmap)


def test_roboflow_export_as_a_file_or_a_directory(root, output):
    for split, boxes in (("train", [CAT]), ("valid", [DOG])):
        coco = build_coco(root / split, [boxes])
        write_text(root / split / "_annotations.coco.json", json.dumps(coco))
    assert get_imported_boxes(run_generate(root, output)) == {"0": [CAT]}
    file = root / "valid/_annotations.coco.json"
    assert get_imported_boxes(run_generate(file, output)) == {"0": [DOG]}
    rows = run_generate(root, output, "--split", "all", "--views", 1)
    assert len({row["image"] for row in rows}) == 4


def test_category_ids_as_strings(root, generate_from):
    coco = build_coco(root / "images", [BOXES])
    for annotation in coco["annotations"]:
        annotation["category_id"] = str(annotation["category_id"])
    assert get_imported_boxes(generate_from(coco)) == {"0": BOXES}


def test_invalid_segmentation_is_not_read_without_masks(root, generate_from):
    coco = build_coco(root / "images", [BOXES])
    coco["annotations"][0]["segmentation"] = [1, 2, 3]
    assert get_imported_boxes(generate_from(coco, "--no-masks")) == {"0": BOXES}


@pytest.mark.parametrize(
    ("crowd_flags", "attributes", "expected"),
    [((1, 1), None, BOXES), ((1, 0), {"occluded": False}, BOXES), ((1, 0), None, [DOG])],
)
def test_cvat_brush_masks_are_not_crowds(root, generate_from, crowd_flags, attributes, expected):
    coco = build_coco(root / "images", [BOXES])
    for annotation, iscrowd, (_, box) in zip(coco["annotations"], crowd_flags, BOXES, strict=True):
        mask = encode_box_mask(box)
        annotation |= {"iscrowd": iscrowd, "segmentation": mask, "attributes": attributes}
    rows = generate_from(coco)
    assert {tuple(box) for row in rows for box in row["boxes"]} == {box for _, box in expected}
    assert all("masks" in row for row in rows if row["boxes"])


def test_error_names_iscrowd_if_every_box_is_a_crowd(root, generate_from):
    coco = build_coco(root / "images", [BOXES])
    for annotation in coco["annotations"]:
        annotation["iscrowd"] = 1
    with pytest.raises(SystemExit, match="iscrowd") as error:
        generate_from(coco)
    assert "--min-area" not in str(error.value)


def test_lvis_rows_use_only_verified_categories(root, generate_from):
    # Image 1 is verified to have no cat, 2 is not, and 3 has more cats than are labelled.
    coco = build_coco(root / "images/val2017", [[CAT], [DOG], [DOG], [CAT, DOG]])
    for image in coco["images"]:
        image["coco_url"] = f"http://example.invalid/val2017/{image.pop('file_name')}"
        image["neg_category_ids"] = [0] if image["id"] == 1 else []
        image["not_exhaustive_category_ids"] = [0] if image["id"] == 3 else []
    rows = generate_from(coco)
    cat_rows = [row for row in rows if re.search("cat|kitt", row["expression"].lower())]
    cat_results = {(row["image"][-5], bool(row["boxes"])) for row in cat_rows}
    assert cat_results == {("0", True), ("1", False)}
    assert {row["image"][-5] for row in rows if not row["boxes"]} == {"1"}
    assert not any("photo_categories" in row for row in rows)


@pytest.mark.parametrize("repeat", ["same box", "shifted box", "second image id"])
def test_repeated_annotation_counts_once(root, generate_from, capsys, repeat):
    coco = build_coco(root / "images", [[CAT, CAT]])
    if repeat == "shifted box":
        coco["annotations"][1]["bbox"][0] += 0.5
    elif repeat == "second image id":
        coco["images"].append(coco["images"][0] | {"id": 1})
        coco["annotations"][1]["image_id"] = 1
    assert {str(row["boxes"]) for row in generate_from(coco)} == {
        "[]",
        "[[10.0, 20.0, 50.0, 60.0]]",
    }
    assert "1 duplicate" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda x, y, w, h: [x / WIDTH, y / HEIGHT, w / WIDTH, h / HEIGHT], "normalized"),
        (lambda x, y, w, h: [x, y, x + w, y + h], "corners"),
        (lambda x, y, w, h: [5 * x, 10 * y, 5 * w, 10 * h], "0 to 1000"),
    ],
)
@pytest.mark.parametrize("has_sizes", [True, False])
def test_boxes_in_other_coordinates_are_refused(root, generate_from, convert, message, has_sizes):
    coco = build_coco(root / "images", [BOXES, [DOG]])
    for annotation in coco["annotations"]:
        annotation["bbox"] = convert(*annotation["bbox"])
    for image in coco["images"] if not has_sizes else ():
        del image["height"], image["width"]
    with pytest.raises(SystemExit, match=message):
        generate_from(coco)


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("annotations", {"category_id": 99}, "`category_id` 99 has no name"),
        ("annotations", {"image_id": 99}, "`image_id` is not in `images`: 99"),
        ("annotations", {"bbox": [1, 2, 3]}, "annotation 0: `bbox`"),
        ("annotations", {"bbox": [9, 9, -3, 3]}, "annotation 0: `bbox"),
        ("annotations", {"bbox": [300, 9, 30, 30]}, "annotation 0: the box .* is outside"),
        ("annotations", {"segmentation": {"size": [100, 200], "counts": [1]}}, "RLE"),
        ("images", {"file_name": "missing.png"}, "lacks 1 of its images"),
        ("images", {"width": 999}, "but its labels are for"),
    ],
)
def test_invalid_entry_is_reported(root, output, generate_from, section, change, message):
    coco = build_coco(root / "images", [BOXES])
    coco[section][0] |= change
    with pytest.raises(SystemExit, match=message):
        generate_from(coco)
    assert not output.exists()


def test_refer_directory_is_refused_because_it_mixes_splits(root, output):
    write_coco(root, [BOXES])
    write_text(root / "grefs(unc).json", "[]")
    with pytest.raises(SystemExit, match=r"--only .*:train"):
        run_generate(root, output)
