"""Image-text logits of detected objects, to verify synthesized negatives."""

from collections.abc import Sequence

import numpy as np
import torch
from detectron2.config import CfgNode
from safetensors.numpy import load_file

from ..checkpoint import build_model_from_checkpoint
from ..evaluation.matching import compute_iou
from ..feature_cache import FeatureCache
from ..modeling.phrases import split_phrases
from ..records import Record, get_labelled_size
from ..utils.box_ops import box_cxcywh_to_xyxy

MIN_DETECTION_SCORE = 0.5
MIN_TARGET_IOU = 0.5


class ProposalRegionScorer:
    """A `RegionScorer` for the images of `records`. Training reuses the features that it caches.

    Args:
        cfg: a config with proposed tokens and RECANT.REGIONS.PRETRAINED.
    """

    def __init__(self, cfg: CfgNode, records: Sequence[Record]) -> None:
        model = build_model_from_checkpoint(cfg, None).eval()
        assert model.regions is not None
        self.regions = model.regions
        images = {record["file_name"]: get_labelled_size(record) for record in records}
        paths = FeatureCache(model, cfg.RECANT.DATA.LONG_SIDE).extract(list(images.items()))
        with model.autocast():
            self.regions.cache_embeddings((r["expression"] for r in records), model.dtype)
        self.boxes: dict[str, np.ndarray] = {}
        self.embeddings: dict[str, np.ndarray] = {}
        for image_path, feature_path in zip(images, paths, strict=True):
            features = load_file(feature_path)
            scores = features["classes"].max(-1)
            selected = scores >= min(MIN_DETECTION_SCORE, scores.max())
            boxes = box_cxcywh_to_xyxy(torch.from_numpy(features["boxes"][selected])).numpy()
            self.boxes[image_path] = boxes * np.tile(features["size"][::-1], 2)
            self.embeddings[image_path] = features["regions"][:-1][selected]

    def score_target(self, record: Record) -> float | None:
        """None if no detection matches the target, or if the expression has several phrases."""
        path = record["file_name"]
        overlaps = compute_iou(self.boxes[path], np.array(record["annotations"][0]["bbox"]))
        if overlaps.max() < MIN_TARGET_IOU or len(split_phrases(record["expression"])) > 1:
            return None
        return float(self._compute_logits(record, [path])[0][overlaps.argmax()])

    def score_images(self, record: Record, image_paths: list[str]) -> np.ndarray:
        return np.array([logits.max() for logits in self._compute_logits(record, image_paths)])

    def _compute_logits(self, record: Record, image_paths: list[str]) -> list[np.ndarray]:
        [phrase] = split_phrases(record["expression"])
        scaled = self.regions.logit_scale * self.regions.get_cached_embedding(phrase).numpy()
        return [self.embeddings[path] @ scaled + self.regions.logit_bias for path in image_paths]
