"""Functions that make a tensor from numbers. It is on the default device unless one is given."""

import numpy as np

from singa import _ops
from singa._core.dtypes import FLOAT32, INT64, Array, DType
from singa._functional import random
from singa._functional.arguments import Ints, as_shape, ranked
from singa._functional.promotion import converted
from singa._functional.shapes import lengths_of
from singa._ops import Spec, Value
from singa._runtime import Device
from singa.tensor import Tensor
from singa.tensor._dtypes import AnyDType, as_dtype
from singa.tensor._masks import fits_a_mask, is_mask
from singa.tensor._taping import value_of
from singa.tensor._transfer import as_device, as_number, check_fits, storable


def _dtype(name: str, dtype: AnyDType | None, *numbers: float) -> DType:
    """By default int64 if the numbers that are given are all ints, and else float32."""
    if dtype is not None:
        return as_dtype(name, dtype)
    return INT64 if numbers and all(isinstance(x, int) for x in numbers) else FLOAT32


def _filled(name: str, shape: Ints, number: float, dtype: DType, device: Device | None) -> Value:
    spec = Spec(as_shape(name, shape) or (1,), dtype)
    return _ops.full(as_device(name, device), spec, storable(name, number, dtype))


def _constant(name: str, array: Array, dtype: DType, device: Device | None) -> Tensor:
    check_fits(name, array, dtype)
    return Tensor._wrap(ranked(as_device(name, device).constant(array.astype(dtype)).copy()))


def full(
    shape: Ints, fill_value: float, *, dtype: AnyDType | None = None, device: Device | None = None
) -> Tensor:
    """One number throughout. An int gives int64, and True or False a mask."""
    kind = _dtype("full", dtype, as_number("full", fill_value))
    result = Tensor._wrap(_filled("full", shape, fill_value, kind, device))
    return result.bool() if dtype is None and is_mask(fill_value) else result


def zeros(*shape: Ints, dtype: AnyDType | None = None, device: Device | None = None) -> Tensor:
    """Zeros."""
    return full(lengths_of("zeros", shape), 0.0, dtype=dtype, device=device)


def ones(*shape: Ints, dtype: AnyDType | None = None, device: Device | None = None) -> Tensor:
    """Ones."""
    return full(lengths_of("ones", shape), 1.0, dtype=dtype, device=device)


def full_like(x: Tensor, fill_value: float, *, dtype: AnyDType | None = None) -> Tensor:
    """One number throughout, with the shape and device of `x`, and by default its dtype."""
    shape = value_of("full_like", x).shape
    result = full(shape, fill_value, dtype=x.dtype if dtype is None else dtype, device=x.device)
    return x._as_masked(result) if dtype is None and fits_a_mask(fill_value) else result


def zeros_like(x: Tensor, *, dtype: AnyDType | None = None) -> Tensor:
    """`full_like` with 0."""
    return full_like(x, 0, dtype=dtype)


def ones_like(x: Tensor, *, dtype: AnyDType | None = None) -> Tensor:
    """`full_like` with 1."""
    return full_like(x, 1, dtype=dtype)


def arange(
    start: float,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: AnyDType | None = None,
    device: Device | None = None,
) -> Tensor:
    """The numbers from `start`, or from 0, up to but not including `end`. Ints give int64."""
    bounds = [as_number("arange", x) for x in ((0, start) if end is None else (start, end))]
    if not as_number("arange", step):
        raise ValueError("arange needs a step other than 0.")
    kind = _dtype("arange", dtype, *bounds, as_number("arange", step))
    return _constant("arange", np.arange(bounds[0], bounds[1], step), kind, device)


def linspace(
    start: float,
    end: float,
    steps: int,
    *,
    dtype: AnyDType | None = None,
    device: Device | None = None,
) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, inclusive."""
    numbers = np.linspace(as_number("linspace", start), as_number("linspace", end), steps)
    return _constant("linspace", numbers, _dtype("linspace", dtype), device)


def hann_window(
    window_length: int,
    periodic: bool = True,
    *,
    dtype: AnyDType | None = None,
    device: Device | None = None,
) -> Tensor:
    """One arch of sin², for `stft`. If `periodic`, it lacks the last 0 of one that is 1 longer."""
    (length,) = as_shape("hann_window", window_length)
    numbers = np.hanning(length + (periodic and length > 1))[:length]
    return _constant("hann_window", numbers, _dtype("hann_window", dtype), device)


def eye(
    n: int, m: int | None = None, *, dtype: AnyDType | None = None, device: Device | None = None
) -> Tensor:
    """`n` rows and `m` columns, by default as many, with ones on the diagonal."""
    rows, columns = as_shape("eye", (n, n if m is None else m))
    places = arange(rows, device=device)._value
    return Tensor._wrap(_ops.one_hot(places, columns, _dtype("eye", dtype)))


def rand(*shape: Ints, dtype: AnyDType | None = None, device: Device | None = None) -> Tensor:
    """Numbers that are uniform on [0, 1)."""
    return Tensor._wrap(random.rand_like(zeros(*shape, dtype=dtype, device=device)._value))


def randn(*shape: Ints, dtype: AnyDType | None = None, device: Device | None = None) -> Tensor:
    """Standard normal numbers."""
    return Tensor._wrap(random.randn_like(zeros(*shape, dtype=dtype, device=device)._value))


def randint(
    low: int,
    high: int | Ints,
    shape: Ints | None = None,
    *,
    dtype: AnyDType | None = None,
    device: Device | None = None,
) -> Tensor:
    """Whole numbers from `low` up to but not including `high`. `randint(n, shape)` starts at 0."""
    bounds, shape = ((0, low), high) if shape is None else ((low, high), shape)
    like = _filled("randint", shape, 0, INT64, device)
    numbers = random.integers(like, *lengths_of("randint", bounds))
    return Tensor._wrap(converted("randint", numbers, _dtype("randint", dtype, 0)))
