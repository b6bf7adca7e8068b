"""ImageRecord: a picture, as a JPEG file or as raw pixels, with its shape and label."""

from __future__ import annotations

import io
from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from singa.io._base import FormatError
from singa.io._images import decode_image, image_size
from singa.proto import io_pb2

if TYPE_CHECKING:
    from PIL.Image import Image

_JPEG_START, _JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
_JPEG_MAX_SIDE = 65500


class ImageRecord(NamedTuple):
    """A parsed record whose picture is not decoded yet. Errors call it `name`."""

    name: str
    shape: tuple[int, ...]
    label: int | None
    label_name: str | None
    pixel: bytes

    @classmethod
    def parse(cls, value: bytes, name: str = "The record") -> ImageRecord:
        message = parse_message(io_pb2.ImageRecord, value, name)
        # Text that is not UTF-8 comes back as bytes.
        if not (pixel := message.pixel) or isinstance(message.label_name, bytes):
            raise FormatError(
                f"{name} is not an ImageRecord with pixels, as `singa pack` writes them."
            )
        label = message.label[0] if message.label else None
        return cls(name, tuple(message.shape), label, message.label_name or None, pixel)

    @property
    def is_raw(self) -> bool:
        is_jpeg = self.pixel.startswith(_JPEG_START) and self.pixel.endswith(_JPEG_END)
        return len(self.shape) in (2, 3) and prod(self.shape) == len(self.pixel) and not is_jpeg

    def size(self) -> tuple[int, int]:
        """Width and height, without decoding a JPEG."""
        return self.image().size if self.is_raw else image_size(self.pixel, name=self.name)

    def image(self, *, grayscale: bool = False, min_side: int | None = None) -> Image:
        """The picture in its true colours, as `decode_image` gives it."""
        from PIL import Image

        if not self.is_raw:
            return decode_image(self.pixel, name=self.name, grayscale=grayscale, min_side=min_side)
        shape = self.shape if len(self.shape) == 3 else (1, *self.shape)
        if min(shape) < 1 or not {shape[0], shape[2]} & {1, 3}:
            raise FormatError(
                f"{self.name} has raw pixels of shape {self.shape}, but an image needs 1 or 3 "
                "channels on the first or the last axis."
            )
        pixels = np.frombuffer(self.pixel, np.uint8).reshape(shape)
        if shape[0] in (1, 3):
            pixels = pixels.transpose(1, 2, 0)
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        return image.convert("L" if grayscale else "RGB")


def parse_message(kind: Any, value: bytes, name: str) -> Any:
    """The message of class `kind` in `value`, which errors call `name`."""
    from google.protobuf.message import DecodeError

    try:
        return kind.FromString(value)
    except DecodeError as error:
        raise FormatError(
            f"{name} is damaged, or is no {kind.__name__}. Restore it or write it again."
        ) from error


def encode_record(
    jpeg: bytes, shape: Sequence[int], label: int | None, label_name: str | None = None
) -> bytes:
    labels = [] if label is None else [label]
    message = io_pb2.ImageRecord(shape=shape, label=labels, pixel=jpeg, label_name=label_name)
    return bytes(message.SerializeToString())


def encode_jpeg(image: Image, name: str = "The image") -> bytes:
    """A JPEG file with SINGA's settings."""
    if not 0 < min(image.size) <= max(image.size) <= _JPEG_MAX_SIDE:
        raise ValueError(
            f"{name} is {image.width} x {image.height}, but a JPEG's sides are 1 to "
            f"{_JPEG_MAX_SIDE:,} pixels. Resize it."
        )
    file = io.BytesIO()
    image.save(file, "JPEG", quality=100, subsampling="4:2:0")
    return file.getvalue()
