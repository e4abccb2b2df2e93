"""The detector that RECANT.PROPOSALS.TRAIN trains: dense heads on a frozen DINOv2.

A head memorizes its training images, so its proposals on them are nearly perfect, and a fusion
encoder trained on those would never see a detector's errors. So each of NUM_FOLDS heads is trained
without one fold of the images. The fusion encoder trains on out-of-fold proposals, and inference
averages all heads.
"""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from ...errors import RecantError
from ..structures import Features
from ..tokens.rank_probabilities import SCORE_LOGIT_OFFSET
from .base import ProposalGenerator, ProposalSpec
from .dense_head import NUM_STATISTICS, DenseHead, decode_detections, parse_output
from .huggingface import build_transformers_model, load_transformers_model

NUM_FOLDS = 3
MAX_DETECTIONS = 300
IMAGENET_MEAN, IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


class TrainedProposalGenerator(ProposalGenerator):
    """
    Args:
        backbone: a DINOv2 model of transformers.
        class_names: in class index order.
        num_patches: images are resized to about this many patches, at their own aspect ratio.
        num_proposals: K.

    Attributes:
        out_of_fold: use only the head that was trained without the image's fold.
        feature_directory: where `get_feature_path` finds cached results of `encode_image`.
    """

    spec_type = "trained"
    confident_score = 0.7
    feature_mean: Tensor
    feature_std: Tensor
    score_weights: Tensor
    is_trained: Tensor

    def __init__(
        self, backbone: Any, class_names: Sequence[str], num_patches: int, num_proposals: int
    ) -> None:
        super().__init__(class_names, num_proposals)
        self.backbone, self.num_patches = backbone.eval(), num_patches
        self.out_of_fold = False
        self.feature_directory: Path | None = None
        self.heads = nn.ModuleList(self.build_head() for _ in range(NUM_FOLDS))
        self.register_buffer("feature_mean", torch.zeros(2 * backbone.config.hidden_size))
        self.register_buffer("feature_std", torch.ones_like(self.feature_mean))
        self.register_buffer("score_weights", torch.zeros(NUM_STATISTICS + 1))
        self.register_buffer("is_trained", torch.tensor(False))

    @classmethod
    def from_backbone(
        cls, source: str, class_names: Sequence[str], num_patches: int, num_proposals: int
    ) -> "TrainedProposalGenerator":
        """Load the DINOv2 model at the hub name or directory `source`, under untrained heads."""
        from transformers import AutoModel

        backbone = load_transformers_model(AutoModel, source)
        if not (model_type := backbone.config.model_type).startswith("dinov2"):
            raise RecantError(
                f"RECANT.PROPOSALS.BACKBONE {source} is a {model_type}, not a DINOv2."
            )
        return cls(backbone, class_names, num_patches, num_proposals)

    @classmethod
    def from_spec(cls, spec: ProposalSpec, num_proposals: int) -> "TrainedProposalGenerator":
        from transformers import AutoModel

        backbone = build_transformers_model(AutoModel, spec["config"])
        return cls(backbone, json.loads(spec["class_names"]), int(spec["patches"]), num_proposals)

    def get_spec(self) -> ProposalSpec:
        return {
            "config": self.backbone.config.to_json_string(),
            "class_names": json.dumps(self.class_names),
            "patches": str(self.num_patches),
        }

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, out_of_fold={self.out_of_fold}"

    def build_head(self) -> DenseHead:
        """Build a randomly initialized head for this backbone and these classes."""
        config = self.backbone.config
        return DenseHead(2 * config.hidden_size, config.patch_size, self.feature_dim)

    def encode_image(self, image: Tensor) -> Features:
        """Run the backbone on a (3, H, W) RGB `image`.

        Returns:
            "pixels", the resized uint8 image; and "patches", (rows, columns, C) in fp16: the
            normalized states of the last layer and of the layer at three quarters of the depth.
        """
        scale = (self.num_patches / (image.shape[1] * image.shape[2])) ** 0.5
        rows, columns = (min(max(1, round(s * scale)), self.num_patches) for s in image.shape[1:])
        size = [side * self.backbone.config.patch_size for side in (rows, columns)]
        pixels = F.interpolate(image[None].float(), size, mode="bilinear", antialias=True)[0]
        pixels = pixels.round().to(torch.uint8)
        states = self.backbone(_normalize(pixels)[None], output_hidden_states=True).hidden_states
        layers = torch.stack([states[3 * (len(states) - 1) // 4][0], states[-1][0]], 1).float()
        patches = F.layer_norm(layers[-rows * columns :], layers.shape[-1:])
        return {"pixels": pixels, "patches": patches.reshape(rows, columns, -1).half()}

    def prepare_head_inputs(self, encoded: Features) -> tuple[Tensor, Tensor]:
        """Convert the result of `encode_image`, on any device, to the arguments of a head."""
        patches, pixels = (encoded[k].to(self.feature_mean.device) for k in ("patches", "pixels"))
        return (patches.float() - self.feature_mean) / self.feature_std, _normalize(pixels)

    def get_feature_path(self, image_digest: str) -> Path | None:
        """Return the cache file for the image with `image_digest`, which may not exist."""
        return self.feature_directory and self.feature_directory / f"{image_digest}.safetensors"

    def detect(self, image: Tensor) -> tuple[Tensor, Tensor]:
        if not self.is_trained:
            raise RecantError(
                "The detector of RECANT.PROPOSALS.TRAIN is untrained. `recant train` and `Trainer` "
                "train it: run one of them, and load its checkpoint."
            )
        digest = compute_image_digest(image) if self.out_of_fold else ""
        path = self.get_feature_path(digest) if digest else None
        encoded = load_file(path) if path and path.is_file() else self.encode_image(image)
        heads = [self.heads[get_fold(digest)]] if digest else self.heads
        with torch.autocast(image.device.type, enabled=False):
            inputs = self.prepare_head_inputs(encoded)
            predictions = parse_output(torch.stack([head(*inputs) for head in heads]).mean(0))
            boxes, classes, statistics = decode_detections(predictions, MAX_DETECTIONS)
            logits = statistics @ self.score_weights[:-1] + self.score_weights[-1]
        # With the offset, a score of 0.7 is a calibrated probability of 0.46.
        return boxes, classes * (logits[:, None] + SCORE_LOGIT_OFFSET).sigmoid()


def compute_image_digest(image: Tensor) -> str:
    """Return a hexadecimal digest of the (3, H, W) `image`'s size and pixels."""
    pixels = image.to("cpu", torch.uint8).permute(1, 2, 0).contiguous()
    digest = hashlib.sha256(repr(tuple(pixels.shape)).encode())
    digest.update(pixels.numpy().data)
    return digest.hexdigest()[:32]


def get_fold(image_digest: str) -> int:
    """Return the index of the head that does not train on the image with `image_digest`."""
    return int(image_digest, 16) % NUM_FOLDS


def _normalize(pixels: Tensor) -> Tensor:
    mean, std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD], device=pixels.device)[..., None, None]
    return (pixels - mean) / std
