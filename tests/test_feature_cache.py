import shutil

import pytest
import torch
from PIL import Image

from recant_d2 import RecantError, build_test_loader, load_dataset
from recant_d2.feature_cache import FeatureCache, cache_features
from tests import factories


@pytest.fixture
def image_path(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    pixels = factories.build_image().permute(1, 2, 0).numpy()
    Image.fromarray(pixels).save(path := str(tmp_path / "image.png"))
    return path


def test_path_depends_on_weights_settings_and_pixels(image_path, tmp_path):
    model = factories.build_small_model("proposed")

    def extract(long_side=128, path=image_path):
        return FeatureCache(model, long_side).extract([(path, None)])[0]

    paths = [extract(), extract(long_side=96)]
    assert extract(path=shutil.copy(image_path, tmp_path / "copy.png")) == paths[0]
    model.vision.projection.weight.data.mul_(2)
    paths.append(extract())
    model.vision.pixel_mean += 1
    paths.append(extract())
    Image.new("RGB", (96, 64)).save(image_path)
    paths.append(extract())
    assert len(set(paths)) == 5


@pytest.mark.parametrize("byte_count", [0, 5, 100, -1])
def test_truncated_file_is_recomputed(image_path, byte_count):
    cache = FeatureCache(factories.build_small_model("proposed"), 128)
    [path] = cache.extract([(image_path, None)])
    expected = path.read_bytes()
    path.write_bytes(expected[:byte_count])
    cache.extract([(image_path, None)])
    assert path.read_bytes() == expected
    inode = path.stat().st_ino
    cache.extract([(image_path, None)])
    assert path.stat().st_ino == inode


def test_missing_image_is_named(tmp_path):
    cache = FeatureCache(factories.build_small_model("proposed"), 128)
    with pytest.raises(RecantError, match=r"missing\.jpg"):
        cache.extract([(str(tmp_path / "missing.jpg"), (10, 10))])


def test_batched_extraction_matches_features_of_single_images(shapes_file, monkeypatch):
    monkeypatch.setattr("recant_d2.feature_cache.get_inference_batch_size", lambda *_: 4)
    cfg, model = factories.build_config("proposed"), factories.build_small_model("proposed", True)
    records = [dict(record) for record in load_dataset(shapes_file).records[::8]]
    samples = [sample for batch in build_test_loader(cfg, records) for sample in batch]
    cache_features(model, records, cfg.RECANT.DATA.LONG_SIDE)
    [cached_samples] = build_test_loader(cfg, records)
    for sample, cached in zip(samples, cached_samples, strict=True):
        [expected] = model.extract_features([sample["image"]])
        for name in ("visual", "lateral0", "lateral2"):
            torch.testing.assert_close(cached["features"][name], expected[name], atol=1e-4, rtol=0)
