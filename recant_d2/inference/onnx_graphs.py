"""The modules that ONNX export traces. They adapt the model's tensor functions to one image."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..modeling import RECANTFormer
from ..modeling.encoders.siglip import SiglipRegionEncoder
from ..modeling.structures import Features, ImageFeatureBatch
from ..utils.box_ops import box_cxcywh_to_xyxy

TEXT_INPUT_NAMES = ("input_ids", "attention_mask", "phrase_embeddings")


class ImageGraph(nn.Module):
    """photo.onnx."""

    def __init__(self, model: RECANTFormer) -> None:
        super().__init__()
        self.model = model
        self.region_model = model.regions and model.regions.vision_model  # as in `PhraseGraph`

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """The values of `compute_features`."""
        return tuple(self.compute_features(image).values())

    def compute_features(self, image: Tensor) -> Features:
        """Return the inputs of `ExpressionGraph` for a (height, width, 3) uint8 RGB `image`."""
        model, images = self.model, image.float().permute(2, 0, 1)[None]
        features = model.encode_images(images.flip(1) if model.vision.bgr else images)
        return {
            name: value[0]
            for name, value in features.items()
            if name not in model.unused_features and (model.masks or not name.startswith("lateral"))
        }


class PhraseGraph(nn.Module):
    """phrases.onnx."""

    def __init__(self, regions: SiglipRegionEncoder) -> None:
        super().__init__()
        self.regions = regions
        # `regions` has an empty state dict, and the tracer copies weights outside it as constants.
        self.text_model = regions.text_model

    def forward(self, phrase_ids: Tensor) -> Tensor:
        """(M, D) embeddings for (M, 64) token ids."""
        return self.regions.encode_phrases(phrase_ids)


class ExpressionGraph(nn.Module):
    """expressions.onnx. `input_names` names the positional arguments of `forward`."""

    def __init__(self, model: RECANTFormer, input_names: list[str]) -> None:
        super().__init__()
        self.model, self.input_names = model, input_names

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        """
        Args:
            values: those of `TEXT_INPUT_NAMES` for B expressions, and one image's features.

        Returns:
            (B, N, 4) normalized xyxy boxes, (B, N) scores and the (B, N) validity mask. With a
            mask head, also (M, h, w) logits for the M valid tokens, in row-major order.
        """
        model, inputs = self.model, dict(zip(self.input_names, values, strict=True))
        text = {name: inputs.pop(name) for name in TEXT_INPUT_NAMES if name in inputs}
        text["attention_mask"] = text["attention_mask"] > 0
        features = {name: value[None] for name, value in inputs.items()}
        image_indices = torch.zeros_like(text["input_ids"][:, 0])
        outputs = model.forward_tensors(
            image_indices=image_indices, with_attention=False, **text, **features
        )

        boxes = box_cxcywh_to_xyxy(outputs["pred_boxes"][-1]).clamp(0, 1)
        scores = outputs["scores"]
        ranks = (scores[:, :, None] < scores[:, None]).sum(-1)
        valid = outputs["token_mask"] & (scores >= model.threshold) & (ranks < model.max_detections)
        if model.masks is None:
            return boxes, scores, valid
        # One extra mask is computed and dropped, because some runtimes reject an empty batch.
        samples, tokens = F.pad(valid.nonzero(), (0, 0, 0, 1)).unbind(1)
        image_features = ImageFeatureBatch(features, torch.zeros_like(samples))
        mask_logits = model.masks.segment(image_features, outputs, samples, tokens)[:-1]
        return boxes, scores, valid, mask_logits
