"""Color histograms of boxes. Expressions often name colors, which detectors learn to ignore."""

import torch
import torch.nn.functional as F
from torch import Tensor

NUM_LEVELS = 4  # of each of red, green and blue
COLOR_DIM = 2 * NUM_LEVELS**3
GRID_SIZE = 12  # sample points along each side of a box


def compute_color_histograms(
    images: Tensor, boxes: Tensor, image_sizes: Tensor | None = None
) -> Tensor:
    """(P, K, COLOR_DIM): soft histograms of the center of each box's upper and lower half.

    Args:
        images: (P, 3, H, W) RGB, from 0 to 255.
        boxes: (P, K, 4) normalized cxcywh.
        image_sizes: (P, 2), the unpadded sizes of padded `images`.
    """
    steps = torch.linspace(-0.3, 0.3, GRID_SIZE, device=boxes.device)
    offsets = torch.stack(torch.meshgrid(steps, steps, indexing="ij")[::-1], -1).flatten(0, 1)
    points = boxes[:, :, None, :2] + offsets * boxes[:, :, None, 2:]
    if image_sizes is not None:
        sizes = image_sizes.flip(1)[:, None, None]
        x, y = torch.minimum(points * sizes, sizes - 0.5).unbind(-1)
        points = torch.stack([x / images.shape[3], y / images.shape[2]], dim=-1)
    pixels = F.grid_sample(images.float(), 2 * points - 1, "bilinear", "border", False)
    levels = torch.arange(NUM_LEVELS, device=boxes.device)
    weights = (1 - (pixels[..., None] * (NUM_LEVELS - 1) / 255 - levels).abs()).clamp(min=0)
    red, green, blue = weights.unbind(1)
    bins = red[..., :, None, None] * green[..., None, :, None] * blue[..., None, None, :]
    halves = bins.reshape(boxes.shape[0], boxes.shape[1], 2, GRID_SIZE**2 // 2, NUM_LEVELS**3)
    return halves.mean(3).flatten(2).sqrt()
