"""The base class of the proposal generators that run a complete detector on the image."""

from collections.abc import Sequence
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import box_iou, nms

from ...errors import RecantError
from ...utils.box_ops import box_xyxy_to_cxcywh
from ..structures import Features

ProposalSpec = dict[str, str]  # all of a generator but its weights; "type" selects the class

DUPLICATE_IOU = 0.85  # detections that overlap this much are one object with several classes
CLASS_FEATURE_SCALE = 8.0  # gives one-hot "objects" about the weight of the other token inputs
PLACEHOLDER_PREFIX = "LABEL_"  # transformers' name for a class that has none


class ProposalGenerator(nn.Module):
    """Converts a detector's varying number of boxes to `num_proposals` padded proposals.

    Args:
        class_names: in class index order.
        num_proposals: K, the number of proposals for each image.

    Attributes:
        confident_score: the score from which `recant generate` uses a detection as a target.
    """

    spec_type: ClassVar[str]
    confident_score = 0.5

    def __init__(self, class_names: Sequence[str], num_proposals: int) -> None:
        super().__init__()
        self.class_names, self.feature_dim = list(class_names), len(class_names)
        self.num_proposals = num_proposals

    def detect(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """
        Args:
            image: (3, H, W) RGB of any size, from 0 to 255.

        Returns:
            (n, 4) normalized xyxy boxes and their (n, num_classes) scores, in any order.
        """
        raise NotImplementedError

    def get_spec(self) -> ProposalSpec:
        """Return what `from_spec` needs to rebuild this generator without reading a file."""
        raise NotImplementedError

    @classmethod
    def from_spec(cls, spec: ProposalSpec, num_proposals: int) -> "ProposalGenerator":
        """Build the generator with uninitialized weights, which the caller must load."""
        raise NotImplementedError

    def extra_repr(self) -> str:
        """Part of the feature cache's key, so it includes the preprocessing."""
        return f"num_proposals={self.num_proposals}"

    def forward(self, images: Tensor) -> Features:
        """
        Args:
            images: (P, 3, H, W) RGB, from 0 to 255.

        Returns:
            In descending order of score: "boxes" (P, K, 4); "classes" (P, K, num_classes);
            "objects", the top class as a one-hot; "proposal_mask" (P, K), False on padding.
        """
        padded = [self._select_proposals(*self.detect(image)) for image in images]
        boxes, classes, mask = (torch.stack(values) for values in zip(*padded, strict=True))
        objects = CLASS_FEATURE_SCALE * F.one_hot(classes.argmax(-1), self.feature_dim).float()
        return {"objects": objects, "boxes": boxes, "classes": classes, "proposal_mask": mask}

    def _select_proposals(self, boxes: Tensor, classes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        boxes = boxes.float().clamp(0, 1)
        has_area = (boxes[:, 2:] > boxes[:, :2]).all(1)
        boxes, classes = boxes[has_area], classes[has_area].float()
        order = classes.amax(1).argsort(descending=True, stable=True)[: self.num_proposals]
        padding = (0, 0, 0, self.num_proposals - len(order))
        return (
            F.pad(box_xyxy_to_cxcywh(boxes[order]), padding, value=0.5),
            F.pad(classes[order], padding),
            torch.arange(self.num_proposals, device=boxes.device) < len(order),
        )


def merge_detections(
    boxes: Tensor, scores: Tensor, labels: Tensor, num_classes: int
) -> tuple[Tensor, Tensor]:
    """Merge the detections of one object under several classes, which would be duplicate tokens.

    Args:
        boxes, scores, labels: (n, 4) xyxy, (n,) and (n,).

    Returns:
        The (m, 4) boxes that remain, and each class's highest score on them, (m, num_classes).
    """
    kept = boxes[nms(boxes, scores, DUPLICATE_IOU)]
    member_scores = (box_iou(kept, boxes) > DUPLICATE_IOU) * scores
    classes = scores.new_zeros(len(kept), num_classes)
    return kept, classes.scatter_reduce(1, labels.expand(len(kept), -1), member_scores, "amax")


def select_class_names(
    requested: Sequence[str], known: Sequence[str], num_classes: int, source: str
) -> list[str]:
    """Return the `requested` names, else the `known` names of `source`, else placeholders."""
    if requested and len(requested) != num_classes:
        raise RecantError(
            f"{len(requested)} class names were given (RECANT.PROPOSALS.CLASS_NAMES or "
            f"--detector-classes), but {source} has {num_classes} classes. Give one for each."
        )
    if not requested and len(known) != num_classes:
        return [f"{PLACEHOLDER_PREFIX}{index}" for index in range(num_classes)]
    return [str(name) for name in requested or known]
