import random

import pytest

from recant_d2.errors import RecantError
from recant_d2.evaluation.box_evaluation import rank_boxes
from recant_d2.evaluation.error_analysis import (
    EXTRA,
    LOOSE,
    MISSED,
    NO_TARGET_FALSE_POSITIVE,
    classify_errors,
)
from recant_d2.evaluation.scoring import format_results, score_predictions, sweep_thresholds
from tests.evaluation_factories import make_prediction, make_random_case, make_record

A, B = [0, 0, 100, 100], [200, 0, 300, 100]


def score_boxes(records, predictions, **options):
    return score_predictions(records, predictions, **options)["grec"]


def compute_overlap(a, b, generalized=False):
    def compute_area(x0, y0, x1, y1):
        return max(x1 - x0, 0) * max(y1 - y0, 0)

    intersection = compute_area(*map(max, a[:2], b[:2]), *map(min, a[2:], b[2:]))
    hull = compute_area(*map(min, a[:2], b[:2]), *map(max, a[2:], b[2:]))
    union = compute_area(*a) + compute_area(*b) - intersection
    return intersection / union - generalized * (hull - union) / hull


def is_correct_reference(record, prediction, threshold, generalized):
    targets = [a["bbox"] for a in record["annotations"]]
    kept = [box for score, box in rank_boxes(prediction) if score >= threshold]
    while kept and targets:
        best, box, target = max(
            (compute_overlap(b, t, generalized), b, t) for b in kept for t in targets
        )
        if best < 0.5:
            break
        kept.remove(box)
        targets.remove(target)
    return not kept and not targets


def compute_reference_ap(records, predictions):
    boxes = sorted(((s, p["id"], b) for p in predictions for s, b in rank_boxes(p)), reverse=True)
    matched, precisions, hits = set(), [], []
    for _, id, box in boxes:
        targets = [tuple(a["bbox"]) for a in records[id]["annotations"]]
        best, target = max(((compute_overlap(box, t), t) for t in targets), default=(0, None))
        if best >= 0.5 and (id, target) not in matched:
            matched.add((id, target))
            hits.append(len(precisions))
        precisions.append(len(matched) / (len(precisions) + 1))
    return (
        100 * sum(max(precisions[i:]) for i in hits) / sum(len(r["annotations"]) for r in records)
    )


@pytest.mark.parametrize("seed", range(4))
def test_metrics_match_loop_reference(seed):
    records, predictions = make_random_case(seed)
    pairs = list(zip(records, predictions, strict=True))
    for threshold, swept in sweep_thresholds(records, predictions, [0, 0.4, 0.7, 0.9, 1]).items():
        metrics = score_boxes(records, predictions, threshold=threshold)
        for name, generalized in (("Pr", True), ("Pr_iou", False)):
            correct_count = sum(
                is_correct_reference(r, p, threshold, generalized) for r, p in pairs
            )
            assert metrics[name] == pytest.approx(100 * correct_count / len(pairs))
        assert swept == {name: metrics[name] for name in ("Pr", "N_acc", "T_acc")}
    assert metrics["AP50"] == pytest.approx(compute_reference_ap(records, predictions))


@pytest.mark.parametrize("seed", range(4))
def test_metrics_are_invariant_to_row_and_box_order(seed):
    records, predictions = make_random_case(seed, 80, masks=True, tied=True)
    before, rng = score_predictions(records, predictions), random.Random(seed)
    for record, prediction in zip(records, predictions, strict=True):
        rng.shuffle(record["annotations"])
        order = rng.sample(range(len(prediction["boxes"])), len(prediction["boxes"]))
        for field in ("boxes", "scores", "masks"):
            prediction[field] = [prediction[field][i] for i in order]
    rng.shuffle(records)
    rng.shuffle(predictions)
    assert score_predictions(records, predictions) == before


