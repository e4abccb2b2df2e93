"""`--eval-only` and fine-tuning use the settings that a checkpoint was trained with."""

import shutil

import pytest
import torch

from recant_d2.cli.main import main
from recant_d2.config import load_config
from tests import factories
from tests.engine.helpers import evaluate, get_exit_message, read_predictions, read_results, train

MODEL_OVERRIDES = {
    "RECANT.DATA.LONG_SIDE": 96,
    "RECANT.TOKENS.COUNT": 4,
    "RECANT.FUSION.HEADS": 2,
    "RECANT.THRESHOLD": 0.03,
    "MODEL.PIXEL_STD": [30.0, 30.0, 30.0],
}


@pytest.fixture(scope="module")
def original(tmp_path_factory, shapes_file):
    """A box model that was trained with overrides, which evaluation does not repeat."""
    directory = tmp_path_factory.mktemp("original")
    train(directory, shapes_file, MODEL_OVERRIDES | {"DATASETS.TEST": (shapes_file,)})
    return directory


def fine_tune(output_directory, dataset, weights, settings=None, flags=()):
    own = {"OUTPUT_DIR": output_directory, "MODEL.WEIGHTS": weights, "MODEL.DEVICE": "cpu"}
    own |= {"DATASETS.TRAIN": (dataset,), "DATASETS.TEST": (dataset,), "SOLVER.MAX_ITER": 2}
    overrides = factories.to_overrides(own | {"SOLVER.IMS_PER_BATCH": 8} | (settings or {}))
    main(["train", "--config-file", "quick/shapes.yaml", *flags, *overrides])


def test_eval_only_reproduces_the_run_and_rewrites_only_results(original, shapes_file, tmp_path):
    run = shutil.copytree(original, tmp_path / "run")
    shutil.rmtree(run / "inference")
    (run / "results.json").unlink()
    evaluate(run, shapes_file)
    assert read_predictions(run) == read_predictions(original)
    assert read_results(run) == read_results(original)
    for name in ("config.yaml", "model_final.pth", "last_checkpoint", "metrics.json"):
        assert (run / name).read_bytes() == (original / name).read_bytes()


@pytest.mark.parametrize(
    "settings",
    [{"RECANT.DATA.LONG_SIDE": 128}, {"RECANT.TOKENS.COUNT": 8}, {"RECANT.THRESHOLD": 0.7}],
    ids=str,
)
def test_eval_only_applies_allowed_overrides(settings, original, shapes_file, tmp_path):
    settings = settings | {"MODEL.WEIGHTS": original}
    scores = evaluate(tmp_path, shapes_file, settings)
    expected = read_results(original)[shapes_file], read_predictions(original)
    assert (scores, read_predictions(tmp_path)) != expected


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("RECANT.FUSION.HEADS", 4),
        ("RECANT.FUSION.PRE_NORM", False),
        ("RECANT.TOKENS.SOURCE", "learned"),
        ("RECANT.TOKENS.SELECT_AFTER", 2),
        ("INPUT.FORMAT", "BGR"),
        ("MODEL.MASK_ON", True),
    ],
)
def test_eval_only_names_a_conflicting_override(key, value, original, shapes_file, tmp_path):
    settings = {"MODEL.WEIGHTS": original, key: value}
    assert key in get_exit_message(evaluate, tmp_path, shapes_file, settings)
    assert not (tmp_path / "results.json").exists()


def test_eval_only_needs_a_checkpoint(shapes_file, tmp_path):
    assert "Set MODEL.WEIGHTS" in get_exit_message(evaluate, tmp_path, shapes_file)


def test_weights_on_the_command_line_win_over_the_run(original, shapes_file, tmp_path):
    fine_tune(tmp_path, shapes_file, original)
    fine_tuned = read_predictions(tmp_path)
    assert fine_tuned != read_predictions(original)
    evaluate(tmp_path, shapes_file, {"MODEL.WEIGHTS": original})
    assert read_predictions(tmp_path) == read_predictions(original)
    main(["train", "--config-file", str(tmp_path / "config.yaml"), "--eval-only"])
    assert read_predictions(tmp_path) == fine_tuned


def test_fine_tuning_adopts_the_architecture_and_resumes(original, shapes_file, tmp_path):
    conflict = {"RECANT.FUSION.HEADS": 4}
    message = get_exit_message(fine_tune, tmp_path, shapes_file, original, conflict)
    assert "RECANT.FUSION.HEADS 2, not 4" in message
    fine_tune(tmp_path, shapes_file, original)
    fine_tune(tmp_path, shapes_file, original, {"SOLVER.MAX_ITER": 3}, ["--resume"])
    cfg = load_config(tmp_path / "config.yaml")
    assert (cfg.RECANT.FUSION.HEADS, cfg.RECANT.DATA.LONG_SIDE, cfg.SOLVER.MAX_ITER) == (2, 128, 3)


def test_fine_tuning_adds_and_removes_a_mask_head(original, shapes_file, tmp_path):
    settings = {"SOLVER.BASE_LR": 1e-9}
    fine_tune(tmp_path / "masks", shapes_file, original, settings | {"MODEL.MASK_ON": True})
    assert "gres" in evaluate(tmp_path / "masks", shapes_file)
    fine_tune(tmp_path / "boxes", shapes_file, tmp_path / "masks", settings)
    expected = factories.read_model_weights(original)
    torch.testing.assert_close(factories.read_model_weights(tmp_path / "boxes"), expected)


def test_expected_results_set_the_exit_status(original, shapes_file, tmp_path):
    score = read_results(original)[shapes_file]["grec"]["Pr"]
    settings = {"MODEL.WEIGHTS": original, "TEST.EXPECTED_RESULTS": [["grec", "Pr", score, 0.1]]}
    evaluate(tmp_path, shapes_file, settings)
    settings["TEST.EXPECTED_RESULTS"] = [["grec", "Pr", score + 5, 0.1]]
    assert get_exit_message(evaluate, tmp_path, shapes_file, settings) == "1"
    assert get_exit_message(fine_tune, tmp_path, shapes_file, original, settings) == "1"
