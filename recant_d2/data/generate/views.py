"""Views: flipped and cropped copies of an image, with transformed labels."""

from dataclasses import dataclass, replace
from random import Random

import numpy as np
from PIL import Image, ImageOps

from ...utils.image_io import Size, compute_resized_size
from ...utils.rle import decode_segmentation, encode_bitmap
from .geometry import clip_box, compute_ioa
from .scene import Scene, SceneObject

CROP_FRACTION_RANGE = (0.6, 0.95)  # of each side
MIN_VISIBLE_FRACTION = 0.7  # an object with less of its box in the crop is ignored


@dataclass(frozen=True)
class CropFlipTransform:
    """Crops to `crop_box` (x0, y0, x1, y1), resizes to `size`, then mirrors if `flip`."""

    crop_box: tuple[int, int, int, int]
    size: Size
    flip: bool

    @classmethod
    def sample_view(cls, view_index: int, size: Size, rng: Random) -> "CropFlipTransform":
        """Sample the transform for an image of `size`, (height, width).

        View 1 is a flip. Later views are random crops, resized to the image's long side.
        """
        height, width = size
        if view_index == 1:
            return cls((0, 0, width, height), size, flip=True)
        crop_height, crop_width = (
            max(1, round(side * rng.uniform(*CROP_FRACTION_RANGE))) for side in size
        )
        x, y = rng.randint(0, width - crop_width), rng.randint(0, height - crop_height)
        return cls(
            (x, y, x + crop_width, y + crop_height),
            compute_resized_size((crop_height, crop_width), max(size)),
            rng.random() < 0.5,
        )

    def apply_image(self, image: Image.Image) -> Image.Image:
        """Return the transformed `image`."""
        image = image.resize(self.size[::-1], Image.Resampling.BILINEAR, self.crop_box)
        return ImageOps.mirror(image) if self.flip else image

    def apply_scene(self, scene: Scene) -> Scene:
        """Return the transformed `scene`, without the objects that lie outside the crop."""
        visible = [obj for obj in scene.objects if compute_ioa(obj.box, self.crop_box)]
        objects = [self._apply_object(obj, scene) for obj in visible]
        return Scene(objects, *self.size, scene.verified_names)

    def _apply_object(self, obj: SceneObject, scene: Scene) -> SceneObject:
        left, top, right, bottom = self.crop_box
        height, width = self.size
        x0, x1 = ((x - left) * width / (right - left) for x in obj.box[::2])
        y0, y1 = ((y - top) * height / (bottom - top) for y in obj.box[1::2])
        if self.flip:
            x0, x1 = width - x1, width - x0
        box = clip_box((x0, y0, x1, y1), height, width)
        ignore = obj.ignore or compute_ioa(obj.box, self.crop_box) < MIN_VISIBLE_FRACTION
        mask = None
        if obj.segmentation is not None and not ignore:
            bitmap = 255 * decode_segmentation(obj.segmentation, scene.height, scene.width)
            mask = encode_bitmap(np.asarray(self.apply_image(Image.fromarray(bitmap))) > 127)
        return replace(obj, box=box, ignore=ignore, segmentation=mask)
