import pytest
import torch

from recant_d2.errors import RecantError
from recant_d2.modeling.attention_maps import compute_attention_maps
from tests import factories
from tests.factories import assert_same_instances, build_small_model, build_training_batch

every_source = pytest.mark.parametrize("source", factories.TOKEN_SOURCE_SETTINGS)
with_and_without_masks = pytest.mark.parametrize("masks", [False, True])


def compute_gradients(model, batch):
    model.zero_grad()
    losses = model(batch)
    sum(losses.values()).backward()
    return losses, {name: p.grad for name, p in model.named_parameters() if p.requires_grad}


def predict_all(model, batch):
    return [output["instances"] for output in model.eval().inference(batch, threshold=0.0)]


@every_source
@with_and_without_masks
def test_shared_and_separate_images_give_equal_results(source, masks):
    model, shared = build_small_model(source, masks), build_training_batch()
    separate = [{**sample, "image": sample["image"].clone()} for sample in shared]
    assert model.preprocess(shared)["image_indices"].tolist() == [0, 1, 0, 1]
    assert [len(model.preprocess(batch)["images"]) for batch in (shared, separate)] == [2, 4]
    torch.testing.assert_close(
        compute_gradients(model, shared), compute_gradients(model, separate), atol=1e-4, rtol=1e-3
    )


@every_source
def test_prediction_is_independent_of_the_batch(source):
    model = build_small_model(source, masks=True).eval()
    batch = [*build_training_batch(), {"image": factories.build_image(9, 20), "expression": "it"}]
    with torch.no_grad():
        padded = model.postprocess(model.forward_tensors(**model.preprocess(batch)), batch, 0.0)
    for sample, unpadded, output in zip(batch, predict_all(model, batch), padded, strict=True):
        [expected] = predict_all(model, [sample])
        assert_same_instances(unpadded, expected)
        assert_same_instances(output["instances"], expected)


@every_source
@pytest.mark.parametrize("training", [False, True])
def test_forward_tensors_is_one_graph(source, training):
    model = build_small_model(source, masks=True).train(training)
    tensors = model.preprocess(build_training_batch())
    assert all(isinstance(value, torch.Tensor) for value in tensors.values())
    torch.compiler.reset()
    compiled = torch.compile(model.forward_tensors, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(**tensors), model.forward_tensors(**tensors))


@every_source
def test_batch_loss_is_the_mean_of_the_sample_losses(source):
    model, batch = build_small_model(source, masks=True), build_training_batch()
    separate = [model([sample]) for sample in batch]
    for name, loss in model(batch).items():
        assert loss.item() == pytest.approx(sum(x[name].item() for x in separate) / 4, rel=1e-4)


@every_source
@with_and_without_masks
def test_every_parameter_gets_a_gradient_without_targets(source, masks):
    batch = [factories.build_sample(factories.build_image(), "nothing", 0)]
    losses, gradients = compute_gradients(build_small_model(source, masks), batch)
    assert losses["loss_validity"] > 0
    assert losses["loss_l1"] == losses["loss_giou"] == 0
    assert [name for name, x in gradients.items() if x is None or not x.isfinite().all()] == []


@every_source
def test_bf16_keeps_boxes_and_losses_in_fp32(source):
    model = build_small_model(source, masks=True, settings={"RECANT.PRECISION": "bf16"})
    batch = build_training_batch()
    assert {loss.dtype for loss in compute_gradients(model, batch)[0].values()} == {torch.float32}
    assert predict_all(model, batch)[0].pred_boxes.tensor.dtype == torch.float32


def test_instances_are_sorted_and_scaled_to_the_output_size():
    model = build_small_model(masks=True)
    sample = {"image": factories.build_image(), "expression": "it"}
    small, large = predict_all(model, [sample, sample | {"height": 128, "width": 288}])
    assert large.pred_masks.shape == (8, 128, 288)
    assert large.scores.tolist() == sorted(large.scores.tolist(), reverse=True)
    expected = small.pred_boxes.tensor * torch.tensor([3, 2, 3, 2])
    torch.testing.assert_close(large.pred_boxes.tensor, expected)


def test_detections_per_image_limits_the_instances():
    model = build_small_model(masks=True, settings={"TEST.DETECTIONS_PER_IMAGE": 3}).eval()
    [output] = model.inference(build_training_batch()[:1], threshold=0.0)
    assert output["instances"].scores.tolist() == output["candidates"].scores[:3].tolist()
    assert (len(output["instances"].pred_masks), len(output["candidates"])) == (3, 8)


def test_masks_over_the_memory_limit_are_refused():
    sample = build_training_batch()[0] | {"height": 20_000, "width": 20_000}
    with pytest.raises(RecantError, match=r"3\.0 GiB.*limit"):
        predict_all(build_small_model(masks=True), [sample])


