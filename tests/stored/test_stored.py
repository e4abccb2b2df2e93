"""Runs stored by earlier releases load, predict the same, and resume to the same weights.

Each directory was written by the release of its format, and is never regenerated. `expected.json`
has that release's prediction from the checkpoint ("stored") and, for an interrupted run, its
prediction ("resumed") and the norm of each weight ("resumed_norms") after `--resume`.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.modeling import build_model

from recant_d2 import Predictor, add_recant_config, load_weights
from recant_d2.cli.main import main
from recant_d2.config import load_config
from recant_d2.config.nodes import flatten_config
from tests import factories

STORED_DIRECTORY = Path(__file__).parent
RUN_NAMES = sorted(path.name for path in STORED_DIRECTORY.glob("format_*"))
INTERRUPTED_RUN_NAMES = ["format_1_learned_adamw", "format_1_proposed_muon"]


def get_checkpoint_path(name):
    return next((STORED_DIRECTORY / name).glob("*.pth"))


def read_expected(name):
    return json.loads((STORED_DIRECTORY / name / "expected.json").read_text())


def assert_prediction(checkpoint, expected):
    image = factories.build_image().permute(1, 2, 0).numpy()
    [instances] = Predictor.load(checkpoint, threshold=0, device="cpu")(image, ["the red circles"])
    assert instances.scores.tolist() == pytest.approx(expected["scores"], abs=1e-4)
    boxes = instances.pred_boxes.tensor.flatten().tolist()
    assert boxes == pytest.approx(expected["boxes"], abs=0.05)


def assert_resumed_like_release(name):
    expected = read_expected(name)
    norms = [
        weight.float().norm().item() for weight in factories.read_model_weights("run").values()
    ]
    assert norms == pytest.approx(expected["resumed_norms"], abs=2e-4, rel=1e-5)
    assert_prediction("run", expected["resumed"])


@pytest.fixture(params=INTERRUPTED_RUN_NAMES)
def interrupted_run(request, tmp_path, monkeypatch):
    """The name of a stored run, copied to `run` in the working directory with its dataset."""
    shutil.copytree(STORED_DIRECTORY / request.param, tmp_path / "run")
    shutil.copytree(STORED_DIRECTORY / "dataset", tmp_path / "dataset")
    monkeypatch.chdir(tmp_path)
    return request.param


@pytest.mark.parametrize("name", RUN_NAMES)
def test_stored_checkpoint_predicts_the_same(name):
    assert_prediction(get_checkpoint_path(name), read_expected(name)["stored"])


@pytest.mark.parametrize("name", RUN_NAMES)
def test_detection_checkpointer_loads_every_weight(name):
    cfg = get_cfg()
    add_recant_config(cfg)
    cfg.merge_from_file(str(STORED_DIRECTORY / name / "config.yaml"))
    model, reference = build_model(cfg), build_model(cfg)
    DetectionCheckpointer(model).load(str(get_checkpoint_path(name)))
    load_weights(reference, get_checkpoint_path(name))
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), atol=0, rtol=0)
    stored = torch.load(get_checkpoint_path(name))["model"]
    torch.testing.assert_close([*model.state_dict().values()], [*stored.values()], atol=0, rtol=0)


def test_stored_run_resumes_to_the_same_weights(interrupted_run):
    main(["train", "--config-file", "run/config.yaml", "--resume"])
    assert_resumed_like_release(interrupted_run)


def test_stored_run_resumes_twice_with_its_original_command(interrupted_run):
    """The shipped config has changed, and the learned run sets keys that its release ignored."""
    shipped = dict(flatten_config(load_config("quick/shapes.yaml")))
    stored = dict(flatten_config(load_config("run/config.yaml")))
    del stored["SOLVER.WEIGHT_DECAY_NORM"], stored["RECANT.TEXT.WORDS"]  # not set by the command
    settings = {key: value for key, value in stored.items() if shipped[key] != value}
    command = ["train", "--config-file", "quick/shapes.yaml", "--resume"]
    main([*command, *factories.to_overrides(settings)])
    assert_resumed_like_release(interrupted_run)
    main([*command, *factories.to_overrides(settings | {"SOLVER.MAX_ITER": 13})])
    assert torch.load("run/model_final.pth")["iteration"] == 12
