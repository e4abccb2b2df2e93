import json
import os
import pickle
from pathlib import Path

import pytest

from recant_d2.data.catalog import load_dataset
from recant_d2.errors import RecantError
from recant_d2.utils.rle import decode_segmentation
from tests import formats
from tests.formats import CROWD, DOG, FORMATS, KITES, OTHER_DOG, get_xyxy_box

GENERALIZED = [[DOG, OTHER_DOG], [DOG, OTHER_DOG], [DOG], [], [CROWD], KITES[:14]]
TARGETS = {
    "refcoco": [[DOG], [DOG], KITES[:1]],
    "refcocog": [[DOG], [DOG], KITES[:1]],
    "grefcoco_json": GENERALIZED,
    "grefcoco_pickle": GENERALIZED,
    "refzom": [[], [], [DOG], KITES[:3]],
    **{name: [[DOG, OTHER_DOG], [], KITES] for name in ("vqd", "mdetr", "jsonl")},
}
ROW = {"image": "1.jpg", "expression": "a dog", "boxes": [[1, 2, 30, 40]]}


def get_load_error(name):
    with pytest.raises(RecantError) as caught:
        load_dataset(name)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("name", FORMATS)
def test_reader_returns_boxes_ids_and_images(name, tmp_path):
    dataset = load_dataset(FORMATS[name](tmp_path))
    boxes = [[a["bbox"] for a in record["annotations"]] for record in dataset.records]
    assert boxes == [[get_xyxy_box(i) for i in ids] for ids in TARGETS[name]]
    first = 0 if name == "jsonl" else 100
    assert [record["id"] for record in dataset.records] == list(range(first, first + len(boxes)))
    assert dataset.find_missing_images() == []
    assert name == "jsonl" or {record["image_id"] for record in dataset.records} == {9, 42}


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "vqd"])
def test_reader_preserves_each_mask_encoding(name, tmp_path):
    dataset = load_dataset(FORMATS[name](tmp_path))
    dataset.require_masks()
    for annotation in (a for record in dataset.records for a in record["annotations"]):
        mask = decode_segmentation(annotation["segmentation"], formats.HEIGHT, formats.WIDTH)
        assert (mask == formats.build_bitmap([int(v) for v in annotation["bbox"]])).all()


def test_refer_reader_returns_raw_text_categories_and_crowds(tmp_path):
    records = load_dataset(formats.write_grefcoco_json(tmp_path)).records
    assert records[0]["expression"] == records[1]["expression"] == "Both dogs"
    assert [r["categories"] for r in records[2:5]] == [["dog"], [], ["person"]]
    assert records[3]["photo_categories"] == ["dog", "person"]
    assert records[4]["annotations"][0]["iscrowd"] == 1


def test_python2_pickle_strings_decode_as_utf8(tmp_path):
    assert load_dataset(formats.write_refcoco(tmp_path)).records[1]["expression"].endswith("café")