def test_no_target_prediction_computes_no_mask():
    model = build_small_model(masks=True, settings={"RECANT.THRESHOLD": 1.0}).eval()
    model.masks.entry.register_forward_pre_hook(lambda *_: pytest.fail("a mask was computed"))
    [output] = model([{"image": factories.build_image(), "expression": "it"}])
    assert output["instances"].pred_masks.shape == (0, 64, 96)
    assert len(output["candidates"]) == 8


def test_chunked_inference_keeps_the_order():
    model, image = build_small_model(masks=True), factories.build_image(32, 48)
    batch = [{"image": image, "expression": "a " * (i % 7) + str(i)} for i in range(70)]
    predictions = predict_all(model, batch)
    for index in (0, 37, 69):
        assert_same_instances(predictions[index], predict_all(model, [batch[index]])[0])


def test_bgr_input_gives_the_same_prediction():
    rgb = build_small_model("proposed")
    mean, std = (x.flatten().tolist()[::-1] for x in (rgb.vision.pixel_mean, rgb.vision.pixel_std))
    settings = {"INPUT.FORMAT": "BGR", "MODEL.PIXEL_MEAN": mean, "MODEL.PIXEL_STD": std}
    bgr, sample = build_small_model("proposed", settings=settings), build_training_batch()[0]
    flipped = sample | {"image": sample["image"].flip(0)}
    assert_same_instances(predict_all(rgb, [sample])[0], predict_all(bgr, [flipped])[0])


def test_predictions_follow_in_place_weight_updates():
    model, batch = build_small_model(), build_training_batch()
    before = predict_all(model, batch)[0]
    for parameter in model.parameters():
        parameter.data.mul_(0.9)
    rebuilt = build_small_model()
    rebuilt.load_state_dict(model.state_dict())
    assert_same_instances(predict_all(model, batch)[0], predict_all(rebuilt, batch)[0])
    assert not torch.allclose(before.scores, predict_all(model, batch)[0].scores)


def test_frozen_parts_stay_in_eval_mode_without_gradients():
    model = build_small_model("proposed", True, {"RECANT.FUSION.FROZEN": True}).train()
    _, gradients = compute_gradients(model, build_training_batch())
    assert {name.split(".")[0] for name in gradients} == {"masks"}
    assert [name for name, part in model.named_children() if part.training] == ["masks"]


def test_cached_expressions_skip_the_language_model():
    model, batch = build_small_model("proposed"), build_training_batch()
    expected = model(batch)
    model.cache_text_features(sample["expression"] for sample in batch)
    model.text.encoder.register_forward_pre_hook(lambda *_: pytest.fail("encoded again"))
    torch.testing.assert_close(model(batch), expected, atol=1e-2, rtol=1e-2)


def test_truncation_is_logged(caplog):
    settings = {"RECANT.TEXT.MAX_TOKENS": 5, "RECANT.TEXT.WORDS": ["the", "big", "red", "ball"]}
    text = build_small_model(settings=settings).text
    assert text.tokenize(["the red ball"])[0].shape[1] == 5
    assert not caplog.text
    assert text.tokenize(["the big red ball"])[0].shape[1] == 5
    assert "before 'ball'" in caplog.text


@every_source
def test_attention_maps_are_normalized_and_depend_on_the_expression(source):
    model = build_small_model(source).eval()
    [features] = model.extract_features([factories.build_image()])
    maps = [compute_attention_maps(model, features, text) for text in ("a b c", "9")]
    assert maps[0].shape[1:] == (4, 6)
    torch.testing.assert_close(maps[0].sum((1, 2)), torch.ones(len(maps[0])))
    assert not torch.equal(maps[0].sum(0), maps[1].sum(0))


def test_count_head_scores_keep_the_validity_order():
    model = build_small_model("proposed with all options").eval()
    outputs = model.forward_tensors(**model.preprocess(build_training_batch()))
    validity, order = outputs["pred_logits"][-1].sigmoid().sort(descending=True)
    expected = outputs["count_logits"].sigmoid().cumprod(1) * validity**0.1
    torch.testing.assert_close(outputs["scores"].gather(1, order), expected, atol=1e-3, rtol=0)
    assert torch.equal(outputs["scores"].argsort(descending=True), order)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"RECANT.TOKENS.SOURCE": "guessed"}, "learned"),
        ({"RECANT.TOKENS.SOURCE": "learned"}, "VISUAL_TOKENS"),
        ({"RECANT.TOKENS.SOURCE": "proposed"}, "FROZEN"),
        ({"RECANT.TOKENS.SELECT_AFTER": 2}, "SELECT_AFTER"),
        ({"RECANT.FUSION.HEADS": 5}, "num_heads"),
        ({"RECANT.TEXT.NAME": "TextEncodr"}, "TextEncoder"),
    ],
)
def test_invalid_settings_are_refused(settings, message):
    with pytest.raises(RecantError, match=message):
        build_small_model(settings=settings)
