"""The losses: equations 2 to 5 of the paper, and the optional ranking and count losses.

Each is a sum over one expression's tokens, averaged over expressions. The loss of a batch is
therefore independent of its division into processes and micro-batches.
"""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.structures import Instances
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..utils.box_ops import box_xyxy_to_cxcywh
from ..utils.devices import copy_to_device
from .mask_losses import compute_mask_losses
from .masks import MaskLogits
from .matcher import HungarianMatcher, Match, Targets, compute_box_losses
from .structures import PADDING_LOGIT, HeadOutput

Losses = dict[str, Tensor]


class SetCriterion:
    @configurable
    def __init__(
        self,
        *,
        matcher: HungarianMatcher,
        focal: float = 1.0,
        dice: float = 1.0,
        selection: float = 1.0,
        ranking: float = 0.0,
        count: float = 1.0,
    ) -> None:
        """
        Args:
            matcher: its weights also weight the validity and box losses.
            focal, dice, selection, ranking, count: the weights of the other losses.
        """
        self.matcher, self.focal, self.dice = matcher, focal, dice
        self.selection, self.ranking, self.count = selection, ranking, count

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        loss = cfg.RECANT.LOSS
        return {
            "matcher": HungarianMatcher(loss.VALIDITY, loss.L1, loss.GIOU),
            "focal": loss.FOCAL,
            "dice": loss.DICE,
            "selection": loss.SELECTION,
            "ranking": loss.RANKING,
            "count": loss.COUNT,
        }

    def __call__(
        self, predictions: HeadOutput, selection: HeadOutput | None, gt_instances: list[Instances]
    ) -> tuple[Losses, Match]:
        """The losses of the box and validity heads, and the last layer's matching."""
        targets = _build_targets(gt_instances, predictions.pred_boxes.device)
        matches = self.matcher([predictions, selection] if selection else [predictions], targets)
        losses = self._compute_matched_losses(predictions, targets, matches[0])
        if selection:
            terms = self._compute_matched_losses(selection, targets, matches[1]).values()
            losses["loss_selection"] = self.selection * torch.stack(list(terms)).sum()
        is_last_layer = matches[0].layer == len(predictions.pred_boxes) - 1
        return losses, Match(*(field[is_last_layer] for field in matches[0]))

    def compute_count_loss(self, count_logits: Tensor, gt_instances: list[Instances]) -> Tensor:
        """The negative log-likelihood of the target counts, under `CountHead`'s (B, N) logits."""
        counts = torch.tensor([len(instances) for instances in gt_instances])
        counts = copy_to_device(counts, count_logits.device)[:, None]
        ranks = torch.arange(count_logits.shape[1], device=count_logits.device)
        loss = F.binary_cross_entropy_with_logits(
            count_logits, (ranks < counts).float(), (ranks <= counts).float(), reduction="sum"
        )
        return self.count * loss / len(gt_instances)

    def compute_mask_losses(
        self, masks: MaskLogits, match: Match, gt_instances: list[Instances]
    ) -> Losses:
        """The focal and dice losses of the masks of one or more matched tokens."""
        focal, dice = compute_mask_losses(masks, match, gt_instances)
        losses = {"loss_focal": self.focal * focal, "loss_dice": self.dice * dice}
        return {name: loss / len(gt_instances) for name, loss in losses.items()}

    def _compute_matched_losses(
        self, predictions: HeadOutput, targets: Targets, match: Match
    ) -> Losses:
        boxes, logits, _ = predictions
        layer, sample, token, target = copy_to_device(torch.stack(match), boxes.device)
        labels = torch.zeros_like(logits).index_put_((layer, sample, token), logits.new_ones(()))
        # On the difference of the head's two logits, this equals their cross-entropy.
        validity = F.binary_cross_entropy_with_logits(logits, labels, reduction="sum")
        l1, giou = compute_box_losses(boxes[layer, sample, token], targets.boxes[sample, target])
        losses = {
            "loss_validity": self.matcher.validity * validity,
            "loss_l1": self.matcher.l1 * l1.sum(),
            "loss_giou": self.matcher.giou * giou.sum(),
        }
        if self.ranking:
            # The cross-entropy of each matched token against the unmatched ones.
            unmatched = logits.masked_fill(labels > 0, PADDING_LOGIT).logsumexp(-1, keepdim=True)
            terms = (F.softplus(unmatched - logits) * labels).sum(-1) / labels.sum(-1).clamp(min=1)
            losses["loss_ranking"] = self.ranking * terms.sum()
        return {name: loss / len(targets.counts) for name, loss in losses.items()}


def _build_targets(gt_instances: list[Instances], device: torch.device) -> Targets:
    boxes = [instances.gt_boxes.tensor for instances in gt_instances]
    padded = pad_sequence(boxes, batch_first=True)
    sizes = torch.tensor([instances.image_size[::-1] * 2 for instances in gt_instances])
    normalized = box_xyxy_to_cxcywh(padded / copy_to_device(sizes, padded.device)[:, None])
    normalized = copy_to_device(normalized, device)
    return Targets(normalized, [len(sample_boxes) for sample_boxes in boxes])
