"""The meta-architecture."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor, nn

from ..errors import RecantError
from ..records import DEFAULT_THRESHOLD
from ..utils.devices import configure_backends, copy_to_device, get_compute_dtype
from .batching import batch_features, batch_images, deduplicate_images
from .buckets import ShapeBuckets, trim_outputs
from .compilation import run_compiled
from .encoders.bert import LanguageModelSpec
from .encoders.detector import build_vision_encoder
from .encoders.siglip import SiglipRegionEncoder
from .feature_extraction import extract_features, resolve_features, split_inference_chunks
from .fusion import Fusion
from .heads import CountHead, Heads
from .losses import Losses, SetCriterion
from .masks import MASK_FEATURE_PREFIXES, MaskHead
from .postprocessing import add_mask_logits, build_instances, convert_mask_logits
from .structures import Features, HeadOutput, ImageFeatureBatch, Output, Sample, TextFeatures
from .text import TEXT_ENCODER_REGISTRY, TextEncoder
from .vision import VisionEncoder


@META_ARCH_REGISTRY.register()
class RECANTFormer(nn.Module):
    """Finds the zero, one or many objects that an expression refers to.

    `structures.py` defines the dimension names and the box format.
    """

    calibration: Tensor

    @configurable
    def __init__(
        self,
        *,
        vision: VisionEncoder,
        text: TextEncoder,
        fusion: Fusion,
        criterion: SetCriterion,
        masks: MaskHead | None = None,
        regions: SiglipRegionEncoder | None = None,
        count_head: bool = False,
        freeze_fusion: bool = False,
        threshold: float = DEFAULT_THRESHOLD,
        max_detections: int = 100,
        precision: str = "auto",
        buckets: ShapeBuckets | None = None,
        config: CfgNode | None = None,
    ) -> None:
        """
        Args:
            regions: scores each proposal against the expression's phrases.
            count_head: score the tokens with a `CountHead`.
            freeze_fusion: don't train the fusion encoder or the box, validity and count heads.
            threshold: the minimum score of a returned instance.
            max_detections: the maximum number of instances for one expression.
            precision: a value of RECANT.PRECISION.
            buckets: if given, inputs are padded to these shapes, and the network is compiled.
            config: the config that the model was built from, which `load_weights` checks.
        """
        super().__init__()
        if regions is not None and not fusion.source.requires_proposals:
            raise RecantError("RECANT.REGIONS.PRETRAINED requires RECANT.TOKENS.SOURCE proposed.")
        fusion.source.bind_encoders(vision, text, regions)
        self.vision, self.text, self.fusion, self.masks = vision, text, fusion, masks
        self.heads = Heads(fusion.hidden_dim, refine_boxes=fusion.source.has_references)
        self.count_head = CountHead(fusion.hidden_dim) if count_head else None
        self.regions, self.criterion, self.config = regions, criterion, config
        self.threshold, self.max_detections, self.precision = threshold, max_detections, precision
        self.buckets = buckets
        self.register_buffer("calibration", torch.zeros(()))  # added to the logit of each score
        for part in (self.fusion, self.heads, self.count_head):
            if part is not None:
                part.freeze(freeze_fusion)

    @classmethod
    def from_config(
        cls,
        cfg: CfgNode,
        language_model_spec: LanguageModelSpec | None = None,
        proposal_spec: Any = None,
    ) -> dict[str, Any]:
        """The specs are from a checkpoint that has the encoders' weights, so none is downloaded."""
        recant = cfg.RECANT
        vision = build_vision_encoder(cfg, proposal_spec, not language_model_spec)
        text = TEXT_ENCODER_REGISTRY.get(recant.TEXT.NAME)(cfg, language_model_spec)
        fusion = Fusion(cfg, text)
        visual_dim = fusion.hidden_dim if fusion.uses_visual_features else vision.hidden_dim
        regions = None
        if recant.REGIONS.PRETRAINED:
            regions = SiglipRegionEncoder(recant.REGIONS.PRETRAINED, recant.REGIONS.LONG_SIDE)
        group_size = max(1, 0.875 * recant.DATA.EXPRESSIONS_PER_PHOTO)  # `Trainer` measures it
        buckets = ShapeBuckets(recant.DATA.LONG_SIDE or 800, group_size)
        return {
            "vision": vision,
            "text": text,
            "fusion": fusion,
            "criterion": SetCriterion(cfg),
            "masks": MaskHead(cfg, visual_dim, vision.lateral_dims) if cfg.MODEL.MASK_ON else None,
            "regions": regions,
            "count_head": recant.FUSION.COUNT_HEAD,
            "freeze_fusion": recant.FUSION.FROZEN,
            "threshold": recant.THRESHOLD,
            "max_detections": cfg.TEST.DETECTIONS_PER_IMAGE,
            "precision": recant.PRECISION,
            "buckets": buckets if recant.COMPILE else None,
            "config": cfg.clone(),
        }

    @property
    def device(self) -> torch.device:
        return self.calibration.device

    @property
    def dtype(self) -> torch.dtype:
        return get_compute_dtype(self.precision, self.device)

    @property
    def unused_features(self) -> set[str]:
        """The image features that only attention maps read."""
        uses_visual = self.fusion.uses_visual_features or self.masks is not None
        return {"attention"} if uses_visual else {"attention", "visual"}

    def autocast(self) -> AbstractContextManager[Any]:
        """The context for the model's layers: autocast, no TF32 in fp32, and no cuDNN attention."""
        kind, dtype = self.device.type, self.dtype
        is_fp32 = dtype == torch.float32
        autocast = torch.autocast(kind, enabled=False) if is_fp32 else torch.autocast(kind, dtype)
        # Backend settings can't be traced, so `run_compiled` applies them outside the graph.
        return autocast if torch.compiler.is_compiling() else _add_backends(autocast, dtype)

    def forward(self, batched_inputs: list[Sample]) -> Losses | list[Output]:
        """
        Args:
            batched_inputs: a dict for each image-expression pair, with
                "image": (3, H, W) from 0 to 255. Dicts with the same tensor share a vision pass.
                    "features", from `extract_features`, can replace it.
                "expression": the text.
                "height", "width": the output resolution, by default the image's.
                "instances": in training, with `gt_boxes` and, for a mask head, `gt_masks`.

        Returns:
            In training, the losses. Otherwise the result of `postprocess`.
        """
        if not self.training:
            return self.inference(batched_inputs)
        return self.compute_losses(self.run_network(batched_inputs), batched_inputs)

    def run_network(self, batched_inputs: list[Sample]) -> dict[str, Tensor]:
        """`preprocess`, then `forward_tensors`, which is compiled if the model has `buckets`."""
        tensors = self.preprocess(batched_inputs)
        if self.buckets is None:
            return self.forward_tensors(**tensors)  # type: ignore[arg-type]
        return run_compiled(self.forward_tensors, tensors)

    def preprocess(self, batched_inputs: list[Sample], bucketed: bool = True) -> dict[str, Tensor]:
        """The arguments of `forward_tensors`, on the model's device.

        Image features replace "images" if the samples have them, or if the encoders cannot run on
        one padded batch. `bucketed=False` omits the padding to the model's `buckets`, if any.
        """
        sources, image_indices = deduplicate_images(batched_inputs)
        is_batchable = (
            all(isinstance(source, Tensor) for source in sources)
            and self.vision.traceable
            and self.regions is None
            and (
                self.vision.supports_padding
                or (self.buckets is None and len({image.shape for image in sources}) == 1)
            )
        )
        if is_batchable:
            tensors = batch_images(sources, self.device)
        else:
            per_image = resolve_features(self, sources)
            names = [name for name in per_image[0] if all(name in x for x in per_image)]
            tensors = batch_features([{n: x[n] for n in names} for x in per_image], self.device)
        tensors["image_indices"] = copy_to_device(torch.tensor(image_indices), self.device)
        expressions = [sample["expression"] for sample in batched_inputs]
        if self.regions is not None:
            with self.autocast():
                tensors["phrase_embeddings"] = self.regions.embed_expressions(expressions)
        tensors |= self.text.preprocess(expressions)
        if self.buckets is not None and bucketed:
            return self.buckets.pad_inputs(tensors, self.text.max_tokens, self.training)
        return tensors

    def forward_tensors(
        self,
        *,
        image_indices: Tensor,
        attention_mask: Tensor,
        input_ids: Tensor | None = None,
        text_states: Tensor | None = None,
        phrase_embeddings: Tensor | None = None,
        images: Tensor | None = None,
        image_sizes: Tensor | None = None,
        with_attention: bool = False,
        **features: Tensor,
    ) -> dict[str, Tensor]:
        """The network up to the heads, as one graph with no data-dependent control flow.

        Args:
            image_indices: (B,), each expression's image.
            attention_mask, input_ids: (B, T). Cached (B, T, C) `text_states` can replace the ids.
            phrase_embeddings: (B, M, D), with a region encoder.
            images, image_sizes: as in `VisionEncoder.forward`, whose outputs can replace them as
                `features`.
            with_attention: also return the inputs of `compute_attention_maps`.

        Returns:
            "pred_boxes" (S, B, N, 4) and "pred_logits" (S, B, N); "scores" (B, N); "token_mask"
            (B, N), False on padding; and the other inputs of the losses and the mask head.
        """
        with self.autocast():
            if images is not None:
                features = self.vision(images, image_sizes)
            if text_states is None:
                text_states = self.text(input_ids, attention_mask)
            image_features = ImageFeatureBatch(features, image_indices)
            text_features = TextFeatures(text_states.float(), attention_mask, phrase_embeddings)
            with_visual = with_attention or self.masks is not None
            fused = self.fusion(image_features, text_features, with_visual, with_attention)
            sequence, references, selection = fused.tokens
            boxes, logits, token_mask = self.heads(fused.states, references, sequence[2])
            outputs = {"pred_boxes": boxes, "pred_logits": logits, "token_mask": token_mask}
            score_logits = logits[-1]
            if self.count_head is not None:
                outputs["count_logits"], score_logits = self.count_head(
                    fused.states[-1], logits[-1]
                )
        outputs["scores"] = (score_logits.detach() + self.calibration).sigmoid()
        if selection is not None:
            outputs["selection_boxes"], outputs["selection_logits"] = selection[0], selection[1]
            outputs["selection_mask"] = selection[2]
        if with_visual:
            outputs["token_states"], outputs["image_indices"] = fused.states[-1], image_indices
            outputs |= {k: v for k, v in features.items() if k.startswith(MASK_FEATURE_PREFIXES)}
        if fused.visual is not None:
            rows, columns = features["visual"].shape[1], features["visual"].shape[2]
            outputs["fused_visual"] = fused.visual.reshape(
                -1, rows, columns, self.fusion.hidden_dim
            )
        if fused.token_attention is not None:
            outputs["token_attention"] = fused.token_attention
        return outputs

    def compute_losses(self, outputs: dict[str, Tensor], batched_inputs: list[Sample]) -> Losses:
        """Scalar losses by name, for the result of `forward_tensors`."""
        outputs = trim_outputs(outputs, len(batched_inputs))
        gt_instances = [sample["instances"] for sample in batched_inputs]
        predictions = HeadOutput(
            outputs["pred_boxes"], outputs["pred_logits"], outputs["token_mask"]
        )
        selection = None
        if "selection_boxes" in outputs:
            selection = HeadOutput(
                *(outputs[f"selection_{k}"] for k in ("boxes", "logits", "mask"))
            )
        losses, match = self.criterion(predictions, selection, gt_instances)
        if "count_logits" in outputs:
            count_logits = outputs["count_logits"]
            losses["loss_count"] = self.criterion.compute_count_loss(count_logits, gt_instances)
        if self.masks is not None and len(match.sample):
            with self.autocast():
                masks = self.masks(outputs, match.sample, match.token)
            losses |= self.criterion.compute_mask_losses(masks, match, gt_instances)
        elif self.masks is not None:
            # DistributedDataParallel requires a gradient even if the batch has no target.
            zero = 0 * torch.stack([p.flatten()[0] for p in self.masks.parameters()]).sum()
            losses |= {"loss_focal": zero, "loss_dice": zero}
        return losses

    def postprocess(
        self,
        outputs: dict[str, Tensor],
        batched_inputs: list[Sample],
        threshold: float,
        with_masks: bool = True,
        upsample_masks: bool = True,
    ) -> list[Output]:
        """
        Args:
            upsample_masks: if False, (n, h, w) `mask_logits` replace `pred_masks`.

        Returns:
            A dict for each sample, of `Instances` in descending order of score:
                "instances": the tokens that score `threshold` or more, with `pred_boxes` in pixels,
                    `scores`, `pred_classes` and, with a mask head and `with_masks`, `pred_masks`.
                "candidates": every token, without masks.
        """
        outputs = trim_outputs(outputs, len(batched_inputs))
        results, samples, tokens = build_instances(
            outputs, batched_inputs, threshold, self.max_detections
        )
        if self.masks is not None and with_masks:
            with self.autocast():
                add_mask_logits(results, self.masks, outputs, samples, tokens)
            if upsample_masks:
                convert_mask_logits(results)
        return results

    @torch.no_grad()
    def inference(
        self,
        batched_inputs: list[Sample],
        threshold: float | None = None,
        with_masks: bool = True,
        upsample_masks: bool = True,
    ) -> list[Output]:
        """`postprocess`'s result, computed in chunks of expressions to bound the memory."""
        threshold = self.threshold if threshold is None else threshold
        results: list[Output] = []
        for chunk in split_inference_chunks(self, batched_inputs):
            outputs = self.run_network(chunk)
            results += self.postprocess(outputs, chunk, threshold, with_masks, upsample_masks=False)
        if self.masks is not None and with_masks and upsample_masks:
            convert_mask_logits(results)
        return results

    def extract_features(self, images: list[Tensor]) -> list[Features]:
        """`encode_images` for (3, h, w) images of any sizes, as one unpadded dict for each."""
        return extract_features(self, images)

    def encode_images(self, images: Tensor, image_sizes: Tensor | None = None) -> Features:
        """`VisionEncoder.forward`'s result, and the region encoder's (P, K + 1, D) "regions"."""
        with self.autocast():
            features = self.vision(images, image_sizes)
            if self.regions is not None:
                rgb = list((images.flip(1) if self.vision.bgr else images).unbind())
                if image_sizes is not None:
                    rgb = [
                        x[:, :h, :w] for x, (h, w) in zip(rgb, image_sizes.tolist(), strict=True)
                    ]
                features["regions"] = self.regions(rgb, features["boxes"])
        return features

    def cache_text_features(self, expressions: Iterable[str]) -> None:
        """Run the frozen text encoders once over the training expressions."""
        expressions = list(expressions)
        with self.autocast():
            # A GPU encodes a batch in less time than it takes to copy the cached states.
            if self.text.frozen and self.device.type == "cpu":
                self.text.cache_embeddings(expressions)
            if self.regions is not None:
                self.regions.cache_embeddings(expressions, self.dtype)


@contextmanager
def _add_backends(autocast: torch.autocast, dtype: torch.dtype) -> Iterator[None]:
    with configure_backends(dtype), autocast:
        yield
