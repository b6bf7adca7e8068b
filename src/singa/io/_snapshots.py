"""A snapshot's files: `<prefix>.bin`, a BinFile of TensorProtos by name, and `<prefix>.desc`."""

import io
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from math import ceil, prod
from pathlib import Path
from typing import Self

import numpy as np

from singa._core.dtypes import FLOAT32, FLOAT64, INT32, Array
from singa._core.errors import DTypeError
from singa._core.files import replacing
from singa._core.layout import dense_strides
from singa.io._base import FormatError
from singa.io._binfile import MAX_FIELD_BYTES, TornRecord, walk, write_record
from singa.io._image_records import parse_message
from singa.proto import core_pb2

VERSION = 3000  # of the release whose layout is written

# For each element type that SINGA stores: its number, and the field that holds the data.
_STORED_AS = {
    FLOAT32: (core_pb2.kFloat32, "float_data"),
    INT32: (core_pb2.kInt, "int_data"),
    FLOAT64: (core_pb2.kDouble, "double_data"),
}
_TYPES = {number: (dtype, field) for dtype, (number, field) in _STORED_AS.items()}
_MAX_RANK = 32
_CHUNK = 2**16  # elements held as Python numbers at a time
_REMEDY = "Restore the snapshot or save it again."


def buffer_bytes(buffer_size: float) -> int:
    if buffer_size <= 0:
        raise ValueError(f"`buffer_size` is in MiB and must be positive, not {buffer_size}.")
    return ceil(buffer_size * 2**20)


def encode_array(array: Array, name: str) -> bytes:
    """A row-major TensorProto. An array of rank 0 stands for SINGA's empty tensor."""
    if array.dtype not in _STORED_AS:
        raise DTypeError(
            f"A snapshot holds float32, int32 and float64, but {name!r} is {array.dtype}. "
            "Convert it with `as_type`."
        )
    if array.nbytes >= MAX_FIELD_BYTES:
        raise ValueError(
            f"A snapshot's tensors must be under 2 GiB, but {name!r} has {array.nbytes:,} bytes. "
            "Split it, or save it as safetensors."
        )
    number, field = _STORED_AS[array.dtype]
    message = core_pb2.TensorProto(
        shape=array.shape, data_type=number, stride=dense_strides(array.shape)
    )
    elements = array.reshape(-1)
    for start in range(0, array.size if array.ndim else 0, _CHUNK):
        getattr(message, field).extend(elements[start : start + _CHUNK].tolist())
    return bytes(message.SerializeToString())


def decode_array(value: bytes, name: str) -> Array:
    """The logical values of a TensorProto of any release. The empty tensor has rank 0."""
    message = parse_message(core_pb2.TensorProto, value, name)
    if not message.HasField("data_type") or message.data_type not in _TYPES:
        raise FormatError(f"{name} is not a tensor of float32, int32 or float64. {_REMEDY}")
    dtype, field = _TYPES[message.data_type]
    if (rank := max(len(message.shape), len(message.stride))) > _MAX_RANK:
        raise FormatError(f"{name} has {rank} axes, and the limit is {_MAX_RANK}. {_REMEDY}")
    shape, strides = tuple(message.shape), tuple(message.stride)
    data = np.array(getattr(message, field), dtype)
    if data.size != (prod(shape) if shape else 0) or prod(filter(None, shape)) > MAX_FIELD_BYTES:
        raise FormatError(f"{name} has shape {shape} but {data.size} values. {_REMEDY}")
    if not data.size:
        return np.zeros(shape, dtype)
    if len(shape) == 1 or strides in ((), (0,)):
        return data.reshape(shape)
    if strides == (1,):  # up to SINGA 1.1, a flag: "transposed"
        return data.reshape(shape[::-1]).T
    if len(strides) == len(shape):
        order = sorted(range(rank), key=lambda axis: -strides[axis])
        array = data.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
        axes = zip(shape, strides, array.strides, strict=True)
        if all(size == 1 or stride * dtype.itemsize == step for size, stride, step in axes):
            return array
    raise FormatError(f"{name} has strides {strides}, which do not fit shape {shape}. {_REMEDY}")


def find_data_file(prefix: str) -> str:
    """The data file of a snapshot: `.bin`, or else SINGA 1.0's `.model`."""
    for suffix in (".bin", ".model"):
        if os.path.exists(prefix + suffix):
            return prefix + suffix
    raise FileNotFoundError(
        f"There is no snapshot {prefix}.bin or {prefix}.model. Give its path without the suffix."
    )


