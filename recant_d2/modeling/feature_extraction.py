"""Runs a model's image encoders ahead of its fusion, once for each distinct image."""

from collections import defaultdict
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .batching import batch_images, deduplicate_images, unbatch_features
from .compilation import run_compiled
from .postprocessing import get_output_size
from .structures import Features, Sample

if TYPE_CHECKING:
    from .recantformer import RECANTFormer

INFERENCE_CHUNK_SIZE = {"cpu": 64, "cuda": 512}  # expressions in one fusion pass


def extract_features(model: "RECANTFormer", images: list[Tensor]) -> list[Features]:
    """Encode (3, h, w) images in groups: by orientation where they can be padded, else by size."""
    vision = model.vision
    can_pad = vision.supports_padding and model.device.type != "cpu"
    is_compilable = vision.supports_padding and vision.traceable and not model.regions
    groups = defaultdict(list)
    for index, image in enumerate(images):
        groups[image.shape[1] > image.shape[2] if can_pad else image.shape].append(index)
    features: dict[int, Features] = {}
    for indices in groups.values():
        tensors = batch_images([images[index] for index in indices], model.device)
        if model.buckets is not None and is_compilable and not torch.is_grad_enabled():
            batch = run_compiled(model.encode_images, model.buckets.pad_inputs(tensors))
        else:
            batch = model.encode_images(**tensors)
        features |= zip(indices, unbatch_features(batch), strict=False)  # drops added images
    return [features[index] for index in range(len(images))]


def resolve_features(model: "RECANTFormer", sources: list[Tensor | Features]) -> list[Features]:
    """Replace each image in `sources` with its features."""
    extracted = iter(model.extract_features([x for x in sources if isinstance(x, Tensor)]))
    return [next(extracted) if isinstance(x, Tensor) else x for x in sources]


def split_inference_chunks(
    model: "RECANTFormer", batched_inputs: list[Sample]
) -> list[list[Sample]]:
    """Split the samples into chunks of bounded size, in order."""
    size = INFERENCE_CHUNK_SIZE.get(model.device.type, INFERENCE_CHUNK_SIZE["cpu"])
    if len(batched_inputs) > size or model.device.type == "cpu":
        # Chunks then share each image's vision pass, and a CPU computes no padding.
        sources, image_indices = deduplicate_images(batched_inputs)
        features = resolve_features(model, sources)
        batched_inputs = [
            dict(zip(("height", "width"), get_output_size(sample), strict=True))
            | {"expression": sample["expression"], "features": features[index]}
            for sample, index in zip(batched_inputs, image_indices, strict=True)
        ]
    return [batched_inputs[start : start + size] for start in range(0, len(batched_inputs), size)]
