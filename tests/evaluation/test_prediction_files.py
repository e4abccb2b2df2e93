"""Prediction formats and coordinate checks, through `recant score`."""

import json

import pytest

from recant_d2.cli.main import main
from recant_d2.utils.rle import encode_bitmap
from tests import formats
from tests.evaluation_factories import make_prediction

TARGETS = {
    100 + index: [formats.get_xyxy_box(object_id) for object_id in object_ids]
    for index, (_, _, object_ids) in enumerate(formats.QUESTIONS)
}


@pytest.fixture
def score_file(capsys):
    def run_command(dataset, predictions):
        main(["score", "--dataset", dataset, predictions, "--json"])
        return json.loads(capsys.readouterr().out)

    return run_command


@pytest.mark.parametrize("fields", [["bbox"], ["segmentation"], ["bbox", "segmentation"]])
@pytest.mark.parametrize("id_type", [int, str])
def test_coco_results_are_grouped_by_expression(fields, id_type, score_file, tmp_path):
    detections = []
    for id, boxes in TARGETS.items():
        for x0, y0, x1, y1 in boxes:
            mask = encode_bitmap(formats.build_bitmap([x0, y0, x1, y1]))
            values = {"bbox": [x0, y0, x1 - x0, y1 - y0], "segmentation": mask}
            detections.append(
                {"image_id": id_type(id), "score": 0.9} | {f: values[f] for f in fields}
            )
    path = formats.write_json(tmp_path / "results.json", detections)
    results = score_file(formats.write_mdetr(tmp_path), path)
    assert results["grec"]["Pr"] == 100
    assert results.get("gres", {}).get("gIoU") == (100 if "segmentation" in fields else None)


@pytest.mark.parametrize(("image_id", "message"), [(9, "id of an image"), (7, r"1 unknown \(7\)")])
def test_coco_results_without_expression_ids_are_rejected(image_id, message, score_file, tmp_path):
    detection = {"image_id": image_id, "bbox": [1, 2, 30, 40], "score": 0.9}
    path = formats.write_json(tmp_path / "results.json", [detection])
    with pytest.raises(SystemExit, match=message):
        score_file(formats.write_mdetr(tmp_path), path)


def test_directory_predictions_are_matched_by_image_and_expression(score_file, tmp_path):
    def build_row(image, expression, *boxes):
        return {
            "image": image,
            "expression": expression,
            "boxes": boxes,
            "scores": [0.9] * len(boxes),
        }

    rows = [build_row("a.jpg", "dog", [1, 2, 30, 40]), build_row("b.jpg", "dog")]
    dataset = formats.write_rows(tmp_path / "dataset.jsonl", rows)
    predictions = formats.write_rows(tmp_path / "p.jsonl", [build_row("a.jpg", "cat"), *rows[::-1]])
    assert score_file(dataset, predictions)["grec"]["Pr"] == 100


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.parquet", b"PAR1\xff"),
        ("p.csv", b"id,x0\n"),
        ("p.json", b'[{"a": 1}]'),
        ("p.jsonl", b"{}"),
    ],
)
def test_unsupported_prediction_format_lists_supported_ones(name, content, score_file, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SystemExit, match=r"Supported prediction formats: JSON Lines.*COCO results"):
        score_file(formats.write_mdetr(tmp_path), str(tmp_path / name))


@pytest.mark.parametrize("size", [(64, 96), (480, 640), (3000, 4000)])
@pytest.mark.parametrize(("scale", "message"), [(1, "normalized"), (1000, "0 to 1000")])
@pytest.mark.parametrize("scaled_file", ["dataset", "predictions"])
def test_scaled_coordinates_are_rejected(scaled_file, scale, message, size, score_file, tmp_path):
    height, width = size
    scales = dict.fromkeys(["dataset", "predictions"], (width, height) * 2)
    scales[scaled_file] = (scale,) * 4
    fractions = [[0.1, 0.2, 0.3, 0.6], [0.6, 0.3, 0.9, 0.8], [0.4, 0.5, 0.8, 0.7]]
    targets, predicted = (
        [[value * factor for value, factor in zip(box, factors, strict=True)] for box in fractions]
        for factors in scales.values()
    )
    row = {"image": "a.jpg", "expression": "it", "height": height, "width": width}
    dataset = formats.write_rows(tmp_path / "d.jsonl", [row | {"boxes": [box]} for box in targets])
    predictions = [make_prediction(id, box) for id, box in enumerate(predicted)]
    with pytest.raises(SystemExit, match=message):
        score_file(dataset, formats.write_rows(tmp_path / "p.jsonl", predictions))


@pytest.mark.parametrize("box", [[0, 0, 1, 1], [100, 70, 128, 96]])
def test_inaccurate_pixel_predictions_are_scored(box, score_file, tmp_path):
    path = formats.write_rows(tmp_path / "p.jsonl", [make_prediction(id, box) for id in TARGETS])
    assert score_file(formats.write_mdetr(tmp_path), path)["grec"]["Pr"] == 0
