"""Random numbers shaped like a value. They are drawn row-major, however it lies in memory.

A `key` other than 0 stands in for the device's seed.
"""

from math import inf

import numpy as np

from singa._core.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, DType
from singa._ops import CheckIndices, Value, fused, minimum
from singa._ops.random import normal_quantile
from singa._runtime.block import device_of


def uniform(like: Value, low: float, high: float, key: int = 0) -> Value:
    if not -inf < low <= high < inf:
        raise ValueError(f"uniform needs finite bounds with low <= high, but got {low} and {high}.")
    draws = _rescaled(device_of(like).uniform(like.shape, key=key), like, high - low, low)
    return minimum(draws, _last_below(high, low, like.dtype if like.dtype in FLOATS else FLOAT32))


def _last_below(high: float, low: float, dtype: DType) -> float:
    """Rounding would take the draws above this to `high`, which is to be left out."""
    with np.errstate(over="ignore"):
        top, bottom = np.array([high, low]).astype(dtype)
        return float(max(bottom, top if float(top) < high else np.nextafter(top, bottom)))


def gaussian(like: Value, mean: float, std: float, key: int = 0) -> Value:
    if not std >= 0:
        raise ValueError(f"gaussian needs a standard deviation of 0 or more, but got {std}.")
    draws = device_of(like).uniform(like.shape, key=key)
    return _rescaled(fused(normal_quantile)(draws), like, std, mean)


def flips(like: Value, p: float) -> Value:
    if not 0 <= p <= 1:
        raise ValueError(f"bernoulli needs a probability from 0 to 1, but got {p}.")
    return device_of(like).uniform(like.shape) < p


def integers(like: Value, low: int, high: int) -> Value:
    """Three draws give 63 bits, so that no number is more likely than another by over 2**-15."""
    if not 0 < high - low <= 2**48:
        raise ValueError(f"randint needs low < high, within 2**48, but got {low} and {high}.")
    a, b, c = ((device_of(like).uniform(like.shape) * 2**21).cast(INT64) for _ in range(3))
    bits = (a * 2**21 + b) * 2**21 + c
    return bits - bits / (high - low) * (high - low) + low


def _rescaled(draws: Value, like: Value, scale: float, shift: float) -> Value:
    return (draws.cast(FLOAT64) if like.dtype == FLOAT64 else draws) * scale + shift


def _floats(name: str, x: Value) -> DType:
    if x.dtype not in FLOATS:
        raise TypeError(f"{name} needs floats, but got {x.dtype}. Convert with `float()`.")
    return x.dtype


def rand_like(x: Value) -> Value:
    """Numbers that are uniform on [0, 1), in the shape and dtype of `x`."""
    return uniform(x, 0, 1).cast(_floats("rand", x))


def randn_like(x: Value) -> Value:
    """Standard normal numbers, in the shape and dtype of `x`."""
    return gaussian(x, 0, 1).cast(_floats("randn", x))


def bernoulli(p: Value) -> Value:
    """1 at the chance that each element gives, and otherwise 0."""
    return tosses(p)


def tosses(p: Value, key: int = 0) -> Value:
    dtype, p = _floats("bernoulli", p), p.detached().widened()
    require_shares("bernoulli", p)
    return (device_of(p).uniform(p.shape, key=key).cast(p.dtype) < p).cast(dtype)


def require_shares(name: str, p: Value) -> None:
    """Raise unless all of `p` is from 0 to 1."""
    what, remedy = f"{name} needs probabilities, with ceilings", "Apply `sigmoid` first."
    p = p.detached()
    CheckIndices(0, 2, what, remedy).outputs(p.map("ceil") - (p < 0))
