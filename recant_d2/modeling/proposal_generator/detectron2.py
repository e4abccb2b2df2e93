"""A Detectron2 detector as a proposal generator."""

import json
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.data import MetadataCatalog
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.utils.file_io import PathManager
from torch import Tensor

from ...errors import RecantError
from ..pretrained import load_state_dict_strict, read_weights
from .base import ProposalGenerator, ProposalSpec, merge_detections, select_class_names
from .detectron2_config import DetectorConfig, build_detector, read_detector_config

# Older checkpoints store these buffers, which the config determines.
OBSOLETE_KEY_PARTS = ("anchor_generator.cell_anchors", "pixel_mean", "pixel_std")
OPTIONAL_HEAD_PREFIXES = ("roi_heads.mask_head.", "roi_heads.keypoint_head.")
NUMPY_GLOBALS = ("_reconstruct", "_frombuffer", "dtype", "ndarray", "scalar")


class Detectron2ProposalGenerator(ProposalGenerator):
    """Runs a detector with the preprocessing and test-time settings of `DefaultPredictor`.

    Args:
        config: from `read_detector_config`.
        class_names: in class index order. If empty, those of the config's registered dataset.
        num_proposals: K.
    """

    spec_type = "detectron2"

    def __init__(
        self, config: DetectorConfig, class_names: Sequence[str], num_proposals: int
    ) -> None:
        model = build_detector(config)
        num_classes = getattr(getattr(model, "roi_heads", model), "num_classes", len(class_names))
        if not num_classes:
            raise RecantError(
                f"{type(model).__name__} has no `num_classes`. If it is an object detector, give "
                "RECANT.PROPOSALS.CLASS_NAMES or --detector-classes."
            )
        registered = [MetadataCatalog.get(n) for n in config.datasets if n in MetadataCatalog]
        known = registered[0].get("thing_classes", []) if registered else []
        names = select_class_names(class_names, known, num_classes, "the Detectron2 detector")
        super().__init__(names, num_proposals)
        self.config, self.model = config, model.eval()
        self.resize = ResizeShortestEdge([config.min_size] * 2, config.max_size)
        if hasattr(model, "roi_heads"):  # softmax scores, which are higher than a focal loss's
            self.confident_score = 0.7

    @classmethod
    def from_files(
        cls, config_file: str, weights_file: str, class_names: Sequence[str], num_proposals: int
    ) -> "Detectron2ProposalGenerator":
        """Build the detector of `config_file`, and load `weights_file` strictly."""
        config = read_detector_config(config_file)
        if not weights_file:
            raise RecantError(
                f"The detector {config_file} needs its trained weights, such as model_final.pth: "
                "set RECANT.PROPOSALS.WEIGHTS or --detector-weights."
            )
        generator = cls(config, class_names, num_proposals)
        expected = generator.model.state_dict()
        weights = {
            key: torch.as_tensor(value)
            for key, value in _read_detector_weights(weights_file).items()
            if key in expected
            or not (
                key.startswith(OPTIONAL_HEAD_PREFIXES) or any(p in key for p in OBSOLETE_KEY_PARTS)
            )
        }
        load_state_dict_strict(generator.model, weights, weights_file)
        return generator

    @classmethod
    def from_spec(cls, spec: ProposalSpec, num_proposals: int) -> "Detectron2ProposalGenerator":
        config = DetectorConfig(**json.loads(spec["config"]))
        return cls(config, json.loads(spec["class_names"]), num_proposals)

    def get_spec(self) -> ProposalSpec:
        config = json.dumps(self.config._asdict())
        return {"config": config, "class_names": json.dumps(self.class_names)}

    def detect(self, image: Tensor) -> tuple[Tensor, Tensor]:
        pixels = image.permute(1, 2, 0).to("cpu", torch.uint8).numpy()
        pixels = pixels[..., ::-1] if self.config.image_format == "BGR" else pixels
        pixels = self.resize.get_transform(pixels).apply_image(pixels)
        resized = torch.from_numpy(np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32))
        with torch.autocast(image.device.type, enabled=False):
            instances = self.model([{"image": resized}])[0]["instances"]
        boxes = instances.pred_boxes.tensor
        boxes = boxes / boxes.new_tensor(instances.image_size[::-1] * 2)
        return merge_detections(boxes, instances.scores, instances.pred_classes, self.feature_dim)


class _ArrayUnpickler(pickle.Unpickler):
    """Reads the model zoo's .pkl files, which hold NumPy arrays, without running their code."""

    def find_class(self, module: str, name: str) -> Any:
        is_numpy = module.partition(".")[0] == "numpy" and name in NUMPY_GLOBALS
        if is_numpy or (module, name) in {("collections", "OrderedDict"), ("_codecs", "encode")}:
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"it refers to {module}.{name}")


def _read_detector_weights(source: str) -> dict[str, Any]:
    """Read a .pth, .safetensors or .pkl file, from a path or a URL that Detectron2 handles."""
    try:
        path = Path(PathManager.get_local_path(source)).expanduser()
        if path.suffix == ".pkl":
            with path.open("rb") as file:
                content = _ArrayUnpickler(file, encoding="latin1").load()
        else:
            content = read_weights(path)
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        raise RecantError(f"The detector's weights, {source}, cannot be read: {error}.") from None
    return dict(content.get("model", content))
