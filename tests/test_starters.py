"""The shipped models' accuracy, on the repository's own image."""

import json

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision.ops import box_iou

from recant_d2 import Predictor
from recant_d2.checkpoint import STARTER_PATHS
from recant_d2.cli.main import main
from tests import factories

COFFEE = factories.ROOT / "docs/pictures/coffee.jpg"
WIDTH = 600
CUP, SPOON = [172, 16, 411, 305], [324, 65, 425, 328]


def mirror_box(box):
    """The box's position in the right half of the image and its mirror image, side by side."""
    return [2 * WIDTH - box[2], box[1], 2 * WIDTH - box[0], box[3]]


def assert_boxes_match(instances, expected):
    assert len(instances) == len(expected)
    if expected:
        assert box_iou(torch.tensor(expected), instances.pred_boxes.tensor).amax(1).min() > 0.5


@pytest.fixture(scope="module", params=list(STARTER_PATHS))
def predictor(request):
    assert STARTER_PATHS[request.param].stat().st_size < 10_000_000
    return Predictor.load(request.param, device="cpu")


def test_zero_one_and_two_targets_with_masks(predictor):
    expected = {
        "the dog": [],
        "guy in a blue shirt": [],
        "the lamp": [],
        "the spoon": [SPOON],
        "cup of coffee": [CUP],
        "the cup and the spoon": [CUP, SPOON],
    }
    results = dict(zip(expected, predictor(COFFEE, list(expected)), strict=True))
    for expression, boxes in expected.items():
        assert_boxes_match(results[expression], boxes)
    [mask] = results["cup of coffee"].pred_masks
    box_pixels = mask[CUP[1] : CUP[3], CUP[0] : CUP[2]]
    assert 0.5 < box_pixels.float().mean() < 0.95
    assert box_pixels.sum() > 0.9 * mask.sum()


def test_positions_and_their_conjunction(predictor):
    image = Image.open(COFFEE)
    expected = {
        "left cup": [CUP],
        "the cup on the right": [mirror_box(CUP)],
        "left cup and right cup": [CUP, mirror_box(CUP)],
    }
    results = predictor(
        np.hstack([image, ImageOps.mirror(image)]), list(expected), with_masks=False
    )
    for instances, boxes in zip(results, expected.values(), strict=True):
        assert_boxes_match(instances, boxes)


@pytest.mark.parametrize(
    ("config", "overrides"),
    [("custom.yaml", ["MODEL.WEIGHTS", "starter"]), ("custom_large.yaml", [])],
)
def test_fine_tuning_starts_from_the_trained_weights(config, overrides, tmp_path):
    row = {"image": str(COFFEE), "expression": "the spoon", "boxes": [SPOON]}
    (tmp_path / "a.jsonl").write_text(json.dumps(row))
    settings = {
        "DATASETS.TRAIN": (str(tmp_path / "a.jsonl"),),
        "DATASETS.TEST": (str(tmp_path / "a.jsonl"),),
        "SOLVER.MAX_ITER": 1,
        "SOLVER.IMS_PER_BATCH": 2,
        "SOLVER.BASE_LR": 1e-5,
        "OUTPUT_DIR": tmp_path / "run",
    }
    main(["train", "--config-file", config, *overrides, *factories.to_overrides(settings)])
    [results] = json.loads((tmp_path / "run/results.json").read_text()).values()
    assert results["grec"]["Pr"] == 100
