"""The one image decoder."""

import struct
import zlib
from io import BytesIO
from itertools import product

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from singa import io
from singa.io._images import FORMATS, decode_image, image_size
from support.damage import mutations

PICTURE = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
ORANGE = (200, 100, 30)


def saved(image, kind, **options):
    file = BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def pixels(source, **options):
    return np.asarray(decode_image(source, **options))


# What a camera stores for each EXIF orientation, when the scene is `x`.
STORED = {
    1: lambda x: x,
    2: lambda x: x[:, ::-1],
    3: lambda x: x[::-1, ::-1],
    4: lambda x: x[::-1],
    5: lambda x: x.swapaxes(0, 1),
    6: np.rot90,
    7: lambda x: x[::-1, ::-1].swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF"])
def test_every_orientation_is_applied_unless_switched_off(kind, orientation):
    exif, stored = Image.Exif(), STORED[orientation](PICTURE)
    exif[0x0112] = orientation
    options = {"quality": 100, "subsampling": 0} if kind == "JPEG" else {}
    data = saved(Image.fromarray(stored), kind, exif=exif, **options)
    np.testing.assert_allclose(pixels(data), PICTURE.astype(int), atol=4)
    if kind != "TIFF":
        np.testing.assert_allclose(pixels(data, upright=False), stored.astype(int), atol=4)


def exif_block(*entries):
    """An entry is a tag, a type, a count and four bytes."""
    table = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + table + bytes(4)


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP"])
def test_a_mistyped_exif_tag_does_not_matter(kind):
    stored = Image.fromarray(STORED[6](PICTURE))
    plain, turn = pixels(saved(stored, kind)), (0x0112, 3, 1, b"\6")
    # Of the maker, the resolution and its unit, and the pointers to more tags.
    for tag, kind_of_tag, count in product((271, 282, 296, 34665, 34853), range(14), (1, 2, 3)):
        others = {282: (282, 3, 1, b"H"), 296: (296, 3, 1, b"\2")}
        others[tag] = tag, kind_of_tag, count, b"72"[: count - 1]
        found = pixels(saved(stored, kind, exif=exif_block(turn, *others.values())))
        np.testing.assert_array_equal(found, np.rot90(plain, -1))
    for exif in b"Exif\0\0junk", b"Exif\0\0II*\0\xff", exif_block((0x0112, 2, 2, b"x")):
        np.testing.assert_array_equal(pixels(saved(stored, kind, exif=exif)), plain)


def test_a_turned_picture_is_not_turned_again():
    data = saved(Image.fromarray(PICTURE), "PNG", exif=exif_block((0x0112, 3, 1, b"\6")))
    assert 0x0112 not in decode_image(data).getexif()


def test_a_pngs_oversize_metadata_is_named():
    (text := PngImagePlugin.PngInfo()).add_text("history", "x" * 2**21, zip=True)
    for options in {"pnginfo": text}, {"icc_profile": bytes(2**21)}:
        with pytest.raises(io.FormatError, match=r"limit of 1 MiB.*without its metadata"):
            decode_image(saved(Image.fromarray(PICTURE), "PNG", **options))


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("RGBA", "PNG")]
    + [("RGB", kind) for kind in FORMATS],
)
def test_colours_are_right_whatever_the_mode_and_suffix(tmp_path, mode, kind):
    image = Image.new("RGB", (16, 16), ORANGE).convert(mode, palette=Image.Palette.ADAPTIVE)
    (path := tmp_path / "photo.JPEG").write_bytes(saved(image, kind))
    np.testing.assert_allclose(pixels(path), np.full((16, 16, 3), ORANGE), atol=3)
    np.testing.assert_allclose(pixels(path, grayscale=True), np.full((16, 16), 122), atol=3)


def test_transparency_is_laid_over_white():
    ink = Image.fromarray(np.uint8([[[0, 0, 0, 0], [0, 0, 0, 128], [0, 0, 0, 255]]]))
    for image in (ink, ink.convert("LA"), ink.quantize()):
        assert pixels(saved(image, "PNG"))[0].tolist() == [[255] * 3, [127] * 3, [0] * 3]


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled(kind):
    levels = np.arange(256, dtype=np.uint16).reshape(16, 16)
    data = saved(Image.fromarray(levels * 257), kind)
    np.testing.assert_array_equal(pixels(data), np.dstack([levels] * 3))


def test_float_levels_are_scaled_or_refused():
    levels = np.float32([[0, 0.2, 1]])
    assert pixels(saved(Image.fromarray(levels), "TIFF"), grayscale=True).tolist() == [[0, 51, 255]]
    with pytest.raises(io.FormatError, match="not 0 to 1"):
        decode_image(saved(Image.fromarray(levels * 255), "TIFF"))


def test_a_jpeg_is_decoded_no_larger_than_needed():
    data = saved(Image.new("RGB", (400, 200)), "JPEG")
    sizes = [decode_image(data, min_side=side).size for side in (None, 101, 100, 50, 1)]
    assert sizes == [(400, 200), (400, 200), (200, 100), (100, 50), (50, 25)]
    assert image_size(data) == (400, 200)


def test_errors_name_the_file_or_the_record(tmp_path):
    data = saved(Image.fromarray(PICTURE).resize((99, 99)), "JPEG")
    (tmp_path / "cut.jpg").write_bytes(data[:-200])
    with pytest.raises(io.FormatError, match=r"cut\.jpg cannot be decoded: .*truncated"):
        decode_image(tmp_path / "cut.jpg")
    with pytest.raises(io.FormatError, match="record 7 is not an image"):
        decode_image(saved(Image.new("L", (1, 1)), "EPS"), name="record 7")


@pytest.mark.parametrize("pillows_limit", [Image.MAX_IMAGE_PIXELS, None])
def test_too_many_pixels_are_refused_from_the_header(monkeypatch, pillows_limit):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillows_limit)
    data = bytearray(saved(Image.new("L", (1, 1)), "PNG"))
    data[16:24] = struct.pack(">II", 50_000, 50_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(io.FormatError, match="limit of 178,956,970 pixels"):
        decode_image(bytes(data))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP"])
def test_damage_gives_an_error_or_an_rgb_image(kind):
    errors = 0
    for data in mutations(saved(Image.fromarray(PICTURE), kind), 150):
        try:
            assert decode_image(data, min_side=8).mode == "RGB"
        except io.FormatError:
            errors += 1
    assert 0 < errors < 150
