"""Decodes images to 8-bit RGB, with their EXIF orientation applied."""

import os

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..errors import RecantError
from .image_sources import ImageInput as ImageInput
from .image_sources import describe_image, open_image

Size = tuple[int, int]  # (height, width)
JPEG_END_MARKER = b"\xff\xd9"


def compute_resized_size(size: Size, long_side: int) -> Size:
    """Return the (height, width) with the aspect ratio of `size` and the given long side."""
    scale = long_side / max(size)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def read_image_size(source: ImageInput) -> Size:
    """Return the (height, width) after EXIF orientation. A JPEG's pixels are not decoded."""
    with open_image(source) as image:
        return _get_oriented_size(image)


def verify_image_file(path: str | os.PathLike[str]) -> Size:
    """Return `read_image_size(path)`, or raise `RecantError` if `read_image` would fail.

    A JPEG that ends with its end-of-image marker is complete, so only its header is parsed.
    Every other file is decoded, at the smallest scale that its format allows.
    """
    with open_image(path) as image:
        size = _get_oriented_size(image)
        if image.format not in ("JPEG", "MPO") or not _has_jpeg_end_marker(path):
            image.draft(None, (1, 1))
            image.load()
            _check_pixel_type(image)
        return size


def read_image(
    source: ImageInput, labelled_size: Size | None = None, long_side: int | None = None
) -> tuple[Image.Image, Size]:
    """As `decode_image`, and then resize the image to `long_side`, if that is given."""
    image, size = decode_image(source, labelled_size, long_side)
    if long_side:
        image = image.resize(compute_resized_size(size, long_side)[::-1], Image.Resampling.BILINEAR)
    return image, size


def decode_image(
    source: ImageInput, labelled_size: Size | None = None, long_side: int | None = None
) -> tuple[Image.Image, Size]:
    """Decode an image.

    Args:
        source: see `open_image`.
        labelled_size: the (height, width) that a dataset states. If it is the size before EXIF
            orientation, the labels refer to the stored pixels, and the orientation is not applied.
        long_side: of the caller's resized image. A large JPEG is decoded at a reduced scale.

    Returns:
        The RGB image, and its (height, width) at full scale.
    """
    with open_image(source) as image:
        size, stored_size = _get_oriented_size(image), (image.height, image.width)
        apply_orientation = labelled_size in (None, size) and _get_orientation(image) != 1
        if labelled_size not in (None, size, stored_size):
            raise RecantError(
                f"{describe_image(source)} has (height, width) {size}, but its labels are for "
                f"{labelled_size}. Use the images that were labelled."
            )
        size = labelled_size or size
        if long_side and image is not source:  # draft() would modify the caller's object
            image.draft(None, compute_resized_size(stored_size, 2 * long_side)[::-1])
        image.load()
        oriented = ImageOps.exif_transpose(image) if apply_orientation else image
        return _convert_to_rgb(oriented), size


def _has_jpeg_end_marker(path: str | os.PathLike[str]) -> bool:
    with open(path, "rb") as file:
        file.seek(-len(JPEG_END_MARKER), os.SEEK_END)
        return file.read() == JPEG_END_MARKER


def _get_orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow applies a TIFF's orientation itself, to size and pixels
        return 1
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _get_oriented_size(image: Image.Image) -> Size:
    is_transposed = _get_orientation(image) in (5, 6, 7, 8)
    return image.size if is_transposed else (image.height, image.width)


def _check_pixel_type(image: Image.Image) -> None:
    if image.mode == "F":
        raise OSError("its pixels are floats, whose range is undefined")


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    _check_pixel_type(image)
    if image.mode.startswith("I"):  # convert() would clip 16-bit values at 255
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
