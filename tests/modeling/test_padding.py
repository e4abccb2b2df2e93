import pytest
import torch

from recant_d2.modeling.batching import batch_images, unbatch_features
from recant_d2.modeling.structures import ImageFeatureBatch
from tests import factories

RESNET = {
    "MODEL.BACKBONE.NAME": "build_resnet_backbone",
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 8,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 16,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 4,
}


def build_images():
    sizes = torch.randint(20, 130, (4, 2), generator=torch.Generator().manual_seed(0)).tolist()
    return [factories.build_image(*size, seed) for seed, size in enumerate([*sizes, (64, 128)])]


def encode(vision, images):
    return unbatch_features(vision(**batch_images(images, torch.device("cpu"))))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        RESNET,
        RESNET | {"MODEL.RESNETS.STRIDE_IN_1X1": True, "INPUT.FORMAT": "BGR"},
        RESNET | {"MODEL.RESNETS.RES5_DILATION": 2},
    ],
)
def test_padding_changes_no_feature_and_no_gradient(settings):
    vision = factories.build_small_model("learned", masks=True, settings=settings).vision
    for name, buffer in vision.backbone.named_buffers():
        if name.endswith("bias"):
            buffer.normal_(0.1, 0.2)  # With zero biases, the padding stays zero without masking.
    assert vision.supports_padding
    parameters = [parameter for parameter in vision.parameters() if parameter.requires_grad]

    def add_gradients(per_image):
        total = sum(value.sin().mean() for features in per_image for value in features.values())
        return per_image, torch.autograd.grad(total, parameters)

    expected = add_gradients([encode(vision, [image])[0] for image in build_images()])
    actual = add_gradients(encode(vision, build_images()))
    torch.testing.assert_close(actual, expected, atol=3e-3, rtol=1e-3)


def test_padding_changes_no_proposal():
    vision = factories.build_small_model("proposed", settings={"RECANT.TOKENS.COUNT": 100}).vision

    def sort_proposals(features):
        order = features["objects"][:, 0].argsort()
        return {name: value[order] for name, value in features.items() if name != "visual"}

    for image, actual in zip(build_images(), encode(vision, build_images()), strict=True):
        [expected] = encode(vision, [image])
        torch.testing.assert_close(
            sort_proposals(actual), sort_proposals(expected), atol=2e-3, rtol=0
        )


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("source", ["learned", "proposed"])
def test_mask_head_in_one_padded_pass_equals_one_pass_per_size(source, cached):
    model = factories.build_small_model(source, masks=True).eval()
    images = build_images()
    sources = model.extract_features(images) if cached else images
    batch = [{"features" if cached else "image": x, "expression": "it"} for x in sources]
    outputs, samples = model.run_network(batch), torch.tensor([0, 1, 1, 2, 3, 4])
    expected = model.masks(outputs, samples, samples % 3)
    features = {k: v for k, v in outputs.items() if k.startswith(("visual", "lateral"))}
    actual = model.masks.segment(
        ImageFeatureBatch(features, samples), outputs, samples, samples % 3
    )
    for index, (rows, columns) in enumerate(expected.sizes.tolist()):
        region = (index, slice(rows), slice(columns))
        torch.testing.assert_close(actual[region], expected.logits[region], atol=1e-4, rtol=1e-4)


def test_backbone_without_padding_support_runs_once_for_each_size():
    model = factories.build_small_model(
        settings=RESNET
        | {
            "MODEL.RESNETS.NORM": "GN",
            "MODEL.RESNETS.STEM_OUT_CHANNELS": 32,
            "MODEL.RESNETS.RES2_OUT_CHANNELS": 32,
            "MODEL.RESNETS.WIDTH_PER_GROUP": 32,
        }
    )
    shapes = []
    model.vision.backbone.register_forward_pre_hook(lambda _, x: shapes.append(x[0].shape[2:]))
    sum(model(factories.build_training_batch()).values()).backward()
    assert shapes == [(64, 96), (112, 48)]
    assert model.vision.backbone.res5[0].conv1.weight.grad.any()
