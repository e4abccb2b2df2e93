import io

import numpy as np
import pytest
import torch
from PIL import Image, TiffImagePlugin

from recant_d2 import RecantError
from recant_d2.utils.image_io import read_image, verify_image_file

PIXELS = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
IMAGE = Image.fromarray(PIXELS)


def encode_image(image_format, image=IMAGE, **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def read_pixels(source):
    return np.asarray(read_image(source)[0])


def test_every_input_type_decodes_to_the_same_pixels(tmp_path):
    content, path, tensor = encode_image("PNG"), tmp_path / "a.png", torch.from_numpy(PIXELS)
    path.write_bytes(content)
    with path.open("rb") as file:
        encoded_sources = [path, str(path), content, bytearray(content), io.BytesIO(content), file]
        decoded_sources = [IMAGE, PIXELS, PIXELS * np.uint16(257), tensor, tensor.permute(2, 0, 1)]
        for source in encoded_sources + decoded_sources:
            assert (read_pixels(source) == PIXELS).all(), type(source)
        assert not file.closed


def test_color_modes_and_exif_orientation_are_normalized(tmp_path):
    gray, exif = IMAGE.convert("L"), Image.Exif()
    exif[274] = 6
    for content in [
        encode_image("PNG", gray.transpose(Image.Transpose.ROTATE_90), exif=exif),
        encode_image("TIFF", gray.transpose(Image.Transpose.ROTATE_90), exif=exif),
        encode_image("TIFF", gray.convert("CMYK")),
        encode_image("PNG", gray.convert("RGBA")),
        encode_image("GIF", gray),
        encode_image("PNG", Image.fromarray(np.asarray(gray) * np.uint16(257))),
    ]:
        (tmp_path / "image").write_bytes(content)
        image, size = read_image(tmp_path / "image")
        assert size == (48, 64)
        assert (np.asarray(image) == np.asarray(gray)[..., None]).all()


def test_transparent_pixels_become_white():
    assert (read_pixels(np.zeros((4, 6, 4), np.uint8)) == 255).all()


@pytest.mark.parametrize("image_format", ["GIF", "PNG", "WEBP", "TIFF", "MPO"])
def test_file_with_independent_frames_is_refused(image_format):
    content = encode_image(image_format, save_all=True, append_images=[IMAGE.rotate(180)])
    with pytest.raises(RecantError, match="several frames"):
        read_image(content)
    with Image.open(io.BytesIO(content)) as image:  # a PIL image is positioned at one frame
        image.seek(1)
        assert (read_pixels(image) == np.asarray(image.convert("RGB"))).all()


def test_thumbnail_frames_are_ignored():
    thumbnail, jpeg = IMAGE.resize((16, 12)), encode_image("JPEG")
    mpo = encode_image("MPO", save_all=True, append_images=[thumbnail])
    mpo_without_thumbnail = mpo[: mpo.rindex(b"\xff\xd8\xff")]
    for content in (mpo, mpo_without_thumbnail):
        assert (read_pixels(content) == read_pixels(jpeg)).all()
    tiff = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(tiff) as writer:
        for subfile_type, frame in enumerate([IMAGE, thumbnail]):
            frame.save(writer, "TIFF", tiffinfo={254: subfile_type})
            writer.newFrame()
    assert (read_pixels(tiff) == PIXELS).all()


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF"])
def test_verify_image_file_detects_truncation(image_format, tmp_path):
    content, path = encode_image(image_format), tmp_path / "image"
    for intact_content in (content, content + b"trailing data"):
        path.write_bytes(intact_content)
        assert verify_image_file(path) == (48, 64)
    for length in (0, 20, len(content) // 2, len(content) - 100):
        path.write_bytes(content[:length])
        for read in (verify_image_file, read_image):
            with pytest.raises(RecantError, match=f"{path} cannot be read as an image"):
                read(path)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.zeros((8, 8, 3)), "float64.*uint8"),
        (torch.zeros(3, 8, 8, dtype=torch.bfloat16), "bfloat16.*uint8"),
        (np.zeros((3, 8, 8), np.uint8), "channel-first"),
        (torch.zeros(2, 3, 8, 8, dtype=torch.uint8), r"shape \(2, 3, 8, 8\)"),
        (np.zeros((0, 8, 3), np.uint8), "no pixels"),
        (Image.new("1", (12_000, 11_000)), "120,000,000 pixels"),
        ("missing.jpg", "no image at missing.jpg"),
        (b"", "empty"),
        (io.StringIO("text"), "text mode"),
        (None, "not NoneType"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_input_raises_an_error_with_the_cause(source, message):
    with pytest.raises(RecantError, match=message):
        read_image(source)
