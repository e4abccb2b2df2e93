import json
from collections import defaultdict

import numpy as np
import pytest
from PIL import Image

from recant_d2.cli.main import main
from recant_d2.data.catalog import load_dataset
from recant_d2.data.synthesis.rows import synthesize_records, write_records

LEFT, RIGHT, KITE = [0, 10, 20, 40], [40, 10, 60, 40], [24, 0, 36, 9]
COLORS = ["red", "blue", "green"]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


@pytest.fixture
def human_file(tmp_path):
    """Even images have two people, every fourth a kite too. Odd images have two dogs."""
    rows = []
    for index in range(24):
        Image.new("RGB", (64, 48), (10 * index, 0, 0)).save(tmp_path / f"{index}.png")
        category, color = ("dog" if index % 2 else "person"), COLORS[index % 3]
        present = [category, "kite"] if index % 4 == 0 else [category]
        fields = {"image": f"{index}.png", "categories": [category], "photo_categories": present}
        texts = [(f"{color} {category}", LEFT), ("left one", LEFT), (f"right {category}", RIGHT)]
        texts += [("umpire with a kite", RIGHT)] if "kite" in present else []
        rows += [fields | {"expression": text, "boxes": [box]} for text, box in texts]
    return write_rows(tmp_path / "human.jsonl", rows)


def synthesize(dataset, output, *options):
    main(["synthesize", dataset, "--output", str(output), *options])
    return group_by_kind(output)


def group_by_kind(path):
    rows = defaultdict(list)
    for row in map(json.loads, path.read_text().splitlines()):
        rows[row["kind"]].append(row)
    return rows


def test_joins_have_the_distinct_targets_of_their_parts(human_file, tmp_path):
    kites = [{"image": f"{i}.png", "expression": "the kite", "boxes": [KITE]} for i in (0, 4)]
    generated = write_rows(tmp_path / "generated.jsonl", kites)
    rows = synthesize(human_file, tmp_path / "out.jsonl", "--generated", generated)
    assert {row["image"] for row in rows["mixed join"]} == {"0.png", "4.png"}
    assert len({row["image"] for row in rows["join"]}) == 24
    for row in rows["join"] + rows["mixed join"]:
        boxes = {"the": KITE, "right": RIGHT, "umpire": RIGHT}
        expected = [boxes.get(part.split()[0], LEFT) for part in row["expression"].split(" and ")]
        assert row["boxes"] == expected and expected[0] != expected[1]


def test_negatives_are_false_by_the_labels(human_file, tmp_path):
    rows = synthesize(human_file, tmp_path / "out.jsonl")
    texts = {row["expression"] for row in rows["absent category"]}
    assert "umpire with a kite" in texts and "left one" not in texts
    for row in rows["absent category"]:
        assert ("dog" in row["expression"]) != ("dog" in row["photo_categories"])
    assert {(r["expression"], *r["photo_categories"]) for r in rows["absent context"]} == {
        ("umpire with a kite", "person")
    }
    words = {word for row in rows["unlabelled category"] for word in row["expression"].split()}
    assert words and words.isdisjoint({"dog", "person", "kite", "poodle"})
    for kind in ("absent category", "absent context", "unlabelled category"):
        assert all(row["boxes"] == [] and "labels" not in row for row in rows[kind])
    assert rows == synthesize(human_file, tmp_path / "again.jsonl")


def test_wrong_attributes_follow_the_scorer_and_are_model_labelled(human_file, tmp_path):
    def get_color(path):
        return COLORS[int(path.rpartition("/")[2].removesuffix(".png")) % 3]

    class ColorScorer:
        def score_target(self, record):
            return 0.0

        def score_images(self, record, image_paths):
            color = record["expression"].split()[0]
            is_true = [color in ("umpire", get_color(path)) for path in image_paths]
            return np.where(is_true, 0.0, -5.0 - np.arange(len(image_paths)))

    records = load_dataset(human_file).records
    write_records(synthesize_records(records, scorer=ColorScorer()), tmp_path / "out.jsonl")
    rows = group_by_kind(tmp_path / "out.jsonl")["wrong attribute"]
    assert len(rows) > 20
    for row in rows:
        color, category = row["expression"].split()
        assert color in COLORS and color != get_color(row["image"])
        assert category in row["photo_categories"]
        assert (row["labels"], row["boxes"]) == ("model", [])


def test_rows_without_categories_are_refused(tmp_path):
    dataset = write_rows(
        tmp_path / "a.jsonl", [{"image": "0.png", "expression": "it", "boxes": [LEFT]}]
    )
    with pytest.raises(SystemExit, match="photo_categories"):
        synthesize(dataset, tmp_path / "out.jsonl")


def test_input_is_not_overwritten(human_file, tmp_path):
    before = (tmp_path / "human.jsonl").read_bytes()
    with pytest.raises(SystemExit, match=r"human\.jsonl"):
        synthesize(human_file, human_file)
    assert (tmp_path / "human.jsonl").read_bytes() == before
