"""Other tools' spellings of the supported formats, and the reader registry."""

import json

import numpy as np
import pytest

from recant_d2.annotations import parse_segmentation
from recant_d2.data.catalog import load_dataset
from recant_d2.data.readers import DATASET_READER_REGISTRY, DatasetReader
from recant_d2.data.readers.coco import read_coco
from recant_d2.errors import RecantError
from recant_d2.records import check_expression
from recant_d2.utils.rle import decode_segmentation, encode_bitmap
from tests import formats
from tests.formats import DOG, HEIGHT, KITES, OTHER_DOG, WIDTH, build_bitmap, get_xyxy_box

ROW = {"image": "1.jpg", "expression": "a dog", "boxes": [[1, 2, 30, 40]]}


def edit_json(path, edit):
    content = json.loads(path.read_text())
    edit(content)
    path.write_text(json.dumps(content))


def list_boxes(name):
    return [[a["bbox"] for a in record["annotations"]] for record in load_dataset(name).records]


@pytest.mark.parametrize("height", [682, 682.0, "682", "682.0", " 682"])
def test_image_size_accepts_integral_spellings(height, tmp_path):
    name = formats.write_rows(tmp_path / "a.jsonl", [ROW | {"height": height, "width": "1024"}])
    [record] = load_dataset(name).records
    assert json.dumps([record["height"], record["width"]]) == "[682, 1024]"


@pytest.mark.parametrize("height", [682.5, "682px"])
def test_fractional_image_size_is_rejected(height, tmp_path):
    name = formats.write_rows(tmp_path / "a.jsonl", [ROW | {"height": height, "width": 1024}])
    with pytest.raises(RecantError, match="line 1: `height` and `width`"):
        load_dataset(name)


@pytest.mark.parametrize("field", ["id", "image_id", "category_id"])
def test_string_ids_match_integer_ids(field, tmp_path):
    def convert_ids(coco):
        for annotation in coco["annotations"]:
            annotation[field] = str(annotation[field])
        for image in coco["images"]:
            image["height"], image["width"] = float(HEIGHT), str(WIDTH)

    name = formats.write_grefcoco_json(tmp_path)
    expected = load_dataset(name).records
    edit_json(tmp_path / "grefcoco/instances.json", convert_ids)
    assert load_dataset(name).records == expected


def test_annotation_ids_may_restart_per_image(tmp_path):
    refs = formats.build_refs(("val", 9, [DOG, DOG], ["it"], {}), ("val", 42, DOG, ["it"], {}))
    formats.write_refer(tmp_path, {"refs(own).json": refs})
    with pytest.raises(RecantError, match=r"ref 1 has `ann_id` 1, which .* lacks in image 42"):
        load_dataset(f"{tmp_path}:val")
    edit_json(tmp_path / "instances.json", lambda coco: coco["annotations"][3].update(id=DOG))
    assert list_boxes(f"{tmp_path}:val") == [[get_xyxy_box(DOG)], [get_xyxy_box(KITES[0])]]
    edit_json(tmp_path / "instances.json", lambda coco: coco["annotations"][1].update(id=DOG))
    with pytest.raises(RecantError, match="repeats with different boxes"):
        load_dataset(f"{tmp_path}:val")


def test_repeated_coco_entries_count_once_and_conflicts_are_rejected(tmp_path):
    name = formats.write_mdetr(tmp_path)
    expected = list_boxes(name)
    edit_json(tmp_path / name, lambda coco: [entries.extend(entries) for entries in coco.values()])
    assert list_boxes(name) == expected
    edit_json(tmp_path / name, lambda coco: coco["images"][-1].update(caption="another"))
    with pytest.raises(RecantError, match="`id` 102 is repeated in `images`"):
        load_dataset(name)


def test_lvis_image_fields(tmp_path):
    image = {"id": 7, "coco_url": "http://example.invalid/val2017/000000000007.jpg"}
    image |= {"neg_category_ids": ["1"], "not_exhaustive_category_ids": []}
    content = {"images": [image], "annotations": [], "categories": [{"id": 1, "name": "mug"}]}
    [image] = read_coco(formats.write_json(tmp_path / "lvis.json", content)).images
    assert image.file_name == "val2017/000000000007.jpg"
    assert (image.neg_category_ids, image.not_exhaustive_category_ids) == ([1], [])


