"""Opens each supported type of image input as a PIL image, and validates it."""

import io
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ..errors import RecantError

if TYPE_CHECKING:
    from torch import Tensor

ImageInput: TypeAlias = (
    "str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | np.ndarray | Tensor"
)
MAX_PIXELS = 120_000_000
CHANNEL_COUNTS = (1, 3, 4)
MPO_ENTRIES_TAG = 0xB002
# Pillow's plugins raise all of these for malformed data.
DECODER_ERRORS = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, struct.error)


@contextmanager
def open_image(source: ImageInput) -> Iterator[Image.Image]:
    """Open an image lazily. A decoding error inside the `with` block becomes a `RecantError`.

    Args:
        source: an encoded image as a path, bytes or a binary file object; a PIL image; an
            (H, W, C) array; or a (C, H, W) or (H, W, C) tensor. Arrays and tensors are uint8 or
            uint16, in RGB order. C is 1, 3 or 4, and may be absent.
    """
    name = describe_image(source)
    size_error = f"{name} has more than {MAX_PIXELS:,} pixels. Resize it."
    try:
        with ExitStack() as stack:
            decoded_image = _wrap_decoded_pixels(source)
            image = decoded_image or _open_encoded(source, stack)
            if image.width * image.height > MAX_PIXELS:
                raise RecantError(size_error)
            if 0 in image.size:
                raise RecantError(f"{name} has no pixels.")
            if not decoded_image and _has_independent_frames(image):
                raise RecantError(
                    f"{name} has several frames (an animation, pages or a stereo pair). "
                    "Save the frame to use as a single image."
                )
            yield image
    except RecantError:
        raise
    except FileNotFoundError:
        raise RecantError(f"There is no image at {name}. Check the path.") from None
    except Image.DecompressionBombError:
        raise RecantError(size_error) from None
    except UnidentifiedImageError:
        raise RecantError(
            f"{name} cannot be read as an image: it is empty, corrupt or in an unsupported "
            "format. Use JPEG, PNG, WebP, TIFF or BMP."
        ) from None
    except DECODER_ERRORS as error:
        raise RecantError(
            f"{name} cannot be read as an image ({error}). Replace it with an intact copy."
        ) from None


def describe_image(source: object) -> str:
    """Return the name of an image for error messages: its path, if it has one."""
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return os.fspath(name) if isinstance(name, str | os.PathLike) else "The image"


def _open_encoded(source: Any, stack: ExitStack) -> Image.Image:
    if isinstance(source, str | os.PathLike):
        # Given a path, Pillow memory-maps raw pixels, with the wrong stride for a rotated TIFF.
        source = stack.enter_context(open(source, "rb"))  # noqa: SIM115
    elif isinstance(source, bytes | bytearray | memoryview):
        source = io.BytesIO(source)
    if isinstance(source, io.TextIOBase):
        raise RecantError(f"{describe_image(source)} is open in text mode. Open it with 'rb'.")
    if hasattr(source, "read"):
        return stack.enter_context(Image.open(source))
    raise RecantError(
        "An image must be a path, bytes, a binary file object, a PIL image, an array or a tensor, "
        f"not {type(source).__name__}."
    )


def _wrap_decoded_pixels(source: Any) -> Image.Image | None:
    """Return a PIL image, an array or a tensor as a PIL image, and None for other types."""
    # A tensor can exist only if PyTorch is imported, and some commands never import it.
    if "torch" in sys.modules and sys.modules["torch"].is_tensor(source):
        _check_dtype(str(source.dtype).removeprefix("torch."))
        is_channels_first = source.ndim == 3 and source.shape[0] in CHANNEL_COUNTS
        source = (source.permute(1, 2, 0) if is_channels_first else source).numpy(force=True)
    if not isinstance(source, np.ndarray):
        return source if isinstance(source, Image.Image) else None
    _check_dtype(source.dtype.name)
    if source.ndim != 2 and not (source.ndim == 3 and source.shape[2] in CHANNEL_COUNTS):
        raise RecantError(
            f"The image has shape {source.shape}. Pass one (height, width, 3) image; "
            "for a channel-first array, that is array.transpose(1, 2, 0)."
        )
    if source.dtype.name == "uint16":
        source = (source >> 8).astype(np.uint8)
    return Image.fromarray(source[..., 0] if source.shape[2:] == (1,) else source)


def _check_dtype(dtype_name: str) -> None:
    if dtype_name not in ("uint8", "uint16"):
        raise RecantError(
            f"The image has dtype {dtype_name}, whose range is undefined. Pass uint8 from 0 to "
            "255: multiply floats from 0 to 1 by 255, round them and convert them."
        )


def _has_independent_frames(image: Any) -> bool:
    """Whether a later frame is anything but a thumbnail or an auxiliary map of the first."""
    # A Photoshop file's frames are the layers of its composite image.
    if not getattr(image, "is_animated", False) or image.format == "PSD":
        return False
    if image.format not in ("MPO", "TIFF"):
        return True
    primary_width = image.width
    for frame_index in range(1, image.n_frames):
        if image.format == "TIFF":
            image.seek(frame_index)
            is_auxiliary = image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1
        else:
            is_auxiliary = _is_auxiliary_mpo_frame(image, frame_index, primary_width)
        if not is_auxiliary:
            return True
    image.seek(0)
    return False


def _is_auxiliary_mpo_frame(image: Any, frame_index: int, primary_width: int) -> bool:
    frame_type = image.mpinfo[MPO_ENTRIES_TAG][frame_index]["Attribute"]["MPType"]
    if frame_type.startswith(("Large Thumbnail", "Multi-Frame")):
        return frame_type.startswith("Large Thumbnail")
    try:
        image.seek(frame_index)
    except DECODER_ERRORS:  # editors remove the extra frames and keep their index
        return True
    return image.width < primary_width or image.mode == "L"  # a preview, gain map or depth map
