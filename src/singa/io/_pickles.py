"""Reading a pickled dict of numeric arrays without running, or trusting, anything in it.

The file's references to NumPy resolve to inert stand-ins, and the arrays are built from those.
"""

import io
import pickle
import re
from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from singa._core.dtypes import Array
from singa.io._base import FormatError, PathLike


class _Call:
    """What the file would have called something with, and the state it would then have set."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _DType(_Call):
    def build(self) -> np.dtype[Any]:
        code: str = self.state[1] + self.arguments[0]  # the byte order, then kind and size
        if not re.fullmatch(r"[<>|=][biuf][1248]", code):
            raise ValueError(f"it has an array of type {code[:20]!r}")
        return np.dtype(code)


class _Array(_Call):
    def parts(self) -> tuple[Any, Any, Any, Any]:
        """The data, type, shape and order."""
        _version, shape, dtype, is_fortran, data = self.state
        return data, dtype, shape, "F" if is_fortran else "C"

    def build(self) -> Array:
        data, dtype, shape, order = self.parts()
        if not isinstance(dtype, _DType) or len(shape) > 32 or {*map(type, shape)} - {int}:
            raise ValueError("it has an array with no proper type or shape")
        dtype = dtype.build()
        elements = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, dtype)
        if elements.size != prod(shape):
            raise ValueError(f"it has an array of shape {shape} with {elements.size} values")
        return elements.reshape(shape, order=order)


class _BufferArray(_Array):
    """An array as protocol 5 writes it."""

    def parts(self) -> tuple[Any, Any, Any, Any]:
        data, dtype, shape, order = self.arguments
        return data, dtype, shape, order


_STAND_INS = {
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.numeric._frombuffer": _BufferArray,
    "numpy.dtype": _DType,
    "numpy.ndarray": _Call,
}


def _with_text_keys(opcode: bytes, keys: slice) -> Callable[[Any], None]:
    def load(self: Any) -> None:
        # Hashing a deeply nested tuple would overflow the C stack.
        if not all(isinstance(key, str) for key in self.stack[keys]):
            raise ValueError("it has a key that is not text")
        pickle._Unpickler.dispatch[opcode[0]](self)

    return load


def _load_bytearray(self: Any) -> None:
    self.append(self.read(int.from_bytes(self.read(8), "little")))


def _refuse(_self: Any) -> None:
    raise ValueError("it has objects of other kinds")


_REFUSED = (pickle.ADDITEMS, pickle.FROZENSET, pickle.EXT1, pickle.EXT2, pickle.EXT4)
_GUARDS = {
    pickle.DICT: _with_text_keys(pickle.DICT, slice(None, None, 2)),
    pickle.SETITEMS: _with_text_keys(pickle.SETITEMS, slice(None, None, 2)),
    pickle.SETITEM: _with_text_keys(pickle.SETITEM, slice(-2, -1)),
    pickle.BYTEARRAY8: _load_bytearray,
    **dict.fromkeys(_REFUSED, _refuse),
}


class _Unpickler(pickle._Unpickler):
    """The pure Python one, since the compiled one allocates whatever a length field asks for."""

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = {
        **pickle._Unpickler.dispatch,
        **{opcode[0]: load for opcode, load in _GUARDS.items()},
    }

    def find_class(self, module: str, name: str) -> type:
        full_name = (module + "." + name).replace("numpy._core.", "numpy.core.")
        if full_name not in _STAND_INS:
            raise ValueError(f"it asks for {full_name[:100]!r}, which is not loaded")
        return _STAND_INS[full_name]


def read_pickled_arrays(path: PathLike) -> dict[str, Array | int]:
    """The read-only arrays and whole numbers in a pickle of Python 2 or 3, by name."""
    try:
        content = unpickle(Path(path).read_bytes())
        for name, item in content.items():
            if not isinstance(item, np.ndarray | int):
                raise ValueError(f"{name[:100]!r} is a {type(item).__name__}")
    except ValueError as error:
        raise FormatError(
            f"{path} is not a pickled dict of numeric arrays: {error}. "
            "Restore it, or save the arrays alone."
        ) from error
    return content


def unpickle(data: bytes) -> dict[str, Any]:
    """A dict of read-only arrays and Python's plain values. A `ValueError` says what is wrong."""
    try:
        return _build(_Unpickler(io.BytesIO(data), encoding="latin1").load(), len(data))
    except MemoryError:
        raise
    except Exception as error:  # a damaged pickle may raise anything
        if type(error) is ValueError:
            raise
        raise ValueError("it is damaged or cut short") from error


def _build(content: object, budget: int) -> dict[str, Any]:
    if not isinstance(content, dict):
        raise ValueError("it holds no dict")
    arrays: dict[int, Array] = {}  # one array may have several names
    for item in content.values():
        if isinstance(item, _Array) and id(item) not in arrays:
            arrays[id(item)] = item.build()
            if (budget := budget - arrays[id(item)].nbytes) < 0:
                raise ValueError("its arrays are larger than the file")
    return {name: arrays.get(id(item), item) for name, item in content.items()}
