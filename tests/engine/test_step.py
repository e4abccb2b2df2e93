import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from recant_d2 import RecantError
from recant_d2.engine.solver import build_optimizer
from recant_d2.engine.step import TrainStep, split_micro_batches
from tests import factories

HOST_READS = {"cpu", "item", "tolist", "numpy", "nonzero", "__bool__", "__int__", "__float__"}


class TransferCounter(TorchFunctionMode):
    """Tracks which tensors a GPU would hold, and records the transfers that it would make."""

    def __init__(self, model):
        self.on_device = WeakIdKeyDictionary(
            (x, True) for x in model.state_dict(keep_vars=True).values()
        )
        self.waits, self.uploads = [], []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result, name = function(*args, **(kwargs or {})), function.__name__
        leaves = tree_leaves((args, kwargs))
        resident = [x for x in leaves if isinstance(x, torch.Tensor) and x in self.on_device]
        names_device = any(isinstance(leaf, torch.device) for leaf in leaves)
        is_masked_read = name == "__getitem__" and any(
            x.dtype == torch.bool and x is not args[0] for x in resident
        )
        if resident and (name in HOST_READS or is_masked_read):
            self.waits.append(name)
            return result.clone() if name == "cpu" else result
        if (name == "new_tensor" and resident) or (name == "tensor" and names_device):
            self.waits.append(name)  # a copy from pageable memory blocks
        if name == "to" and names_device and not resident:
            self.uploads.append(args[0])
            result = result.clone()
        if resident or names_device:
            self.on_device.update((x, True) for x in tree_leaves(result) if torch.is_tensor(x))
        return result


def build_step(settings=None, source="learned"):
    settings = {"SOLVER.IMS_PER_BATCH": 4} | (settings or {})
    cfg, model = (
        factories.build_config(source, settings),
        factories.build_small_model(source, settings=settings),
    )
    return model, TrainStep(cfg, model, build_optimizer(cfg, model, clip=False))


def get_gradient(model):
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


@pytest.mark.parametrize("source", list(factories.TOKEN_SOURCE_SETTINGS))
def test_step_copies_each_image_once_and_waits_twice(source):
    model, step = build_step(source=source)
    batch = factories.build_training_batch()
    with TransferCounter(model) as counter:
        step(batch)
    assert counter.waits == ["cpu", "tolist"]  # the matching costs, and the losses
    uploaded = [tensor.data_ptr() for tensor in counter.uploads if tensor.dtype == torch.uint8]
    assert uploaded == [batch[0]["image"].data_ptr(), batch[1]["image"].data_ptr()]


@pytest.mark.parametrize(
    ("clip_type", "norm_type"), [("value", 2.0), ("norm", 2.0), ("norm", 1.0), ("full_model", 3.0)]
)
def test_gradient_clipping(clip_type, norm_type):
    prefix, gradients = "SOLVER.CLIP_GRADIENTS", []
    for enabled in (False, True):
        settings = {"ENABLED": enabled, "CLIP_TYPE": clip_type, "NORM_TYPE": norm_type}
        settings = {f"{prefix}.{k}": v for k, v in (settings | {"CLIP_VALUE": 0.01}).items()}
        model, step = build_step(settings)
        step(factories.build_training_batch())
        gradients.append(get_gradient(model))
    raw, actual = gradients
    expected = raw.clamp(-0.01, 0.01) if clip_type == "value" else 0.01 * raw / raw.norm(norm_type)
    torch.testing.assert_close(actual, expected, atol=1e-9, rtol=1e-3)


def test_gradient_is_independent_of_accumulation_and_configured_batch_size():
    results = []
    for settings in ({}, {"RECANT.SOLVER.ACCUMULATE": 3}, {"SOLVER.IMS_PER_BATCH": 64}):
        model, step = build_step(settings)
        results.append((step(factories.build_training_batch()), get_gradient(model)))
    torch.testing.assert_close(results[1:], 2 * results[:1], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("is_asynchronous", [False, True])
@pytest.mark.parametrize("part", ["loss", "gradient"])
def test_non_finite_step_names_its_samples_and_leaves_the_weights(part, is_asynchronous):
    model, step = build_step({"RECANT.SOLVER.OPTIMIZER": "adamw"})
    step.is_asynchronous, weight = is_asynchronous, model.vision.projection.weight
    batch, initial = factories.build_training_batch(), weight.clone()
    step(batch)
    expected = weight.clone()
    assert not torch.equal(expected, initial)
    if part == "loss":
        model.heads.validity[0].bias.data.fill_(torch.nan)
    else:
        weight.register_hook(lambda gradient: gradient * torch.nan)
    with pytest.raises(RecantError, match="a crowd"):
        step(batch)
        assert is_asynchronous and part == "gradient"
        step(batch[:3])  # reports the previous batch
    assert torch.equal(weight, expected)


def test_asynchronous_step_makes_the_same_updates():
    results = []
    for is_asynchronous in (False, True):
        model, step = build_step({"RECANT.SOLVER.OPTIMIZER": "adamw"})
        step.is_asynchronous = is_asynchronous
        losses = [step(factories.build_training_batch()) for _ in range(3)]
        results.append((losses, model.state_dict()))
    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_micro_batches_are_limited_by_samples_and_images():
    images = [object() for _ in range(3)]
    batch = [{"image": images[index]} for index in (0, 0, 0, 0, 1, 2, 2, 0)]
    assert list(map(len, split_micro_batches(batch, 3))) == [3, 3, 2]
    assert list(map(len, split_micro_batches(batch, 8, max_images=2))) == [5, 3]


def test_fp32_disables_tf32_and_cudnn_attention_only_inside_the_step():
    def get_flags():
        cuda = torch.backends.cuda
        return cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32, cuda.cudnn_sdp_enabled()

    (model, step), flags = build_step(), []
    model.fusion.register_forward_pre_hook(lambda *_: flags.append(get_flags()))
    model.vision.projection.weight.register_hook(lambda _: flags.append(get_flags()[:2]))
    torch.set_float32_matmul_precision("high")
    try:
        step(factories.build_training_batch())
        assert get_flags() == (True, True, True)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert flags == [(False, False, False), (False, False)]
