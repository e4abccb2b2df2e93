"""A transformers object detection model as a proposal generator.

transformers takes seconds to import, so each function imports it on demand.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from ...errors import RecantError, format_truncated_list
from ..pretrained import build_download_error
from .base import ProposalGenerator, ProposalSpec, merge_detections, select_class_names
from .detr import CLASSES as COCO_CLASSES

MIN_SCORE = 0.01
UNUSED_CLASS_NAME = "N/A"
SOFTMAX_MODEL_TYPES = ("detr", "table-transformer", "yolos")  # the others have lower sigmoid scores


class TransformersProposalGenerator(ProposalGenerator):
    """
    Args:
        model: an `AutoModelForObjectDetection`, whose `config.id2label` names its classes.
        processor: its image processor, which resizes the image and decodes the output.
        num_proposals: K.
    """

    spec_type = "transformers"
    class_ids: Tensor

    def __init__(self, model: Any, processor: Any, num_proposals: int) -> None:
        names = {i: n for i, n in sorted(model.config.id2label.items()) if n != UNUSED_CLASS_NAME}
        if (names.get(1), names.get(90), names.get(91)) == ("person", "toothbrush", None):
            # COCO's ids. A config can name the ten without annotations, which are never detected.
            names = {index: name for index, name in names.items() if index in COCO_CLASSES}
        super().__init__(list(names.values()), num_proposals)
        self.model, self.processor = model.eval(), processor
        self.register_buffer("class_ids", torch.tensor(list(names)), persistent=False)
        if model.config.model_type in SOFTMAX_MODEL_TYPES:
            self.confident_score = 0.9

    @classmethod
    def from_pretrained(
        cls, source: str, class_names: Sequence[str], num_proposals: int
    ) -> "TransformersProposalGenerator":
        """Load the hub name or directory `source`. `class_names`, if any, replace its own."""
        from transformers import AutoImageProcessor, AutoModelForObjectDetection

        model = load_transformers_model(AutoModelForObjectDetection, source)
        known = [name for _, name in sorted(model.config.id2label.items())]
        names = select_class_names(class_names, known, len(known), source)
        model.config.id2label = dict(enumerate(names))
        return cls(model, _load_pretrained(AutoImageProcessor, source), num_proposals)

    @classmethod
    def from_spec(cls, spec: ProposalSpec, num_proposals: int) -> "TransformersProposalGenerator":
        import transformers

        processor_class = getattr(transformers, spec["processor_class"], None)
        if not hasattr(processor_class, "post_process_object_detection"):
            raise RecantError(
                f"The checkpoint's detector needs {spec['processor_class']}, which transformers "
                f"{transformers.__version__} lacks. Upgrade transformers."
            )
        processor = processor_class.from_dict(json.loads(spec["processor"]))  # type: ignore[union-attr]
        model = build_transformers_model(transformers.AutoModelForObjectDetection, spec["config"])
        return cls(model, processor, num_proposals)

    def get_spec(self) -> ProposalSpec:
        return {
            "config": self.model.config.to_json_string(),
            "processor": self.processor.to_json_string(),
            "processor_class": type(self.processor).__name__,
        }

    def detect(self, image: Tensor) -> tuple[Tensor, Tensor]:
        pixels = Image.fromarray(image.permute(1, 2, 0).to("cpu", torch.uint8).numpy())
        inputs = self.processor(images=pixels, return_tensors="pt").to(image.device)
        with torch.autocast(image.device.type, enabled=False):
            outputs = self.model(**inputs)
        [result] = self.processor.post_process_object_detection(
            outputs, threshold=MIN_SCORE, target_sizes=[(pixels.height, pixels.width)]
        )
        boxes = result["boxes"] / result["boxes"].new_tensor(pixels.size * 2)
        is_used = torch.isin(result["labels"], self.class_ids)
        labels = torch.searchsorted(self.class_ids, result["labels"][is_used])
        return merge_detections(boxes[is_used], result["scores"][is_used], labels, self.feature_dim)


def load_transformers_model(auto_class: Any, source: str) -> Any:
    """Load the hub name or directory `source` in fp32. A missing weight raises `RecantError`."""
    model, report = _load_pretrained(auto_class, source, dtype="float32", output_loading_info=True)
    if missing := sorted(report["missing_keys"]):
        raise RecantError(
            f"{source} lacks the weights {format_truncated_list(missing)}, which "
            f"{type(model).__name__} needs. Name a model that was trained as one."
        )
    return model


def build_transformers_model(auto_class: Any, config_json: str) -> Any:
    """Build the model of a serialized config, with weights that the caller must load."""
    from transformers import AutoConfig

    return auto_class.from_config(AutoConfig.for_model(**json.loads(config_json)), dtype="float32")


def _load_pretrained(auto_class: Any, source: str, **options: Any) -> Any:
    options["trust_remote_code"] = False
    try:
        with suppress(OSError):  # A cached copy needs no network request.
            return auto_class.from_pretrained(source, local_files_only=True, **options)
        return auto_class.from_pretrained(source, **options)
    except (OSError, ValueError, RuntimeError) as error:
        if isinstance(error, OSError) and not Path(source).exists():
            raise build_download_error(source, error) from None
        reason = str(error).strip().partition("\n")[0]
        raise RecantError(f"{auto_class.__name__} cannot load {source}: {reason}") from None
