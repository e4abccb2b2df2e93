"""The generator's pass over the pixels: object colors, and saved views."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random
from typing import NamedTuple

from tqdm import tqdm

from ...utils.file_io import atomic_write
from ...utils.image_io import read_image
from ..importers.source import VIEWS_SUFFIX, LabelledImage
from .colors import assign_colors
from .scene import Scene
from .views import CropFlipTransform

MAX_THREADS = 4  # Pillow releases the GIL to decode, resize and encode. Each thread holds an image.

ImageScene = tuple[LabelledImage, Scene, Path | None]  # the path is a view's


class View(NamedTuple):
    """The `path` at which a view is saved, and the `seed` of its transform."""

    path: Path
    seed: str


def list_views(image: LabelledImage, output: Path, count: int, seed: int) -> list[View]:
    """Return `count` views of `image`. Each depends only on `seed`, its index and `image.name`."""
    views = []
    for index in range(1, count + 1):
        key = hashlib.sha256(os.fsencode(f"{seed} {index} {image.name}")).hexdigest()[:12]
        name = f"{Path(image.path).stem}-{index}-{key}.jpg"
        views.append(View(output.with_suffix(VIEWS_SUFFIX) / name, key))
    return views


def process_images(
    images: Sequence[LabelledImage], scenes: Sequence[Scene], views: Sequence[list[View]]
) -> Iterator[ImageScene]:
    """Assign the colors of each image's scene, and save its views. The arguments are parallel.

    Yields each image with its own scene, and then with each view's scene and path.
    """
    with ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1)) as executor:
        results = executor.map(_process_image, images, scenes, views)
        for image_scenes in tqdm(results, "Reading images", len(images), leave=False, disable=None):
            yield from image_scenes


def _process_image(image: LabelledImage, scene: Scene, views: list[View]) -> list[ImageScene]:
    pixels, size = read_image(image.path, image.size)
    assign_colors(scene, pixels)
    results: list[ImageScene] = [(image, scene, None)]
    for index, view in enumerate(views, start=1):
        transform = CropFlipTransform.sample_view(index, size, Random(view.seed))
        with atomic_write(view.path, durable=False) as file:
            transform.apply_image(pixels).save(file, "JPEG", quality=92)
        results.append((image, transform.apply_scene(scene), view.path))
    return results
