import pytest

from tests.generate_factories import (
    BOXES,
    get_image_stems,
    get_imported_boxes,
    run_generate,
    write_image,
    write_text,
    write_voc_image,
)


def write_dataset(root, split_lists=None):
    for stem in "abc":
        write_voc_image(root / f"JPEGImages/{stem}.jpg", root / f"Annotations/{stem}.xml")
        write_image(root / f"SegmentationClass/{stem}.png")
    for name, text in (split_lists or {}).items():
        write_text(root / f"ImageSets/{name}.txt", text)


@pytest.mark.parametrize(
    ("split_lists", "expected"),
    [
        ({}, "abc"),
        ({"Main/train": "a", "Main/val": "b", "Main/trainval": "a\nb", "Main/test": "c"}, "a"),
        ({"Main/trainval": "a\r\nb\r\n", "Main/test": "c"}, "ab"),
        ({"Main/trainval": "a\nb", "Main/val": "b"}, "a"),
        ({"Main/train": "a\nb", "Main/test": "b\nc"}, "a"),
        ({"Main/test": "c.jpg"}, "ab"),
        ({"Main/train": "a", "Main/cat_train": "b  1", "Segmentation/train": "c"}, "a"),
        ({"train": "JPEGImages/a.jpg Annotations/a.xml", "val": "b"}, "a"),
        ({"Main/default": "a\nb\nc"}, "abc"),
    ],
)
def test_default_split_has_no_evaluation_image(root, output, split_lists, expected):
    write_dataset(root / "VOC2007", split_lists)
    assert get_imported_boxes(run_generate(root, output)) == dict.fromkeys(expected, BOXES)


@pytest.mark.parametrize("layout", ["{split}/{stem}", "{kind}/{split}/{stem}"])
def test_split_directories_with_equal_file_names(root, output, layout):
    for split, boxes in (("train", BOXES), ("test", BOXES[:1])):
        image, xml = (layout.format(kind=k, split=split, stem="a") for k in ("images", "xmls"))
        write_voc_image(root / f"{image}.jpg", root / f"{xml}.xml", boxes)
    for split, boxes in (("train", BOXES), ("test", BOXES[:1])):
        rows = run_generate(root, output, "--split", split)
        assert get_imported_boxes(rows) == {"a": boxes}
        assert rows[0]["image"].endswith(f"{split}/a.jpg")


def test_annotations_directory_is_a_valid_source(root, output):
    write_dataset(root, {"Main/train": "a", "Main/val": "b"})
    assert get_image_stems(run_generate(root / "Annotations", output)) == ["a"]


def test_stale_filename_zero_size_and_parts(root, output):
    part = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"
    xml = write_voc_image(root / "a.jpg", root / "a.xml", extra_tags=part)
    text = xml.read_text().replace("a.jpg", "old.jpg").replace("<width>200", "<width>0")
    write_text(xml, text.replace("<xmin>10<", "<xmin> 10.0 <"))
    assert get_imported_boxes(run_generate(root, output)) == {"a": BOXES}


def test_difficult_objects_are_neither_targets_nor_absent(root, output, capsys):
    write_dataset(root)
    write_voc_image(root / "d.jpg", root / "d.xml", BOXES[:1], "<difficult>1</difficult>")
    rows = [row for row in run_generate(root, output) if row["image"].endswith("d.jpg")]
    assert rows[0]["ignored_objects"] == {"cat": [list(BOXES[0][1])]}
    assert not any(row["boxes"] or "cat" in row["expression"].split() for row in rows)
    assert "1 marked difficult" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<xmax>180", "<xmax>260", r"line 6: the box .* is partly outside"),
        ("<xmax>180", "<xmax>100", "line 6: <bndbox> has"),
        ("<xmax>180", "<xmax>wide", "line 6: <bndbox> has"),
        ("<name>dog</name>", "", "line 5: <object> needs a <name>"),
        ("<name>dog", "<name>R&D", "line 5: invalid XML"),
        ("annotation>", "annotations>", "line 1: unknown label format"),
    ],
)
def test_invalid_file_is_reported_with_its_line(root, output, old, new, message):
    write_dataset(root)
    xml = root / "Annotations/b.xml"
    write_text(xml, xml.read_text().replace(old, new))
    with pytest.raises(SystemExit, match=rf"b\.xml, {message}"):
        run_generate(root, output)


def test_missing_image_is_not_replaced_by_one_with_the_same_name(root, output):
    for day in ("day1", "day2"):
        write_voc_image(root / day / "a.jpg", root / day / "a.xml")
    (root / "day2/a.jpg").unlink()
    with pytest.raises(SystemExit, match="both label"):
        run_generate(root, output)
    (root / "day1/a.jpg").unlink()
    with pytest.raises(SystemExit, match=r"a\.xml has no image"):
        run_generate(root, output)


def test_label_file_in_another_format_is_refused(root, output):
    write_dataset(root)
    write_text(root / "Annotations/d.json", "{}")
    with pytest.raises(SystemExit, match=r"d\.json, line 1: unknown label format"):
        run_generate(root, output)
