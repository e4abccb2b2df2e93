import json
import re
from collections import defaultdict
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from recant_d2.cli.main import main
from recant_d2.data.catalog import load_dataset
from recant_d2.data.generate.lexicon import SYNONYMS
from recant_d2.utils.rle import decode_segmentation
from tests.generate_factories import BOXES, run_generate, write_coco, write_text

COLORS = {"person": "red", "Traffic_Cone": "yellow", "cup": "blue", "widget": "green"}
LABELS = list(COLORS)


def write_colored_coco(directory, image_count):
    """Write images of rectangles in their categories' colors, and return the COCO content."""
    rng, images, annotations = Random(0), [], []
    (directory / "images").mkdir()
    for image_id in range(image_count):
        image, present = Image.new("RGB", (160, 100), "gray"), rng.sample(LABELS, 2)
        for x in rng.sample(range(4, 160, 40), rng.randint(2, 4)):
            label, y, h = rng.choice(present), rng.randint(2, 45), rng.choice((20, 50))
            ImageDraw.Draw(image).rectangle((x, y, x + 29, y + h - 1), COLORS[label])
            polygon = [x, y, x + 30, y, x + 30, y + h, x, y + h]
            ids = {"id": len(annotations), "image_id": image_id, "category_id": LABELS.index(label)}
            annotations.append({**ids, "bbox": [x, y, 30, h], "segmentation": [polygon]})
        image.save(directory / "images" / f"{image_id}.png")
        images.append({"id": image_id, "file_name": f"{image_id}.png", "height": 100, "width": 160})
    categories = [{"id": index, "name": label} for index, label in enumerate(LABELS)]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    (directory / "coco.json").write_text(json.dumps(coco))
    return coco


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    directory = tmp_path_factory.mktemp("generated")
    coco = write_colored_coco(directory, 60)
    output = directory / "out" / "rows.jsonl"
    rows = run_generate(directory / "coco.json", output, "--views", 2, "--per-photo", 30)
    return SimpleNamespace(directory=output.parent, coco=coco, rows=rows)


def test_output_is_a_dataset_with_every_kind(generated):
    dataset, rows = load_dataset(str(generated.directory / "rows.jsonl")), generated.rows
    dataset.require_images()
    dataset.require_masks()
    assert len(dataset.records) == len(rows)
    assert sum("objects" in record for record in dataset.records) == 60 * 3
    assert 0.2 < np.mean([not row["boxes"] for row in rows]) < 0.3
    kinds = {"category", "attribute", "count", "position", "ordinal", "relation", "compound"}
    assert {row["kind"] for row in rows} == kinds | {"exclusion", "absent", "hard negative"}
    assert all(set(row["categories"]) <= set(row["photo_categories"]) for row in rows)
    assert not any(re.search(r"[{}|_]|  ", row["expression"]) for row in rows)


def test_plain_targets_match_the_labels_in_images_and_flipped_views(generated):
    checked = set()
    for row in generated.rows:
        match = re.fullmatch(r"(every|the leftmost|the rightmost) (cup|widget)", row["expression"])
        is_flipped = "source_image" in row
        if not match or "-2-" in row["image"]:
            continue
        image_id = int(re.search(r"(\d+)\.png", row.get("source_image", row["image"]))[1])
        left_edges = sorted(
            160 - 30 - annotation["bbox"][0] if is_flipped else annotation["bbox"][0]
            for annotation in generated.coco["annotations"]
            if (annotation["image_id"], LABELS[annotation["category_id"]]) == (image_id, match[2])
        )
        ranks = {"every": slice(None), "the leftmost": slice(1), "the rightmost": slice(-1, None)}
        assert sorted(box[0] for box in row["boxes"]) == left_edges[ranks[match[1]]]
        checked.add((match[1], is_flipped))
    assert len(checked) == 6


def test_boxes_and_masks_match_the_pixels_of_views(generated):
    rows = [row for row in generated.rows if "source_image" in row and len(row["boxes"]) == 1]
    assert any("-2-" in row["image"] for row in rows[::20])
    for row in rows[::20]:
        pixels = np.asarray(Image.open(generated.directory / row["image"]), float)
        mask = decode_segmentation(row["masks"][0], *pixels.shape[:2])
        color = Image.new("RGB", (1, 1), COLORS[row["categories"][0]]).getpixel((0, 0))
        assert pixels[mask > 0].mean(0) == pytest.approx(color, abs=20)
        assert Image.fromarray(mask).getbbox() == pytest.approx(row["boxes"][0], abs=1)


def test_no_frequent_word_predicts_no_target(generated):
    no_target_flags = defaultdict(list)
    for row in generated.rows:
        for word in re.findall(r"\w+", row["expression"].lower()):
            no_target_flags[word].append(not row["boxes"])
    assert max(np.mean(flags) for flags in no_target_flags.values() if len(flags) > 50) < 0.45


