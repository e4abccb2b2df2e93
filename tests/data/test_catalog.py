import shutil
from pathlib import Path

import pytest
from detectron2.data import DatasetCatalog
from detectron2.structures import BoxMode

from recant_d2.data.builtin import BENCHMARK_SPLITS, identify_grefcoco_release
from recant_d2.data.catalog import describe_missing_files, load_dataset
from recant_d2.errors import RecantError
from tests import formats
from tests.formats import IMAGE_NAMES


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path / "root"))
    return tmp_path / "root"


def test_builtin_benchmarks_load_through_dataset_catalog(root):
    for name in ("refcoco", "refcocog", "grefcoco_pickle", "refzom", "vqd"):
        formats.FORMATS[name](root)
    shutil.copytree(root / "refcoco", root / "refcoco+")
    assert len(BENCHMARK_SPLITS) == 21
    for name in BENCHMARK_SPLITS:
        assert describe_missing_files(name) is None
        assert all(Path(record["file_name"]).is_file() for record in DatasetCatalog.get(name))
    assert len(DatasetCatalog.get("recant_refcocog_google_train")) == 3
    assert len(DatasetCatalog.get("recant_refcocog_umd_train")) == 2


@pytest.mark.parametrize("file", ["refs(final).p", "Ref-ZOM(final).p", "Ref_ZOM.p"])
def test_refzom_accepts_each_refs_file_name(file, root):
    formats.write_refer(root / "ref-zom", {file: formats.REFZOM_REFS})
    by_directory = load_dataset(f"{root / 'ref-zom'}:test")
    assert load_dataset("recant_refzom_test").records == by_directory.records


@pytest.mark.parametrize(
    ("directory", "name"),
    [
        ("train2014", IMAGE_NAMES[9]),
        ("train2017", "000000000009.jpg"),
        ("val2017", "000000000009.jpg"),
    ],
)
def test_images_resolve_in_coco_2014_and_2017(directory, name, root, tmp_path):
    formats.write_refer(tmp_path / "refs", {"refs(unc).p": formats.CLASSIC_REFS})
    formats.write_images(root / "coco" / directory, {9: name})
    [record] = load_dataset(f"{tmp_path / 'refs'}:val").records
    assert Path(record["file_name"]) == (root / "coco" / directory / name).resolve()


@pytest.mark.parametrize("name", ["vqd", "jsonl"])
def test_image_directory_overrides_default_directories(name, tmp_path):
    dataset = formats.FORMATS[name](tmp_path)
    (tmp_path / "images").rename(tmp_path / "moved")
    with pytest.raises(RecantError, match=r"lacks 2 of its images.*--images"):
        load_dataset(dataset).require_images()
    assert load_dataset(dataset, str(tmp_path / "moved")).find_missing_images() == []
    with pytest.raises(RecantError, match="no image directory"):
        load_dataset(dataset, str(tmp_path / "mvoed"))


def test_missing_benchmark_error_names_files_directory_and_url(root):
    line = describe_missing_files("recant_grefcoco_val")
    expected_parts = ("grefs(unc).json and instances.json", str(root / "grefcoco"), "https://")
    assert all(expected_text in line for expected_text in expected_parts) and "\n" not in line


@pytest.mark.parametrize(
    ("name", "expected_text"),
    [
        ("recant_grefcoco_testa", "Did you mean recant_grefcoco_test"),
        ("{root}/refcocog:val", "several refs files"),
        ("{root}/refcocog", "add a split"),
        ("{root}/refcocog/refs(umd).p", "add a split"),
        ("{root}/refcocog/refs(umd).p:tset", "test, train, val. Did you mean test"),
        ("{root}/images:val", "not in the refer layout"),
        ("{root}/absent.jsonl", "Check the path"),
    ],
)
def test_invalid_dataset_name_error_has_hint(name, expected_text, root):
    formats.write_refcocog(root)
    with pytest.raises(RecantError, match=expected_text):
        load_dataset(name.format(root=root))


def test_json_and_pickle_refs_with_one_stem_are_one_dataset(tmp_path):
    formats.write_grefcoco_pickle(tmp_path)
    assert len(load_dataset(formats.write_grefcoco_json(tmp_path)).records) == 6


def test_grefcoco_release_is_inferred_from_expression_count(tmp_path):
    rows = formats.build_refs(("val", 9, [-1], ["a cat"], {}))
    rows[0]["sentences"] = [{"sent_id": i, "raw": "a cat"} for i in range(14_229)]
    formats.write_refer(tmp_path, {"grefs(unc).json": rows})
    assert "current" in load_dataset(f"{tmp_path}:val").release
    assert "paper" in identify_grefcoco_release(Path("finetune_grefcoco_testA.json"), 18_712)
    assert identify_grefcoco_release(Path("refs(unc).p"), 18_712) is None


def test_require_labels_and_require_masks_reject_missing_fields(tmp_path):
    rows = formats.write_rows(tmp_path / "a.jsonl", [{"image": "1.jpg", "expression": "a dog"}])
    with pytest.raises(RecantError, match="no `boxes`"):
        load_dataset(rows).require_labels()
    with pytest.raises(RecantError, match="no masks for 2"):
        load_dataset(formats.write_vqd(tmp_path)).require_masks()


def test_registered_dataset_loads_in_any_box_mode(monkeypatch):
    box = {"bbox": [10, 20, 5, 5], "bbox_mode": BoxMode.XYWH_ABS, "category_id": 7}
    entries = [{"file_name": "1.jpg", "expression": "it", "annotations": [box]}]
    monkeypatch.setitem(DatasetCatalog.data, "custom", lambda: entries)
    [record] = load_dataset("custom").records
    assert (record["id"], record["annotations"][0]["bbox"]) == (0, [10, 20, 15, 25])
    assert box["bbox"] == [10, 20, 5, 5]
    del entries[0]["expression"]
    with pytest.raises(RecantError, match="Entry 0 of custom has no 'expression'"):
        load_dataset("custom")
