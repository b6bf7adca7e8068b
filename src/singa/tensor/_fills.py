"""What the random fills write. It is drawn row-major, however the target lies in memory."""

from math import inf

from singa._core.dtypes import FLOAT64
from singa._ops import Value, fused
from singa._ops.random import normal_quantile
from singa._runtime.block import device_of
from singa.tensor._transfer import as_number


def uniform(like: Value, low: float, high: float) -> Value:
    low, high = as_number("uniform", low), as_number("uniform", high)
    if not -inf < low <= high < inf:
        raise ValueError(f"uniform needs finite bounds with low <= high, but got {low} and {high}.")
    return _rescaled(device_of(like).uniform(like.shape), like, high - low, low)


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
