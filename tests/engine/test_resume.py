"""Interrupted runs resume exactly, and a changed run is refused."""

import json
import os
import resource
import shutil
import signal
from pathlib import Path

import pytest
import torch
from PIL import Image

from recant_d2 import Trainer
from recant_d2.cli.main import main
from recant_d2.cli.train import parse_arguments
from recant_d2.config import load_config
from tests import factories
from tests.engine.helpers import assert_same_weights, get_exit_message, train

RANDOMIZED_SETTINGS = {
    "SOLVER.MAX_ITER": 24,
    "SOLVER.CHECKPOINT_PERIOD": 5,
    "TEST.EVAL_PERIOD": 8,
    "DATALOADER.NUM_WORKERS": 1,
    "RECANT.FUSION.DROPOUT": 0.1,
    "RECANT.AUGMENT.COLOUR_JITTER": 0.4,
    "RECANT.AUGMENT.SHRINK_STEPS": 1,
    "RECANT.DATA.CALIBRATION_SHARE": 0.5,
}


@pytest.fixture(scope="module")
def build_arguments(shapes_file, tmp_path_factory):
    dataset = factories.write_shapes(tmp_path_factory.mktemp("data") / "train.jsonl", scenes=28)
    settings = RANDOMIZED_SETTINGS | {"DATASETS.TEST": (shapes_file,)}
    return lambda output, *flags: factories.build_train_arguments(output, dataset, settings, flags)