def read_arrays(path: str, capacity: int = io.DEFAULT_BUFFER_SIZE) -> Iterator[tuple[str, Array]]:
    """Each name and array in a snapshot's data file. Raises at the end if some are missing."""
    names: dict[str, None] = {}
    with io.BufferedReader(io.FileIO(path), min(capacity, os.path.getsize(path) + 1)) as file:
        try:
            for _, key, value in walk(file, path):
                name = key.decode()
                record = f"{path}: record {len(names)} ({name!r})"
                if name in names:
                    raise FormatError(f"{record} repeats an earlier name. {_REMEDY}")
                yield name, decode_array(value, record)
                names[name] = None
        except TornRecord as torn:
            raise FormatError(f"{torn} {_REMEDY}") from None
        except UnicodeDecodeError:
            raise FormatError(f"{path}: record {len(names)} has no UTF-8 name. {_REMEDY}") from None
    _check_against_description(path, list(names))


def _check_against_description(path: str, names: list[str]) -> None:
    """Only the description can reveal a cut that falls exactly between two records."""
    description = Path(path.rpartition(".")[0] + ".desc")
    if description.is_file():
        text = description.read_text("utf-8", errors="replace")
        listed = re.findall(r"^parameter name: ([^\t]*)\tdata type", text, re.MULTILINE)
        if len(listed) > len(names) and listed[: len(names)] == names:
            raise FormatError(
                f"{path} is cut short: it ends before record {len(names)} "
                f"({listed[len(names)]!r}), and {description} lists {len(listed)}. {_REMEDY}"
            )


class SnapshotDraft:
    """A snapshot being written. It replaces the one at `prefix` only when it is finished."""

    def __init__(self, prefix: str, capacity: int) -> None:
        self._prefix = prefix
        self._lines: dict[str, str] = {}
        self._files = ExitStack()
        self._draft = self._files.enter_context(replacing(f"{prefix}.bin"))
        self._buffer, self._capacity = io.BytesIO(), capacity
        self.is_open = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.finish(error)

    def add(self, name: str, array: Array) -> None:
        if name in self._lines:
            raise ValueError(f"The snapshot {self._prefix} already has {name!r}. Use another name.")
        key, value = name.encode(), encode_array(array, name)
        try:
            write_record(self._buffer, key, value)
            if self._buffer.tell() > self._capacity:
                self._drain()
        except BaseException as error:
            self.finish(error)
            raise
        self._lines[name] = (
            f"parameter name: {name}\tdata type: {_STORED_AS[array.dtype][0]}\tdim: {array.ndim}"
            f"\tshape:{''.join(f' {size}' for size in array.shape)}\n"
        )

    def finish(self, error: BaseException | None = None) -> None:
        """Put the files in place, or after an `error` leave the old ones as they are."""
        was_open, self.is_open = self.is_open, False
        if error:
            self._files.__exit__(type(error), error, error.__traceback__)
        elif was_open:
            description = Path(f"{self._prefix}.desc")
            with self._files:
                self._drain()
                # Wherever this process is killed, no description lies beside the wrong data.
                description.unlink(missing_ok=True)
            with replacing(description) as file:
                file.write("".join([f"SINGA VERSION: {VERSION}\n", *self._lines.values()]).encode())

    def lacks(self) -> list[str]:
        """The names in the old snapshot, as far as it can be read, that have not been written."""
        names: list[str] = []
        with suppress(FileNotFoundError, FormatError):
            path = find_data_file(self._prefix)
            with open(path, "rb") as file:
                names += (
                    key.decode(errors="replace") for _, key, _ in walk(file, path, load=False)
                )
        return [name for name in names if name not in self._lines]

    def set_aside(self, prefix: str) -> None:
        """Leave the old files as they are, and keep what was written under another prefix."""
        try:
            self._drain()
            with open(self._draft.name, "rb") as written, replacing(f"{prefix}.bin") as spare:
                shutil.copyfileobj(written, spare)
        finally:
            self.finish(InterruptedError())

    def _drain(self) -> None:
        self._draft.write(self._buffer.getbuffer())
        self._draft.flush()
        self._buffer = io.BytesIO()
