"""Classifies the errors in one prediction."""

import numpy as np

from .matching import compute_giou, compute_iou, match_greedy

NO_TARGET_FALSE_POSITIVE, MISSED, EXTRA, LOOSE = ERROR_TYPES = (
    "box where there is no target",
    "missed target",
    "extra box",
    "loose box",
)
LOOSE_MIN_IOU = 0.1  # Below this, a box is considered to be on another object.


def classify_errors(boxes: list[list[float]], targets: list[list[float]]) -> list[str]:
    """Return the `ERROR_TYPES` of a prediction. The list is empty if and only if Pr counts it.

    Args:
        boxes: the [x0, y0, x1, y1] boxes at or above the threshold, by decreasing score.
        targets: the ground-truth boxes.
    """
    if not targets or not boxes:
        return [NO_TARGET_FALSE_POSITIVE] if boxes else [MISSED] if targets else []
    predicted, ground_truth = np.array([boxes], np.float32), np.array([sorted(targets)], np.float32)
    [matched_indices] = match_greedy(predicted, ground_truth, compute_giou)
    unmatched_boxes = predicted[:, matched_indices < 0]
    unmatched_targets = np.delete(ground_truth, matched_indices[matched_indices >= 0], axis=1)
    loose_count = 0
    if unmatched_boxes.size and unmatched_targets.size:
        loose_indices = match_greedy(unmatched_boxes, unmatched_targets, compute_iou, LOOSE_MIN_IOU)
        loose_count = int((loose_indices >= 0).sum())
    counts = {
        MISSED: unmatched_targets.shape[1] - loose_count,
        EXTRA: unmatched_boxes.shape[1] - loose_count,
        LOOSE: loose_count,
    }
    return [error_type for error_type, count in counts.items() if count]
