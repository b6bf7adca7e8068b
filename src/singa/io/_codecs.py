"""Turning samples, lists of tensors, into the values of records and back."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from singa._core.dtypes import FLOAT32, INT32, Array
from singa._core.errors import ShapeError
from singa.io._base import FormatError, as_bytes
from singa.io._image_records import ImageRecord, encode_jpeg, encode_record
from singa.io._transform import check_conf, check_order
from singa.tensor import Tensor, from_numpy, to_numpy

_LABEL = re.compile(rb"([-+]?\d+)(?:\.0*)?")
_NUMBER = re.compile(rb"(?i)[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|(?:inf(?:inity)?|nan)\b)")
# Forms that would be read as other numbers.
_REFUSED = {
    re.compile(rb'[;|]|\d"?[ \t]+"?[-+.]?\d'): "another delimiter. Save it with commas",
    re.compile(rb'"[^",]*\d,\d[^"]*"'): "a comma within a number. Write 1234.5, with a point only",
    re.compile(rb"[\r\n]"): "a line break within it. Save the file with LF or CRLF line ends",
}
_OVERFLOW = 2.0**128 - 2.0**103  # the least that float32 rounds to infinity
_PADDING = b' \t\r\n"'


class Encoder(ABC):
    """Makes a record's value of a sample."""

    def setup(self, conf: Any) -> None:
        """Take the settings in an `io_pb2.EncoderConf`."""
        check_conf(conf, "EncoderConf")

    @abstractmethod
    def encode(self, data: Sequence[Tensor]) -> bytes:
        """`data` is `[values, label]` or `[values]`."""


class Decoder(ABC):
    """Makes a sample of a record's value."""

    def setup(self, conf: Any) -> None:
        """Take the settings in an `io_pb2.DecoderConf`."""
        check_conf(conf, "DecoderConf")

    @abstractmethod
    def decode(self, value: bytes | str) -> list[Tensor]:
        """`[values, label]` or `[values]`: float32, and int32 of shape (1,)."""


class JPGEncoder(Encoder):
    """Writes an ImageRecord of an image whose three channels are blue, green, red, in 0..255."""

    def __init__(self, image_dim_order: str = "CHW") -> None:
        self.image_dim_order = check_order(image_dim_order)

    def setup(self, conf: Any) -> None:
        super().setup(conf)
        self.image_dim_order = check_order(conf.image_dim_order)

    def encode(self, data: Sequence[Tensor]) -> bytes:
        from PIL import Image

        pixels, label = _unpack(data)
        order = self.image_dim_order
        if pixels.ndim != 3 or pixels.shape[order.index("C")] != 3:
            raise ShapeError(
                f"JPGEncoder needs a {order} image with 3 channels, but got shape {pixels.shape}. "
                "Change the image, or `image_dim_order`."
            )
        if not ((pixels >= 0) & (pixels <= 255)).all():
            raise ValueError(
                f"JPGEncoder needs levels from 0 to 255, but got {pixels.min()} to {pixels.max()}. "
                "Rescale the image."
            )
        bgr = pixels.transpose([order.index(axis) for axis in "HWC"]).round().astype(np.uint8)
        return encode_record(encode_jpeg(Image.fromarray(bgr[..., ::-1])), pixels.shape, label)


class JPGDecoder(Decoder):
    """Reads an ImageRecord, JPEG or raw, as blue, green and red levels in 0..255."""

    def __init__(self, image_dim_order: str = "CHW") -> None:
        self.image_dim_order = check_order(image_dim_order)
        self._has_label = True

    def setup(self, conf: Any) -> None:
        super().setup(conf)
        self.image_dim_order = check_order(conf.image_dim_order)
        self._has_label = conf.has_label

    def decode(self, value: bytes | str) -> list[Tensor]:
        record = ImageRecord.parse(as_bytes(value, "value"))
        bgr = np.asarray(record.image())[..., ::-1]
        pixels = bgr.transpose(["HWC".index(axis) for axis in self.image_dim_order])
        return _pack(pixels, record.label if self._has_label else None)


class CSVEncoder(Encoder):
    """Writes the label, then the flattened values, with commas between. Nothing is rounded."""

    def encode(self, data: Sequence[Tensor]) -> bytes:
        values, label = _unpack(data)
        labels = [] if label is None else [str(label)]
        return ",".join([*labels, *map(_spelt, values.reshape(-1))]).encode()


def _spelt(number: Any) -> str:
    """SINGA's six digits, or more where those would give another number."""
    texts = (f"{float(number):.{digits}g}" for digits in range(6, 18))
    return next((text for text in texts if type(number)(float(text)) == number), str(number))


class CSVDecoder(Decoder):
    """Reads a line of numbers with commas between, the first a whole one if `has_label`."""

    def __init__(self, has_label: bool = False) -> None:
        self.has_label = has_label

    def setup(self, conf: Any) -> None:
        super().setup(conf)
        self.has_label = conf.has_label

    def decode(self, value: bytes | str) -> list[Tensor]:
        line = as_bytes(value, "value")
        subject = f"The line {line[:60].decode(errors='replace')!r}"
        for pattern, problem in _REFUSED.items():
            if pattern.search(line.strip()):
                raise FormatError(f"{subject} has {problem}.")
        cells = [cell.strip(_PADDING) for cell in line.rstrip(_PADDING + b",").split(b",")]
        label, first = None, int(self.has_label)
        if self.has_label:
            if not (whole := _LABEL.fullmatch(cells[0])) or not -(2**31) <= float(whole[1]) < 2**31:
                raise FormatError(
                    f"{subject} does not begin with a label, a whole number of 32 bits in plain "
                    "digits. Remove it if it is a header or blank, or turn `has_label` off."
                )
            label = int(float(whole[1]))
        if not any(cells[first:]):
            raise FormatError(f"{subject} has no values. Remove it if it is a header or blank.")
        for place, cell in enumerate(cells[first:], first + 1):
            if fault := _not_float32(cell):
                shown = cell[:20].decode(errors="replace")
                raise FormatError(f"{subject} has {shown!r} in cell {place}, {fault}.")
        return _pack(np.array(list(map(float, cells[first:])), FLOAT32), label)


def _not_float32(cell: bytes) -> str | None:
    if not _NUMBER.fullmatch(cell):
        return (
            "which is no number. Write `nan` for a missing value, remove a header, or read a table "
            "with text through `singa.data`"
        )
    if abs(float(cell)) >= _OVERFLOW and b"inf" not in cell.lower():
        return "which is beyond float32. Rescale the column"
    return None


def _unpack(data: Sequence[Tensor]) -> tuple[Array, int | None]:
    if not isinstance(data, Sequence) or len(data) not in (1, 2):
        raise TypeError("`encode` needs a list of tensors: [values, label] or [values].")
    if len(data) == 1:
        return to_numpy(data[0]), None
    label = to_numpy(data[1])
    if label.size != 1 or not float(label.item()).is_integer():
        raise ValueError(f"A label is one whole number, not {label}.")
    return to_numpy(data[0]), int(label.item())


def _pack(values: Array, label: int | None) -> list[Tensor]:
    labels = [] if label is None else [from_numpy([label], dtype=INT32)]
    return [from_numpy(values, dtype=FLOAT32), *labels]
