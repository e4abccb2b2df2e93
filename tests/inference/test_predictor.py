import io
import os
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from PIL import Image

from recant_d2 import Predictor, RecantError

SQUARE_BOX = [30, 20, 60, 50]


@pytest.fixture(scope="module")
def predictor(trained_run):
    return Predictor.load(trained_run, threshold=0.0, precision="fp32")


@pytest.fixture
def image():
    """A white square at SQUARE_BOX, on a dark landscape image."""
    pixels = np.full((96, 128, 3), 24, np.uint8)
    pixels[20:50, 30:60] = 240
    return Image.fromarray(pixels)


def predict_top_box(predictor, image):
    return predictor(image, ["the white square"])[0].pred_boxes.tensor[0].tolist()


def assert_instances_close(actual, expected):
    assert actual.image_size == expected.image_size
    assert set(actual.get_fields()) == {"pred_boxes", "scores", "pred_classes", "pred_masks"}
    torch.testing.assert_close(actual.scores, expected.scores, atol=1e-4, rtol=0)
    boxes = actual.pred_boxes.tensor, expected.pred_boxes.tensor
    torch.testing.assert_close(*boxes, atol=0.01, rtol=0)
    assert (actual.pred_masks != expected.pred_masks).sum() <= 1e-3 * actual.pred_masks.numel()


def test_every_input_type_gives_the_same_prediction(predictor, image, tmp_path):
    image.save(path := tmp_path / "a.png")
    expected_box, pixels = predict_top_box(predictor, image), np.array(image)
    assert expected_box == pytest.approx(SQUARE_BOX, abs=8)
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    for source in (path, path.read_bytes(), io.BytesIO(path.read_bytes()), pixels, tensor):
        assert predict_top_box(predictor, source) == expected_box


def test_boxes_of_a_large_jpeg_are_in_its_original_pixels(predictor, image, tmp_path):
    image.resize((2560, 1920), Image.Resampling.NEAREST).save(tmp_path / "large.jpg", quality=95)
    expected_box = [20 * value for value in predict_top_box(predictor, image)]
    assert predict_top_box(predictor, tmp_path / "large.jpg") == pytest.approx(expected_box, abs=40)


@pytest.mark.parametrize("size", [(1, 1), (1, 900), (900, 2)])
def test_degenerate_image_sizes_give_finite_scores(predictor, size):
    [instances] = predictor(np.zeros((*size, 3), np.uint8), ["红色的圆 🙂 ναί"])
    assert instances.image_size == instances.pred_masks.shape[1:] == size
    assert instances.scores.isfinite().all()


def test_predict_batch_equals_single_calls(predictor, image):
    sizes = [(128, 96), (60, 200), (128, 96), (50, 50), (300, 100), (128, 96)]
    images = [image.rotate(20 * index).resize(size) for index, size in enumerate(sizes)]
    phrases = ["the white square", "all shapes", "the leftmost red circle"]
    expressions = [phrases[:count] for count in (3, 1, 0, 2, 3, 1)]
    results = predictor.predict_batch(images, expressions, threshold=0.01)
    assert list(map(len, results)) == list(map(len, expressions))
    assert sum(len(instances) for predictions in results for instances in predictions) > 0
    for source, texts, predictions in zip(images, expressions, results, strict=True):
        for pair in zip(predictions, predictor(source, texts, threshold=0.01), strict=True):
            assert_instances_close(*pair)
    assert predictor.predict_batch([], []) == []
    assert predictor.predict_batch([image], [[]]) == [[]]


def test_predict_batch_encodes_batches_and_releases_them(predictor, image, monkeypatch):
    load_sample, references, batches = predictor.load_sample, [], []

    def track_sample(source):
        sample = load_sample(source)
        references.append(weakref.ref(sample["image"]))
        return sample

    def record_batch(module, inputs):
        batches.append((len(inputs[0]), sum(ref() is not None for ref in references)))

    monkeypatch.setattr(predictor, "load_sample", track_sample)
    image_count = 5 * predictor.batch_size
    with predictor.model.vision.backbone.register_forward_pre_hook(record_batch):
        predictor.predict_batch((image for _ in range(image_count)), [["a", "b"]] * image_count)
    assert batches == [(predictor.batch_size, predictor.batch_size)] * 5


