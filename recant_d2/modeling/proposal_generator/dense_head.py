"""A small anchor-free detection head over a frozen vision transformer's patch features.

It predicts on a grid with two cells for each patch in each direction. Boxes here are xyxy.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import box_area, box_iou, nms

HIDDEN_DIM, FINE_DIM = 96, 48
DILATIONS = (1, 2, 3)
FEATURE_DROPOUT = 0.3
PROBE_SCALE = 0.3
NMS_IOU, VOTING_IOU = 0.5, 0.6
NUM_STATISTICS = 3


class DensePredictions(NamedTuple):
    """The predictions of the M = rows * columns cells, in row-major order."""

    objectness: Tensor  # (M,) logits
    boxes: Tensor  # (M, 4), in cells
    class_logits: Tensor  # (M, num_classes)
    centers: Tensor  # (M, 2), each cell's (x, y)
    grid_size: tuple[int, int]  # (rows, columns)


class DenseHead(nn.Module):
    """Dilated convolutions on the patch features, then upsampling with a branch on the pixels.

    The pixel branch resolves objects and edges within a patch. The class logits include a linear
    probe of the patch features, which learns rare classes from few boxes.

    Args:
        feature_dim: C, the channels of the patch features.
        patch_size: the backbone's, in pixels. It must be even.
        num_classes: the number of class logits.
    """

    def __init__(self, feature_dim: int, patch_size: int, num_classes: int) -> None:
        super().__init__()
        self.projection = nn.Conv2d(feature_dim, HIDDEN_DIM, 1)
        self.blocks = nn.ModuleList(
            _with_pre_activation(nn.Conv2d(HIDDEN_DIM, HIDDEN_DIM, 3, padding=d, dilation=d))
            for d in DILATIONS
        )
        self.upsample = _with_pre_activation(nn.ConvTranspose2d(HIDDEN_DIM, FINE_DIM, 2, 2))
        self.pixel_branch = nn.Sequential(
            nn.Conv2d(3, FINE_DIM, patch_size // 2, patch_size // 2),
            nn.ReLU(),
            nn.Conv2d(FINE_DIM, FINE_DIM, 1),
        )
        self.fine_block = nn.Conv2d(FINE_DIM, FINE_DIM, 3, padding=1)
        self.predictor = nn.Conv2d(FINE_DIM, 5 + num_classes, 1)
        self.probe = nn.Conv2d(feature_dim, num_classes, 1)
        self.predictor.weight.data *= 0.1
        self.predictor.bias = nn.Parameter(torch.tensor([-3.0, 1, 1, 1, 1] + [0] * num_classes))
        self.probe.weight.data.zero_()

    def forward(self, features: Tensor, pixels: Tensor) -> Tensor:
        """
        Args:
            features: (h, w, C), standardized.
            pixels: (3, h * patch_size, w * patch_size), normalized.

        Returns:
            (5 + num_classes, 2h, 2w): the objectness logit, the log distances to the box's four
            edges, and the class logits.
        """
        features = F.dropout2d(features[None].permute(0, 3, 1, 2), FEATURE_DROPOUT, self.training)
        x = self.projection(features)
        for block in self.blocks:
            x = x + block(x)
        x = self.upsample(x) + self.pixel_branch(pixels[None])
        x = self.predictor((x + self.fine_block(x.relu())).relu())
        probe = F.interpolate(PROBE_SCALE * self.probe(features), x.shape[2:], mode="bilinear")
        return torch.cat([x[0, :5], x[0, 5:] + probe[0]])


def parse_output(output: Tensor) -> DensePredictions:
    """Convert the output of `DenseHead`, or the mean of several heads' outputs."""
    rows, columns = output.shape[1:]
    x, y = (torch.arange(size, device=output.device) + 0.5 for size in (columns, rows))
    centers = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).view(-1, 2)
    cells = output.flatten(1).T
    distances = cells[:, 1:5].clamp(max=6).exp()
    boxes = torch.cat([centers - distances[:, :2], centers + distances[:, 2:]], 1)
    return DensePredictions(cells[:, 0], boxes, cells[:, 5:], centers, (rows, columns))


def decode_detections(predictions: DensePredictions, max_count: int) -> tuple[Tensor, ...]:
    """Select the objectness peaks by class-agnostic NMS, and average the cells that agree.

    Returns:
        (n, 4) normalized boxes; (n, num_classes) probabilities that sum to 1; and
        (n, NUM_STATISTICS) inputs of the score: the peak's logit, the box's log size, and the log
        of its total vote.
    """
    rows, columns = predictions.grid_size
    logits, scores = predictions.objectness, predictions.objectness.sigmoid()
    boxes = (predictions.boxes / logits.new_tensor([columns, rows] * 2)).clamp(0, 1)
    is_peak = F.max_pool2d(logits.reshape(1, rows, columns), 3, 1, 1).flatten() == logits
    peaks = is_peak.nonzero()[:, 0]
    peaks = peaks[nms(boxes[peaks], logits[peaks], NMS_IOU)[:max_count]]
    ious = box_iou(boxes[peaks], boxes).nan_to_num()
    votes = (ious > VOTING_IOU) * ious * scores**2
    total_votes = votes.sum(1, keepdim=True).clamp(min=1e-30)
    boxes = votes @ boxes / total_votes
    classes = votes @ predictions.class_logits.softmax(1) / total_votes
    log_sizes = (box_area(boxes) + 1e-6).log() / 2 + 2
    log_votes = total_votes[:, 0].clamp(min=1e-6).log()
    return boxes, classes, torch.stack([logits[peaks], log_sizes, log_votes], 1)


def _with_pre_activation(layer: nn.Module) -> nn.Sequential:
    return nn.Sequential(nn.GroupNorm(1, HIDDEN_DIM), nn.ReLU(), layer)
