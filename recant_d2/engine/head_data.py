"""The training samples of the detection heads, with their backbone features cached on disk."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from detectron2.utils import comm
from safetensors.torch import save
from torch import Tensor
from tqdm import tqdm

from ..data.feature_files import is_complete_feature_file
from ..data.workers import BatchLoader
from ..inference.optimize import optimize_for_inference
from ..modeling import RECANTFormer
from ..modeling.proposal_generator.dense_loss import BoxTargets
from ..modeling.proposal_generator.trained import compute_image_digest, get_fold
from ..modeling.vision import compute_module_digest
from ..utils.file_io import atomic_write, get_cache_directory
from ..utils.image_io import Size
from ..utils.image_tensors import read_image_tensor
from .proposal_config import BoxAnnotations

VERSION = 1  # increment when the backbone features, or the heads trained on them, change
NUM_GPU_WORKERS = 4


class HeadSample(NamedTuple):
    feature_path: Path
    fold: int
    targets: BoxTargets  # on the model's device


def get_backbone_cache_directory(model: RECANTFormer) -> Path:
    """Return the directory for the backbone features of `model`, and the heads trained on them."""
    generator: Any = model.vision.proposer
    key = compute_module_digest(generator.backbone, VERSION, generator.num_patches, model.dtype)
    return get_cache_directory() / "detector" / key[:24]


@torch.no_grad()
def build_head_samples(
    model: RECANTFormer, images: Sequence[BoxAnnotations], long_side: int
) -> list[HeadSample]:
    """Cache the backbone features of `images`, and return their samples. Every rank calls this.

    Args:
        model: its `TrainedProposalGenerator` must have a `feature_directory`.
        long_side: RECANT.DATA.LONG_SIDE, so that the generator gets the same pixels later.
    """

    def read_pixels(image: BoxAnnotations) -> tuple[Tensor, str]:
        tensor, _ = read_image_tensor(image.file_name, image.size, long_side)
        return tensor, compute_image_digest(tensor)

    generator: Any = optimize_for_inference(model).vision.proposer
    shard = images[comm.get_local_rank() :: comm.get_local_size()]
    loader = BatchLoader(read_pixels, shard, NUM_GPU_WORKERS if model.device.type == "cuda" else 0)
    progress = tqdm(loader, "Backbone features", disable=not comm.is_main_process(), mininterval=1)
    digests = {}
    for image, (pixels, digest) in zip(shard, progress, strict=True):
        digests[image.file_name] = digest
        if not is_complete_feature_file(path := generator.get_feature_path(digest)):
            with model.autocast():
                encoded = generator.encode_image(pixels.to(model.device))
            with atomic_write(path, durable=False) as file:
                file.write(save({name: x.cpu().contiguous() for name, x in encoded.items()}))
    digests = {name: digest for part in comm.all_gather(digests) for name, digest in part.items()}
    return [
        HeadSample(
            generator.get_feature_path(digests[image.file_name]),
            get_fold(digests[image.file_name]),
            BoxTargets(*(x.to(model.device) for x in _build_targets(image, generator.class_names))),
        )
        for image in images
    ]


def _build_targets(image: BoxAnnotations, class_names: list[str]) -> BoxTargets:
    boxes = _normalize_boxes([box for boxes in image.objects.values() for box in boxes], image.size)
    labels = [class_names.index(name) for name, boxes in image.objects.items() for _ in boxes]
    ignored = [box for boxes in image.ignored_objects.values() for box in boxes]
    has_area = (boxes[:, 2:] > boxes[:, :2]).all(1)
    label_tensor = torch.tensor(labels, dtype=torch.long)
    return BoxTargets(
        boxes[has_area], label_tensor[has_area], _normalize_boxes(ignored, image.size)
    )


def _normalize_boxes(boxes: list[list[float]], size: Size) -> Tensor:
    return (torch.tensor(boxes).view(-1, 4) / torch.tensor(size[::-1] * 2)).clamp(0, 1)
