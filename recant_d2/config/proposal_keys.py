"""The keys under RECANT.PROPOSALS, which select the detector behind proposed tokens."""

from detectron2.config import CfgNode


def add_proposal_config(recant: CfgNode) -> None:
    """Add the PROPOSALS node to `recant`, the RECANT node of a config."""
    # The detector behind proposed tokens. The default is the DETR of VISION.PRETRAINED.
    proposals = recant.PROPOSALS = CfgNode()
    # A Detectron2 config file (.yaml or .py), or a transformers detector's hub name or directory.
    proposals.DETECTOR = ""
    # The Detectron2 detector's trained weights: a .pth, .pkl or .safetensors file.
    proposals.WEIGHTS = ""
    # The detector's class names, in class index order. An empty list takes its own, or the data's.
    proposals.CLASS_NAMES = []
    # Without a DETECTOR, first train one on the boxes under the training set's `objects`.
    proposals.TRAIN = False
    # TRAIN: the hub name or directory of the frozen DINOv2 model under the detection heads.
    proposals.BACKBONE = "facebook/dinov2-small"
    # TRAIN: backbone patches per image, which sets its resolution. 0 follows the object sizes.
    proposals.PATCHES = 0
    # TRAIN: each head's training iterations. 0 follows the number of images.
    proposals.MAX_ITER = 0


def has_custom_detector(cfg: CfgNode) -> bool:
    """Return whether RECANT.PROPOSALS replaces the default DETR."""
    return bool(cfg.RECANT.PROPOSALS.DETECTOR or cfg.RECANT.PROPOSALS.TRAIN)
