"""TransVG's augmentation, without the horizontal flip, which would invalidate "left"."""

import re
from dataclasses import dataclass
from random import Random

import numpy as np
from PIL import Image

from ..utils.image_io import Size, compute_resized_size

SHRINK_STEP = 32  # pixels
DIRECTION_PATTERN = re.compile(
    r"left|right|\btop|bottom|middle|cent(er|re|ral)|upper|\blower|corner|\bouter|\bedge",
    re.IGNORECASE,
)
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
Window = tuple[float, float, float, float]  # (x0, y0, x1, y1) in the original image's pixels


@dataclass(frozen=True)
class CropResizeTransform:
    """Crops `window` from an image, and resizes it to `size`, which is (height, width)."""

    window: Window
    size: Size

    @classmethod
    def from_long_side(cls, image_size: Size, long_side: int) -> "CropResizeTransform":
        """Resize the whole image to `long_side`. 0 keeps `image_size`."""
        size = compute_resized_size(image_size, long_side) if long_side else image_size
        return cls((0, 0, image_size[1], image_size[0]), size)

    def apply_image(self, image: Image.Image) -> Image.Image:
        """Transform an RGB image, or a mask in mode L."""
        resample = Image.Resampling.NEAREST if image.mode == "L" else Image.Resampling.BILINEAR
        return image.resize(self.size[::-1], resample, box=self.window)

    def apply_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Transform (M, 4) XYXY boxes, and clip them to the window."""
        x0, y0, x1, y1 = self.window
        normalized = (boxes - (x0, y0, x0, y0)) / ((x1 - x0, y1 - y0) * 2)
        return normalized.clip(0, 1) * (self.size[::-1] * 2)


@dataclass(frozen=True)
class Augmentation:
    """The fields are SHRINK_STEPS, COLOUR_JITTER and CROP under RECANT.AUGMENT."""

    shrink_steps: int = 0
    color_jitter: float = 0.0
    crop: bool = False

    def allows_crop(self, expression: str) -> bool:
        """A crop can change what a direction word refers to."""
        return self.crop and not DIRECTION_PATTERN.search(expression)

    def sample_long_side(self, long_side: int, rng: Random) -> int:
        """Return `long_side` less a random number of steps, but at least half of it."""
        max_steps = min(self.shrink_steps, long_side // (2 * SHRINK_STEP))
        return long_side - SHRINK_STEP * rng.randint(0, max_steps)

    def sample_transforms(
        self,
        image_size: Size,
        long_side: int,
        expressions: list[str],
        boxes: list[np.ndarray],
        rng: Random,
    ) -> list[CropResizeTransform]:
        """Return a transform for each expression: the whole image, or one shared crop.

        Args:
            image_size: the original (height, width).
            long_side: of the output. Both transforms have the same output size.
            boxes: each expression's (M, 4) XYXY targets. A crop contains their centers.
        """
        resize = CropResizeTransform.from_long_side(image_size, long_side)
        transforms = [resize] * len(expressions)
        candidates = [index for index, text in enumerate(expressions) if self.allows_crop(text)]
        if candidates and rng.random() < 0.5:
            rng.shuffle(candidates)
            window, contained = _sample_crop(image_size, [boxes[i] for i in candidates], rng)
            for index in contained:
                transforms[candidates[index]] = CropResizeTransform(window, resize.size)
        return transforms

    def jitter_color(self, image: Image.Image, rng: Random) -> Image.Image:
        """With probability 0.8, scale brightness, contrast and saturation in one affine map."""
        if not self.color_jitter or rng.random() >= 0.8:
            return image
        brightness, contrast, saturation = (
            1 + rng.uniform(-1, 1) * self.color_jitter for _ in range(3)
        )
        thumbnail = np.asarray(image.resize((32, 32), Image.Resampling.NEAREST))
        offset = (1 - contrast) * brightness * (thumbnail @ LUMA_WEIGHTS).mean()
        matrix = brightness * contrast * (saturation * np.eye(3) + (1 - saturation) * LUMA_WEIGHTS)
        return image.convert("RGB", tuple(np.c_[matrix, [offset] * 3].ravel().tolist()))


def _sample_crop(
    image_size: Size, boxes: list[np.ndarray], rng: Random
) -> tuple[Window, list[int]]:
    """Return a window, and the indices of the `boxes` arrays whose centers it contains.

    TransVG crops 384 to 600 pixels on each axis at a short side of 400, 500 or 600. The window
    has that crop's long side, and so its zoom, but the image's aspect ratio, so that it needs no
    padding in a batch.
    """
    scale = min(image_size) / rng.choice([400, 500, 600])
    long_side = max(rng.uniform(384 * scale, min(side, 600 * scale)) for side in image_size)
    extent = np.array(image_size[::-1], float)
    window_size = np.minimum(extent * (long_side / max(image_size)), extent)
    low, high, contained = np.zeros(2), extent - window_size, []  # bounds on the window's origin
    for index, targets in enumerate(boxes):
        centers = (targets[:, :2] + targets[:, 2:]) / 2
        new_low = np.vstack([low, centers - window_size]).max(0)
        new_high = np.vstack([high, centers]).min(0)
        if (new_low <= new_high).all():
            low, high = new_low, new_high
            contained.append(index)
    origin = low + (high - low) * (rng.random(), rng.random())
    x0, y0, x1, y1 = np.r_[origin, np.minimum(origin + window_size, extent)].tolist()
    return (x0, y0, x1, y1), contained
