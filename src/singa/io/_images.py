"""The one image decoder: whatever the file, the result is upright, 8-bit, and RGB or grey."""

from __future__ import annotations

import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from singa._core.dtypes import Array
from singa.io._base import FormatError, PathLike

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 178_956_970  # also where Pillow gives up, unless a program tells it otherwise
# Not all that Pillow knows: for EPS, it would run another program on the file.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
    | {".pbm", ".pgm", ".ppm", ".pnm"}
)
_ORIENTATION = 0x0112
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
_ORIENTING = "exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp"  # keys of `Image.info`


def decode_image(
    source: PathLike | bytes,
    *,
    name: str | None = None,
    grayscale: bool = False,
    min_side: int | None = None,
    upright: bool = True,
    levels: tuple[float, float] | None = None,
) -> Image:
    """The image in a file or in a file's bytes, with anything transparent laid over white.

    A JPEG is decoded at 1/2, 1/4 or 1/8 scale if both sides then still reach `min_side`. Unless
    `upright`, the EXIF orientation is not applied. Errors call the image `name`, or by its path.
    A picture of 16 or 32 bits has black and white at `levels`, or at the ends of its type's range.
    """
    with opened(source, name) as image:
        return _decode(image, "L" if grayscale else "RGB", min_side, upright, levels)


def image_size(source: PathLike | bytes, *, name: str | None = None) -> tuple[int, int]:
    """Width and height from the header alone, before any EXIF orientation is applied."""
    with opened(source, name) as image:
        return image.size


def shown_size(source: PathLike | bytes, *, upright: bool = True) -> tuple[int, int]:
    """Width and height of what `decode_image` gives at full scale."""
    with opened(source, None) as image:
        if image.format not in ("JPEG", "MPO"):  # whose header tells all
            image.load()
        is_across = upright and _turn(image) in (
            "TRANSPOSE",
            "TRANSVERSE",
            "ROTATE_90",
            "ROTATE_270",
        )
        return (image.height, image.width) if is_across else image.size


def deep_levels(source: PathLike | bytes) -> tuple[float, float] | None:
    """The darkest and the lightest level of a picture with 16 or 32 bits; None for any other."""
    with opened(source, None) as image:
        if not image.mode.startswith(("I", "F")):
            return None
        levels = np.asarray(image)
        return (float(levels.min()), float(levels.max())) if np.isfinite(levels).all() else None


def is_grayscale(source: PathLike | bytes, *, name: str | None = None) -> bool:
    """Whether the file stores grey levels, going by its header."""
    from PIL import Image

    with opened(source, name) as image:
        return image.mode != "P" and Image.getmodebase(image.mode) == "L"


@contextmanager
def opened(source: PathLike | bytes, name: str | None) -> Iterator[Image]:
    """The image, not yet decoded. Any error in the block is reported as the file's."""
    from PIL import Image

    name = name or ("The image" if isinstance(source, bytes) else os.fspath(source))
    with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
        if file.seekable() and not file.seek(0, os.SEEK_END):  # Pillow seeks back
            raise FormatError(f"{name} is an empty file. Copy or download it again.")
        try:
            image = _identified(file)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError(f"It is {image.width} x {image.height}.")
            yield image
        except MemoryError:
            raise
        except Exception as error:  # Pillow's decoders raise a dozen types for damaged data
            raise FormatError(f"{name} {_explain(error)}") from error


def _identified(file: BinaryIO) -> Image:
    from PIL import Image, JpegImagePlugin, UnidentifiedImageError

    try:
        return Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:

        class Jpeg(JpegImagePlugin.JpegImageFile):
            def _read_dpi_from_exif(self) -> None:
                """Pillow takes a JPEG for no image if its resolution is one character of text."""

        with suppress(SyntaxError, OSError):
            file.seek(0)
            return Jpeg(file)
        raise


def _decode(
    image: Image, mode: str, min_side: int | None, upright: bool, levels: tuple[float, float] | None
) -> Image:
    from PIL import Image

    if min_side:
        image.draft(None, (min_side, min_side))
    image.load()
    if upright:
        image = _upright(image)
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_eight_bit(np.asarray(image), levels))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _upright(image: Image) -> Image:
    """Pillow's `exif_transpose` writes the tags again, and fails on any that is mistyped."""
    from PIL.Image import Transpose

    if (turn := _turn(image)) is None:
        return image
    turned = image.transpose(Transpose[turn])
    turned.info = {key: item for key, item in image.info.items() if key not in _ORIENTING}
    return turned


def _turn(image: Image) -> str | None:
    try:
        return _TURNS.get(image.getexif().get(_ORIENTATION, 1))
    except (SyntaxError, ValueError, struct.error):  # viewers show such a picture as it is stored
        return None


def _eight_bit(levels: Array, ends: tuple[float, float] | None) -> Array:
    """Scale deep grey levels, which Pillow would clip."""
    if ends and np.isfinite(levels).all():
        shares = (levels.astype(np.float64) - ends[0]) / (ends[1] - ends[0])
        return np.asarray(shares.clip(0, 1) * 255 + 0.5, np.uint8)
    white = 1 if levels.dtype.kind == "f" else 65535
    if not 0 <= levels.min() <= levels.max() <= white:
        raise ValueError(f"its levels run from {levels.min()} to {levels.max()}, not 0 to {white}")
    return np.asarray(levels * np.float32(255 / white) + np.float32(0.5), np.uint8)


def _explain(error: Exception) -> str:
    from PIL import Image, UnidentifiedImageError

    if isinstance(error, Image.DecompressionBombError):
        return f"is past the limit of {MAX_PIXELS:,} pixels. {error} Scale it down first."
    if isinstance(error, UnidentifiedImageError):
        return f"is not an image in a known format ({', '.join(FORMATS)}). Convert or replace it."
    if "MAX_TEXT_" in str(error):
        return (
            "has a colour profile or text past the limit of 1 MiB for each compressed piece, and "
            "64 MiB in all. Its pixels may be sound: save it again without its metadata."
        )
    return f"cannot be decoded: {str(error).rstrip('.')}. Replace it."
