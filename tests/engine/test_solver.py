import pytest
import torch
from detectron2.solver import get_default_optimizer_params

from recant_d2.config import load_config
from recant_d2.engine.solver import build_optimizer, resolve_schedule
from tests import factories


def get_hyperparameters(groups):
    return {
        id(p): (group["lr"], group["weight_decay"]) for group in groups for p in group["params"]
    }


@pytest.mark.parametrize(
    ("name", "overrides", "sample_count", "expected"),
    [
        ("grec_r50.yaml", [], 209_344, (294_390, (196_260,))),
        ("grec_r50.yaml", ["SOLVER.MAX_ITER", "20"], 209_344, (20, ())),
        ("custom.yaml", [], 50, (600, (47,))),
    ],
)
def test_epochs_are_converted_unless_max_iter_is_set(name, overrides, sample_count, expected):
    cfg = load_config(name, overrides)
    resolve_schedule(cfg, sample_count)
    assert expected == (cfg.SOLVER.MAX_ITER, cfg.SOLVER.STEPS)


def test_paper_recipe_has_a_lower_encoder_rate_and_uniform_weight_decay():
    model = factories.build_small_model("learned")
    actual = get_hyperparameters(build_optimizer(load_config("grec_r50.yaml"), model).param_groups)
    for name, parameter in model.named_parameters():
        expected_lr = 1e-5 if name.startswith(("vision.", "text.")) else 1e-4
        assert actual[id(parameter)] == pytest.approx((expected_lr, 1e-4))


@pytest.mark.parametrize("optimizer_name", ["adamw", "muon"])
def test_norm_and_bias_keys_match_detectron2(optimizer_name):
    settings = {"WEIGHT_DECAY_NORM": 0.2, "WEIGHT_DECAY_BIAS": 0.3, "BIAS_LR_FACTOR": 2.0}
    overrides = {f"SOLVER.{key}": value for key, value in settings.items()}
    cfg = factories.build_config(settings=overrides | {"RECANT.SOLVER.OPTIMIZER": optimizer_name})
    model = factories.build_small_model()
    arguments = {key.lower(): value for key, value in settings.items()}
    expected = get_default_optimizer_params(model, 0.01, 0.01, **arguments)
    actual = build_optimizer(cfg, model).param_groups
    assert get_hyperparameters(actual) == get_hyperparameters(expected)


@pytest.mark.parametrize("optimizer_name", ["adamw", "muon"])
@pytest.mark.parametrize(("clip_type", "order"), [("norm", 2), ("value", float("inf"))])
def test_optimizer_clips_unscaled_gradients(optimizer_name, clip_type, order):
    settings = {
        "RECANT.SOLVER.OPTIMIZER": optimizer_name,
        "SOLVER.CLIP_GRADIENTS.CLIP_TYPE": clip_type,
        "SOLVER.CLIP_GRADIENTS.CLIP_VALUE": 0.05,
    }
    model, scaler = factories.build_small_model(), torch.amp.GradScaler("cpu", 64.0)
    optimizer = build_optimizer(factories.build_config(settings=settings), model)
    scaler.scale(sum(model(factories.build_training_batch()).values())).backward()
    scaler.step(optimizer)
    gradient = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
    assert gradient.norm(order).item() == pytest.approx(0.05, rel=1e-3)
