"""Converts images to the model's input: (3, H, W) uint8, with a channels-last memory layout."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from .image_io import ImageInput, Size, compute_resized_size, decode_image


def convert_to_tensor(
    image: Image.Image, size: Size | None = None, bgr: bool = False, simd_resize: bool = False
) -> Tensor:
    """Resize an RGB image with an antialiased bilinear filter, and return its tensor.

    Args:
        size: the output's (height, width). The default is the image's.
        bgr: return the channels in BGR order.
        simd_resize: use PyTorch's kernel instead of Pillow's, which would limit a GPU's throughput.
            The two round differently, by up to 2 of 255 levels.
    """
    if size and not simd_resize:
        image = image.resize(size[::-1], Image.Resampling.BILINEAR)
    pixels = np.asarray(image)
    batch = torch.from_numpy((pixels[..., ::-1] if bgr else pixels).copy())[None]
    batch = batch.permute(0, 3, 1, 2)
    if size and batch.shape[2:] != size:
        batch = F.interpolate(batch, size, mode="bilinear", antialias=True)
    return batch[0]


def read_image_tensor(
    source: ImageInput,
    labelled_size: Size | None = None,
    long_side: int | None = None,
    bgr: bool = False,
    simd_resize: bool = False,
) -> tuple[Tensor, Size]:
    """As `read_image`, but return the result of `convert_to_tensor`."""
    image, size = decode_image(source, labelled_size, long_side)
    resized_size = compute_resized_size(size, long_side) if long_side else None
    return convert_to_tensor(image, resized_size, bgr, simd_resize), size
