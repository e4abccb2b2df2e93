"""Hungarian matching of tokens to targets: step 1 of the paper's appendix B."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..utils.box_ops import box_cxcywh_to_xyxy, generalized_box_iou
from .structures import HeadOutput

INVALID_COST = 1e6  # of a padding token


class Targets(NamedTuple):
    boxes: Tensor  # (B, M, 4) normalized cxcywh, padded to the batch's maximum target count
    counts: list[int]


class Match(NamedTuple):
    """The indices of each matched pair, on the CPU."""

    layer: Tensor
    sample: Tensor
    token: Tensor
    target: Tensor


def compute_box_losses(boxes: Tensor, target_boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The L1 distance and 1 - GIoU of cxcywh boxes, whose leading dimensions broadcast."""
    giou = generalized_box_iou(box_cxcywh_to_xyxy(boxes), box_cxcywh_to_xyxy(target_boxes))
    return (boxes - target_boxes).abs().sum(-1), 1 - giou


@dataclass
class HungarianMatcher:
    """Finds the minimum-cost assignment. The fields are the weights of the cost's terms."""

    validity: float = 1.0
    l1: float = 5.0
    giou: float = 2.0

    @torch.no_grad()
    def __call__(self, stages: list[HeadOutput], targets: Targets) -> list[Match]:
        """Match each layer of each stage separately, with one device synchronization."""
        costs = [self.compute_cost(predictions, targets) for predictions in stages]
        flat_costs = torch.cat([cost.flatten() for cost in costs]).cpu()
        chunks = flat_costs.split([cost.numel() for cost in costs])
        return [
            _solve_assignments(chunk.view(cost.shape).numpy(), targets.counts)
            for chunk, cost in zip(chunks, costs, strict=True)
        ]

    def compute_cost(self, predictions: HeadOutput, targets: Targets) -> Tensor:
        """(S, B, N, M)."""
        l1, giou = compute_box_losses(predictions.pred_boxes[:, :, :, None], targets.boxes[:, None])
        validity = predictions.pred_logits.sigmoid()[..., None]
        cost = self.l1 * l1 + self.giou * giou - self.validity * validity
        cost = cost.nan_to_num(INVALID_COST / 2, INVALID_COST / 2, INVALID_COST / 2)
        return cost.masked_fill(~predictions.attention_mask[..., None], INVALID_COST)


def _solve_assignments(costs: np.ndarray, target_counts: list[int]) -> Match:
    from scipy.optimize import linear_sum_assignment  # 0.2 s, which inference need not spend

    counts = np.array(target_counts)
    tokens = np.full((*costs.shape[:2], costs.shape[3]), -1)  # each target's token
    if (is_single := counts == 1).any():
        tokens[:, is_single, 0] = costs[..., 0].argmin(-1)[:, is_single]
    for sample in np.flatnonzero(counts > 1).tolist():
        for layer, cost in enumerate(costs[:, sample, :, : target_counts[sample]]):
            token_indices, target_indices = linear_sum_assignment(cost)
            tokens[layer, sample, target_indices] = token_indices
    layers, samples, targets = np.nonzero(tokens >= 0)
    pairs = np.stack([layers, samples, tokens[layers, samples, targets], targets])
    return Match(*torch.from_numpy(pairs[:, costs[tuple(pairs)] < INVALID_COST]))
