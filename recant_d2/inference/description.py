"""Describes a model's capabilities, for the playground and the model card."""

from pathlib import Path

from detectron2.config import CfgNode

from ..errors import format_truncated_list
from ..modeling import RECANTFormer

MAX_LISTED_NAMES = 100
PREFERRED_CLASS_NAMES = ("person", "dog", "cup", "car")
CLASS_TEMPLATES = (
    "the {} on the left",
    "every {}",
    "the biggest {}",
    "the second {} from the right",
)
SHAPE_EXAMPLES = ("the leftmost shape", "all circles", "the red square", "every blue triangle")


def describe_model(cfg: CfgNode, model: RECANTFormer) -> list[str]:
    """Return plain-text sentences on the model's outputs, training data, classes and words."""
    recant = cfg.RECANT
    outputs = "boxes and masks" if model.masks else "boxes"
    lines = [
        f"Predicts up to {recant.TOKENS.COUNT} {outputs} for an expression of up to "
        f"{recant.TEXT.MAX_TOKENS} text tokens, from {recant.TOKENS.SOURCE} localization tokens."
    ]
    if cfg.DATASETS.TRAIN:
        names = format_truncated_list(Path(name).name for name in cfg.DATASETS.TRAIN)
        lines.append(f"Trained on {names}.")
    if recant.REGIONS.PRETRAINED:
        name = Path(recant.REGIONS.PRETRAINED).name
        lines.append(f"Compares each region with the words by {name}, for appearance and actions.")
    if class_names := _get_class_names(model):
        names = format_truncated_list(class_names, MAX_LISTED_NAMES)
        lines.append(f"Finds only what its detector proposes, which knows these classes: {names}.")
    else:
        lines.append("Has no detector, so it finds only the kinds of objects in its training data.")
    if not recant.TEXT.PRETRAINED and recant.TEXT.WORDS:
        vocabulary = [word for word in recant.TEXT.WORDS if word.isalpha()]
        words = format_truncated_list(vocabulary, MAX_LISTED_NAMES)
        lines.append(f"Knows only these words: {words}.")
    return lines


def suggest_expressions(cfg: CfgNode, model: RECANTFormer) -> list[str]:
    """Return example expressions that use the model's class names or vocabulary."""
    class_names = list(_get_class_names(model))
    if not class_names and {"circle", "square", "triangle"} <= set(cfg.RECANT.TEXT.WORDS):
        return list(SHAPE_EXAMPLES)
    names = [name for name in PREFERRED_CLASS_NAMES if name in class_names] or class_names
    names = names or ["object"]
    examples = [
        template.format(names[index % len(names)]) for index, template in enumerate(CLASS_TEMPLATES)
    ]
    return examples + ([f"the {names[0]} and the {names[1]}"] if len(names) > 1 else [])


def _get_class_names(model: RECANTFormer) -> list[str]:
    return list(model.vision.proposer.class_names) if model.vision.proposer else []
