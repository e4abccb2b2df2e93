"""Labelling images with a detector, for `recant generate`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from ..checkpoint import (
    FINAL_CHECKPOINT_NAME,
    build_model_from_checkpoint,
    get_checkpoint_config,
    read_checkpoint,
)
from ..config import load_config, shipped_config
from ..data.feature_files import FeatureFileReader
from ..data.importers.detections import HIGH_SCORE_THRESHOLD, Detection
from ..errors import RecantError
from ..feature_cache import FeatureCache
from ..modeling.proposal_generator.base import PLACEHOLDER_PREFIX
from ..utils.box_ops import box_cxcywh_to_xyxy
from ..utils.devices import select_device
from .proposal_config import resolve_proposal_config

MIN_SCORE = 0.1
MAX_DETECTIONS = 100  # for each image, except with the default DETR, which gives 32


class Detector:
    """Any detector that RECANT.PROPOSALS accepts, or the detector of a trained run.

    Args:
        name: a Detectron2 config, a transformers model's hub name or directory, or a run's output
            directory or checkpoint. "" is the DETR of configs/custom.yaml.
        weights: a Detectron2 detector's weights.
        class_names: in class index order. If empty, the detector's own.
        device: by default a GPU, if there is one.

    Attributes:
        class_names: the names that `detect` returns.
        confident_score: the default score from which a detection is a target.
    """

    def __init__(
        self,
        name: str = "",
        weights: str = "",
        class_names: Sequence[str] = (),
        device: str | None = None,
    ) -> None:
        path = Path(name).expanduser()
        is_run = bool(name) and (path.suffix == ".pth" or (path / FINAL_CHECKPOINT_NAME).is_file())
        if (is_run or not name) and (weights or class_names):
            raise RecantError(
                "--detector-weights and --detector-classes require --detector to name a Detectron2 "
                "config or a transformers model."
            )
        checkpoint = read_checkpoint(path) if is_run else None
        if checkpoint and "config" not in checkpoint:
            raise RecantError(
                f"{name} is not a recant run. For a Detectron2 detector, give its config as "
                "--detector and its weights as --detector-weights."
            )
        if checkpoint:
            cfg = get_checkpoint_config(checkpoint)
        else:
            cfg = load_config(shipped_config("custom.yaml"))
            cfg.RECANT.TEXT.PRETRAINED = ""  # no text is encoded, so download no language model
            proposals = cfg.RECANT.PROPOSALS
            proposals.DETECTOR = str(path) if name.startswith("~") else name
            proposals.WEIGHTS, proposals.CLASS_NAMES = weights, list(class_names)
            cfg.RECANT.TOKENS.COUNT = MAX_DETECTIONS if name else cfg.RECANT.TOKENS.COUNT
            resolve_proposal_config(cfg, [], has_weights=False)
        cfg.MODEL.DEVICE = select_device(device)
        model = build_model_from_checkpoint(cfg, checkpoint).eval()
        if (proposer := model.vision.proposer) is None:
            raise RecantError(f"{name} has no detector: its RECANT.TOKENS.SOURCE is not proposed.")
        self.class_names: list[str] = proposer.class_names
        if self.class_names[0].startswith(PLACEHOLDER_PREFIX):
            raise RecantError(
                f"{name} does not name its {len(self.class_names)} classes, so no expression can. "
                "Give their names in class index order with --detector-classes."
            )
        self.confident_score: float = getattr(proposer, "confident_score", HIGH_SCORE_THRESHOLD)
        self._cache = FeatureCache(model, cfg.RECANT.DATA.LONG_SIDE)

    def detect(self, paths: Sequence[str]) -> Iterator[list[Detection]]:
        """Yield each image's detections that score MIN_SCORE or more, via the feature cache."""
        reader = FeatureFileReader()
        for feature_path in self._cache.extract([(path, None) for path in paths]):
            features, size = reader.read(str(feature_path))
            scores, labels = features["classes"].max(-1)
            boxes = box_cxcywh_to_xyxy(features["boxes"]).clamp(0, 1) * torch.tensor(size[::-1] * 2)
            rows = zip(labels.tolist(), scores.tolist(), boxes.tolist(), strict=True)
            yield [
                (self.class_names[i], score, box) for i, score, box in rows if score >= MIN_SCORE
            ]
