"""configs/custom_objects.yaml: the detection heads, and the settings that follow the data."""

import shutil

import pytest
import torch

from recant_d2 import Predictor, RecantError, Trainer
from recant_d2.config import load_config, shipped_config
from recant_d2.engine import head_training
from recant_d2.engine.proposal_config import resolve_proposal_config
from recant_d2.modeling.proposal_generator.dense_head import parse_output
from recant_d2.modeling.proposal_generator.dense_loss import BoxTargets, compute_dense_loss
from recant_d2.modeling.proposal_generator.trained import compute_image_digest, get_fold
from tests.factories import assert_same_instances, read_model_weights
from tests.proposal_factories import (
    build_run_config,
    compute_recall,
    get_proposals,
    read_pixels,
    run_training,
)


def get_head_settings(backbone, max_iter):
    return {
        "RECANT.PROPOSALS.BACKBONE": backbone,
        "RECANT.PROPOSALS.PATCHES": 81,
        "RECANT.PROPOSALS.MAX_ITER": max_iter,
        "SOLVER.CHECKPOINT_PERIOD": 2,
    }


@pytest.fixture(scope="module")
def trainer(dinov2_directory, shapes_expressions, tmp_path_factory):
    """The trainer of a finished run, whose backbone directory is deleted afterwards."""
    directory = tmp_path_factory.mktemp("custom_objects")
    settings = get_head_settings(shutil.copytree(dinov2_directory, directory / "backbone"), 50)
    trainer, _ = run_training(build_run_config(directory / "run", shapes_expressions[0], settings))
    shutil.rmtree(directory / "backbone")
    return trainer


def test_checkpoint_holds_a_detector_that_finds_the_objects(trainer, shapes_yolo, tmp_path):
    checkpoint = shutil.copy(f"{trainer.cfg.OUTPUT_DIR}/model_final.pth", tmp_path)
    predictor = Predictor.load(checkpoint, threshold=0.0)
    generator = predictor.model.vision.proposer
    assert generator.class_names == ["circle", "square", "triangle"]
    assert compute_recall(generator, shapes_yolo[1]["val"]) > 0.85
    path = next(iter(shapes_yolo[1]["val"]))
    sample = {"image": read_pixels(path), "expression": "a square"}
    [expected] = trainer.model.eval().inference([sample], threshold=0.0)
    assert_same_instances(predictor(path, ["a square"])[0], expected["instances"])


def test_fusion_trains_on_proposals_of_the_head_that_excludes_the_image(trainer):
    record = trainer.data.train_records[0]
    pixels, generator = read_pixels(record["file_name"]), trainer.model.vision.proposer
    cached_scores = head_training.load_file(record["features_file"])["classes"].amax(1)
    assert not torch.allclose(get_proposals(generator, pixels)[1][:3], cached_scores[:3])
    heads = generator.heads
    generator.heads = torch.nn.ModuleList([heads[get_fold(compute_image_digest(pixels))]])
    scores = get_proposals(generator, pixels)[1]
    generator.heads = heads
    torch.testing.assert_close(scores[:3], cached_scores[:3], atol=1e-3, rtol=0)


def test_resume_is_exact_with_an_empty_cache(trainer, tmp_path, monkeypatch):
    cfg = trainer.cfg.clone()
    cfg.OUTPUT_DIR = str(shutil.copytree(cfg.OUTPUT_DIR, tmp_path / "run"))
    (tmp_path / "run/model_final.pth").unlink()
    (tmp_path / "run/last_checkpoint").write_text("model_0000001.pth")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    resumed, _ = run_training(cfg, resume=True)
    assert resumed.start_iter == 2
    expected = read_model_weights(trainer.cfg.OUTPUT_DIR)
    torch.testing.assert_close(read_model_weights(cfg.OUTPUT_DIR), expected, atol=0, rtol=0)


def test_interrupted_run_keeps_finished_heads(
    dinov2_directory, shapes_expressions, tmp_path, monkeypatch
):
    train_head, calls = head_training._train_head, []

    def record_call(generator, samples, max_iter, fold):
        calls.append(fold)
        assert {sample.fold for sample in samples} == {0, 1, 2} - {fold}
        if calls == [0, 1]:
            raise KeyboardInterrupt
        return train_head(generator, samples, max_iter, fold)

    monkeypatch.setattr(head_training, "_train_head", record_call)
    cfg = build_run_config(tmp_path, shapes_expressions[1], get_head_settings(dinov2_directory, 2))
    with pytest.raises(KeyboardInterrupt):
        run_training(cfg)
    run_training(cfg, resume=True)
    assert calls == [0, 1, 1, 2]


@pytest.mark.parametrize(
    ("side", "object_count", "image_count", "expected"),
    [
        (500, 2, 100, (16, 768, 300)),
        (90, 30, 100, (40, 1111, 300)),
        (20, 30, 100, (40, 1600, 300)),
        (20, 200, 1000, (128, 1024, 1000)),
    ],
)
def test_token_count_patches_and_iterations_follow_the_data(
    side, object_count, image_count, expected
):
    record = {"height": 1000, "width": 1000, "annotations": []}
    record["objects"] = {"bolt": [[0, 0, side, side]] * object_count}
    cfg = load_config(shipped_config("custom_objects.yaml"))
    records = [record | {"file_name": f"{index}.jpg"} for index in range(image_count)]
    resolve_proposal_config(cfg, records, has_weights=False)
    proposals = cfg.RECANT.PROPOSALS
    actual = (cfg.RECANT.TOKENS.COUNT, proposals.PATCHES, proposals.MAX_ITER)
    assert actual == expected
    assert cfg.TEST.DETECTIONS_PER_IMAGE >= cfg.RECANT.TOKENS.COUNT


def test_dataset_without_objects_is_rejected(shapes_file, tmp_path):
    with pytest.raises(RecantError, match=r"`objects`.*recant generate"):
        Trainer(build_run_config(tmp_path, shapes_file, {}))


def test_ignored_region_is_not_background():
    output = torch.zeros(6, 4, 8, requires_grad=True)
    targets = BoxTargets(torch.zeros(0, 4), torch.zeros(0).long(), torch.tensor([[0, 0, 0.5, 1]]))
    compute_dense_loss([parse_output(output)], [targets]).backward()
    assert not output.grad[0, :, :4].any() and (output.grad[0, :, 4:] > 0).all()
