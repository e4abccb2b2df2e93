"""Training noise on the proposals.

Cached proposals are the same in every epoch. On a few hundred images, the fusion encoder would
recognize each proposal by its exact box, score and colors, and memorize whether it is a target.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

CENTER_STD, LOG_SIZE_STD, LOGIT_STD, COLOR_STD = 0.04, 0.25, 0.6, 0.1


def perturb_proposals(
    boxes: Tensor, classes: Tensor, colors: Tensor, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the arguments with Gaussian noise, whose standard deviations `scale` multiplies.

    Args:
        boxes: (P, K, 4) normalized cxcywh.
        classes: (P, K, num_classes) scores. Rows of zeros stay so.
        colors: (P, K, COLOR_DIM).
    """

    def sample_noise(values: Tensor, std: float) -> Tensor:
        return scale * std * torch.randn_like(values)

    centers, sizes = boxes.chunk(2, dim=-1)
    centers = centers + sample_noise(centers, CENTER_STD)
    sizes = sizes * sample_noise(sizes, LOG_SIZE_STD).exp()
    scores = classes.amax(-1, keepdim=True)
    scores = (scores.logit(1e-5) + sample_noise(scores, LOGIT_STD)).sigmoid()
    classes = classes * sample_noise(classes, LOGIT_STD).exp()
    classes = scores * F.normalize(classes, p=torch.inf, dim=-1)
    return torch.cat([centers, sizes], dim=-1), classes, colors + sample_noise(colors, COLOR_STD)
