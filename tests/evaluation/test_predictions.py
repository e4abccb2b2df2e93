import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances

from recant_d2.errors import RecantError
from recant_d2.evaluation.predictions import build_prediction, read_predictions, write_predictions
from recant_d2.utils.rle import encode_bitmap
from tests.evaluation_factories import make_prediction
from tests.formats import write_rows

BOX = [1, 2, 30, 40]


def build_instances(scores):
    boxes = torch.rand(len(scores), 4, generator=torch.Generator().manual_seed(0)).cumsum(1) * 100
    return Instances((8, 8), pred_boxes=Boxes(boxes), scores=torch.as_tensor(scores))


@pytest.mark.parametrize("threshold", [0.1, 0.3, 0.7, 0.85, 0.999])
def test_round_trip_preserves_boxes_and_threshold_comparisons(threshold, tmp_path):
    value = np.float32(threshold)
    output = build_instances(
        [np.nextafter(value, np.float32(1)), value, np.nextafter(value, np.float32(0)), 1e-9]
    )
    write_predictions(tmp_path / "p.jsonl", [build_prediction(0, {"instances": output})])
    [saved] = read_predictions(tmp_path / "p.jsonl")
    assert [s >= threshold for s in saved["scores"]] == (output.scores >= threshold).tolist()
    assert torch.equal(torch.tensor(saved["boxes"]), output.pred_boxes.tensor)


def test_low_scores_are_separate_only_with_masks(tmp_path):
    candidates = build_instances([0.9, 0.4, 0.1])
    output = {"instances": candidates[:1], "candidates": candidates}
    assert build_prediction(0, output)["scores"] == [0.9, 0.4, 0.1]
    output["instances"].pred_masks = torch.ones(1, 8, 8, dtype=torch.bool)
    prediction = build_prediction(0, output)
    assert (prediction["scores"], prediction["low_scores"]) == ([0.9], [0.4, 0.1])
    write_predictions(tmp_path / "p.jsonl", [prediction])
    assert read_predictions(tmp_path / "p.jsonl") == [prediction]


def test_nonfinite_output_is_rejected():
    with pytest.raises(RecantError, match="diverged"):
        build_prediction(0, {"instances": build_instances([float("nan")])})


def test_pycocotools_masks_are_accepted(tmp_path):
    rng = np.random.default_rng(0)
    masks = [
        encode_bitmap(rng.random((300, 200)) < fraction) for fraction in (0, 1e-4, 0.5, 0.999, 1)
    ]
    rows = [make_prediction(0, *[BOX] * len(masks)) | {"masks": masks}]
    assert read_predictions(write_rows(tmp_path / "p.jsonl", rows)) == rows


@pytest.mark.parametrize(
    ("change", "expected_text"),
    [
        ({"scores": []}, "`scores` has 0 entries"),
        ({"scores": [93]}, "between 0 and 1"),
        ({"boxes": [[50, 60, 20, 20]]}, "out of order"),
        ({"id": None}, "`id`"),
        ({"masks": []}, "`masks` has 0 entries"),
        *(({"masks": [{"size": [8, 8], "counts": c}]}, "RLE") for c in ("", "12", "b'0P2'", "é")),
    ],
)
def test_invalid_row_error_names_line(change, expected_text, tmp_path):
    path = write_rows(tmp_path / "p.jsonl", [make_prediction(0), make_prediction(1, BOX) | change])
    with pytest.raises(RecantError, match=f"line 2: .*{expected_text}"):
        read_predictions(path)
