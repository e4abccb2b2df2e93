"""Checks of boxes against image sizes, and of image files."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from recant_d2.data import image_checks
from recant_d2.data.catalog import load_dataset
from recant_d2.errors import RecantError
from recant_d2.utils.rle import encode_bitmap
from tests import formats

ROW = {"image": "a.jpg", "expression": "it", "boxes": [[1, 2, 30, 40]]}


def sample_normalized_boxes(count):
    return np.sort(np.random.default_rng(0).random((count, 2, 2)), axis=1).reshape(count, 4)


def write_dataset(format_name, directory, stored_boxes, height, width):
    """Writes one expression and image per box, without converting `stored_boxes`."""
    images = [
        {"id": index, "file_name": f"{index}.jpg", "height": height, "width": width}
        for index in range(len(stored_boxes))
    ]
    pairs = list(zip(images, stored_boxes.tolist(), strict=True))
    if format_name == "jsonl":
        rows = [ROW | image | {"image": image["file_name"], "boxes": [box]} for image, box in pairs]
        return formats.write_rows(directory / "a.jsonl", rows)
    if format_name == "vqd":
        content = [i | {"question_id": i["id"], "question": "it", "gtbox": [b]} for i, b in pairs]
    else:
        content = {
            "images": [image | {"caption": "it"} for image in images],
            "annotations": [{"image_id": image["id"], "bbox": box} for image, box in pairs],
        }
    return formats.write_json(directory / "a.json", content)


@pytest.mark.parametrize("format_name", ["jsonl", "mdetr", "vqd"])
@pytest.mark.parametrize(("height", "width"), [(96, 128), (480, 640), (720, 1280), (3000, 4000)])
def test_boxes_must_be_in_pixels(format_name, height, width, tmp_path):
    boxes = sample_normalized_boxes(100)
    if format_name != "jsonl":
        boxes[:, 2:] -= boxes[:, :2]
    for scale, cause in [(1, "normalized"), (1000, "0 to 1000")]:
        with pytest.raises(RecantError, match=cause):
            load_dataset(write_dataset(format_name, tmp_path, boxes * scale, height, width))
    boxes *= [width, height] * 2
    boxes[:10, 2] += width  # Isolated boxes outside the image are accepted.
    dataset = load_dataset(write_dataset(format_name, tmp_path, boxes, height, width))
    assert len(dataset.records) == 100


@pytest.mark.parametrize("format_name", ["mdetr", "vqd"])
@pytest.mark.parametrize("count", [2, 100])
def test_corners_in_xywh_format_are_rejected(format_name, count, tmp_path):
    corners = sample_normalized_boxes(count) * [640, 480, 640, 480]
    with pytest.raises(RecantError, match="fit as corners"):
        load_dataset(write_dataset(format_name, tmp_path, corners, 480, 640))


def test_box_fit_reads_unstated_sizes_from_images(tmp_path):
    formats.write_images(tmp_path, {9: "a.jpg"})
    rows = [ROW | {"boxes": [box]} for box in (sample_normalized_boxes(3) * 1000).tolist()]
    with pytest.raises(RecantError, match="0 to 1000"):
        load_dataset(formats.write_rows(tmp_path / "a.jsonl", rows))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp"])
@pytest.mark.parametrize("max_decode_bytes", [0, 10**9])
def test_truncated_image_is_rejected(suffix, max_decode_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(image_checks, "MAX_FULL_DECODE_BYTES", max_decode_bytes)
    path = tmp_path / f"a.{suffix}"
    Image.effect_noise((128, 96), 60).save(path)
    row = ROW | {"image": path.name, "height": 96, "width": 128}
    dataset = load_dataset(formats.write_rows(tmp_path / "a.jsonl", [row]))
    dataset.check_images()
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])
    with pytest.raises(RecantError, match=f"cannot use 1 of its images: .*a.{suffix}"):
        dataset.check_images()


def test_stated_size_must_match_image_with_or_without_exif_rotation(tmp_path):
    row = ROW | {"height": 96, "width": 64}
    dataset = load_dataset(formats.write_rows(tmp_path / "a.jsonl", [row]))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for size in [(96, 64), (64, 96)]:
        Image.new("RGB", size).save(tmp_path / "a.jpg", exif=exif)
        dataset.check_images()
    Image.new("RGB", (96, 64)).save(tmp_path / "a.jpg")
    with pytest.raises(RecantError, match=r"\(64, 96\), but its labels are for \(96, 64\)"):
        dataset.check_images()


def test_require_masks_rejects_rle_of_wrong_size(tmp_path):
    formats.write_images(tmp_path, {9: "a.jpg"})
    row = ROW | {"masks": [encode_bitmap(np.ones((48, 64)))]}
    with pytest.raises(RecantError, match="RLE masks whose `size`"):
        load_dataset(formats.write_rows(tmp_path / "a.jsonl", [row])).require_masks()
