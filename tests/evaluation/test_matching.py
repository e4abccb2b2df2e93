import numpy as np
import pytest

from recant_d2.errors import RecantError
from recant_d2.evaluation import matching
from recant_d2.evaluation.error_analysis import classify_errors
from recant_d2.evaluation.scoring import score_predictions
from tests.evaluation_factories import (
    make_prediction,
    make_random_case,
    make_record,
    measure_peak_bytes,
)


@pytest.mark.parametrize("compute_overlap", [matching.compute_iou, matching.compute_giou])
def test_linear_memory_matching_equals_dense_matching(compute_overlap, monkeypatch):
    rng = np.random.default_rng(0)
    # Small integer coordinates produce many ties.
    boxes, targets = (
        (rng.integers(0, 4, (40, count, 4)) + [0, 0, 4, 4]).astype(np.float32) for count in (14, 11)
    )
    expected = matching.match_greedy(boxes, targets, compute_overlap)
    assert 0.3 < (expected >= 0).mean() < 11 / 14
    monkeypatch.setattr(matching, "MAX_PAIRS_PER_CHUNK", 1)
    assert (matching.match_greedy(boxes, targets, compute_overlap) == expected).all()


def test_metrics_are_invariant_to_chunk_size(monkeypatch):
    records, predictions = make_random_case(0)
    expected = score_predictions(records, predictions)
    monkeypatch.setattr(matching, "MAX_PAIRS_PER_CHUNK", 7)
    assert score_predictions(records, predictions) == expected


def test_memory_is_linear_in_boxes_per_row():
    boxes = [[x, y, x + 9, y + 9] for x in range(0, 500, 10) for y in range(0, 400, 10)]
    with measure_peak_bytes() as peak:
        metrics = score_predictions([make_record(0, *boxes)], [make_prediction(0, *boxes)])["grec"]
    assert metrics["Pr"] == metrics["AP50"] == 100
    assert peak[0] < 4 * len(boxes) ** 2  # the size of one dense float32 overlap matrix
    assert classify_errors(boxes[1:], boxes) == ["missed target"]


def test_row_over_pair_limit_is_rejected():
    boxes = [[0, 0, 9, 9]] * 20_001
    with pytest.raises(RecantError, match=r"20,001 boxes.*400,000,000"):
        score_predictions([make_record(0, *boxes)], [make_prediction(0, *boxes)])
