"""Padding of the network's inputs to a few fixed shapes, so that each is compiled once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .batching import get_spatial_dims
from .padding import SIZE_DIVISIBILITY

INFERENCE_EXPRESSION_COUNTS = (1, 4, 16, 64, 256)
INFERENCE_IMAGE_COUNTS = (1, 4, 16, 32)
SHRUNK_SCALE = 0.88  # holds the paper's four smallest scales, 608 to 704 of 800 pixels
GRID_STEP = 5  # precomputed visual grids are padded to a square with a multiple of this side
TOKEN_INPUTS = ("input_ids", "attention_mask", "text_states")


@dataclass(frozen=True)
class ShapeBuckets:
    """Selects each batch's padded shape from that batch alone, which keeps resuming exact.

    For one training batch size there are at most 12 shapes. Images are landscape, portrait or
    square, at full scale for each of three image counts, and also shrunk for the lowest count.

    Args:
        long_side: RECANT.DATA.LONG_SIDE.
        mean_group_size: the mean number of consecutive training samples that share an image.
    """

    long_side: int = 800
    mean_group_size: float = 3.5

    def select_shape(
        self, expression_count: int, image_count: int, size: Sequence[int], training: bool
    ) -> tuple[int, int, tuple[int, int]]:
        """Return the padded expression count, image count and (height, width)."""
        scales = [1.0]
        if training:
            expression_count = _round_up(expression_count, 8)
            mean = 1 + (expression_count - 1) / self.mean_group_size  # of a batch's image count
            counts = [min(round(mean + k * mean**0.5), expression_count) for k in (0.45, 1.5)]
            image_count = _select_count(image_count, (*counts, expression_count))
            scales = [SHRUNK_SCALE, 1.0] if image_count == counts[0] else scales
        else:
            expression_count = _select_count(expression_count, INFERENCE_EXPRESSION_COUNTS)
            image_count = _select_count(image_count, INFERENCE_IMAGE_COUNTS)
        candidates = []
        for scale in scales:
            long, short = (
                _round_up(round(scale * fraction * self.long_side), SIZE_DIVISIBILITY)
                for fraction in (1, 0.75)
            )
            candidates += [(short, long), (long, short), (long, long)]
        fitting = [(h, w) for h, w in candidates if h >= size[0] and w >= size[1]]
        oversized = (_round_up(size[0], 128), _round_up(size[1], 128))
        return expression_count, image_count, min(fitting, key=math.prod, default=oversized)

    def pad_inputs(
        self, tensors: dict[str, Tensor], max_tokens: int = 0, training: bool = False
    ) -> dict[str, Tensor]:
        """Pad the arguments of `forward_tensors`, or those of `encode_images`.

        Added expressions and images repeat the first. Added tokens and pixels are masked.
        """
        per_expression = {*TOKEN_INPUTS, "image_indices", "phrase_embeddings"}
        image_name = next(name for name in tensors if name not in per_expression)
        size = tuple(tensors["images"].shape[2:]) if "images" in tensors else (0, 0)
        expression_count, image_count, padded_size = self.select_shape(
            len(tensors.get("image_indices", ())), len(tensors[image_name]), size, training
        )
        tensors, padded = dict(tensors), {}
        if "images" in tensors:
            images = tensors.pop("images")
            _add_size(tensors, "image_sizes", images, size)
            pixels = _pad_tensor(images.permute(0, 2, 3, 1), [image_count, *padded_size, 3])
            padded["images"] = pixels.permute(0, 3, 1, 2)
        shapes = _select_grid_shapes(tensors)
        for name, tensor in tensors.items():
            count = expression_count if name in per_expression else image_count
            shape = [count, *shapes.get(name, tensor.shape[1:])]
            if name in TOKEN_INPUTS:
                shape[1] = max_tokens
            elif name == "phrase_embeddings":
                shape[1] = _round_up(shape[1], 4)
            padded[name] = _pad_tensor(tensor, shape)
        return dict(sorted(padded.items()))


def trim_outputs(outputs: dict[str, Tensor], expression_count: int) -> dict[str, Tensor]:
    """Remove the expressions that `pad_inputs` added from the result of `forward_tensors`."""
    if len(outputs["scores"]) == expression_count:
        return outputs
    trimmed = dict(outputs)
    for name, tensor in outputs.items():
        if name in ("pred_boxes", "pred_logits", "selection_boxes", "selection_logits"):
            trimmed[name] = tensor[:, :expression_count]
        elif not name.startswith(("visual", "lateral")):
            trimmed[name] = tensor[:expression_count]
    return trimmed


def _select_grid_shapes(tensors: dict[str, Tensor]) -> dict[str, list[int]]:
    """Return each spatial feature's padded shape for one image, and add its size to `tensors`."""
    shapes: dict[str, list[int]] = {}
    if "visual" not in tensors:
        return shapes
    side = max(tensors["visual"].shape[1:3])
    for name, tensor in list(tensors.items()):
        if not name.endswith("_size") and (dims := get_spatial_dims(name)):
            shapes[name] = shape = list(tensor.shape[1:])
            size = [shape[dim] for dim in dims]
            _add_size(tensors, f"{name}_size", tensor, size)
            stride_ratio = 2 ** math.ceil(math.log2(max(size) / side))
            shape[dims[0]] = shape[dims[1]] = _round_up(side, GRID_STEP) * stride_ratio
    return shapes


def _add_size(tensors: dict[str, Tensor], name: str, batch: Tensor, size: Sequence[int]) -> None:
    if name not in tensors:
        columns = [torch.full((len(batch),), side, device=batch.device) for side in size]
        tensors[name] = torch.stack(columns, dim=1)


def _pad_tensor(tensor: Tensor, shape: list[int]) -> Tensor:
    """A new tensor even if `shape` is unchanged, since compiled code also depends on strides."""
    padded, region = tensor.new_zeros(shape), tuple(map(slice, tensor.shape))
    padded[region] = tensor
    padded[(slice(len(tensor), None), *region[1:])] = tensor[:1]
    return padded


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def _select_count(count: int, buckets: tuple[int, ...]) -> int:
    return next((bucket for bucket in buckets if bucket >= count), _round_up(count, buckets[-1]))
