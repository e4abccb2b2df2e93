"""Building the proposal generator that RECANT.PROPOSALS or a checkpoint describes."""

from collections.abc import Sequence

from detectron2.config import CfgNode

from ...errors import RecantError
from .base import ProposalGenerator, ProposalSpec
from .detectron2 import Detectron2ProposalGenerator
from .detectron2_config import CONFIG_SUFFIXES
from .huggingface import TransformersProposalGenerator
from .trained import TrainedProposalGenerator

GENERATOR_CLASSES = {
    generator_class.spec_type: generator_class
    for generator_class in (
        Detectron2ProposalGenerator,
        TrainedProposalGenerator,
        TransformersProposalGenerator,
    )
}


def build_proposal_generator(cfg: CfgNode, spec: ProposalSpec | None = None) -> ProposalGenerator:
    """Build the generator of `cfg` from its files, or without weights from a stored `spec`."""
    proposals, count = cfg.RECANT.PROPOSALS, cfg.RECANT.TOKENS.COUNT
    trains_heads = not proposals.DETECTOR
    if count < 1 or (trains_heads and not (proposals.CLASS_NAMES and proposals.PATCHES)):
        raise RecantError(
            "RECANT.TOKENS.COUNT and RECANT.PROPOSALS depend on the training data. Build the model "
            "with `Trainer`, or from the result of `prepare_config`."
        )
    if spec is not None:
        return GENERATOR_CLASSES[spec["type"]].from_spec(spec, count)
    if trains_heads:
        return TrainedProposalGenerator.from_backbone(
            proposals.BACKBONE, proposals.CLASS_NAMES, proposals.PATCHES, count
        )
    return load_detector(proposals.DETECTOR, proposals.WEIGHTS, proposals.CLASS_NAMES, count)


def load_detector(
    name: str, weights: str, class_names: Sequence[str], num_proposals: int
) -> ProposalGenerator:
    """Load a pretrained detector.

    Args:
        name: a Detectron2 config file, or a transformers model's hub name or directory.
        weights: a Detectron2 detector's weights file.
        class_names: in class index order. If empty, the detector's own.
        num_proposals: K.
    """
    if name.endswith(CONFIG_SUFFIXES):
        return Detectron2ProposalGenerator.from_files(name, weights, class_names, num_proposals)
    if weights:
        raise RecantError(
            f"The weights {weights} need a Detectron2 config (.yaml or .py) as the detector, "
            f"but it is {name!r}."
        )
    return TransformersProposalGenerator.from_pretrained(name, class_names, num_proposals)
