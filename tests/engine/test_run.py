"""Whole runs of `recant train`."""

import json
import shutil

import pytest
import torch

from recant_d2.cli.main import main
from recant_d2.config import load_config
from recant_d2.config.loading import CONFIG_DIRECTORY
from tests import factories, formats
from tests.engine.helpers import get_exit_message, read_predictions, read_results, train


def test_short_run_beats_the_no_target_baseline(trained_run):
    [scores] = read_results(trained_run).values()
    assert scores["grec"]["Pr"] > scores["grec"]["Pr_nothing"] + 15
    assert scores["gres"]["gIoU"] > scores["grec"]["Pr_nothing"] + 15
    assert (trained_run / "last_checkpoint").read_text() == "model_final.pth"
    assert load_config(trained_run / "config.yaml").SOLVER.MAX_ITER == 500


def test_score_command_reproduces_the_runs_results(trained_run, capsys, tmp_path):
    [(dataset, scores)] = read_results(trained_run).items()
    output = tmp_path / "predictions.jsonl"
    main(["predict", "--model", str(trained_run), "--dataset", dataset, "--output", str(output)])
    for predictions in (*trained_run.glob("inference/*/predictions.jsonl"), output):
        capsys.readouterr()
        main(["score", "--dataset", dataset, str(predictions), "--json"])
        printed = json.loads(capsys.readouterr().out)
        assert printed == {task: pytest.approx(scores[task], abs=0.3) for task in scores}


@pytest.mark.parametrize("name", formats.FORMATS)
def test_every_format_trains_and_evaluates(name, tmp_path):
    dataset, has_masks = formats.FORMATS[name](tmp_path), name != "vqd"
    settings = {"DATASETS.TEST": (dataset,), "MODEL.MASK_ON": has_masks, "SOLVER.MAX_ITER": 1}
    train(tmp_path / "run", dataset, settings)
    tasks = ["grec", "gres", "data"] if has_masks else ["grec", "data"]
    assert list(read_results(tmp_path / "run")[dataset]) == tasks


@pytest.mark.parametrize("path", sorted(CONFIG_DIRECTORY.rglob("*.yaml")), ids=lambda p: p.stem)
def test_every_shipped_config_trains_one_iteration(path, tmp_path, siglip_directory):
    cfg = load_config(path)
    if cfg.RECANT.PROPOSALS.TRAIN:
        pytest.skip("the detector's own tests train this config")
    datasets = (formats.write_jsonl(tmp_path), formats.write_grefcoco_json(tmp_path / "more"))
    settings = {
        "DATASETS.TRAIN": datasets,
        "DATASETS.TEST": (),
        "DATALOADER.NUM_WORKERS": 0,
        "MODEL.WEIGHTS": "",
        "MODEL.RESNETS.WIDTH_PER_GROUP": 4,
        "MODEL.RESNETS.RES2_OUT_CHANNELS": 16,
        "RECANT.VISION.PRETRAINED": "",
        "RECANT.VISION.LAYERS": 1,
        "RECANT.TEXT.PRETRAINED": "",
        "RECANT.REGIONS.PRETRAINED": cfg.RECANT.REGIONS.PRETRAINED and siglip_directory,
        "RECANT.FUSION.FEEDFORWARD": 32,
        "RECANT.DATA.LONG_SIDE": 64,
        "RECANT.DATA.SWAPPED_NEGATIVES": 0,
        "SOLVER.IMS_PER_BATCH": 4,
        "SOLVER.MAX_ITER": 1,
        "OUTPUT_DIR": tmp_path / "run",
    }
    main(["train", "--config-file", str(path), *factories.to_overrides(settings)])
    assert json.loads((tmp_path / "run/metrics.json").read_text().splitlines()[0])["total_loss"] > 0
    (tmp_path / "run/model_final.pth").unlink()