def test_rows_depend_on_the_seed_and_views_on_nothing_else(tmp_path):
    write_colored_coco(tmp_path, 4)

    def generate_with_views(name, *options):
        output = tmp_path / name / "rows.jsonl"
        rows = run_generate(tmp_path / "coco.json", output, "--views", 2, *options)
        return rows, {path.read_bytes() for path in output.with_suffix(".views").iterdir()}

    rows, views = generate_with_views("first")
    assert generate_with_views("second") == (rows, views)
    assert generate_with_views("reseeded", "--seed", 1)[0] != rows

    only = write_text(tmp_path / "only.jsonl", '{"image": "images/2.png", "expression": "a cup"}')
    rows, subset = generate_with_views("subset", "--only", only, "--per-photo", 5, "--no-masks")
    assert len(subset) == 2 and subset < views
    assert {row.get("source_image", row["image"]) for row in rows} == {"../images/2.png"}
    assert len(rows) <= 3 * 5 and not any("masks" in row for row in rows)


def test_small_and_numerous_objects_are_targets(tmp_path, capsys):
    cells = [("cell", (6 * i, 10, 6 * i + 4, 14)) for i in range(30)]
    source, output = write_coco(tmp_path, [[*cells, BOXES[1]]] * 3), tmp_path / "rows.jsonl"
    counts = {row["expression"]: len(row["boxes"]) for row in run_generate(source, output)}
    assert (counts["all cells"], counts["the leftmost cell"]) == (30, 1)
    assert max(len(row["boxes"]) for row in run_generate(source, output, "--max-targets", 5)) <= 5

    capsys.readouterr()
    rows = run_generate(source, output, "--min-area", 0.01)
    dog_count = sum(row["categories"] == ["dog"] for row in rows)
    table = [line.split() for line in capsys.readouterr().out.splitlines()[2:4]]
    assert table == [
        ["cell", "cell", "90", "0", "90", "90", "below", "--min-area", "0.01"],
        ["dog", "dog", "3", str(dog_count), "0"],
    ]
    assert len(rows[0]["objects"]["cell"]) == 30


def test_default_min_area_applies_only_to_cocos_categories(tmp_path):
    boxes = [("cup", (0, 0, 5, 5)), ("screw", (20, 20, 25, 25)), BOXES[1]]
    source = write_coco(tmp_path, [boxes], [*SYNONYMS, "screw"])
    rows = run_generate(source, tmp_path / "rows.jsonl")
    assert {category for row in rows for category in row["categories"]} == {"dog", "screw"}


@pytest.mark.parametrize("name", ["instances.json", "images/0.png", "names.yaml", "only.jsonl"])
def test_output_never_replaces_an_input(tmp_path, name):
    source = write_coco(tmp_path, [BOXES, BOXES])
    names = write_text(tmp_path / "names.yaml", "cat: feline")
    only = write_text(tmp_path / "only.jsonl", '{"image": "images/0.png", "expression": "a cat"}')
    content = (tmp_path / name).read_bytes()
    (tmp_path / "link.jsonl").symlink_to(name)
    options = ["--only", only] if name == "only.jsonl" else []
    with pytest.raises(SystemExit, match="is also an input"):
        run_generate(source, tmp_path / "link.jsonl", "--names", names, *options)
    assert (tmp_path / name).read_bytes() == content


def test_symlinked_output_is_readable_by_both_paths(tmp_path):
    source, target = write_coco(tmp_path, [BOXES]), write_text(tmp_path / "a/b/rows.jsonl", "")
    (link := tmp_path / "link.jsonl").symlink_to(target)
    run_generate(source, link, "--views", 1)
    assert link.is_symlink()
    for path in (link, target):
        load_dataset(str(path)).require_images()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("instances.json --output instances.json", "ends in .jsonl"),
        ("instances.json --output rows.jsonl --only only.jsonl", "none of the images"),
        ("instances.json --output rows.jsonl --min-area 0.9", "lower --min-area"),
        ("instances.json --output rows.jsonl --split test", "no images in a split 'test'"),
        ("instances.json --output rows.jsonl --absent cats", "is a class of the source"),
        ("missing.json --output rows.jsonl", "no file at missing.json"),
        ("images/0.png --output rows.jsonl", "must be a COCO or LVIS file"),
        ("only.jsonl --output rows.jsonl", "must be a COCO or LVIS file"),
        ("empty --output rows.jsonl", "has no images"),
    ],
)
def test_invalid_arguments_are_reported(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_coco(tmp_path, [BOXES])
    (tmp_path / "empty").mkdir()
    write_text(tmp_path / "only.jsonl", '{"image": "other.png", "expression": "a cup"}')
    with pytest.raises(SystemExit, match=message):
        main(["generate", *arguments.split()])
