"""Exports a model's trained weights as safetensors, with a Hugging Face model card."""

from hashlib import sha256
from pathlib import Path

from detectron2.config import CfgNode

from ..checkpoint import TRAINABLE_WEIGHTS_NAME, save_trainable_weights
from ..errors import RecantError
from ..modeling import RECANTFormer
from ..utils.file_io import atomic_write
from .description import describe_model, suggest_expressions

MODEL_CARD_NAME = "README.md"
SHARED_FILE_NAMES = [TRAINABLE_WEIGHTS_NAME, MODEL_CARD_NAME]
DIGEST_PREFIX = b"<!-- SHA-256 of the generated text above: "
MODEL_CARD_TEMPLATE = """\
---
library_name: recant-d2
pipeline_tag: zero-shot-object-detection
tags:
- detectron2
- referring-expression-comprehension
---

# {name}

A recant-d2 model. It finds the zero, one or many objects that an expression refers to.

{description}

## Usage

```python
from recant_d2 import Predictor

predictor = Predictor.load({name!r})  # this directory, or its repository id
[instances] = predictor("image.jpg", [{example!r}])
```

Images are resized to a long side of {long_side} pixels. The default threshold is {threshold}.

## Weights

`{weights_name}` holds the config and the trained weights. Frozen pretrained encoders that it \
omits are downloaded on first use. The model was built from: {encoders}.

"""


def export_safetensors(cfg: CfgNode, model: RECANTFormer, directory: Path) -> None:
    """Write `SHARED_FILE_NAMES` in `directory`, which `Predictor.load` then accepts.

    Args:
        model: not optimized for inference.
    """
    card_path = directory / MODEL_CARD_NAME
    if card_path.exists():
        old_card = card_path.read_bytes()
        if old_card != _append_digest(old_card.rpartition(DIGEST_PREFIX)[0]):
            raise RecantError(
                f"{card_path} has text that this export would replace. Move it, or choose "
                "another output directory."
            )
    card = _build_model_card(cfg, model, directory.resolve().name)
    save_trainable_weights(directory / TRAINABLE_WEIGHTS_NAME, model, cfg)
    with atomic_write(card_path) as file:
        file.write(_append_digest(card.encode()))


def _build_model_card(cfg: CfgNode, model: RECANTFormer, name: str) -> str:
    sources = [cfg.RECANT[node].PRETRAINED for node in ("VISION", "TEXT", "REGIONS")]
    encoders = [Path(name).name if Path(name).exists() else name for name in sources if name]
    return MODEL_CARD_TEMPLATE.format(
        name=name,
        description="\n".join(f"- {line}" for line in describe_model(cfg, model)),
        example=suggest_expressions(cfg, model)[0],
        long_side=cfg.RECANT.DATA.LONG_SIDE,
        threshold=model.threshold,
        weights_name=TRAINABLE_WEIGHTS_NAME,
        encoders=", ".join(f"`{name}`" for name in encoders) or "random weights",
    )


def _append_digest(card: bytes) -> bytes:
    """The digest shows a later export whether the card was edited."""
    return card + DIGEST_PREFIX + sha256(card).hexdigest().encode() + b" -->\n"
