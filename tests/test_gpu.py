"""A GPU compared with a CPU. These tests download nothing; `make gpu-check` runs them."""

import json
import warnings

import pytest
import torch
from detectron2.modeling import build_model

from recant_d2 import Trainer, build_test_loader, build_train_loader
from recant_d2.engine.evaluate import run_inference
from recant_d2.engine.solver import build_optimizer
from recant_d2.engine.step import TrainStep
from recant_d2.inference.optimize import optimize_for_inference
from tests import factories

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

GPU = {"MODEL.DEVICE": "cuda"}
RESNET = {
    "MODEL.BACKBONE.NAME": "build_resnet_backbone",
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 16,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 32,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 8,
}


def compute_gradient(model):
    return torch.cat([p.grad.flatten().cpu() for p in model.parameters() if p.grad is not None])


def compute_relative_error(actual, expected):
    return ((actual.cpu() - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("source", ["learned", "selected", "proposed"])
def test_losses_and_gradients_match_the_cpu(source, precision):
    model, batch = factories.build_small_model(source, masks=True), factories.build_training_batch()
    (expected := sum(model(batch).values())).backward()
    expected_gradient = compute_gradient(model)
    model.zero_grad()
    model.cuda().precision = precision
    losses = model(batch)
    sum(losses.values()).backward()
    assert all(loss.is_cuda and loss.dtype == torch.float32 for loss in losses.values())
    tolerance = 1e-3 if precision == "fp32" else 0.1
    assert sum(losses.values()).item() == pytest.approx(expected.item(), rel=tolerance)
    if precision == "fp32":  # rounding can change the matching, and so the gradient
        assert compute_relative_error(compute_gradient(model), expected_gradient) < 0.02


def test_padded_resnet_features_match_the_cpu():
    model = factories.build_small_model("learned", masks=True, settings=RESNET).eval()
    images = [factories.build_image(*size) for size in [(64, 96), (50, 77), (112, 48)]]
    expected = optimize_for_inference(model).extract_features(images)
    actual = optimize_for_inference(model.cuda()).extract_features(images)
    for left, right in zip(actual, expected, strict=True):
        assert max(compute_relative_error(left[name], right[name]) for name in right) < 1e-3


@pytest.mark.parametrize("masks", [False, True])
def test_batched_evaluation_matches_the_cpu(masks, shapes_file):
    model, results = factories.build_small_model("learned", masks), []
    model.threshold = 0.0
    for device in ("cpu", "cuda"):
        settings = {"MODEL.DEVICE": device, "MODEL.MASK_ON": masks, "DATALOADER.NUM_WORKERS": 2}
        loader = build_test_loader(factories.build_config("learned", settings), shapes_file)
        batches = run_inference(model.to(device), loader)
        results.append({s["id"]: o["instances"] for b in batches for s, o in zip(*b, strict=True)})
    for index, expected in results[0].items():
        actual = results[1][index].to("cpu")
        torch.testing.assert_close(actual.scores, expected.scores, atol=1e-3, rtol=0)
        if expected.scores[0] > expected.scores[1] + 2e-3:
            assert (actual.pred_boxes.tensor - expected.pred_boxes.tensor)[0].abs().max() < 0.1
            assert not masks or (actual.pred_masks != expected.pred_masks)[0].float().mean() < 0.005


@pytest.mark.parametrize(("optimizer", "precision"), [("adamw", "bf16"), ("muon", "fp16")])
def test_step_reads_pinned_memory_and_waits_twice(optimizer, precision, shapes_file):
    settings = GPU | {
        "DATASETS.TRAIN": (shapes_file,),
        "DATALOADER.NUM_WORKERS": 1,
        "MODEL.MASK_ON": True,
        "RECANT.PRECISION": precision,
        "RECANT.SOLVER.OPTIMIZER": optimizer,
        "DATALOADER.ASPECT_RATIO_GROUPING": False,
        "RECANT.AUGMENT.SHRINK_STEPS": 2,
    }
    model = build_model(cfg := factories.build_config("learned", settings))
    step, batches = (
        TrainStep(cfg, model, build_optimizer(cfg, model, clip=False)),
        iter(build_train_loader(cfg)),
    )
    for _ in range(12):  # until fp16's loss scale has settled and the optimizer has its state
        step(next(batches))
    batch = next(batches)
    assert all(sample["image"].is_pinned() for sample in batch)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step(batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    waits = [
        f"{w.filename}:{w.lineno}" for w in caught if "called a synchronizing" in str(w.message)
    ]
    assert 1 <= len(waits) <= 2 - step.is_asynchronous, (
        waits
    )  # its wait for an event is not reported


@pytest.mark.parametrize("source", ["selected", "proposed"])
def test_training_reduces_the_loss_and_resumes_on_a_cpu(source, tmp_path, shapes_file):
    for max_iter, device in [(50, "cuda"), (52, "cpu")]:
        settings = {
            "MODEL.DEVICE": device,
            "MODEL.MASK_ON": True,
            "RECANT.PRECISION": "auto",
            "SOLVER.MAX_ITER": max_iter,
            "SOLVER.IMS_PER_BATCH": 48,
            "SOLVER.BASE_LR": 0.003,
            "DATASETS.TRAIN": (shapes_file,),
            "DATASETS.TEST": (shapes_file,),
            "OUTPUT_DIR": tmp_path,
        }
        trainer = Trainer(factories.build_config(source, settings))
        trainer.resume_or_load(resume=device == "cpu")
        trainer.train()
    rows = map(json.loads, (tmp_path / "metrics.json").read_text().splitlines())
    losses = [row["total_loss"] for row in rows if "total_loss" in row]
    assert losses[-1] < 0.8 * losses[0]
    assert torch.load(tmp_path / "model_final.pth", "cpu")["iteration"] == 51


@pytest.mark.parametrize("accumulate", [1, 2])
def test_cuda_graphs_match_eager_training(accumulate):
    results = []
    for compiled in (False, True):
        settings = GPU | {"RECANT.COMPILE": compiled, "RECANT.SOLVER.ACCUMULATE": accumulate}
        settings |= {"SOLVER.IMS_PER_BATCH": 4, "RECANT.FUSION.LAYERS": 1}
        model = factories.build_small_model("learned", masks=True, settings=settings)
        cfg = factories.build_config("learned", settings)
        step = TrainStep(cfg, model, torch.optim.SGD(model.parameters(), lr=1e-4))
        # The first call warms up, the second records, and the others replay.
        losses = [step(factories.build_training_batch()) for _ in range(4)]
        results.append((losses, compute_gradient(model)))
    (expected_losses, expected_gradient), (losses, gradient) = results
    torch.testing.assert_close(losses, expected_losses, atol=1e-3, rtol=5e-3)
    assert compute_relative_error(gradient, expected_gradient) < 0.02