def test_threshold_applies_to_one_call(predictor, image):
    encoded_image = predictor.look(image)
    scores = encoded_image.candidates("the white square").scores
    threshold = (scores[0] + scores[1]).item() / 2
    assert len(predictor(image, ["the white square"], threshold=threshold)[0]) == 1
    assert len(encoded_image(["the white square"], threshold=threshold)[0]) == 1
    assert len(predictor.predict_batch([image], [["the white square"]], threshold)[0][0]) == 1
    assert len(predictor(image, ["the white square"])[0]) == len(scores) == 8
    for invalid_threshold in (70, -0.1, float("nan"), "0.5"):
        with pytest.raises(RecantError, match="from 0 to 1"):
            predictor(image, ["it"], threshold=invalid_threshold)


def test_with_masks_false_returns_the_same_boxes(predictor, image):
    [instances] = predictor(image, ["the white square"], with_masks=False)
    assert set(instances.get_fields()) == {"pred_boxes", "scores", "pred_classes"}
    assert instances.pred_boxes.tensor[0].tolist() == predict_top_box(predictor, image)


def test_masks_above_the_memory_limit_are_refused_before_allocation(predictor, image):
    large_image, expressions = image.resize((4000, 3000)), ["all shapes"] * 64
    with pytest.raises(RecantError, match=r"5\.7 GiB.*limit"):
        predictor(large_image, expressions)
    assert sum(map(len, predictor(large_image, expressions, with_masks=False))) == 512


def test_expression_is_never_truncated(predictor, image):
    max_tokens, encoded_image = predictor.cfg.RECANT.TEXT.MAX_TOKENS, predictor.look(image)
    prefix = "a " * (max_tokens - 3)  # with one more word, [CLS] and [SEP], exactly max_tokens
    first, second = encoded_image([prefix + "circle", prefix + "square"])
    assert not torch.equal(first.scores, second.scores)
    for predict in (
        lambda text: predictor(image, [text]),
        lambda text: predictor.predict_batch([image], [[text]]),
        lambda text: encoded_image([text]),
        encoded_image.candidates,
        encoded_image.attention,
    ):
        with pytest.raises(RecantError, match=f"{max_tokens}"):
            predict(prefix + "a circle")


@pytest.mark.parametrize(
    ("expressions", "message"),
    [
        ("every dog", r"\['every dog'\]"),
        ([" "], "empty"),
        ([3], "not int"),
        (["dog " * 600], "2,000"),
        (["dog"], "no image at missing.jpg"),
    ],
    ids=["string", "blank", "number", "long", "missing image"],
)
def test_invalid_input_raises_an_error_with_the_cause(predictor, expressions, message):
    with pytest.raises(RecantError, match=message):
        predictor("missing.jpg", expressions)


def test_predict_batch_checks_the_argument_structure(predictor, image):
    for images, expressions, message in [
        ("a.png", [["it"]], r"pass \[image\]"),
        (image, [["it"]], r"pass \[image\]"),
        (np.array(image), [["it"]], r"pass \[image\]"),
        ([image], ["it"], r"\['it'\]"),
        ([image], [["it"], ["it"]], "has 2 lists"),
        (iter([image]), [["it"], ["it"]], "has 2 lists"),
        (iter([image, image]), [["it"]], "has 1 lists"),
    ]:
        with pytest.raises(RecantError, match=message):
            predictor.predict_batch(images, expressions)


def test_encoded_image_does_not_run_the_vision_encoder_again(predictor, image):
    encoded_image = predictor.look(image)
    with predictor.model.vision.backbone.register_forward_pre_hook(lambda *_: pytest.fail("ran")):
        assert encoded_image([]) == []
        [instances] = encoded_image(["the white square"])
        attention = encoded_image.attention("the white square")
    assert_instances_close(instances, predictor(image, ["the white square"])[0])
    assert attention.shape == (8, 6, 8)
    torch.testing.assert_close(attention.sum((1, 2)), torch.ones(8))


@pytest.mark.parametrize("threshold", [0.3, 1])
def test_detectron2_visualizer_draws_the_result(predictor, image, threshold):
    from detectron2.utils.visualizer import Visualizer

    [instances] = predictor(image, ["the white square"], threshold)
    pixels = np.array(image)
    drawn = Visualizer(pixels).draw_instance_predictions(instances).get_image()
    assert (drawn != Visualizer(pixels).output.get_image()).any() == (threshold < 1)


def test_unavailable_device_is_an_error(trained_run):
    with pytest.raises(RecantError, match="GPU"):
        Predictor.load(trained_run, device="cuda:99")


def test_first_use_without_network_names_the_missing_download(tmp_path, image):
    image.save(tmp_path / "a.png")
    environment = os.environ | {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-m", "recant_d2", "predict", "--model", "starter", "a.png", "it"]
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 1
    [line] = process.stderr.splitlines()
    assert "huggingface.co" in line
