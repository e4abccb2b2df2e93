"""The workloads of gpu_check.py, on generated images and random weights.

Each `build_*` function returns a callable that does some work and returns its item count.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from random import Random

import baselines
import numpy as np
import torch
import transformers
from detectron2.modeling import build_model
from detectron2.utils import comm
from PIL import Image
from tokenizers import Tokenizer
from tokenizers.implementations import BertWordPieceTokenizer

from recant_d2 import GRECEvaluator, Predictor, build_test_loader, build_train_loader
from recant_d2.annotations import build_annotation
from recant_d2.config import load_config
from recant_d2.engine.evaluate import evaluate_loader
from recant_d2.engine.solver import build_optimizer
from recant_d2.engine.step import TrainStep

EXPRESSIONS_PER_IMAGE = 7  # as in RefCOCO: a batch of 64 pairs then holds about 19 images
WORDS = ["the", "person", "dog", "left", "right", "red", "two", "and", "next", "to", "table"]
TINY_MODEL = {
    "MODEL.BACKBONE.NAME": "build_recant_small_backbone",
    "RECANT.DATA.LONG_SIDE": 64,
    "RECANT.VISION.LAYERS": 1,
    "RECANT.FUSION.LAYERS": 1,
    "DATALOADER.NUM_WORKERS": 1,
}
TINY_BERT = {"hidden_size": 48, "num_hidden_layers": 1, "intermediate_size": 48}


@dataclass(frozen=True)
class Fixtures:
    """Generated images and a random BERT in `directory`. `tiny` shrinks the data and the models."""

    directory: Path
    device: str
    tiny: bool

    @property
    def language_model(self):
        return str(self.directory / "bert")

    @property
    def image_count(self):
        return 4 if self.tiny else 1_500

    def write_files(self):
        rng = np.random.default_rng(0)
        for index in range(self.image_count):
            path = self.directory / f"{index}.jpg"
            if index >= 16:
                os.link(self.directory / f"{index % 16}.jpg", path)
                continue
            coarse = Image.fromarray(rng.integers(30, 226, (30, 40, 3), np.uint8))
            pixels = np.asarray(coarse.resize((640, 480))) + rng.normal(0, 8, (480, 640, 1))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=93)  # 140 kB
        # Grounding DINO hard-codes BERT's ids of these tokens.
        special = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: "."}
        tokens = [special.get(index, f"[unused{index}]") for index in range(1_100)] + WORDS
        tokenizer = BertWordPieceTokenizer({token: index for index, token in enumerate(tokens)})
        transformers.PreTrainedTokenizerFast(
            tokenizer_object=Tokenizer.from_str(tokenizer.to_str()), pad_token="[PAD]"
        ).save_pretrained(self.language_model)
        config = transformers.BertConfig(**(TINY_BERT if self.tiny else {}))
        transformers.BertModel(config).save_pretrained(self.language_model)

    def build_records(self):
        """Return records with 2 to 12 words, and 0 to 2 targets."""
        rng = Random(0)
        return [
            {
                "id": index,
                "file_name": str(self.directory / f"{index // EXPRESSIONS_PER_IMAGE}.jpg"),
                "height": 480,
                "width": 640,
                "expression": " ".join(rng.choices(WORDS, k=rng.randint(2, 12))),
                "annotations": [
                    build_annotation([x, 100, x + 200, 300])
                    for x in rng.sample(range(400), rng.choice([0, 1, 1, 1, 2]))
                ],
            }
            for index in range(self.image_count * EXPRESSIONS_PER_IMAGE)
        ]

    def build_config(self, batch_size=64, compiled=False, shrink_steps=0):
        """The paper's config. By default no image is shrunk: that is one shape, and the slowest."""
        settings = {
            "MODEL.DEVICE": self.device,
            "RECANT.COMPILE": compiled,
            "RECANT.VISION.PRETRAINED": "",
            "RECANT.TEXT.PRETRAINED": self.language_model,
            "RECANT.AUGMENT.SHRINK_STEPS": shrink_steps,
            "SOLVER.IMS_PER_BATCH": self.scale_batch_size(batch_size),
            "SEED": 0,
        } | (TINY_MODEL if self.tiny else {})
        return load_config("grec_r50.yaml", [str(v) for pair in settings.items() for v in pair])

    def scale_batch_size(self, batch_size):
        return max(comm.get_world_size(), batch_size // 32) if self.tiny else batch_size

    def build_baseline(self, name):
        tiny_options = {
            "Baseline": {"long_side": 64, "num_layers": 1},
            "GroundingDino": {"long_side": 128, "encoder_layers": 1, "num_queries": 9},
        }
        options = tiny_options[name] if self.tiny else {}
        return getattr(baselines, name)(self.language_model, **options).to(self.device)


def build_training(fixtures, batch_size, compiled):
    """Training steps fed by the real loader. `batch_size` is per process."""
    cfg = fixtures.build_config(batch_size * comm.get_world_size(), compiled)
    model = build_model(cfg).train()
    step = TrainStep(cfg, model, build_optimizer(cfg, model, clip=False))
    batches = iter(build_train_loader(cfg, fixtures.build_records()))
    return lambda: step(next(batches)) and cfg.SOLVER.IMS_PER_BATCH


def build_loading(fixtures):
    """The loader alone, with the paper's augmentation, on four cores."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-4:])
    batches = iter(
        build_train_loader(fixtures.build_config(shrink_steps=6), fixtures.build_records())
    )
    return lambda: len(next(batches))


def build_latency(fixtures, compiled):
    """One expression, from a 640 x 480 file to boxes."""
    predictor, record = (
        Predictor(fixtures.build_config(compiled=compiled)),
        fixtures.build_records()[0],
    )
    return lambda: len(predictor(record["file_name"], [record["expression"]]))


def build_evaluation(fixtures, compiled):
    """A whole evaluation, including the workers' start and the scoring."""
    cfg, records = fixtures.build_config(compiled=compiled), fixtures.build_records()
    model = build_model(cfg)

    def evaluate():
        evaluate_loader(model, build_test_loader(cfg, records), GRECEvaluator())
        return len(records)

    return evaluate


def build_baseline_training(fixtures, batch_size, precision):
    """Training steps on one batch that is already on the device."""
    model = fixtures.build_baseline("Baseline")
    records = fixtures.build_records()[: fixtures.scale_batch_size(batch_size)]
    inputs, optimizer = _preprocess(model, records), torch.optim.AdamW(model.parameters(), 1e-5)

    def train():
        model.train_step(optimizer, inputs, records, precision)
        return len(records)

    return train


def build_baseline_inference(fixtures, name, precision, batch_size=None):
    """A batch that is already on the device or, without `batch_size`, one pair from its file."""
    model = fixtures.build_baseline(name).eval()
    records = fixtures.build_records()[: fixtures.scale_batch_size(batch_size or 1)]
    inputs = _preprocess(model, records)

    def predict():
        with torch.autocast(fixtures.device, torch.bfloat16, enabled=precision == "bf16"):
            model.predict(inputs if batch_size else _preprocess(model, records))
        return len(records)

    return predict


def _preprocess(model, records):
    return model.preprocess(*([r[key] for r in records] for key in ("file_name", "expression")))