def test_all_missing_inputs_are_reported_in_one_message(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = ["train", "--config-file", "configs/grec_r50.yaml", "--num-gpus", "64"]
    message = get_exit_message(main, arguments)
    for part in ("64 GPUs", "grefs(unc)", "detr-r50-unc.pth", "TransVG", "facebook/detr-resnet-50"):
        assert part in message
    assert not list(tmp_path.iterdir())


def test_bad_inputs_are_refused_before_the_first_iteration(tmp_path, shapes_file):
    run, incomplete = tmp_path / "run", tmp_path / "incomplete.jsonl"
    incomplete.write_text('{"image": "gone.jpg", "expression": "it", "boxes": [[0, 0, 5, 5]]}')
    truncated = formats.write_jsonl(tmp_path / "truncated")
    image = next((tmp_path / "truncated").rglob("*.jpg"))
    image.write_bytes(image.read_bytes()[:-40])
    for dataset, settings, expected in [
        (shapes_file, {"DATASETS.TEST": (str(incomplete),)}, "gone.jpg"),
        (shapes_file, {"DATASETS.TEST": (truncated,)}, image.name),
        (truncated, {}, image.name),
        (str(incomplete), {"MODEL.MASK_ON": True}, "no masks"),
        (shapes_file, {"DATASETS.TEST": ("recant_shape_val",)}, "recant_shapes_val?"),
        (shapes_file, {"OUTPUT_DIR": incomplete / "run"}, "can't be written"),
        (shapes_file, {"MODEL.WEIGHTS": "none.pth"}, "none.pth"),
        (shapes_file, {"SOLVER.AMP.ENABLED": True}, "RECANT.PRECISION"),
        (shapes_file, {"RECANT.TOKENS.COUNT": -1}, "RECANT.TOKENS.COUNT is -1"),
        (shapes_file, {"RECANT.PRECISION": "fp8"}, "RECANT.PRECISION is 'fp8'"),
    ]:
        assert expected in get_exit_message(train, run, dataset, settings), settings
    assert not list(run.glob("*.pth"))


def test_old_checkpoints_are_deleted_except_the_best_and_final(tmp_path, shapes_file):
    settings = {"SOLVER.MAX_ITER": 6, "SOLVER.CHECKPOINT_PERIOD": 1, "TEST.EVAL_PERIOD": 2}
    train(tmp_path, shapes_file, settings | {"DATASETS.TEST": (shapes_file,)})
    names = sorted(path.stem.removeprefix("model_") for path in tmp_path.glob("*.pth"))
    assert names == ["0000003", "0000004", "best", "final"]
    assert (tmp_path / "last_checkpoint").read_text() == "model_final.pth"


def test_non_finite_loss_names_its_samples_and_leaves_finite_checkpoints(tmp_path, shapes_file):
    settings = {"SOLVER.BASE_LR": 1e12, "SOLVER.CHECKPOINT_PERIOD": 1, "SOLVER.MAX_ITER": 30}
    message = get_exit_message(train, tmp_path, shapes_file, settings)
    assert "not finite" in message
    assert ".png" in message
    weights = factories.read_model_weights(tmp_path, (tmp_path / "last_checkpoint").read_text())
    assert all(weight.isfinite().all() for weight in weights.values())


@pytest.mark.parametrize("role", ["config", "base", "unread", "complete"])
def test_users_config_in_the_output_directory_is_not_overwritten(role, tmp_path, shapes_file):
    own_file, derived_file = tmp_path / "config.yaml", tmp_path / "derived.yaml"
    text = f"_BASE_: {factories.SHAPES_CONFIG}\nSEED: 3\n"
    own_file.write_text(text := factories.build_config().dump() if role == "complete" else text)
    derived_file.write_text("_BASE_: config.yaml\n")
    arguments = factories.build_train_arguments(tmp_path, shapes_file, {"SOLVER.MAX_ITER": 1})
    arguments[1] = str({"base": derived_file, "unread": arguments[1]}.get(role, own_file))
    main(["train", *arguments])
    assert own_file.read_text() == text
    assert load_config(tmp_path / "config.resolved.yaml").SOLVER.MAX_ITER == 1


def test_dataset_named_like_an_output_is_not_overwritten(tmp_path, shapes_file):
    dataset = shutil.copy(shapes_file, tmp_path / "results.json")
    content = dataset.read_text()
    message = get_exit_message(train, tmp_path, shapes_file, {"DATASETS.TEST": (str(dataset),)})
    assert "is also an input" in message
    assert dataset.read_text() == content


def test_home_directory_is_expanded(tmp_path, shapes_file, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    train("~/runs", shapes_file, {"SOLVER.MAX_ITER": 1})
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert (tmp_path / "home/runs/model_final.pth").is_file()


def test_test_sets_with_colliding_names_keep_their_own_predictions(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    names = ("test.jsonl", "../test.jsonl")
    for row_count, name in enumerate(names, start=1):
        factories.write_shapes(tmp_path / "work" / name, keep=lambda rows, n=row_count: rows[:n])
    train("run", names[0], {"DATASETS.TEST": names, "SOLVER.MAX_ITER": 1})
    files = (tmp_path / "work/run").glob("inference/*/predictions.jsonl")
    assert sorted(len(file.read_text().splitlines()) for file in files) == [1, 2]


def test_results_count_truncated_expressions_and_copied_training_images(tmp_path, shapes_file):
    with open(shapes_file) as file:
        row = json.loads(file.readline())
    row["image"] = str(shutil.copy(row["image"], tmp_path / "copy.png"))
    rows = [row, row | {"expression": "circle " * 200}, row | {"expression": "square " * 200}]
    formats.write_rows(tmp_path / "test.jsonl", rows)
    run, dataset = tmp_path / "run", str(tmp_path / "test.jsonl")
    for flags in ([], ["--eval-only"]):
        train(run, shapes_file, {"DATASETS.TEST": (dataset,), "SOLVER.MAX_ITER": 1}, flags)
        expected = {"truncated_expressions": 2, "overlapping_images": 1}
        assert read_results(run)[dataset]["data"] == expected
    assert "also in the training data" in (run / "log.txt").read_text()


def test_calibration_moves_the_best_threshold_to_the_default(trained_run, tmp_path):
    [(dataset, original_scores)] = read_results(trained_run).items()
    checkpoint = torch.load(trained_run / "model_final.pth")
    checkpoint["model"]["heads.validity.2.bias"][1] -= 3
    torch.save(checkpoint, tmp_path / "shifted.pth")
    settings = {
        "MODEL.WEIGHTS": tmp_path / "shifted.pth",
        "MODEL.DEVICE": "cpu",
        "SOLVER.BASE_LR": 1e-9,
        "SOLVER.MAX_ITER": 1,
        "RECANT.DATA.CALIBRATION_SHARE": 0.5,
        "DATASETS.TRAIN": (dataset,),
        "DATASETS.TEST": (dataset,),
        "OUTPUT_DIR": tmp_path,
    }
    main(["train", "--config-file", "quick/shapes.yaml", *factories.to_overrides(settings)])
    assert factories.read_model_weights(tmp_path)["calibration"] > 2.5
    assert read_results(tmp_path)[dataset]["grec"]["Pr"] > original_scores["grec"]["Pr"] - 2


def test_cached_features_give_the_predictions_of_images(tmp_path, shapes_file):
    settings = {"DATASETS.TEST": (shapes_file,), "MODEL.MASK_ON": True, "RECANT.THRESHOLD": 0.05}
    train(tmp_path, shapes_file, settings, source="proposed")
    output = tmp_path / "uncached.jsonl"
    main(["predict", "--model", str(tmp_path), "--dataset", shapes_file, "--output", str(output)])
    cached, uncached = (
        {row["id"]: row["scores"] + row.get("low_scores", []) for row in map(json.loads, lines)}
        for lines in (read_predictions(tmp_path).splitlines(), output.read_text().splitlines())
    )
    assert cached == {key: pytest.approx(scores, abs=1e-4) for key, scores in uncached.items()}