@pytest.fixture(scope="module")
def uninterrupted(build_arguments, tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted")
    main(["train", *build_arguments(directory)])
    return directory


def assert_same_run(actual, expected):
    for name in ("model_final.pth", "model_best.pth"):
        assert_same_weights(actual, expected, name)
    assert (actual / "results.json").read_text() == (expected / "results.json").read_text()
    lines = (actual / "metrics.json").read_text().splitlines()
    assert [row["iteration"] for row in map(json.loads, lines) if "lr" in row] == [*range(24)]


def test_killed_run_holds_its_lock_and_resumes_exactly(build_arguments, uninterrupted, tmp_path):
    process = factories.start_train_net(build_arguments(tmp_path, "--resume"))
    try:
        factories.wait_for_file(tmp_path / "model_0000009.pth", process)
        os.killpg(process.pid, signal.SIGSTOP)
        message = get_exit_message(main, ["train", *build_arguments(tmp_path, "--resume")])
    finally:
        os.killpg(process.pid, signal.SIGKILL)
    factories.wait_for_exit(process, -signal.SIGKILL)
    assert "Another run" in message
    (tmp_path / ".model_0000014.pth.1.partial").write_text("left by a kill during a save")
    main(["train", *build_arguments(tmp_path, "--resume")])
    assert_same_run(tmp_path, uninterrupted)
    assert not list(tmp_path.glob(".*.partial"))


def test_sigterm_to_the_process_group_saves_and_exits(build_arguments, uninterrupted, tmp_path):
    process = factories.start_train_net(build_arguments(tmp_path))
    factories.wait_for_file(tmp_path / "model_0000004.pth", process)
    os.killpg(process.pid, signal.SIGTERM)  # includes the loader's workers, as a scheduler does
    output = factories.wait_for_exit(process, 128 + signal.SIGTERM)
    completed = torch.load(tmp_path / (tmp_path / "last_checkpoint").read_text())["iteration"] + 1
    assert f"Stopped and saved after step {completed}." in output
    main(["train", *build_arguments(tmp_path, "--resume")])
    assert_same_run(tmp_path, uninterrupted)


def test_sigint_saves_and_restores_the_handler(build_arguments, tmp_path):
    args, handler = parse_arguments(build_arguments(tmp_path)), signal.getsignal(signal.SIGINT)
    trainer = Trainer(load_config(args.config_file, args.opts))
    trainer.model.register_forward_hook(lambda *_: signal.raise_signal(signal.SIGINT))
    assert get_exit_message(trainer.train) == "130"
    assert (tmp_path / "last_checkpoint").read_text() == "model_0000000.pth"
    assert signal.getsignal(signal.SIGINT) is handler


def test_finished_run_only_evaluates(build_arguments, uninterrupted, tmp_path):
    run = shutil.copytree(uninterrupted, tmp_path / "run")
    (run / "results.json").unlink()
    main(["train", *build_arguments(run, "--resume")])
    for name in ("results.json", "model_final.pth"):
        assert (run / name).read_bytes() == (uninterrupted / name).read_bytes()


def test_full_disk_leaves_the_last_checkpoint_intact(tmp_path, shapes_file):
    train(tmp_path, shapes_file)
    content = (tmp_path / "model_final.pth").read_bytes()
    arguments = (tmp_path, shapes_file, {"SOLVER.MAX_ITER": 6}, ["--resume"])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(content) // 2, limits[1]))
    try:
        message = get_exit_message(train, *arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Could not save" in message
    assert (tmp_path / "model_final.pth").read_bytes() == content
    train(*arguments)
    assert torch.load(tmp_path / "model_final.pth")["iteration"] == 5


def test_changed_settings_are_refused(tmp_path, shapes_file):
    train(tmp_path, shapes_file)
    config_text = (tmp_path / "config.yaml").read_text()
    assert "already holds a run" in get_exit_message(train, tmp_path, shapes_file)
    for key, value in {"SOLVER.IMS_PER_BATCH": 4, "RECANT.FUSION.HEADS": 2, "SEED": 5}.items():
        message = get_exit_message(train, tmp_path, shapes_file, {key: value}, ["--resume"])
        assert f"{key} was" in message
    assert (tmp_path / "config.yaml").read_text() == config_text


def test_changed_data_is_refused_and_moved_data_is_accepted(tmp_path, shapes_file):
    rows = [json.loads(line) for line in Path(shapes_file).read_text().splitlines()]
    row, other = [row for row in rows if len(row["boxes"]) == 1][:2]
    run, settings = tmp_path / "run", {"MODEL.MASK_ON": True, "SOLVER.MAX_ITER": 1}

    def resume_with(changes):
        (tmp_path / "train.jsonl").write_text(json.dumps(row | changes))
        train(run, str(tmp_path / "train.jsonl"), settings, ["--resume"])

    resume_with({})
    Image.open(row["image"]).rotate(180).save(tmp_path / "rotated.png")
    for changes in [
        {"boxes": other["boxes"]},
        {"masks": other["masks"]},
        {"boxes": [], "masks": []},
        {"expression": row["expression"] + " here"},
        {"image": "rotated.png"},
    ]:
        assert "the training data was different" in get_exit_message(resume_with, changes)
    settings["SOLVER.MAX_ITER"] = 2
    resume_with({"image": str(shutil.copy(row["image"], tmp_path / "moved.png"))})
    assert torch.load(run / "model_final.pth")["iteration"] == 1


def test_damaged_checkpoint_and_short_schedule_name_their_fixes(tmp_path, shapes_file):
    def resume(max_iter):
        settings = {"SOLVER.MAX_ITER": max_iter, "SOLVER.CHECKPOINT_PERIOD": 4}
        train(tmp_path, shapes_file, settings, ["--resume"])

    resume(6)
    (tmp_path / "model_final.pth").write_bytes((tmp_path / "model_final.pth").read_bytes()[:9000])
    message = get_exit_message(resume, 6)
    assert "model_final.pth is damaged" in message
    assert "echo model_0000003.pth > " in message
    (tmp_path / "last_checkpoint").write_text("model_0000003.pth\n")
    assert "MAX_ITER is 3, but" in get_exit_message(resume, 3)
    resume(4)
    periodic = factories.read_model_weights(tmp_path, "model_0000003.pth")
    torch.testing.assert_close(factories.read_model_weights(tmp_path), periodic, atol=0, rtol=0)
