import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from recant_d2.data.generate import shapes
from recant_d2.data.generate.shapes import shapes_records
from recant_d2.utils.rle import decode_segmentation


class Shape(NamedTuple):
    box: tuple
    words: set
    mask: np.ndarray


def detect_shapes(path):
    """Return the shapes in an image, by connected components of its pixels."""
    pixels = np.asarray(Image.open(path).convert("RGB"))
    labels, _ = ndimage.label((pixels != shapes.BACKGROUND_COLOR).any(-1))
    colors = {rgb: name for name, rgb in shapes.COLORS.items()}
    detected = []
    for label, (ys, xs) in enumerate(ndimage.find_objects(labels), start=1):
        mask = labels == label
        fill_fraction = mask[ys, xs].mean()
        form = "square" if fill_fraction == 1 else "circle" if fill_fraction > 0.7 else "triangle"
        size = "large" if xs.stop - xs.start > 25 else "small"
        words = {form, size, colors[tuple(pixels[mask][0])], "shape"}
        detected.append(Shape((xs.start, ys.start, xs.stop, ys.stop), words, mask))
    return detected


def parse_expression(text, detected):
    """Return the target boxes of `text`, by a parser that is independent of the rules."""
    if match := re.fullmatch(r"(.+) (?:except|but) (.+)", text):
        group = parse_expression(match[1], detected)
        return group - parse_expression(
            match[2], [shape for shape in detected if shape.box in group]
        )
    if " and " in text:
        return set().union(*(parse_expression(part, detected) for part in text.split(" and ")))
    words = {word.removesuffix("s").removesuffix("most") for word in text.split()}
    attributes = words & {*shapes.COLORS, *shapes.FORMS, *shapes.SIZES}
    boxes = [shape.box for shape in detected if attributes <= shape.words]
    axis = 1 if words & {"top", "bottom"} else 0
    boxes.sort(key=lambda b: b[axis] + b[axis + 2], reverse=bool(words & {"right", "bottom"}))
    if "outer" in words:
        return set(boxes[:1] + boxes[-1:])
    if words & {"left", "right", "top", "bottom"}:
        return set(boxes[1:2] if "second" in words else boxes[:1])
    if words & {"two", "three"}:
        assert len(boxes) in (0, 2 if "two" in words else 3)
    elif "every" not in words and not text.endswith("s"):
        assert len(boxes) <= 1
    return set(boxes)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        return shapes_records("train", scenes=300)


@pytest.fixture(scope="module")
def shapes_by_path(records):
    return {path: detect_shapes(path) for path in {record["file_name"] for record in records}}


def test_targets_match_the_pixels_and_an_independent_parser(records, shapes_by_path):
    for record in records:
        boxes = {tuple(target["bbox"]) for target in record["annotations"]}
        assert boxes == parse_expression(
            record["expression"], shapes_by_path[record["file_name"]]
        ), record


def test_masks_are_the_drawn_pixels(records, shapes_by_path):
    assert {len(detected) for detected in shapes_by_path.values()} == {3, 4, 5, 6}
    for record in records[::7]:
        masks = {shape.box: shape.mask for shape in shapes_by_path[record["file_name"]]}
        for target in record["annotations"]:
            bitmap = decode_segmentation(target["segmentation"], record["height"], record["width"])
            assert (bitmap == masks[tuple(target["bbox"])]).all()


def test_distribution_of_target_counts_and_kinds(records):
    targets = np.array([len(record["annotations"]) for record in records])
    assert len(records) == 300 * 16
    assert (targets == 0).mean() == 0.25
    assert (targets > 1).mean() > 0.25
    kinds = Counter(record["kind"] for record in records)
    for kind in ("attribute", "count", "position", "ordinal", "compound", "exclusion"):
        assert kinds[kind] > 0.02 * len(records)
    assert kinds["hard negative"] > 0.04 * len(records)


def test_text_alone_does_not_predict_no_target(records):
    no_target_flags = defaultdict(list)
    for record in records:
        for word in record["expression"].split():
            no_target_flags[word].append(not record["annotations"])
    assert max(np.mean(flags) for flags in no_target_flags.values()) < 0.42


def test_val_and_other_seeds_share_no_image_with_train(shapes_by_path):
    others = shapes_records("val", scenes=40) + shapes_records("val", scenes=40, seed=1)
    paths = {*shapes_by_path, *(record["file_name"] for record in others)}
    assert len({Path(path).read_bytes() for path in paths}) == 300 + 40 + 40


def test_interrupted_generation_is_completed_and_then_cached(monkeypatch):
    first = shapes_records("val", scenes=10)
    image_path = Path(first[-1]["file_name"])
    content = image_path.read_bytes()
    image_path.unlink()
    image_path.with_name("index.json").write_text("[[")
    assert shapes_records("val", scenes=10) == first
    assert image_path.read_bytes() == content

    monkeypatch.delattr(shapes, "_generate_split")
    assert shapes_records("val", scenes=10) == first


def test_the_digest_covers_every_module_that_shapes_depend_on():
    directory = Path(shapes.__file__).parent
    code = "".join((directory / f"{name}.py").read_text() for name in shapes.SOURCE_MODULES.split())
    assert set(re.findall(r"from \.(\w+) import", code)) <= set(shapes.SOURCE_MODULES.split())
