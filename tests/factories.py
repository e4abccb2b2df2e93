"""Builders of small models, samples, datasets and training processes."""

import json
import string
import subprocess
import sys
import time
from pathlib import Path

import torch
from detectron2.modeling import build_model
from detectron2.structures import BitMasks, Boxes, Instances
from tokenizers import Tokenizer, models

from recant_d2.config import load_config
from recant_d2.data.generate.shapes import shapes_records

ROOT = Path(__file__).parents[1]
SHAPES_CONFIG = ROOT / "configs/quick/shapes.yaml"
SMALL_MODEL_SETTINGS = {
    "MODEL.DEVICE": "cpu",
    "RECANT.PRECISION": "fp32",
    "RECANT.VISION.LAYERS": 1,
    "RECANT.VISION.FEEDFORWARD": 64,
    "RECANT.VISION.DROPOUT": 0.0,
    "RECANT.FUSION.LAYERS": 2,
    "SOLVER.IMS_PER_BATCH": 8,
    "SOLVER.WARMUP_ITERS": 2,
    "DATASETS.TEST": (),
}
TOKEN_SOURCE_SETTINGS = {
    "learned": {
        "RECANT.TOKENS.SOURCE": "learned",
        "RECANT.TOKENS.COUNT": 3,
        "RECANT.FUSION.VISUAL_TOKENS": True,
        "RECANT.FUSION.PRE_NORM": False,
    },
    "selected": {},
    "selected with visual tokens": {"RECANT.FUSION.VISUAL_TOKENS": True},
    "proposed": {
        "RECANT.TOKENS.SOURCE": "proposed",
        "RECANT.VISION.FROZEN": True,
        "RECANT.TEXT.FROZEN": True,
    },
}
TOKEN_SOURCE_SETTINGS["proposed with visual tokens"] = TOKEN_SOURCE_SETTINGS["proposed"] | {
    "RECANT.FUSION.VISUAL_TOKENS": True
}
TOKEN_SOURCE_SETTINGS["proposed with all options"] = TOKEN_SOURCE_SETTINGS["proposed"] | {
    "RECANT.TOKENS.RANK_FEATURES": True,
    "RECANT.TOKENS.RANK_PROBABILITIES": True,
    "RECANT.FUSION.COUNT_HEAD": True,
    "RECANT.FUSION.GEOMETRY": True,
    "RECANT.LOSS.RANKING": 1.0,
}


def to_overrides(settings):
    return [str(item) for pair in settings.items() for item in pair]


def build_config(source="selected", settings=None):
    return load_config(
        SHAPES_CONFIG,
        to_overrides(SMALL_MODEL_SETTINGS | TOKEN_SOURCE_SETTINGS[source] | (settings or {})),
    )


def build_small_model(source="selected", masks=False, settings=None):
    """Noise is added to the weights, so that no zero-initialized layer hides a fault."""
    torch.manual_seed(0)
    model = build_model(build_config(source, {"MODEL.MASK_ON": masks} | (settings or {})))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return model


def build_image(height=64, width=96, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(256, (3, height, width), dtype=torch.uint8, generator=generator)


def build_sample(pixels, expression, targets):
    """A training sample with `targets` overlapping boxes and masks."""
    height, width = pixels.shape[1:]
    boxes = torch.tensor([[3 * i, 4, 3 * i + 20, 30 + i] for i in range(targets)]).reshape(-1, 4)
    masks = torch.zeros(targets, height, width, dtype=torch.bool)
    for mask, (x0, y0, x1, y1) in zip(masks, boxes, strict=True):
        mask[y0:y1, x0:x1] = True
    instances = Instances((height, width), gt_boxes=Boxes(boxes), gt_masks=BitMasks(masks))
    return {"image": pixels, "expression": expression, "instances": instances}


def build_training_batch():
    landscape, portrait = build_image(), build_image(112, 48, seed=1)
    return [
        build_sample(landscape, "nothing here", 0),
        build_sample(portrait, "one", 1),
        build_sample(landscape, "the two of them on the left", 2),
        build_sample(portrait, "a crowd", 14),
    ]


def write_shapes(path, scenes=6, keep=lambda records: records):
    """A JSON Lines dataset of generated scenes, eight expressions each."""
    rows = [
        {
            "image": record["file_name"],
            "expression": record["expression"],
            "boxes": [target["bbox"] for target in record["annotations"]],
            "masks": [target["segmentation"] for target in record["annotations"]],
        }
        for record in keep(shapes_records("val", scenes, seed=5))
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def build_train_arguments(output, data, settings=None, flags=(), source="selected"):
    defaults = {"OUTPUT_DIR": output, "DATASETS.TRAIN": (data,), "SOLVER.MAX_ITER": 4}
    overrides = to_overrides(
        SMALL_MODEL_SETTINGS | TOKEN_SOURCE_SETTINGS[source] | defaults | (settings or {})
    )
    return ["--config-file", str(SHAPES_CONFIG), *flags, *overrides]


def start_train_net(arguments, launcher=(), **options):
    """Start train_net.py in a new process session, without waiting for it."""
    command = [sys.executable, *launcher, str(ROOT / "train_net.py"), *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, start_new_session=True, **pipes, **options)


def wait_for_file(path, process):
    deadline = time.monotonic() + 200
    while not path.exists():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def wait_for_exit(process, code=0, timeout=300):
    output, _ = process.communicate(timeout=timeout)
    assert process.returncode == code, output
    assert "Traceback" not in output, output
    return output


def read_model_weights(directory, name="model_final.pth"):
    return torch.load(Path(directory) / name)["model"]


def write_small_siglip(directory):
    """A randomly initialized SigLIP with a character vocabulary. Returns its path."""
    from transformers import SiglipConfig, SiglipModel

    torch.manual_seed(0)
    dims = {
        "hidden_size": 16,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    vocabulary = {token: index for index, token in enumerate(["<pad>", *string.printable])}
    text = dims | {"vocab_size": len(vocabulary), "bos_token_id": None, "eos_token_id": None}
    config = SiglipConfig(text_config=text, vision_config=dims | {"image_size": 32})
    SiglipModel(config).save_pretrained(directory)
    Tokenizer(models.BPE(vocabulary, [])).save(str(directory / "tokenizer.json"))
    return str(directory)


def assert_same_instances(actual, expected):
    torch.testing.assert_close(actual.scores, expected.scores, atol=1e-5, rtol=0)
    torch.testing.assert_close(
        actual.pred_boxes.tensor, expected.pred_boxes.tensor, atol=1e-2, rtol=0
    )
    if expected.has("pred_masks"):
        assert (actual.pred_masks != expected.pred_masks).float().mean() < 1e-3
