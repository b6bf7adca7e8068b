"""Reading and writing Caffe's messages, as text and in binary."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import DecodeError
from google.protobuf.wrappers_pb2 import BytesValue

from singa._core.dtypes import FLOAT32, Array
from singa._core.files import replacing
from singa._core.layout import Shape
from singa.io._base import FormatError, PathLike
from singa.proto import caffe_pb2

MOST_TEXT = 8 * 2**20  # bytes
MOST_BINARY = 2**31 - 1  # bytes, which is the limit of protocol buffers
MOST_DEPTH = 32
LEGACY_AXES = ("num", "channels", "height", "width")
_DATA_TAG = bytes([5 << 3 | 2])  # of BlobProto's `data`, packed


class Stranger(NamedTuple):
    """A field that the schema lacks. `within` is the top-level field around it, and which one."""

    name: str
    line: int
    within: tuple[str, int] | None

    def __str__(self) -> str:
        return f"unknown field `{self.name}` on line {self.line}"


class Text(NamedTuple):
    """A parsed prototxt, and what its message could not hold."""

    path: str
    message: Any
    strangers: Sequence[Stranger] = ()


def listing(heading: str, problems: Iterable[str], remedy: str) -> str:
    return "\n".join([f"{heading}:", *(f"  - {problem}" for problem in problems), remedy])


def read_text(path: PathLike, kind: Any) -> Text:
    path = os.fspath(path)
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        text = file.read(MOST_TEXT + 1)
    if "\0" in text:
        raise FormatError(
            f"{path} is not UTF-8 text. Save it as UTF-8; if it is a caffemodel, give the "
            "prototxt first."
        )
    if len(text) > MOST_TEXT:
        raise FormatError(f"{path} is past the limit of {MOST_TEXT >> 20} MiB for a prototxt.")
    try:
        strangers = list(_strangers(text, kind.DESCRIPTOR))
        return Text(path, text_format.Parse(text, kind(), allow_unknown_field=True), strangers)
    except text_format.ParseError as error:
        cause = str(error).encode(errors="replace").decode()
        cause = cause if len(cause) < 400 else f"{cause[:150]} ... {cause[-200:]}"
        raise FormatError(f"{path} is not a valid prototxt. Correct it at {cause}") from None


def _strangers(text: str, root: Any) -> Iterator[Stranger]:
    """The outermost unknown fields. The parser would stop at the first, or skip them all."""
    message, name, outer = root, "", list[tuple[Any, str]]()
    counts: Counter[str] = Counter()
    within = None
    for (token, line), (following, _) in pairwise(chain(_tokens(text), [("", 0)])):
        if token in ("{", "<"):
            if len(outer) == MOST_DEPTH:
                raise text_format.ParseError(f"line {line}: it nests past {MOST_DEPTH} levels.")
            if not outer:
                within = name, counts[name]
                counts[name] += 1
            outer.append((message, name))
            field = message and message.fields_by_name.get(name)
            message = field and field.message_type
        elif token in ("}", ">") and outer:
            message, name = outer.pop()
        elif token not in (":", "[", ",") and following in (":", "{", "<", "["):
            name = token
            if message and name not in message.fields_by_name:
                yield Stranger(name, line, within if outer else None)


def _tokens(text: str) -> Iterator[tuple[str, int]]:
    for number, line in enumerate(text.split("\n"), 1):
        tokenizer = text_format.Tokenizer([line])
        while not tokenizer.AtEnd():
            yield tokenizer.token, number
            tokenizer.NextToken()


def read_binary(path: PathLike, kind: Any, what: str) -> Any:
    if os.path.getsize(path) > MOST_BINARY:
        raise FormatError(f"{path} is past the limit of 2 GiB for a {what}.")
    return decode(Path(path).read_bytes(), kind, os.fspath(path), what)


def decode(data: bytes, kind: Any, name: str, what: str) -> Any:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise FormatError(
            f"{name} is damaged or cut short, or is not a {what}. Fetch or write it again."
        ) from None


def write_binary(path: PathLike, message: Any) -> None:
    with replacing(path) as file:
        file.write(message.SerializeToString())


def is_legacy(blob: Any) -> bool:
    return any(map(blob.HasField, LEGACY_AXES))


def blob_shape(blob: Any) -> Shape:
    lengths = (getattr(blob, axis) for axis in LEGACY_AXES) if is_legacy(blob) else blob.shape.dim
    return tuple(lengths)


def misfit(blob: Any, shape: Shape) -> str | None:
    """Why `blob` cannot fill `shape`, if it cannot."""
    found, count = blob_shape(blob), len(blob.double_data or blob.data)
    wanted = (1,) * (4 - len(shape)) + shape if is_legacy(blob) else shape
    if (found or (1,)) != (wanted or (1,)):
        return f"has shape {found} in the file and {shape} in the net"
    if count != prod(shape):
        return f"holds {count} numbers, but its shape {found} needs {prod(shape)}"
    return None


def blob_array(blob: Any, shape: Shape) -> Array:
    return np.array(blob.double_data or blob.data, FLOAT32).reshape(shape)


def as_blob(array: Array) -> Any:
    # Packed floats lie on the wire as bytes do, and adding them one by one is slow.
    framed = BytesValue(value=array.astype("<f4", copy=False).tobytes()).SerializeToString()
    blob = caffe_pb2.BlobProto(shape={"dim": array.shape})
    blob.MergeFromString(_DATA_TAG + framed[1:])
    return blob


def read_mean(path: PathLike) -> Array:
    """The (C, H, W) image in a `mean.binaryproto`. Colours are in Caffe's order, BGR."""
    blob = read_binary(path, caffe_pb2.BlobProto, "mean file")
    shape = blob_shape(blob)
    if len(shape) < 3 or shape[:-3] not in ((), (1,)) or min(shape) < 1:
        raise FormatError(f"{path} is not a mean file: its shape is {shape}, not (1, C, H, W).")
    if problem := misfit(blob, shape):
        raise FormatError(f"{path} {problem}. Compute the mean again.")
    return blob_array(blob, shape[-3:])
