"""The model. Importing this package registers it, and the small backbone, with Detectron2."""

from .encoders.small_backbone import SmallBackbone
from .recantformer import RECANTFormer
from .text import TEXT_ENCODER_REGISTRY
from .tokens import TOKEN_SOURCE_REGISTRY
from .vision import VISION_ENCODER_REGISTRY

__all__ = [
    "TEXT_ENCODER_REGISTRY",
    "TOKEN_SOURCE_REGISTRY",
    "VISION_ENCODER_REGISTRY",
    "RECANTFormer",
    "SmallBackbone",
]
