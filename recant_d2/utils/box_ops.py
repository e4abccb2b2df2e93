"""Box geometry on (..., 4) tensors. The leading dimensions of two arguments broadcast."""

import torch
from torch import Tensor


def box_cxcywh_to_xyxy(boxes: Tensor) -> Tensor:
    center, half_size = boxes[..., :2], boxes[..., 2:] / 2
    return torch.cat([center - half_size, center + half_size], dim=-1)


def box_xyxy_to_cxcywh(boxes: Tensor) -> Tensor:
    top_left, bottom_right = boxes[..., :2], boxes[..., 2:]
    return torch.cat([(top_left + bottom_right) / 2, bottom_right - top_left], dim=-1)


def box_area(boxes: Tensor) -> Tensor:
    """The areas of xyxy boxes."""
    return _multiply_sides(boxes[..., 2:] - boxes[..., :2])


def box_intersection_area(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """The intersection areas of xyxy boxes."""
    top_left = torch.maximum(boxes1[..., :2], boxes2[..., :2])
    bottom_right = torch.minimum(boxes1[..., 2:], boxes2[..., 2:])
    return _multiply_sides((bottom_right - top_left).clamp(min=0))


def generalized_box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """The GIoU of xyxy boxes."""
    intersection = box_intersection_area(boxes1, boxes2)
    union = box_area(boxes1) + box_area(boxes2) - intersection
    top_left = torch.minimum(boxes1[..., :2], boxes2[..., :2])
    bottom_right = torch.maximum(boxes1[..., 2:], boxes2[..., 2:])
    hull = _multiply_sides(bottom_right - top_left)
    return intersection / union.clamp(min=1e-9) - (hull - union) / hull.clamp(min=1e-9)


def _multiply_sides(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]
