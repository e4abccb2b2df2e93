from random import Random

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance

from recant_d2.annotations import build_annotation
from recant_d2.data.augment import Augmentation
from recant_d2.data.feature_files import write_feature_file
from recant_d2.data.mapper import ExpressionMapper
from recant_d2.errors import RecantError
from recant_d2.utils.rle import encode_bitmap


@pytest.mark.parametrize("seed", range(24))
def test_augmented_boxes_and_masks_match_the_image(seed, tmp_path):
    rng = Random(seed)
    x0, y0 = rng.randrange(200), rng.randrange(120)
    x1, y1 = x0 + rng.randint(40, 100), y0 + rng.randint(40, 80)
    bitmap = np.zeros((200, 300), np.uint8)
    bitmap[y0:y1, x0:x1] = 1
    Image.fromarray(bitmap * 255).save(tmp_path / "image.png")
    segmentation = [[[x0, y0, x1, y0, x1, y1, x0, y1]], encode_bitmap(bitmap)][seed % 2]
    annotation = build_annotation([x0, y0, x1, y1], segmentation) | {"iscrowd": seed // 2 % 2}
    record = {"file_name": tmp_path / "image.png", "annotations": [annotation]}
    augmentation = Augmentation(shrink_steps=6, crop=True)
    mapper = ExpressionMapper(is_train=True, long_side=416, augmentation=augmentation, masks=True)
    for sample in mapper.map_group([record | {"expression": e} for e in ("it", "left")], seed):
        foreground, instances = sample["image"][0] > 128, sample["instances"]
        assert foreground.shape[1] in range(224, 417, 32)
        assert set(sample["image"][:, ~foreground].median(1).values.tolist()) == {0}  # no fill
        rows, columns = foreground.nonzero().T
        extent = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        assert instances.gt_boxes.tensor[0].tolist() == pytest.approx(extent.tolist(), abs=1.1)
        mask = instances.gt_masks.tensor[0]
        assert (mask & foreground).sum() / (mask | foreground).sum() > 0.93


def test_direction_word_cancels_the_crop_only_for_its_own_expression():
    expressions = ["the Leftmost dog", "a flower on a laptop", "brown dog", "dog on top"]
    boxes = [np.array([[100.0 + 20 * i, 80, 200, 120]]) for i in range(4)]
    crop_counts = np.zeros(4)
    for seed in range(400):
        transforms = Augmentation(crop=True).sample_transforms(
            (200, 300), 800, expressions, boxes, Random(seed)
        )
        assert {transform.size for transform in transforms} == {(533, 800)}
        crop_counts += [transform.window != (0, 0, 300, 200) for transform in transforms]
    assert (crop_counts / 400).tolist() == pytest.approx([0, 0.5, 0.5, 0], abs=0.07)
    assert crop_counts[[0, 3]].sum() == 0


@pytest.mark.parametrize("seed", range(20))
def test_crop_contains_every_target_center(seed):
    rng = np.random.default_rng(seed)
    size = tuple(rng.integers(20, 900, 2).tolist())
    centers = [rng.random((count, 2)) * size[::-1] for count in (0, 1, 1, 3)]
    boxes = [np.hstack([points - 2, points + 2]) for points in centers]
    transforms = Augmentation(crop=True).sample_transforms(
        size, 320, 4 * ["a"], boxes, Random(seed)
    )
    for points, transform in zip(centers, transforms, strict=True):
        low, high = np.reshape(transform.window, (2, 2))
        assert (low >= 0).all() and (high <= size[::-1]).all()
        assert ((points >= low - 1e-6) & (points <= high + 1e-6)).all()


def test_color_jitter_matches_pillows_enhancers():
    image = Image.fromarray(np.random.default_rng(0).integers(90, 140, (32, 32, 3), np.uint8))
    rng, expected = Random(1), image
    assert rng.random() < 0.8
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        expected = enhancer(expected).enhance(1 + rng.uniform(-1, 1) * 0.4)
    actual = Augmentation(color_jitter=0.4).jitter_color(image, Random(1))
    np.testing.assert_allclose(np.asarray(actual, int), np.asarray(expected, int), atol=4)


def test_labelled_size_decides_whether_exif_rotation_applies(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (60, 30)).save(tmp_path / "rotated.jpg", exif=exif)
    mapper = ExpressionMapper(is_train=False, long_side=60)
    record = {"file_name": tmp_path / "rotated.jpg"}
    assert mapper(record)["image"].shape == (3, 60, 30)
    assert mapper(record | {"height": 30, "width": 60})["image"].shape == (3, 30, 60)
    with pytest.raises(RecantError, match="label"):
        mapper(record | {"height": 300, "width": 600})


@pytest.mark.parametrize(("element_count", "is_resident"), [(8, True), (300_000, False)])
def test_only_small_features_stay_in_memory(element_count, is_resident, tmp_path):
    path, features = tmp_path / "features.safetensors", {"visual": torch.rand(element_count)}
    write_feature_file(path, features, (30, 60))
    record = {"features_file": str(path), "annotations": [build_annotation([6, 3, 12, 9])]}
    mapper = ExpressionMapper(is_train=True, long_side=120)
    first, second = mapper(record), mapper(record)
    torch.testing.assert_close(second["features"], features)
    assert second["instances"].gt_boxes.tensor.tolist() == [[12, 6, 24, 18]]
    assert (first["features"] is second["features"]) == is_resident
