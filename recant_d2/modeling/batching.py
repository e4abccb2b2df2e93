"""Conversion between per-image tensors and padded batches."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..utils.devices import copy_to_device
from .padding import SIZE_DIVISIBILITY
from .structures import Features, Sample


def deduplicate_images(batched_inputs: list[Sample]) -> tuple[list[Any], list[int]]:
    """The distinct "features" or "image" objects of the samples, and each sample's index."""
    sources = [sample.get("features") or sample["image"] for sample in batched_inputs]
    distinct = {id(source): source for source in sources}
    indices = {key: index for index, key in enumerate(distinct)}
    return list(distinct.values()), [indices[id(source)] for source in sources]


def batch_images(images: list[Tensor], device: torch.device) -> dict[str, Tensor]:
    """Copy each image to `device` once, and stack them there.

    Args:
        images: each (3, h, w).

    Returns:
        "images", (P, 3, H, W) in channels-last memory format; and, only if the sizes differ,
        "image_sizes", (P, 2).
    """
    sizes = [tuple(image.shape[1:]) for image in images]
    pixels = [copy_to_device(image.permute(1, 2, 0), device) for image in images]
    if len(set(sizes)) == 1:
        return {"images": torch.stack(pixels).permute(0, 3, 1, 2)}
    height, width = (
        -(-max(sides) // SIZE_DIVISIBILITY) * SIZE_DIVISIBILITY
        for sides in zip(*sizes, strict=True)
    )
    return {
        "images": stack_padded(pixels, (height, width, 3)).permute(0, 3, 1, 2),
        "image_sizes": copy_to_device(torch.tensor(sizes), device),
    }


def stack_padded(values: list[Tensor], shape: Sequence[int]) -> Tensor:
    """Zero-pad each of `values` to `shape`, at the end of each dimension, and stack them."""
    padded = []
    for value in values:
        gaps = [target - size for target, size in zip(shape, value.shape, strict=True)]
        padding = [side for gap in reversed(gaps) for side in (0, gap)]
        padded.append(F.pad(value, padding) if any(gaps) else value)
    return torch.stack(padded)


def get_spatial_dims(name: str) -> tuple[int, ...]:
    """The dimensions of one image's feature `name` that depend on the image size."""
    if name == "visual":
        return 0, 1
    return (1, 2) if name == "attention" or name.startswith("lateral") else ()


def batch_features(per_image: list[Features], device: torch.device) -> Features:
    """Stack each feature. One whose size varies is zero-padded, and gets a (P, 2) "NAME_size"."""
    batch = {}
    for name in per_image[0]:
        values = [features[name] for features in per_image]
        if all(value.shape == values[0].shape for value in values[1:]):
            batch[name] = torch.stack(values)
            continue
        shapes = torch.tensor([value.shape for value in values])
        batch[name] = stack_padded(values, shapes.amax(0).tolist())
        batch[f"{name}_size"] = shapes[:, get_spatial_dims(name)]
    return {name: copy_to_device(value, device) for name, value in batch.items()}


def unbatch_features(batch: Features) -> list[Features]:
    """The inverse of `batch_features`. The results are views of `batch`."""
    columns = {}
    for name, values in batch.items():
        if name.endswith("_size"):
            continue
        columns[name] = list(values.unbind())
        if f"{name}_size" in batch:
            row_dim, column_dim = get_spatial_dims(name)
            sizes = batch[f"{name}_size"].tolist()
            columns[name] = [
                value.narrow(row_dim, 0, rows).narrow(column_dim, 0, width)
                for value, (rows, width) in zip(columns[name], sizes, strict=True)
            ]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
