import numpy as np
import pytest
from PIL import Image

from recant_d2.errors import RecantError
from recant_d2.evaluation.scoring import score_predictions
from recant_d2.utils.rle import convert_to_rle, decode_segmentation, encode_bitmap
from recant_d2.utils.rle_resize import compute_resized_area, resize_rle
from tests.evaluation_factories import (
    make_prediction,
    make_random_case,
    make_record,
    measure_peak_bytes,
)
from tests.formats import HEIGHT, WIDTH, build_bitmap

A, B = [0, 0, 32, 24], [64, 48, 128, 96]


def decode_union(masks):
    bitmaps = [decode_segmentation(mask, HEIGHT, WIDTH) for mask in masks]
    return np.any([np.zeros((HEIGHT, WIDTH)), *bitmaps], axis=0)


def resize_bitmap(bitmap, height=480, width=480):
    image = Image.fromarray(bitmap.astype(np.uint8))
    return np.asarray(image.resize((width, height), Image.Resampling.NEAREST)) > 0


@pytest.mark.parametrize("seed", range(3))
def test_metrics_match_bitmap_reference(seed):
    records, predictions = make_random_case(seed, 80, masks=True)
    rows = []
    for r, p in zip(records, predictions, strict=True):
        target = decode_union(a["segmentation"] for a in r["annotations"])
        kept = decode_union(m for m, s in zip(p["masks"], p["scores"], strict=True) if s >= 0.7)
        masks = [target & kept, target | kept]
        rows.append([mask.sum() for mask in (*masks, *map(resize_bitmap, masks), target, kept)])
    intersection, union, intersection_480, union_480, target_area, kept_area = np.array(rows).T
    has_target = target_area > 0
    iou = intersection[has_target] / union[has_target]
    expected = {
        "gIoU": (iou.sum() + (union == 0).sum()) / len(rows),
        "cIoU": intersection.sum() / union.sum(),
        "N_acc": (kept_area[~has_target] == 0).mean(),
        "T_acc": (kept_area[has_target] > 0).mean(),
        **{f"Pr{p}": (iou >= p / 100).mean() for p in (70, 80, 90)},
        "oIoU": intersection_480.sum() / union_480[has_target].sum(),
        "mIoU": (intersection_480[has_target] / union_480[has_target]).mean(),
    }
    assert score_predictions(records, predictions)["gres"] == pytest.approx(
        {name: 100 * fraction for name, fraction in expected.items()}
    )


def test_resize_rle_matches_pillow():
    rng = np.random.default_rng(0)
    for density in [0, 1, *rng.random(300)]:
        source_size, size = rng.integers(1, 40, (2, 2)).tolist()
        bitmap = rng.random(source_size) < density
        resized = decode_segmentation(resize_rle(encode_bitmap(bitmap), *size), *size)
        assert (resized == resize_bitmap(bitmap, *size)).all()
        assert compute_resized_area(encode_bitmap(bitmap), *size) == resized.sum()


@pytest.mark.parametrize("mask_size", [None, 480])
def test_many_masks_on_large_image_are_never_decoded(mask_size):
    boxes = [[20 * index, 0, 20 * index + 20, 3000] for index in range(200)]
    record = make_record(0, *boxes, height=3000, width=4000)
    masks = [convert_to_rle(a["segmentation"], 3000, 4000) for a in record["annotations"][:100]]
    prediction = make_prediction(0, *boxes[:100]) | {"masks": masks}
    with measure_peak_bytes() as peak:
        results = score_predictions([record], [prediction], mask_size=mask_size)["gres"]
    assert results["cIoU"] == results["oIoU"] == 50
    assert peak[0] < 3000 * 4000


def test_crowd_counts_for_grec_and_refzom_but_not_for_rela():
    record = make_record(0, A, B)
    record["annotations"][1]["iscrowd"] = 1
    results = score_predictions([record], [make_prediction(0, A, masks=True)])
    assert (results["grec"]["Pr"], results["gres"]["gIoU"]) == (0, 100)
    assert results["gres"]["oIoU"] == results["gres"]["mIoU"] == 20


@pytest.mark.parametrize(
    "mask", [build_bitmap(A), build_bitmap([0, 0, 120, 120], 480, 480)], ids=["image size", "480"]
)
def test_mask_size_weights_all_images_equally(mask):
    records = [make_record(0, A), make_record(1, [0, 0, 320, 240], height=960, width=1280)]
    predictions = [make_prediction(0, A) | {"masks": [encode_bitmap(mask)]}, make_prediction(1)]
    assert score_predictions(records, predictions, mask_size=480)["gres"]["cIoU"] == 50
    assert score_predictions(records, predictions, mask_size=480)["gres"]["oIoU"] == 50


def test_mask_size_mismatch_is_rejected(tmp_path):
    record = make_record("a", A, file_name=str(tmp_path / "a.png"))
    del record["height"], record["width"]
    predictions = [make_prediction("a", A, masks=True)]
    assert score_predictions([record], predictions)["gres"]["gIoU"] == 100
    Image.new("RGB", (64, 48)).save(record["file_name"])
    with pytest.raises(RecantError, match=r"Expression 'a'.*\[48, 64\]"):
        score_predictions([record], predictions)


def test_kept_box_without_mask_omits_gres(caplog):
    predictions = [make_prediction(0, A, masks=True) | {"low_boxes": [B], "low_scores": [0.5]}]
    assert score_predictions([make_record(0, A, B)], predictions)["gres"]["gIoU"] == 20
    lower = score_predictions([make_record(0, A, B)], predictions, 0.5)
    assert lower["grec"]["Pr"] == 100 and "gres" not in lower
    assert "boxes that have no mask are kept" in caplog.text


def test_dataset_without_masks_omits_gres(caplog):
    record = make_record(0, A)
    del record["annotations"][0]["segmentation"]
    assert list(score_predictions([record], [make_prediction(0, A, masks=True)])) == ["grec"]
    assert "targets with no mask" in caplog.text