@pytest.mark.parametrize(
    "segmentation",
    [
        [8, 10, 38, 10, 38, 50, 8, 50],
        [[8, 10], [38, 10], [38, 50], [8, 50]],
        [encode_bitmap(build_bitmap([8, 10, 38, 50]))],
        [
            encode_bitmap(build_bitmap([8, 10, 30, 50])),
            formats.encode_uncompressed_rle(build_bitmap([20, 10, 38, 50])),
        ],
        encode_bitmap(build_bitmap([8, 10, 38, 50])) | {"size": [float(HEIGHT), str(WIDTH)]},
    ],
    ids=["flat polygon", "points", "one RLE", "two RLEs", "float size"],
)
def test_segmentation_variants_decode_to_same_mask(segmentation, tmp_path):
    refer = formats.write_refcoco(tmp_path)
    instances = tmp_path / "refcoco/instances.json"
    edit_json(instances, lambda coco: coco["annotations"][0].update(segmentation=segmentation))
    jsonl = formats.write_rows(tmp_path / "a.jsonl", [ROW | {"masks": [segmentation]}])
    for name in (refer, jsonl):
        mask = load_dataset(name).records[0]["annotations"][0]["segmentation"]
        assert np.array_equal(
            decode_segmentation(mask, HEIGHT, WIDTH), build_bitmap([8, 10, 38, 50])
        )


def test_rle_list_with_different_sizes_is_rejected():
    with pytest.raises(RecantError, match="different sizes"):
        parse_segmentation([encode_bitmap(np.ones((side, side))) for side in (4, 5)], "mask")


def test_odvg_has_one_expression_per_phrase(tmp_path):
    expected = [[get_xyxy_box(i) for i in ids] for _, _, ids in formats.QUESTIONS]
    assert list_boxes(formats.write_odvg(tmp_path)) == expected
    boxes = [get_xyxy_box(DOG), get_xyxy_box(OTHER_DOG)]
    regions = [{"bbox": boxes, "phrase": ["dogs", "pets"]}, {"bbox": boxes[0], "phrase": "pets"}]
    row = {"filename": "1.jpg", "grounding": {"caption": "dogs. pets.", "regions": regions}}
    assert list_boxes(formats.write_rows(tmp_path / "a.jsonl", [row])) == [boxes, boxes]
    with pytest.raises(RecantError, match="ODVG detection row"):
        load_dataset(formats.write_rows(tmp_path / "a.jsonl", [{"filename": "1", "detection": {}}]))


def test_generated_and_predicted_rows_load_as_datasets(tmp_path):
    generated = ROW | {"labels": "model", "objects": {"dog": ROW["boxes"]}}
    predicted = ROW | {"scores": [0.9], "masks": [encode_bitmap(build_bitmap(ROW["boxes"][0]))]}
    rows = [generated, predicted, predicted | {"boxes": [], "scores": [], "masks": []}]
    records = load_dataset(formats.write_rows(tmp_path / "a.jsonl", rows)).records
    assert [len(record["annotations"]) for record in records] == [1, 1, 0]
    assert records[0]["objects"] == {"dog": ROW["boxes"]}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("val.parquet", b"PAR1\x15\xff", "Parquet"),
        ("val.csv", b"image,expression\n", "CSV"),
        ("val.bin", b"\x00\xff", "not in a supported format"),
        ("val.json", b'{"shapes": []}', "`images`"),
        ("val.json", b'[{"conversations": []}]', "`question_id`"),
        ("val.jsonl", b'{"image": "1.jpg", "text": "it"}', "`expression`"),
    ],
)
def test_unsupported_format_error_lists_supported_formats(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(RecantError, match=f"{cause}.*Supported formats: JSON Lines.*MDETR.*VQD"):
        load_dataset(str(tmp_path / name))


def test_registered_reader_is_used_and_duplicate_name_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(DATASET_READER_REGISTRY, "_obj_map", dict(DATASET_READER_REGISTRY))

    @DATASET_READER_REGISTRY.register()
    class CaptionReader(DatasetReader):
        def can_read(self, source):
            return source.head.startswith("captions")

        def read(self, source):
            yield {
                "file_name": "1.jpg",
                "expression": source.split,
                "annotations": [{"bbox": "1234"}],
            }

    (tmp_path / "a.jsonl").write_text("captions")
    dataset = load_dataset(f"{tmp_path}/a.jsonl:val")
    [record] = dataset.records
    assert (record["id"], record["expression"]) == (0, "val")
    assert record["annotations"][0]["bbox"] == [1, 2, 3, 4]
    assert dataset.list_input_files() == [str(tmp_path / "a.jsonl"), "1.jpg"]
    with pytest.raises(RecantError, match="'CaptionReader' is already in"):
        DATASET_READER_REGISTRY.register(CaptionReader)


def test_expression_with_lone_surrogate_is_rejected():
    with pytest.raises(RecantError, match="Unicode"):
        check_expression("caf\udce9")
