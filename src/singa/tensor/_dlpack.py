"""Sharing memory with other libraries, through DLPack."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from singa._core.dtypes import BFLOAT16, UINT8, DType
from singa._core.errors import DTypeError
from singa._ops import Value
from singa._runtime import Device
from singa._runtime.block import block_of, device_of
from singa._runtime.device import CPP, CUDA, OPENCL
from singa.device import _open_card, default_device
from singa.tensor._dtypes import CODES
from singa.tensor._reads import note_read
from singa.tensor._transfer import moved

DEVICE_TYPES = {CPP: 1, CUDA: 2, OPENCL: 4}  # DLPack's, by `Device.lang`
_PINNED = 3, 11  # host memory that CUDA or ROCm has locked in place
HOST = (DEVICE_TYPES[CPP], 0)


class Exchange(NamedTuple):
    """How one type of device shares memory.

    `lend` shows a value as an array that has `__dlpack__` and keeps the memory alive. `borrow`
    shows such an array as a value, on a shared block that keeps the array alive.
    """

    lend: Callable[[Value], Any]
    borrow: Callable[[Any], Value]


def _check_dtype(dtype: DType) -> None:
    if dtype not in CODES:
        raise DTypeError(f"Tensors have no dtype {dtype}. `from_numpy` makes a converted copy.")


def _borrow_on_host(x: Any) -> Value:
    try:
        array = np.atleast_1d(np.from_dlpack(x))
    except RuntimeError as error:  # NumPy's way of refusing a dtype
        raise BufferError(f"from_dlpack cannot share this {type(x).__name__}: {error}") from error
    _check_dtype(array.dtype)
    if not (array.flags.writeable and array.flags.aligned):
        raise BufferError(
            "from_dlpack needs memory that is writable and aligned. `from_numpy` makes a copy."
        )
    if not array.size:
        return default_device.upload(array)
    strides = tuple(stride // array.itemsize for stride in array.strides)
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, strides, strict=True)]
    rising = array[tuple(slice(None, None, -1 if reach < 0 else 1) for reach in reaches)]
    span = as_strided(rising, (sum(map(abs, reaches)) + 1,), (array.itemsize,))
    block = default_device.borrow(span.view(UINT8))
    block.version = 1
    return Value(block, array.dtype, array.shape, strides, -sum(r for r in reaches if r < 0))


def _lend_on_card(x: Value) -> Any:
    return _open_card(device_of(x).id()).view(x)


def _borrow_on_card(x: Any) -> Value:
    value = _open_card(x.__dlpack_device__()[1]).borrow(x)
    _check_dtype(value.dtype)
    return value


EXCHANGES = {
    DEVICE_TYPES[CPP]: Exchange(default_device.view, _borrow_on_host),
    DEVICE_TYPES[CUDA]: Exchange(_lend_on_card, _borrow_on_card),
}


def _exchange(device_type: int) -> Exchange:
    if device_type not in EXCHANGES:
        raise BufferError(
            f"Memory on DLPack device type {device_type} cannot be shared. Move it to the CPU."
        )
    return EXCHANGES[device_type]


def describe(device: Device) -> tuple[int, int]:
    return DEVICE_TYPES[device.lang()], max(device.id(), 0)


def export(x: Value, dl_device: tuple[int, int] | None, copy: bool | None, **options: Any) -> Any:
    """A capsule for `x`. `options` are the rest of the protocol's arguments."""
    if x.dtype == BFLOAT16:
        raise BufferError("bfloat16 cannot be shared through DLPack. Convert it with `as_type`.")
    note_read(x)
    if dl_device == HOST and copy is not False:
        x = moved(x, default_device)
    if not copy and min(x.strides) < 0:  # some libraries abort on these
        raise BufferError("A tensor with negative strides cannot be shared. Share a `clone`.")
    array = _exchange(describe(device_of(x))[0]).lend(x)
    capsule = array.__dlpack__(dl_device=dl_device, copy=copy, **options)
    block_of(x).shared |= not copy
    return capsule


def borrow(x: Any) -> Value:
    if not hasattr(x, "__dlpack_device__"):
        raise TypeError(
            f"from_dlpack needs an array with `__dlpack__`, such as NumPy's or PyTorch's, but got "
            f"{type(x).__name__}."
        )
    kind = int(x.__dlpack_device__()[0])
    return _exchange(DEVICE_TYPES[CPP] if kind in _PINNED else kind).borrow(x)