def test_pr_uses_giou_and_pr_iou_uses_iou():
    metrics = score_boxes([make_record(0, A)], [make_prediction(0, [17, 17, 117, 117])])
    assert (metrics["Pr"], metrics["Pr_iou"]) == (0, 100)


def test_score_and_overlap_thresholds_are_inclusive():
    assert (
        score_boxes([make_record(0, A)], [make_prediction(0, [0, 0, 50, 100], scores=[0.7])])["Pr"]
        == 100
    )


def test_matching_is_greedy_not_optimal():
    targets = [0, 0, 100, 10], [30, 0, 130, 10]
    assert (
        score_boxes(
            [make_record(0, *targets)], [make_prediction(0, [5, 0, 105, 10], [-20, 0, 80, 10])]
        )["Pr"]
        == 0
    )


def test_top1_ignores_threshold():
    predictions = [
        make_prediction(0, B, A, scores=[0.1, 0.2]),
        make_prediction(1, B, A, scores=[0.9, 0.8]),
    ]
    assert score_boxes([make_record(0, A), make_record(1, A)], predictions)["top1"] == 50


def test_pr_is_reported_by_target_count_and_kind():
    records = [
        make_record(0, kind="absent"),
        make_record(1, A),
        make_record(2, A, B, kind="two"),
        make_record(3),
    ]
    results = score_predictions(
        records,
        [make_prediction(0), make_prediction(1), make_prediction(2, B, A), make_prediction(3, A)],
    )
    assert {name: value for name, value in results["grec"].items() if "Pr_" in name} == {
        **{"Pr_iou": 50, "Pr_nothing": 50, "Pr_kind_absent": 100, "Pr_kind_two": 100},
        **{"Pr_targets_0": 50, "Pr_targets_1": 0, "Pr_targets_2": 100},
    }
    assert "Pr by kind" in format_results(results)


def test_metric_without_samples_is_omitted():
    assert "N_acc" not in score_boxes([make_record(0, A)], [make_prediction(0)])
    results = score_predictions([make_record(0)], [make_prediction(0, masks=True)], coco_ap=True)
    assert not {"T_acc", "AP50", "top1"} & results["grec"].keys()
    assert (results["gres"], results["bbox"]) == ({"gIoU": 100, "N_acc": 100}, {})


def test_coco_ap_separates_expressions_of_one_image():
    records = [make_record(0, A, image_id=1), make_record(1, B, image_id=1)]
    for predicted, ap in [((A, B), 100), ((B, A), 0)]:
        predictions = [make_prediction(id, box) for id, box in enumerate(predicted)]
        assert score_predictions(records, predictions, coco_ap=True)["bbox"]["AP"] == pytest.approx(
            ap
        )


def test_missing_unknown_and_repeated_ids_are_reported():
    with pytest.raises(RecantError, match=r"1 missing \(1\); 1 unknown \('1'\); 1 repeated \(0\)"):
        score_predictions(
            [make_record(0), make_record(1)],
            [make_prediction(0), make_prediction(0), make_prediction("1")],
        )


@pytest.mark.parametrize(
    ("boxes", "targets", "expected"),
    [
        ([A], [], [NO_TARGET_FALSE_POSITIVE]),
        ([A], [A, B], [MISSED]),
        ([A, A], [A], [EXTRA]),
        ([[0, 0, 40, 100]], [A], [LOOSE]),
        ([B], [A], [MISSED, EXTRA]),
    ],
)
def test_classify_errors_returns_error_types(boxes, targets, expected):
    assert classify_errors(boxes, targets) == expected


def test_classify_errors_is_empty_iff_prediction_is_correct():
    for record, prediction in zip(*make_random_case(0), strict=True):
        kept = [box for score, box in rank_boxes(prediction) if score >= 0.7]
        errors = classify_errors(kept, [a["bbox"] for a in record["annotations"]])
        assert (not errors) == is_correct_reference(record, prediction, 0.7, generalized=True)
