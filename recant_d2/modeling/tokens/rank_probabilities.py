"""The probability of each rank, for a detector whose proposals are uncertain.

"The leftmost cell" is the proposal that is an object while none further left is. An expression
also names a rank only if no other object is within a margin of the target, which excludes many
uncertain proposals.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

NUM_RANKS = 4
MARGINS = (0.015, 0.07)  # as a fraction of the image's side; 0.07 is also an area ratio of 1.5
SHARPNESS = 150
SCORE_LOGIT_OFFSET = 1.0  # a score's logit minus this is the logit of being an object
RANK_PROBABILITY_DIM = 2 * 6 * len(MARGINS) * NUM_RANKS


def compute_rank_probabilities(boxes: Tensor, classes: Tensor) -> Tensor:
    """(P, K, RANK_PROBABILITY_DIM), if each proposal is an object independently of the others.

    The event is that a proposal is an object, exactly `rank` objects of its class precede it, and
    none lies within a margin of it. The orders are x, y and area, ascending and descending. The
    first half holds the event's scaled log probability, and the second half twice its probability
    given that the event holds for some proposal of the class.

    Args:
        boxes: (P, K, 4) normalized cxcywh.
        classes: (P, K, num_classes) scores, which are 0 on padding.
    """
    x, y, width, height = boxes.unbind(-1)
    keys = torch.stack([x, y, (width * height + 1e-6).log() / 6], dim=1)
    keys = torch.cat([keys, -keys], dim=1)
    # (P, 6, 1, K, K): the key of proposal i minus that of proposal j
    differences = (keys[..., None] - keys[:, :, None])[:, :, None]
    margins = torch.stack([boxes.new_full((1, 1), margin) for margin in MARGINS])
    precedes = (SHARPNESS * (differences - margins)).sigmoid()
    follows = (SHARPNESS * (-differences - margins)).sigmoid()

    scores = classes.amax(-1).clamp(1e-6, 0.999)
    objectness = (scores.logit() - SCORE_LOGIT_OFFSET).sigmoid()
    distributions = F.normalize(classes, p=1, dim=-1)
    same_class = (distributions @ distributions.transpose(1, 2)).float().clamp(max=1)
    off_diagonal = 1 - torch.eye(x.shape[1], device=x.device)
    pair_weights = (same_class * objectness[:, None] * off_diagonal)[:, None, None]
    absent_or_follows = 1 - pair_weights * (1 - follows)
    odds = pair_weights * precedes / absent_or_follows

    # The sum of the products of `rank` odds is an elementary symmetric polynomial.
    partial_sums, sums = torch.ones_like(odds), [torch.ones_like(odds[..., 0])]
    for _ in range(NUM_RANKS - 1):
        partial_sums = (odds * partial_sums).cumsum(-1)
        sums.append(partial_sums[..., -1])
        partial_sums = F.pad(partial_sums[..., :-1], (1, 0))
    log_rank_zero = absent_or_follows.log().sum(-1)[:, None]
    log_probabilities = (torch.stack(sums, 1) + 1e-20).log() + log_rank_zero
    log_probabilities = (
        log_probabilities.flatten(1, 3).transpose(1, 2) + objectness.log()[..., None]
    )
    probabilities = log_probabilities.exp()
    posteriors = probabilities / (same_class @ probabilities + probabilities / 10 + 1e-4)
    return torch.cat([log_probabilities.clamp(min=-8) / 4 + 1, 2 * posteriors], dim=-1)
