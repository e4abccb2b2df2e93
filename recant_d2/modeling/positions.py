"""Position embeddings. Boxes are (cx, cy, w, h), normalized by the image size."""

import math

import torch
from torch import Tensor, nn

from ..utils.box_ops import box_area, box_cxcywh_to_xyxy, box_intersection_area
from .transformer import MLP


def cell_boxes(rows: int, columns: int, device: torch.device) -> Tensor:
    """(rows * columns, 4): the box of each cell of a grid, in row-major order."""
    y = (torch.arange(rows, device=device) + 0.5) / rows
    x = (torch.arange(columns, device=device) + 0.5) / columns
    centers = torch.stack(torch.meshgrid(y, x, indexing="ij")[::-1], dim=-1).flatten(0, 1)
    return torch.cat([centers, 2 * centers[:1].expand_as(centers)], dim=-1)


def compute_grid_boxes(grid: Tensor, grid_sizes: Tensor | None = None) -> Tensor:
    """(P, rows * columns, 4): `cell_boxes` for each image. A padding cell's box is all zeros.

    Args:
        grid: (P, rows, columns, C) features.
        grid_sizes: (P, 2), each image's unpadded rows and columns. None means no padding.
    """
    rows, columns = grid.shape[1], grid.shape[2]
    if grid_sizes is None:
        return cell_boxes(rows, columns, grid.device).expand(grid.shape[0], -1, -1)
    y, x = torch.arange(rows, device=grid.device), torch.arange(columns, device=grid.device)
    indices = torch.stack(torch.meshgrid(y, x, indexing="ij")[::-1], dim=-1).flatten(0, 1)
    sizes = grid_sizes.flip(1)[:, None]
    centers = (indices + 0.5) / sizes
    boxes = torch.cat([centers, (1 / sizes).expand_as(centers)], dim=-1)
    return boxes * (indices < sizes).all(-1, keepdim=True)


def compute_sine_positions(grid_boxes: Tensor, hidden_dim: int) -> Tensor:
    """(..., hidden_dim): DETR's sine embedding of each box's bottom right corner, y first."""
    corners = box_cxcywh_to_xyxy(grid_boxes)[..., 2:].flip(-1)
    num_periods = hidden_dim // 4
    periods = 10_000 ** (torch.arange(num_periods, device=grid_boxes.device) / num_periods)
    angles = 2 * math.pi * corners[..., None] / periods
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-3)


class BoxEmbedding(nn.Module):
    """Embeds (..., 4) boxes as (..., width), from Fourier features of their cxcywh and xyxy."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = MLP(8 * 7, width, width)

    def forward(self, boxes: Tensor) -> Tensor:
        values = 2 * torch.cat([boxes, box_cxcywh_to_xyxy(boxes)], dim=-1) - 1
        angles = math.pi * torch.cat([values, 2 * values, 4 * values], dim=-1)
        return self.mlp(torch.cat([2 * values, angles.sin(), angles.cos()], dim=-1))


class GeometryBias(nn.Module):
    """An attention bias from the offset, area ratio and overlap of each pair of boxes.

    With it, a head can attend to the boxes on one side, or to duplicates, early in training.
    """

    def __init__(self, num_heads: int) -> None:
        super().__init__()
        self.mlp = MLP(12, 16, num_heads)

    def forward(self, boxes: Tensor) -> Tensor:
        """(B, N, 4) to (B, num_heads, N, N)."""
        offset = boxes[:, None, :, :2] - boxes[:, :, None, :2]
        xyxy = box_cxcywh_to_xyxy(boxes)
        intersection = box_intersection_area(xyxy[:, :, None], xyxy[:, None])
        area = box_area(xyxy) + 1e-6
        query_area, key_area = area[:, :, None], area[:, None]
        log_ratio = (key_area / query_area).log()
        scalars = [
            log_ratio / 2,
            (4 * log_ratio).tanh(),
            2 * intersection / (query_area + key_area - intersection),
            intersection / query_area,
            intersection / key_area,
            3 * offset.norm(dim=-1),
        ]
        features = [2 * offset, 3 * offset.abs(), (30 * offset).tanh(), torch.stack(scalars, -1)]
        return 4 * self.mlp(torch.cat(features, dim=-1)).permute(0, 3, 1, 2)
