"""Box metrics. docs/metrics.md defines each."""

from collections.abc import Iterable, Sequence

import numpy as np

from .aggregation import Metrics, compute_no_target_accuracy, compute_percentages
from .box_evaluation import BoxEvaluation
from .matching import OverlapFunction, compute_giou, compute_iou

TARGET_COUNT_PREFIX, KIND_PREFIX = "Pr_targets_", "Pr_kind_"  # of Pr on subsets of the dataset

Intervals = tuple[np.ndarray, np.ndarray]


def compute_grec_metrics(boxes: BoxEvaluation, kinds: Sequence[str], threshold: float) -> Metrics:
    """Return the `grec` metrics. `kinds` has one entry per expression, "" if it has no kind."""
    counts, kind_array = boxes.targets.counts, np.array(kinds)
    is_correct = _contain_threshold(compute_correct_intervals(boxes, compute_giou), threshold)
    iou_intervals = compute_correct_intervals(boxes, compute_iou)
    primary = {
        "Pr": is_correct,
        "Pr_iou": _contain_threshold(iou_intervals, threshold),
        **compute_no_target_accuracy(counts > 0, boxes.get_scores_at_rank(0) >= threshold),
    }
    secondary = {
        "top1": (iou_intervals[1] > -np.inf)[counts == 1],
        "Pr_nothing": counts == 0,
        **{f"{TARGET_COUNT_PREFIX}{count}": is_correct[counts == count] for count in range(3)},
        f"{TARGET_COUNT_PREFIX}3+": is_correct[counts >= 3],
        **{f"{KIND_PREFIX}{k}": is_correct[kind_array == k] for k in sorted(set(kinds) - {""})},
    }
    return compute_percentages(primary) | compute_voc_ap(boxes) | compute_percentages(secondary)


def compute_grec_sweep(boxes: BoxEvaluation, thresholds: Iterable[float]) -> dict[float, Metrics]:
    """Return {threshold: {"Pr", "N_acc", "T_acc"}}."""
    intervals = compute_correct_intervals(boxes, compute_giou)
    top_scores, has_target = boxes.get_scores_at_rank(0), boxes.targets.counts > 0
    return {
        float(threshold): compute_percentages(
            {
                "Pr": _contain_threshold(intervals, threshold),
                **compute_no_target_accuracy(has_target, top_scores >= threshold),
            }
        )
        for threshold in thresholds
    }


def compute_correct_intervals(boxes: BoxEvaluation, compute_overlap: OverlapFunction) -> Intervals:
    """Return (low, high), each (num_expressions,): F1 is 1 for low < threshold <= high.

    F1 is 1 if exactly as many boxes are kept as there are targets, and all of them match. These
    are always the highest-scoring boxes, so one matching serves every threshold.
    """
    counts = boxes.targets.counts
    high = np.where(counts > 0, boxes.get_scores_at_rank(np.maximum(counts - 1, 0)), np.inf)
    high = np.where(boxes.match_top_boxes(compute_overlap), high, -np.inf)
    return boxes.get_scores_at_rank(counts), high


def compute_voc_ap(boxes: BoxEvaluation) -> Metrics:
    """Return PASCAL VOC's all-point average precision as `AP50`, or {} without targets."""
    target_count = len(boxes.targets.boxes)
    if not target_count:
        return {}
    # Boxes are sorted by score within an expression, so a target's first box is its true positive.
    target_indices, first_boxes = np.unique(boxes.find_best_targets(), return_index=True)
    positive_scores = np.sort(boxes.scores[first_boxes[target_indices >= 0]])
    # Counting all boxes at or above each score makes the result independent of the order of ties.
    true_positives = len(positive_scores) - np.searchsorted(positive_scores, positive_scores)
    detections = len(boxes.scores) - np.searchsorted(np.sort(boxes.scores), positive_scores)
    precisions = np.maximum.accumulate(true_positives / detections)
    return {"AP50": 100 * float(precisions.sum()) / target_count}


def _contain_threshold(intervals: Intervals, threshold: float) -> np.ndarray:
    return (intervals[0] < threshold) & (threshold <= intervals[1])
