"""A seeded synthetic dataset of colored shapes, for training from scratch without downloads."""

import hashlib
import json
from functools import cache
from pathlib import Path
from random import Random
from typing import Any, Literal

import numpy as np
from PIL import Image

from ...records import Annotation, Record
from ...utils.file_io import atomic_write, get_cache_directory
from ...utils.rle import encode_bitmap
from .sampling import sample_expressions
from .scene import Box, Scene, SceneObject
from .shapes_templates import SHAPES_GENERATOR

IMAGE_SIZE = 128
MIN_BOX_GAP = 3  # pixels
SPLITS = {"train": (8_000, 16), "val": (250, 8)}  # scene count, and expressions per scene
FORMS = ("circle", "square", "triangle")
SIZES = {"small": (16, 20), "large": (30, 36)}  # the range of a box's side, in pixels
BACKGROUND_COLOR = (24, 24, 28)
COLORS = {
    "red": (230, 45, 45),
    "green": (50, 190, 70),
    "blue": (55, 100, 245),
    "yellow": (245, 220, 50),
    "purple": (180, 70, 215),
    "white": (240, 240, 240),
}
# The cache directory is named after a digest of these modules.
SOURCE_MODULES = "absent_names generator ranking rules sampling scene shapes shapes_templates"


def shapes_records(
    split: Literal["train", "val"], scenes: int | None = None, seed: int = 0
) -> list[Record]:
    """Return the dataset dicts of `split`. Its images are rendered into the cache on first use.

    Args:
        split: "train" or "val".
        scenes: the number of images, instead of the split's default.
        seed: any value other than 0 gives images that are in neither split.
    """
    default_scene_count, per_scene = SPLITS[split]
    scene_count = default_scene_count if scenes is None else scenes
    directory = get_cache_directory() / "shapes" / _hash_sources() / f"{split}-{seed}-{scene_count}"
    index_path = directory / "index.json"
    try:
        index = json.loads(index_path.read_bytes())
    except (FileNotFoundError, ValueError):  # not generated yet, or truncated
        # Concurrent processes write identical bytes, and the index last, so no lock is needed.
        entries = _generate_split(directory, scene_count, per_scene, Random(f"{split} {seed}"))
        content = json.dumps(entries).encode()
        with atomic_write(index_path) as file:
            file.write(content)
        index = json.loads(content)

    records: list[Record] = []
    for image_id, (shapes, expressions) in enumerate(index):
        file_name = str(directory / f"{image_id}.png")
        annotations: list[Annotation] = [
            {"bbox": box, "bbox_mode": 0, "category_id": 0, "iscrowd": 0, "segmentation": mask}
            for box, mask in shapes
        ]
        for text, kind, target_indices in expressions:
            records.append(
                {
                    "id": len(records),
                    "expression": text,
                    "file_name": file_name,
                    "image_id": image_id,
                    "height": IMAGE_SIZE,
                    "width": IMAGE_SIZE,
                    "annotations": [annotations[i] for i in target_indices],
                    "kind": kind,
                }
            )
    return records


def _hash_sources() -> str:
    code = b"".join(Path(__file__).with_stem(name).read_bytes() for name in SOURCE_MODULES.split())
    return hashlib.sha256(code).hexdigest()[:12]


def _generate_split(directory: Path, scene_count: int, per_scene: int, rng: Random) -> list[Any]:
    """Save the images. Return each one's (box, mask) pairs and (text, kind, indices) triples."""
    scenes = [_sample_scene(rng) for _ in range(scene_count)]
    for image_id, scene in enumerate(scenes):
        with atomic_write(directory / f"{image_id}.png", durable=False) as file:
            _render_scene(scene).save(file, "PNG", compress_level=1)
    expressions_per_scene = sample_expressions(scenes, {SHAPES_GENERATOR: 1}, per_scene, rng)
    return [
        (
            [(obj.box, obj.segmentation) for obj in scene.objects],
            [(e.text, e.kind, sorted(map(scene.objects.index, e.targets))) for e in expressions],
        )
        for scene, expressions in zip(scenes, expressions_per_scene, strict=True)
    ]


def _sample_scene(rng: Random) -> Scene:
    count = rng.randint(3, 6)
    colors = rng.sample(list(COLORS), 4)  # a subset, so that shapes often have the same color
    objects: list[SceneObject] = []
    for _ in range(5 * count):  # bounded, because large shapes can fill the image
        if len(objects) == count:
            break
        size = rng.choice(list(SIZES))
        side = rng.randint(*SIZES[size])
        for _ in range(20):  # retry with the same size, or dense scenes would favor small shapes
            x, y = rng.randrange(1, IMAGE_SIZE - side), rng.randrange(1, IMAGE_SIZE - side)
            box = (float(x), float(y), float(x + side), float(y + side))
            if all(_compute_gap(box, obj.box) >= MIN_BOX_GAP for obj in objects):
                names = (rng.choice(FORMS), "shape")
                objects.append(SceneObject(box, names, rng.choice(colors), size=size))
                break
    return Scene(objects, IMAGE_SIZE, IMAGE_SIZE)


def _compute_gap(a: Box, b: Box) -> float:
    return max(a[0] - b[2], b[0] - a[2], a[1] - b[3], b[1] - a[3])


def _render_scene(scene: Scene) -> Image.Image:
    """Return the image of `scene`, and set each object's `segmentation` to its drawn pixels."""
    palette_indices = np.zeros((IMAGE_SIZE, IMAGE_SIZE), np.uint8)
    for obj in scene.objects:
        x0, y0, x1, y1 = map(int, obj.box)
        mask = np.zeros((IMAGE_SIZE, IMAGE_SIZE), np.uint8, order="F")
        mask[y0:y1, x0:x1] = bitmap = _rasterize_form(obj.category, x1 - x0)
        palette_indices[y0:y1, x0:x1] = bitmap * (1 + list(COLORS).index(obj.color))
        obj.segmentation = encode_bitmap(mask)
    image = Image.fromarray(palette_indices)
    image.putpalette(bytes(sum(COLORS.values(), BACKGROUND_COLOR)))
    return image


@cache
def _rasterize_form(form: str, side: int) -> np.ndarray:
    """Return a (side, side) uint8 bitmap in which the shape touches all four edges."""
    y, x = np.mgrid[:side, :side] + 0.5 - side / 2
    bitmaps = {
        "circle": np.hypot(x, y) <= side / 2,
        "square": np.ones((side, side), bool),
        "triangle": 2 * abs(x) <= y + side / 2 + 0.5,
    }
    return bitmaps[form].astype(np.uint8)