def test_pickle_with_callable_is_rejected(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    name = formats.write_refcoco(tmp_path)
    (tmp_path / "refcoco" / "refs(unc).p").write_bytes(pickle.dumps([Call()]))
    assert "could execute code" in get_load_error(name)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("content", [b"", b"<html>quota exceeded", pickle.dumps([{"a": 1}])[:-4]])
def test_corrupt_pickle_is_reported(content, tmp_path):
    name = formats.write_refcoco(tmp_path)
    (tmp_path / "refcoco" / "refs(unc).p").write_bytes(content)
    assert "download it again" in get_load_error(name)


def test_unknown_annotation_id_is_reported(tmp_path):
    formats.write_refer(tmp_path, {"refs(unc).p": formats.build_refs(("val", 9, 777, ["it"], {}))})
    assert "ref 0 has `ann_id` 777" in get_load_error(f"{tmp_path}:val")


def test_split_name_ignores_case_and_whitespace(tmp_path):
    rows = formats.build_refs(
        *((split, 9, DOG, ["it"], {}) for split in ("val", "Val", " val", "test"))
    )
    formats.write_refer(tmp_path, {"refs(unc).p": rows})
    assert len(load_dataset(f"{tmp_path}:val").records) == 3


def test_repeated_sentence_ids_are_replaced_by_indices(tmp_path, caplog):
    formats.write_refer(tmp_path, {"refs(unc).p": formats.CLASSIC_REFS + formats.CLASSIC_REFS})
    assert [record["id"] for record in load_dataset(f"{tmp_path}:val").records] == [0, 1]
    assert "repeats some ids" in caplog.text


@pytest.mark.parametrize("name", ["grefcoco_json", "vqd", "mdetr"])
def test_json_with_bom_crlf_and_backslashes_loads_identically(name, tmp_path):
    dataset = FORMATS[name](tmp_path)
    clean = load_dataset(dataset).records
    for path in tmp_path.rglob("*.json"):
        text = json.dumps(json.loads(path.read_text()), indent=1)
        text = text.replace('"COCO_', '"train2014\\\\COCO_').replace("\n", "\r\n")
        path.write_bytes(f"\r\n{text}\r\n\r\n".encode("utf-8-sig"))
    assert load_dataset(dataset).records == clean


def test_jsonl_with_bom_crlf_and_backslashes_loads(tmp_path):
    record = load_dataset(formats.write_jsonl(tmp_path)).records[0]
    assert record["expression"] == "the dogs près du café"
    assert Path(record["file_name"]) == tmp_path.resolve() / "images" / "été 9.jpg"


def test_optional_fields_of_other_types_are_ignored(tmp_path):
    valid_fields = {"id": "a", "kind": "k", "categories": ["dog"], "height": 50, "width": 60}
    foreign_fields = {"id": None, "kind": 3, "categories": [1], "height": "tall", "width": 60}
    rows = formats.write_rows(tmp_path / "a.jsonl", [ROW | valid_fields, ROW | foreign_fields])
    first, second = load_dataset(rows).records
    assert first.items() >= valid_fields.items()
    assert second.keys() & valid_fields.keys() == {"id"} and second["id"] == 1


@pytest.mark.parametrize(
    ("change", "expected_text"),
    [
        ({"boxes": [[50, 60, 20, 20]]}, ["`boxes[0]`", "out of order", "[x, y, w, h]"]),
        ({"boxes": [1, 2, 3, 4]}, ["`boxes[0]`", "array"]),
        ({"boxes": [[1, 2, 3]]}, ["`boxes[0]`", "length"]),
        ({"boxes": [[1, 2, "nan", 4]]}, ["`boxes[0]`", "in pixels"]),
        ({"boxes": [[1, 2, float("nan"), 4]]}, ["after `boxes`, at 'NaN"]),
        ({"expression": " "}, ["`expression`", "empty"]),
        ({"image": None}, ["`image`"]),
        ({"id": 0}, ["`id` 0 is repeated"]),
        ({"masks": [[[1, 2, 3]]]}, ["`masks[0]`", "polygons"]),
        ({"masks": [[], []]}, ["`masks` has 2 entries for 1"]),
        ({"masks": [{"size": [4, 4], "counts": [3, 3]}]}, ["`masks[0]`", "RLE"]),
    ],
)
def test_invalid_row_error_names_file_line_and_field(change, expected_text, tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text(f"{json.dumps(ROW)}\n\n{json.dumps(ROW | change)}\n")
    message = get_load_error(str(path))
    assert all(word in message for word in [f"{path}, line 3", *expected_text]), message


@pytest.mark.parametrize(
    ("name", "content", "expected_text"),
    [
        ("a.jsonl", b"\n", "no expressions"),
        ("a.jsonl", b"image,expression\n", "line 1"),
        ("a.jsonl", '\n{"image": "é"}'.encode("cp1252"), "line 2: this is not UTF-8"),
        ("a.json", json.dumps(ROW).encode(), ".jsonl"),
        ("a.json", json.dumps([ROW]).encode(), ".jsonl"),
        ("a.json", b'{"images": [],\n"annotations": [,]}', "line 2"),
        ("a.json", b'{"images": [{"id": 1, "file_name": "1"}], "annotations": []}', "generate"),
    ],
)
def test_malformed_file_error_has_hint(name, content, expected_text, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert expected_text in get_load_error(str(tmp_path / name))
