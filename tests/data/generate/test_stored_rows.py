"""A fixed seed must give the stored rows.

`stored/shapes.json.gz` is the first release's output and must never change: stored runs resume on
those rows. `stored/coco.jsonl.gz` changes only with a deliberate change to the generated rows. To
rewrite it, run `python -m tests.data.generate.test_stored_rows`.
"""

import gzip
import hashlib
import json
import tempfile
from pathlib import Path
from random import Random

from PIL import Image, ImageDraw

from recant_d2.data.generate.lexicon import SYNONYMS
from recant_d2.data.generate.shapes import shapes_records
from tests.generate_factories import run_generate

STORED_DIRECTORY = Path(__file__).parent / "stored"
CATEGORIES = ("person", "dog", "cat", "horse", "umbrella", "cup", "bench", "truck")
COLORS = ("red", "blue", "yellow", "green", "white", "black")


def write_coco_fixture(directory):
    """Write 24 images of colored rectangles, with crowds, small boxes and polygons."""
    rng, images, annotations = Random(0), [], []
    names = list(SYNONYMS)
    (directory / "images").mkdir()
    for image_id in range(24):
        image = Image.new("RGB", (240, 160), "gray")
        present = ["person", *rng.sample(CATEGORIES, 2)]
        for column in rng.sample(range(5), rng.randint(2, 5)):
            width, height = rng.choice(((6, 8), (24, 40), (36, 60), (44, 110), (44, 110)))
            x, y = 48 * column + 2, rng.randint(0, 160 - height)
            boxes = [(rng.choice(present), x, y, width, height)]
            if boxes[0][0] == "person" and height > 100 and rng.random() < 0.4:
                boxes.append(("umbrella", x + 4, y + 80, 24, 24))
            for name, x, y, width, height in boxes:
                corners = (x, y, x + width - 1, y + height - 1)
                ImageDraw.Draw(image).rectangle(corners, rng.choice(COLORS))
                annotations.append(
                    {
                        "id": len(annotations),
                        "image_id": image_id,
                        "category_id": names.index(name),
                        "bbox": [x, y, width, height],
                        "iscrowd": int(rng.random() < 0.05),
                        "segmentation": [[x, y, x + width, y, x, y + height]],
                    }
                )
        image.save(directory / "images" / f"{image_id}.png")
        images.append({"id": image_id, "file_name": f"{image_id}.png", "height": 160, "width": 240})
    categories = [{"id": index, "name": name} for index, name in enumerate(names)]
    path = directory / "instances.json"
    path.write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    return path


def generate_coco_rows(directory):
    output = directory / "rows.jsonl"
    source = write_coco_fixture(directory)
    run_generate(source, output, "--views", 2, "--per-photo", 30, "--seed", 3)
    return output.read_bytes()


def generate_shapes_rows():
    rows = []
    for split, scene_count, seed in (("train", 40, 0), ("val", 20, 0), ("val", 10, 1)):
        for record in shapes_records(split, scenes=scene_count, seed=seed):
            with Image.open(record["file_name"]) as image:
                digest = hashlib.sha256(image.convert("RGB").tobytes()).hexdigest()[:16]
            rows.append(record | {"file_name": Path(record["file_name"]).name, "pixels": digest})
    return rows


def read_stored_file(name):
    return gzip.decompress((STORED_DIRECTORY / name).read_bytes())


def test_shapes_rows_and_pixels_match_the_first_release():
    assert generate_shapes_rows() == json.loads(read_stored_file("shapes.json.gz"))


def test_coco_rows_match_the_stored_rows(tmp_path):
    def parse_rows(content):
        rows = [json.loads(line) for line in content.splitlines()]
        # A view's masks are resampled, and Pillow's versions round differently.
        return [row | {"masks": "masks" in row} if "source_image" in row else row for row in rows]

    assert parse_rows(generate_coco_rows(tmp_path)) == parse_rows(read_stored_file("coco.jsonl.gz"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        content = generate_coco_rows(Path(temporary_directory))
    (STORED_DIRECTORY / "coco.jsonl.gz").write_bytes(gzip.compress(content, mtime=0))
