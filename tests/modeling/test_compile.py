"""Buckets and RECANT.COMPILE. These tests run the traced graphs without generating C++."""

from itertools import product

import pytest
import torch
from detectron2.utils import comm
from torch._dynamo.testing import CompileCounterWithBackend

from recant_d2 import build_train_loader
from recant_d2.engine.step import TrainStep
from recant_d2.modeling.buckets import ShapeBuckets
from tests import factories

COMPILED = {"RECANT.COMPILE": True, "RECANT.TEXT.MAX_TOKENS": 32}
EAGER = COMPILED | {"RECANT.COMPILE": False}


@pytest.fixture
def compile_counter():
    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend=(counter := CompileCounterWithBackend("eager"))):
        yield counter


def compute_losses_and_gradients(model, batch):
    losses = model(batch)
    sum(losses.values()).backward()
    return losses, {name: p.grad for name, p in model.named_parameters() if p.requires_grad}


@pytest.mark.parametrize("group_size", [1, 1.4, 3.5, 8])
@pytest.mark.parametrize("batch_size", [16, 21, 64])
def test_any_training_batch_fits_one_of_twelve_shapes(batch_size, group_size):
    shapes, sides = set(), range(1, 801, 47)
    for image_count, *size in product(range(1, batch_size + 1), sides, sides):
        shape = ShapeBuckets(800, group_size).select_shape(batch_size, image_count, size, True)
        assert shape[0] >= batch_size and shape[1] >= image_count
        assert shape[2][0] >= size[0] and shape[2][1] >= size[1]
        shapes.add(shape)
    assert len(shapes) <= 12


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("source", ["learned", "selected", "proposed with visual tokens"])
def test_buckets_change_no_loss_gradient_or_prediction(source, cached):
    results = []
    for settings in (EAGER, COMPILED):
        model = factories.build_small_model(source, masks=True, settings=settings)
        batch = factories.build_training_batch()[1:]
        if cached:
            for sample in batch:
                [sample["features"]] = model.extract_features([sample["image"]])
        with torch.compiler.set_stance("force_eager"):
            losses = compute_losses_and_gradients(model, batch)
            results.append((losses, model.eval().inference(batch, threshold=0)))
    (expected_losses, expected), (actual_losses, actual) = results
    torch.testing.assert_close(actual_losses, expected_losses, atol=1e-3, rtol=1e-3)
    for left, right in zip(actual, expected, strict=True):
        factories.assert_same_instances(left["instances"], right["instances"])


def test_an_epoch_stops_recompiling(compile_counter, shapes_file):
    settings = COMPILED | {"DATASETS.TRAIN": (shapes_file,), "RECANT.AUGMENT.SHRINK_STEPS": 2}
    settings |= {"RECANT.PRECISION": "auto", "RECANT.FUSION.LAYERS": 1}
    model = factories.build_small_model("learned", settings=settings)
    shapes, batches = set(), iter(build_train_loader(factories.build_config("learned", settings)))
    for _ in range(18):  # three epochs
        shapes.add(model.preprocess(batch := next(batches))["images"].shape)
        sum(model(batch).values()).backward()
    assert compile_counter.frame_count == len(shapes) <= 2


def _train_one_step(settings, output_path):
    model = factories.build_small_model("learned", masks=True, settings=settings)
    cfg = factories.build_config("learned", settings | {"SOLVER.IMS_PER_BATCH": 4})
    step = TrainStep(cfg, model, torch.optim.SGD(model.parameters(), lr=0.1))
    with torch.compiler.set_stance(force_backend="aot_eager"):
        losses = step(factories.build_training_batch()[comm.get_rank() :: comm.get_world_size()])
    if comm.is_main_process():
        torch.save([losses, [parameter.grad for parameter in model.parameters()]], output_path)


def _run_rank(rank, directory):
    torch.distributed.init_process_group(
        "gloo", f"file://{directory}/store", rank=rank, world_size=2
    )
    _train_one_step(COMPILED, directory / "actual.pth")
    torch.distributed.destroy_process_group()


def test_two_compiled_processes_match_one_eager_process(tmp_path):
    torch.multiprocessing.spawn(_run_rank, (tmp_path,), nprocs=2)
    _train_one_step(EAGER, tmp_path / "expected.pth")
    actual, expected = (torch.load(tmp_path / f"{name}.pth") for name in ("actual", "expected"))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3)
