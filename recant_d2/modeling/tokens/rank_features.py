"""Each proposal's rank by position and size, which makes "second from the left" linear."""

import torch
from torch import Tensor

NUM_BINS = 4  # ranks 0, 1, 2, and 3 or more
RANK_FEATURE_DIM = 2 * 8 * NUM_BINS


def compute_rank_features(boxes: Tensor, classes: Tensor, scores: Tensor) -> Tensor:
    """(P, K, RANK_FEATURE_DIM): soft counts of the same-class proposals that precede each one.

    The eight orders are x, y, bottom edge and area, each ascending and descending. Each is counted
    among all proposals of the class, and again among those that are not much smaller.

    Args:
        boxes: (P, K, 4) normalized cxcywh.
        classes: (P, K, num_classes) probabilities that sum to 1.
        scores: (P, K) detection scores.
    """
    x, y, width, height = boxes.unbind(-1)
    log_area = (width * height + 1e-6).log()
    keys = torch.stack([x, y, y + height / 2, log_area / 8], dim=-1)
    differences = keys[:, :, None] - keys[:, None]
    precedes = (torch.cat([differences, -differences], dim=-1) * 200 - 3).sigmoid()
    weights = (classes @ classes.transpose(1, 2)) * (10 * (scores[:, None] - 0.7)).sigmoid()
    comparable = (3 * (log_area[:, None] - log_area[:, :, None] + 1.6)).sigmoid()
    counts = torch.cat(
        [(precedes * w[..., None]).sum(2) for w in (weights, weights * comparable)], -1
    )
    bins = torch.arange(NUM_BINS, device=boxes.device)
    return (1 - (counts.clamp(max=NUM_BINS - 1)[..., None] - bins).abs()).clamp(min=0).flatten(2)
