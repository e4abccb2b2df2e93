"""The workloads of speed.py. Each `build_*` function returns a callable that does some work and
returns the number of expressions that it processed.
"""

import sys
import tempfile
from functools import cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

import baselines
import torch
from detectron2.modeling import build_model

from recant_d2 import GRECEvaluator, Predictor, build_test_loader, build_train_loader, load_dataset
from recant_d2.config import load_config
from recant_d2.engine.evaluate import evaluate_loader
from recant_d2.engine.solver import build_optimizer
from recant_d2.engine.step import TrainStep
from recant_d2.inference.export import export_onnx

sys.path.append(str(Path(__file__).parents[1] / "examples"))

BATCH_SIZE = 8
EVALUATION_IMAGE_COUNT = 8
_expression_numbers = count()


class Inputs(NamedTuple):
    dataset: str
    device: str
    image_path: str  # a 640 x 480 JPEG


def generate_expressions(expression_count):
    """Return expressions of five to nine words. None repeats, so no cache can supply them."""
    endings = ["", " in red", " next to the table"]
    return [
        f"person {next(_expression_numbers)} from the left{endings[index % 3]}"
        for index in range(expression_count)
    ]


def build_paper_config(inputs, precision):
    settings = {
        "MODEL.DEVICE": inputs.device,
        "RECANT.PRECISION": precision,
        "RECANT.VISION.PRETRAINED": "facebook/detr-resnet-50",
        "SOLVER.IMS_PER_BATCH": BATCH_SIZE,
        "DATALOADER.NUM_WORKERS": 0,  # the baseline also reads its images inside the timed call
        "SEED": 0,
    }
    return load_config("grec_r50.yaml", [item for pair in settings.items() for item in pair])


@cache
def load_predictor(inputs, model_name, precision, optimize=True):
    if model_name == "paper":
        return Predictor(build_paper_config(inputs, precision), optimize=optimize)
    return Predictor.load(model_name, device=inputs.device, precision=precision, optimize=optimize)


@cache
def load_records(dataset):
    return load_dataset(dataset).records


def build_baseline_inference(inputs, class_name):
    model = getattr(baselines, class_name)().to(inputs.device).eval()

    def predict():
        model.predict(model.preprocess([inputs.image_path], generate_expressions(1)))
        return 1

    return predict


def build_inference(inputs, model_name, precision, expression_count):
    predictor = load_predictor(inputs, model_name, precision)
    return lambda: len(predictor(inputs.image_path, generate_expressions(expression_count)))


def build_encoded_inference(inputs, model_name, precision):
    encoded_image = load_predictor(inputs, model_name, precision).look(inputs.image_path)
    return lambda: len(encoded_image(generate_expressions(1)))


def build_batch_inference(inputs, model_name, precision, image_count):
    predictor, images = (
        load_predictor(inputs, model_name, precision),
        [inputs.image_path] * image_count,
    )
    return lambda: len(predictor.predict_batch(images, [generate_expressions(1) for _ in images]))


def build_onnx_inference(inputs, model_name, expression_count):
    from serve_onnx import Grounder

    predictor = load_predictor(inputs._replace(device="cpu"), model_name, "fp32", optimize=False)
    with tempfile.TemporaryDirectory() as directory:
        export_onnx(predictor.cfg, predictor.model, Path(directory))
        grounder = Grounder(directory)
    return lambda: len(grounder(inputs.image_path, generate_expressions(expression_count)))


def build_evaluation(inputs, precision):
    """Every expression of the dataset's first images, including layer fusion and scoring."""
    records = load_records(inputs.dataset)
    images = list(dict.fromkeys(record["file_name"] for record in records))[:EVALUATION_IMAGE_COUNT]
    records = [record for record in records if record["file_name"] in images]
    model = build_model(cfg := build_paper_config(inputs, precision))

    def evaluate():
        evaluate_loader(model, build_test_loader(cfg, records), GRECEvaluator())
        return len(records)

    return evaluate


def build_baseline_training(inputs):
    model, records = baselines.Baseline().to(inputs.device), iter(load_records(inputs.dataset))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)

    def train():
        batch = [next(records) for _ in range(BATCH_SIZE)]
        columns = ([record[key] for record in batch] for key in ("file_name", "expression"))
        model.train_step(optimizer, model.preprocess(*columns), batch)
        return BATCH_SIZE

    return train


def build_training(inputs, precision, step_count):
    """A batch's cost varies with its images and their scale, so a call takes several steps."""
    model = build_model(cfg := build_paper_config(inputs, precision)).train()
    step = TrainStep(cfg, model, build_optimizer(cfg, model, clip=False))
    batches = iter(build_train_loader(cfg, load_records(inputs.dataset)))
    return lambda: BATCH_SIZE * len([step(next(batches)) for _ in range(step_count)])
