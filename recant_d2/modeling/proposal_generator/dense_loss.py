"""The loss of `DenseHead`, and the calibration of its scores."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_iou

from ...utils.box_ops import generalized_box_iou
from .dense_head import DensePredictions

SIGMA_SCALE, MIN_SIGMA = 0.45, 0.4  # a heatmap peak's sigma, in cells: SIGMA_SCALE * sqrt(side)
MIN_POSITIVE_HEAT = 0.1  # cells above this are trained to predict the object's box and class
OBJECTNESS_WEIGHT, GIOU_WEIGHT, CLASS_WEIGHT = 4.0, 2.0, 0.5
MATCH_IOU = 0.5
PRIOR_SCORE_WEIGHTS = (2.0, 0.0, 0.0, 0.0)  # for the three statistics, then the bias


class BoxTargets(NamedTuple):
    """One image's labels, as normalized xyxy boxes."""

    boxes: Tensor  # (n, 4)
    labels: Tensor  # (n,) class indices
    ignored_boxes: Tensor  # (m, 4): regions that are neither an object nor background


def compute_dense_loss(predictions: list[DensePredictions], targets: list[BoxTargets]) -> Tensor:
    """The loss of a batch, with one entry for each image in both lists.

    Objectness has a quality focal loss against a Gaussian peak at each box's center. The cells
    under a peak have GIoU and cross-entropy losses, weighted so that every object counts equally.
    """
    terms = [_compute_image_terms(*pair) for pair in zip(predictions, targets, strict=True)]
    objectness_loss, object_loss, total_heat = torch.stack(terms).sum(0)
    object_count = max(1, sum(len(image_targets.boxes) for image_targets in targets))
    return (
        OBJECTNESS_WEIGHT * objectness_loss / total_heat.clamp(min=10) + object_loss / object_count
    )


def _compute_image_terms(predictions: DensePredictions, targets: BoxTargets) -> Tensor:
    """(3,): the summed objectness loss, the summed box and class losses, and the heatmap's sum."""
    logits, centers = predictions.objectness, predictions.centers[:, None]
    scale = logits.new_tensor(predictions.grid_size[::-1] * 2)
    boxes = targets.boxes * scale
    heatmap, object_loss = torch.zeros_like(logits), logits.new_zeros(())
    if len(boxes):
        sigmas = (SIGMA_SCALE * (boxes[:, 2:] - boxes[:, :2]).sqrt()).clamp(min=MIN_SIGMA)
        exponents = -(((centers - (boxes[:, :2] + boxes[:, 2:]) / 2) / sigmas) ** 2).sum(-1) / 2
        heatmap, assigned = (exponents - exponents.amax(0)).clamp(min=-20).exp().max(1)
        positive = (heatmap > MIN_POSITIVE_HEAT).nonzero()[:, 0]
        assigned, weights = assigned[positive], heatmap[positive]
        weights = weights / weights.new_zeros(len(boxes)).index_add(0, assigned, weights)[assigned]
        giou = generalized_box_iou(predictions.boxes[positive], boxes[assigned])
        class_loss = F.cross_entropy(
            predictions.class_logits[positive],
            targets.labels[assigned],
            reduction="none",
            label_smoothing=0.01,
        )
        object_loss = weights @ (GIOU_WEIGHT * (1 - giou) + CLASS_WEIGHT * class_loss)
    is_ignored = _is_inside_any(predictions.centers, targets.ignored_boxes * scale)
    focal = F.binary_cross_entropy_with_logits(logits, heatmap, reduction="none")
    focal = (
        focal * (logits.sigmoid() - heatmap) ** 2 * (~is_ignored | (heatmap > MIN_POSITIVE_HEAT))
    )
    return torch.stack([focal.sum(), object_loss, heatmap.sum()])


def label_detections(boxes: Tensor, targets: BoxTargets) -> tuple[Tensor, Tensor]:
    """For (n, 4) `boxes` in descending order of score: which are true positives, and which count.

    A target matches only the first box that overlaps it enough. A false positive in an ignored
    region does not count.
    """
    overlaps = box_iou(boxes, targets.boxes) >= MATCH_IOU
    is_positive = (overlaps & (overlaps.cumsum(0) == 1)).any(1)
    is_ignored = _is_inside_any((boxes[:, :2] + boxes[:, 2:]) / 2, targets.ignored_boxes)
    return is_positive, is_positive | ~is_ignored


def fit_score_weights(statistics: Tensor, is_positive: Tensor) -> Tensor:
    """Fit a logistic regression with a Gaussian prior, which keeps it finite on few boxes.

    Args:
        statistics: (n, NUM_STATISTICS), from `decode_detections`.
        is_positive: (n,), from `label_detections`.

    Returns:
        (NUM_STATISTICS + 1,) weights, of which the last is the bias.
    """
    prior = statistics.new_tensor(PRIOR_SCORE_WEIGHTS)
    weights = prior.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([weights], max_iter=100, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        logits = statistics @ weights[:-1] + weights[-1]
        loss = F.binary_cross_entropy_with_logits(logits, is_positive.float(), reduction="sum")
        loss = (loss + (weights - prior).square().sum()) / max(1, len(logits))
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return weights.detach()


def _is_inside_any(points: Tensor, boxes: Tensor) -> Tensor:
    """(n,): whether each of (n, 2) `points` lies in one of (m, 4) `boxes`."""
    return ((points[:, None] >= boxes[:, :2]) & (points[:, None] <= boxes[:, 2:])).all(-1).any(-1)
