"""The one image decoder: whatever the file, the result is upright, 8-bit, and RGB or grey."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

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


def decode_image(
    source: PathLike | bytes,
    *,
    name: str | None = None,
    grayscale: bool = False,
    min_side: int | None = None,
    upright: bool = True,
) -> Image:
    """The image in a file or in a file's bytes, with anything transparent laid over white.

    A JPEG is decoded at 1/2, 1/4 or 1/8 scale if both sides then still reach `min_side`. Unless
    `upright`, the EXIF orientation is not applied. Errors call the image `name`, or by its path.
    """
    with _opened(source, name) as image:
        return _decode(image, "L" if grayscale else "RGB", min_side, upright)


def image_size(source: PathLike | bytes, *, name: str | None = None) -> tuple[int, int]:
    """Width and height from the header alone, before any EXIF orientation is applied."""
    with _opened(source, name) as image:
        return image.size


def is_grayscale(source: PathLike | bytes, *, name: str | None = None) -> bool:
    """Whether the file stores grey levels, going by its header."""
    from PIL import Image

    with _opened(source, name) as image:
        return image.mode != "P" and Image.getmodebase(image.mode) == "L"


@contextmanager
def _opened(source: PathLike | bytes, name: str | None) -> Iterator[Image]:
    from PIL import Image

    name = name or ("The image" if isinstance(source, bytes) else os.fspath(source))
    with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
        if file.seekable() and not file.seek(0, os.SEEK_END):  # Pillow seeks back
            raise FormatError(f"{name} is an empty file. Copy or download it again.")
        try:
            image = Image.open(file, formats=FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError(f"It is {image.width} x {image.height}.")
            yield image
        except MemoryError:
            raise
        except Exception as error:  # Pillow's decoders raise a dozen types for damaged data
            raise FormatError(f"{name} {_explain(error)}") from error


def _decode(image: Image, mode: str, min_side: int | None, upright: bool) -> Image:
    from PIL import Image, ImageOps

    if min_side:
        image.draft(None, (min_side, min_side))
    image.load()
    if upright:
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_eight_bit(np.asarray(image)))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _eight_bit(levels: Array) -> Array:
    """Scale deep grey levels, which Pillow would clip."""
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
    return f"cannot be decoded: {str(error).rstrip('.')}. Replace it."
