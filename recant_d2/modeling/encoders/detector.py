"""The vision encoder for RECANT.PROPOSALS: a detector other than the built-in DETR."""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor

from ...config.proposal_keys import has_custom_detector
from ...errors import RecantError
from ...utils.box_ops import box_cxcywh_to_xyxy
from ...utils.image_io import compute_resized_size
from ..freezable import FreezableModule
from ..proposal_generator.base import ProposalGenerator, ProposalSpec
from ..proposal_generator.build import build_proposal_generator
from ..proposal_generator.colors import compute_color_histograms
from ..structures import Features
from ..tokens import get_token_source_class
from ..vision import VISION_ENCODER_REGISTRY, VisionEncoder, compute_module_digest

COVERAGE_LONG_SIDE = 32  # in cells


class DetectorEncoder(FreezableModule):
    """A frozen detector, with the interface of `VisionEncoder`.

    Args:
        proposer: the detector.
        visual_encoder: only for a mask head or visual tokens, which read its feature maps.
        bgr: whether the input is BGR.
    """

    traceable = False
    supports_padding = False

    def __init__(
        self,
        proposer: ProposalGenerator,
        visual_encoder: VisionEncoder | None = None,
        bgr: bool = False,
    ) -> None:
        super().__init__()
        self.proposer, self.visual_encoder, self.bgr = proposer, visual_encoder, bgr
        self.hidden_dim = visual_encoder.hidden_dim if visual_encoder else 0
        self.lateral_dims = visual_encoder.lateral_dims if visual_encoder else []
        self.freeze(True)

    def get_proposal_spec(self) -> ProposalSpec:
        """Return what a checkpoint stores, besides the weights, to rebuild the detector."""
        return {"type": self.proposer.spec_type, **self.proposer.get_spec()}

    def get_cache_key(self) -> str:
        """A digest of the detector's config, preprocessing and weights."""
        visual_key = self.visual_encoder and self.visual_encoder.get_cache_key()
        return compute_module_digest(self.proposer, self.get_proposal_spec(), self.bgr, visual_key)

    @torch.no_grad()
    def forward(self, images: Tensor, image_sizes: None = None) -> Features:
        """As `VisionEncoder.forward`, for unpadded (P, 3, H, W) `images`.

        A detector exposes no attention, so "attention" is the area that each box covers.
        """
        rgb = images.flip(1) if self.bgr else images
        features = self.proposer(rgb)
        features["colours"] = compute_color_histograms(rgb, features["boxes"])
        grid_size = compute_resized_size((images.shape[2], images.shape[3]), COVERAGE_LONG_SIDE)
        features["attention"] = _compute_coverage_maps(features["boxes"], *grid_size)
        return features | (self.visual_encoder(images) if self.visual_encoder else {})


def reads_feature_maps(cfg: CfgNode) -> bool:
    """Return whether the model of `cfg` needs the image's feature maps besides the proposals."""
    has_early_layers = get_token_source_class(cfg).num_early_layers > 0
    return bool(cfg.MODEL.MASK_ON or cfg.RECANT.FUSION.VISUAL_TOKENS or has_early_layers)


def build_vision_encoder(
    cfg: CfgNode, proposal_spec: ProposalSpec | None = None, load_pretrained: bool = True
) -> Any:
    """Build the encoder RECANT.VISION.NAME, or the `DetectorEncoder` of RECANT.PROPOSALS.

    Args:
        proposal_spec: from a checkpoint that has the detector's weights.
        load_pretrained: load RECANT.VISION.PRETRAINED.
    """
    vision_class = VISION_ENCODER_REGISTRY.get(cfg.RECANT.VISION.NAME)
    if not has_custom_detector(cfg):
        return vision_class(cfg, proposal_spec, load_pretrained)
    if not (get_token_source_class(cfg).requires_proposals and cfg.RECANT.VISION.FROZEN):
        raise RecantError(
            "RECANT.PROPOSALS requires RECANT.TOKENS.SOURCE proposed and RECANT.VISION.FROZEN "
            "True. Start from configs/custom_objects.yaml or configs/custom.yaml."
        )
    proposer = build_proposal_generator(cfg, proposal_spec)
    visual_encoder = vision_class(cfg, None, load_pretrained) if reads_feature_maps(cfg) else None
    return DetectorEncoder(proposer, visual_encoder, cfg.INPUT.FORMAT == "BGR")


def _compute_coverage_maps(boxes: Tensor, rows: int, columns: int) -> Tensor:
    """(P, K, rows, columns): the fraction of each of the (P, K, 4) `boxes` in each grid cell."""
    x0, y0, x1, y1 = box_cxcywh_to_xyxy(boxes)[..., None].unbind(-2)
    x, y = (torch.linspace(0, 1, size + 1, device=boxes.device) for size in (columns, rows))
    widths, heights = (
        F.normalize(v.diff(), p=1, dim=-1) for v in (x.clamp(x0, x1), y.clamp(y0, y1))
    )
    return heights[..., None] * widths[..., None, :]
