import pytest
import torch

from recant_d2.feature_cache import FeatureCache
from recant_d2.inference.optimize import optimize_for_inference
from recant_d2.inference.quantization import MAX_PACKED_SHAPES, Int8Bottleneck, supports_int8
from recant_d2.modeling.layers import SkipRandomInitialization
from tests import factories

RESNET = {
    "MODEL.BACKBONE.NAME": "build_resnet_backbone",
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 16,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 32,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 8,
}
requires_int8 = pytest.mark.skipif(not supports_int8(torch.device("cpu")), reason="not an x86 CPU")


def build_model(precision="fp32"):
    settings = RESNET | {"RECANT.PRECISION": precision}
    return factories.build_small_model("learned", masks=True, settings=settings).eval()


@torch.no_grad()
def predict(model):
    outputs = model.run_network(factories.build_training_batch())
    return torch.cat([outputs["pred_boxes"].flatten(), outputs["scores"].flatten()])


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.03)])
def test_optimized_copy_gives_the_same_predictions(precision, tolerance):
    model = build_model(precision)
    module_types, expected = list(map(type, model.modules())), predict(model)
    actual = predict(optimize_for_inference(model))
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)
    assert list(map(type, model.modules())) == module_types
    assert torch.equal(predict(model), expected)


@pytest.mark.parametrize(
    "name", ["vision.backbone.res3.0.conv2.weight", "fusion.layers.0.feedforward.0.weight"]
)
def test_no_weight_is_stale_after_an_in_place_update(name):
    model = build_model()
    optimized = optimize_for_inference(model)
    initial = predict(optimized)
    model.get_parameter(name).data.mul_(-1)
    expected = predict(model)
    assert not torch.allclose(expected, initial, atol=1e-3)
    assert torch.equal(predict(optimized), initial)  # it is a snapshot
    optimized.get_parameter(name).data.mul_(-1)
    torch.testing.assert_close(predict(optimized), expected, atol=1e-4, rtol=0)


@requires_int8
def test_int8_features_are_close_and_independent_of_the_batch():
    model = build_model("int8")
    quantized = optimize_for_inference(model)
    assert sum(isinstance(module, Int8Bottleneck) for module in quantized.modules()) == 16
    images = [factories.build_image(), factories.build_image(seed=1) // 8]
    for image, batched in zip(images, quantized.extract_features(images), strict=True):
        [expected], [alone] = model.extract_features([image]), quantized.extract_features([image])
        error = (alone["visual"] - expected["visual"]).norm() / expected["visual"].norm()
        assert 1e-4 < error < 0.2  # these random weights amplify errors; DETR's give 0.04
        torch.testing.assert_close(batched["lateral2"], alone["lateral2"], atol=1e-3, rtol=1e-3)
    assert FeatureCache(model, 64).directory != FeatureCache(build_model(), 64).directory


@requires_int8
@torch.no_grad()
def test_int8_result_is_independent_of_earlier_shapes():
    block = Int8Bottleneck(build_model().vision.backbone.res5[1])
    inputs = [torch.rand(1, 256, 3 + 5 * index, 14) for index in range(MAX_PACKED_SHAPES + 1)]
    expected = [block(x.clone()) for x in inputs]
    actual = [block(x.clone()) for x in reversed(inputs)]  # the last call's weights were evicted
    torch.testing.assert_close(actual[::-1], expected, atol=0, rtol=0)


@requires_int8
@torch.no_grad()
def test_int8_does_not_saturate_on_the_largest_values():
    block = build_model().vision.backbone.res2[1]
    for parameter in block.parameters():
        parameter.fill_(0.1)
    x = torch.ones(1, 32, 6, 6)
    torch.testing.assert_close(Int8Bottleneck(block)(x.clone()), block(x), atol=0, rtol=0.02)


def test_skipped_initialization_zeroes_parameters_but_not_buffers():
    with SkipRandomInitialization():
        layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Embedding(4, 4))
        buffer = torch.zeros(4).normal_()
    assert not any(parameter.any() for parameter in layers.parameters())
    assert buffer.all() and torch.nn.Linear(4, 4).weight.all()
