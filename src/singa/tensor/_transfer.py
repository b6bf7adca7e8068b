"""Bringing in users' numbers and arrays, and copying elements in row-major order."""

from numbers import Real
from typing import Any

import numpy as np

from singa._core.dtypes import BFLOAT16, FLOAT32, FLOATS, INT32, INT64, Array, DType, extremes
from singa._core.errors import DeviceError, DTypeError, ShapeError
from singa._core.layout import reshaped_strides
from singa._ops import Value
from singa._runtime import Device
from singa._runtime.block import device_of
from singa.device import default_device
from singa.tensor._dtypes import CODES
from singa.tensor._shapes import count


def as_device(name: str, device: Device | None) -> Device:
    if device is not None and not isinstance(device, Device):
        raise DeviceError(f"{name} needs a device from `singa.device`, but got {device!r}.")
    return default_device if device is None else device


def is_number(x: Any) -> bool:
    if isinstance(x, np.generic | np.ndarray):
        return x.ndim == 0 and _holds_numbers(x.dtype)
    return isinstance(x, int | float | Real)


def as_number(name: str, x: Any) -> float:
    """`x` as a Python float, or as an int if it is one, so that no digit is lost."""
    if not is_number(x):
        raise TypeError(f"{name} needs a number, but got {type(x).__name__}.")
    number = x.item() if isinstance(x, np.generic | np.ndarray) else x
    return int(number) if isinstance(number, int) and abs(number) <= 2**63 else float(number)


def _holds_numbers(dtype: DType) -> bool:
    return dtype.kind in "biuf" or dtype == BFLOAT16


def as_array(name: str, data: Any) -> Array:
    """An array or nested list as an array of real numbers."""
    array = np.asarray(data)
    if not _holds_numbers(array.dtype):
        raise DTypeError(
            f"{name} needs an array of real numbers, but got {type(data).__name__} "
            f"holding {array.dtype}."
        )
    return array


def default_dtype(dtype: DType) -> DType:
    """What `from_numpy` makes of `dtype`: 64 bits narrow to 32, as do types that tensors lack."""
    dtype = dtype.newbyteorder("=")
    if dtype in CODES and dtype.itemsize < INT64.itemsize:
        return dtype
    return FLOAT32 if dtype.kind == "f" else INT32


def check_fits(name: str, array: Array, dtype: DType) -> None:
    """Refuse numbers that an integer `dtype` would wrap around."""
    if dtype in FLOATS or not array.size or np.can_cast(array.dtype, dtype):
        return
    lowest, highest = extremes(dtype)
    for number in (array.min().item(), array.max().item()):
        if not lowest - 1 < number < highest + 1:
            raise ValueError(
                f"{name} cannot store {number} as {dtype}, which holds {lowest} to {highest}. "
                "Use a tensor of a wider dtype."
            )


def storable(name: str, x: Any, dtype: DType) -> float:
    number = as_number(name, x)
    check_fits(name, np.array(number), dtype)
    return number


def uploaded(name: str, array: Array, dtype: DType, device: Device) -> Value:
    check_fits(name, array, dtype)
    return device.upload(np.atleast_1d(array).astype(dtype, copy=False))


def moved(x: Value, device: Device) -> Value:
    """`x` on `device`, lying in the same order; a copy only if it is elsewhere."""
    if device_of(x) is device:
        return x
    there = device.empty(x.spec)
    device.write(there, device_of(x).read(x))
    return there


def check_count(name: str, target: Value, size: int, offset: int) -> None:
    """The source must fill `target` or, from an offset, end within it."""
    if not offset and size != count(target):
        raise ShapeError(
            f"{name} needs {count(target)} elements to fill shape {target.shape}, but got {size}."
        )
    check_span(name, target, size, offset)


def check_span(name: str, x: Value, size: int, offset: int) -> None:
    if not 0 <= offset <= offset + size <= count(x):
        raise ShapeError(
            f"{name} cannot reach {size} elements from offset {offset} in shape {x.shape}."
        )


def copy_elements(target: Value, source: Value, offset: int) -> None:
    """Write all of `source` to `target` from element `offset` on, counting both row-major."""
    device, flat = device_of(target), (target.size,)
    source = moved(source, device)
    if source.size == target.size:
        device.assign(target, source.reshape(target.shape))
        return
    elements = target.reshape(flat)
    device.assign(elements[offset : offset + source.size], source.reshape((source.size,)))
    if reshaped_strides(target.shape, target.strides, flat) is None:  # so `elements` is a copy
        device.assign(target, elements.reshape(target.shape))
