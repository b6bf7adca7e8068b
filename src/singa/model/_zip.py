"""SINGA's `save_states` file: a zip of a JSON table and an `.npz`, itself a zip of arrays."""

import io
import json
import os
import shutil
import tokenize
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import prod
from typing import IO, Any, NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from singa._core.dtypes import BFLOAT16, Array
from singa._core.files import replacing
from singa._core.layout import Shape
from singa.layer import Layer
from singa.layer._states import Path, as_tensor, check_fit, restore
from singa.tensor import Tensor
from singa.tensor._dtypes import CODES

ARRAYS, TABLE = "tensor_dict.npz", "states_attr.json"

# An archive may expand to the sum of these three. The second leaves room for an optimizer's state.
SPARE_BYTES, BYTES_PER_ELEMENT, BYTES_PER_BYTE = 256 << 20, 32, 100
MOST_TABLE_BYTES = 32 << 20


class _Row(NamedTuple):
    is_auxiliary: bool
    shape: Shape
    dtype: int


class _TooLarge(Exception):
    pass


def write(path: Path, states: Mapping[str, Array], auxiliary: Mapping[str, Array]) -> None:
    for name in (*states, *auxiliary):
        if (name in states and name in auxiliary) or "\0" in name or "\\" in name:
            raise ValueError(
                f"save_states cannot use the name {name!r}: names must be unique, and have no "
                "backslash or NUL. Choose another."
            )
    arrays = {**states, **auxiliary}
    table = {
        name: {"state_type": int(name in auxiliary), "shape": x.shape, "dtype": CODES[x.dtype]}
        for name, x in arrays.items()
    }
    with replacing(path) as file, ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open(ARRAYS, "w", force_zip64=True) as stream, ZipFile(stream, "w") as inner:
            for name, array in arrays.items():
                with inner.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array(member, array, allow_pickle=False)
        archive.writestr(TABLE, json.dumps(table))


def load(path: Path, model: Layer) -> dict[str, Tensor]:
    """Restore `model`, and return the auxiliary tensors."""
    with open(path, "rb") as file:
        with _explaining(path):
            archive = ZipFile(file)
            table = _read_table(archive)
        shapes = {name: row.shape for name, row in table.items() if not row.is_auxiliary}
        fitting = check_fit(path, model, shapes)
        limit = SPARE_BYTES + BYTES_PER_ELEMENT * sum(map(prod, fitting.values()))
        limit += BYTES_PER_BYTE * os.fstat(file.fileno()).st_size
        with _explaining(path):
            arrays = _read_arrays(archive, table, limit)
    auxiliary = {name: as_tensor(x) for name, x in arrays.items() if name not in shapes}
    restore(path, model, {name: arrays[name] for name in shapes})
    return auxiliary


def read_table(path: Path) -> dict[str, _Row]:
    """What a file lists, without reading its arrays."""
    with open(path, "rb") as file, _explaining(path):
        return _read_table(ZipFile(file))


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except _TooLarge as error:
        raise ValueError(
            f"{os.fspath(path)} would expand to {error.args[0]:,} bytes, past the limit of "
            f"{error.args[1]:,}, so nothing was loaded. Keep large data out of `aux_states`."
        ) from None
    except (
        *(BadZipFile, zlib.error, EOFError, OSError, RuntimeError, OverflowError),  # zips
        *(ValueError, TypeError, SyntaxError, tokenize.TokenError),  # JSON and array headers
    ) as error:
        raise ValueError(
            f"{os.fspath(path)} is damaged, or was not written by `save_states` "
            f"({str(error) or 'it ends early'}), so nothing was loaded. Use another copy; for a "
            "safetensors file, use `load_safetensors`."
        ) from error


def _member(archive: ZipFile, name: str) -> ZipInfo:
    if name not in archive.NameToInfo:
        raise ValueError(f"it has no {name!r}")
    info = archive.getinfo(name)
    if info.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # the others cannot be read in bounds
        raise ValueError(f"{name!r} is not deflated")
    return info


def _inflated(archive: ZipFile, name: str, limit: int) -> io.BytesIO:
    info, data = _member(archive, name), io.BytesIO()
    if info.file_size > limit:
        raise _TooLarge(info.file_size, limit)
    with archive.open(info) as member:  # it stops at the stated size, and checks the CRC
        shutil.copyfileobj(member, data)
    data.seek(0)
    return data


def _read_table(archive: ZipFile) -> dict[str, _Row]:
    table = json.load(_inflated(archive, TABLE, MOST_TABLE_BYTES))
    if not isinstance(table, dict):
        raise ValueError(f"{TABLE} is not a table")
    return {name: _row(name, row) for name, row in table.items()}


def _row(name: str, row: Any) -> _Row:
    match row:
        case {"state_type": 0 | 1 as kind, "shape": list(shape), "dtype": int(dtype)} if all(
            type(length) is int and length >= 0 for length in shape
        ):
            return _Row(kind == 1, tuple(shape), dtype)
    raise ValueError(f"{TABLE} has a bad entry for {name!r}")


def _read_arrays(archive: ZipFile, table: Mapping[str, _Row], limit: int) -> dict[str, Array]:
    inner = ZipFile(_inflated(archive, ARRAYS, limit))
    members = {name: _member(inner, f"{name}.npy") for name in table}
    if len(members) != len(inner.infolist()):
        raise ValueError(f"it has arrays that {TABLE} does not list")
    if (size := sum(info.file_size for info in members.values())) > limit:
        raise _TooLarge(size, limit)
    arrays = {}
    for name, info in members.items():
        with inner.open(info) as member:
            arrays[name] = _read_array(member, info.file_size, name, table[name])
    return arrays


def _read_array(member: IO[bytes], nbytes: int, name: str, row: _Row) -> Array:
    is_old = npy.read_magic(member) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
    shape, column_major, dtype = read_header(member)
    if dtype == "V2" and row.dtype == CODES[BFLOAT16]:  # which the format has no name for
        dtype = BFLOAT16
    native = dtype if dtype.isnative else dtype.newbyteorder("=")
    if native not in CODES:
        raise ValueError(f"{name!r} holds {dtype}, not a tensor's numbers")
    size = prod(shape) * dtype.itemsize
    if shape != row.shape or size != nbytes - member.tell():
        raise ValueError(f"{name!r} does not have its stated shape, {row.shape}")
    array = np.frombuffer(member.read(size), dtype)
    return array.reshape(shape, order="F" if column_major else "C").astype(native, copy=False)
