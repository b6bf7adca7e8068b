"""What the random fills write. It is drawn row-major, however the target lies in memory."""

from math import inf

import numpy as np

from singa._core.dtypes import FLOAT32, FLOAT64, FLOATS, DType
from singa._ops import Value, fused, minimum
from singa._ops.random import normal_quantile
from singa._runtime.block import device_of
from singa.tensor._transfer import as_number


def uniform(like: Value, low: float, high: float) -> Value:
    low, high = as_number("uniform", low), as_number("uniform", high)
    if not -inf < low <= high < inf:
        raise ValueError(f"uniform needs finite bounds with low <= high, but got {low} and {high}.")
    draws = _rescaled(device_of(like).uniform(like.shape), like, high - low, low)
    return minimum(draws, _last_below(high, low, like.dtype if like.dtype in FLOATS else FLOAT32))


def _last_below(high: float, low: float, dtype: DType) -> float:
    """Rounding would take the draws above this to `high`, which is to be left out."""
    with np.errstate(over="ignore"):
        top, bottom = np.array([high, low]).astype(dtype)
        return float(max(bottom, top if float(top) < high else np.nextafter(top, bottom)))


def gaussian(like: Value, mean: float, std: float) -> Value:
    mean, std = as_number("gaussian", mean), as_number("gaussian", std)
    if not std >= 0:
        raise ValueError(f"gaussian needs a standard deviation of 0 or more, but got {std}.")
    return _rescaled(fused(normal_quantile)(device_of(like).uniform(like.shape)), like, std, mean)


def bernoulli(like: Value, p: float) -> Value:
    p = as_number("bernoulli", p)
    if not 0 <= p <= 1:
        raise ValueError(f"bernoulli needs a probability from 0 to 1, but got {p}.")
    return device_of(like).uniform(like.shape) < p


def _rescaled(draws: Value, like: Value, scale: float, shift: float) -> Value:
    return (draws.cast(FLOAT64) if like.dtype == FLOAT64 else draws) * scale + shift
