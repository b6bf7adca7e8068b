"""exp, log and their kin, from arithmetic alone: they vectorise, and kernels import no symbol."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from singa._compiler.ir import Builder, Reg
from singa._core.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType

INFINITY = float("inf")
# ln 2 in two parts, the first so short that whole multiples of it are exact
LN2_HIGH, LN2_LOW = 0.693359375, -2.1219444005469058e-4


class _Format(NamedTuple):
    integer: DType
    mantissa: int
    bias: int
    exp_terms: int  # of the series that reach full precision on their ranges
    log_terms: int


_FORMATS = {FLOAT32: _Format(INT32, 23, 127, 7, 5), FLOAT64: _Format(INT64, 52, 1023, 13, 11)}


def _horner(k: Builder, x: Reg, coefficients: Sequence[float]) -> Reg:
    """The polynomial with these coefficients, lowest power first."""
    total = k.constant(coefficients[-1], x.dtype, x.lanes)
    for coefficient in reversed(coefficients[:-1]):
        total = k.fma(total, x, coefficient)
    return total


def _small_expm1(k: Builder, x: Reg) -> Reg:
    """Taylor's series, for |x| up to ln(2) / 2."""
    terms = range(2, _FORMATS[x.dtype].exp_terms + 1)
    return k.fma(x * x, _horner(k, x, [1 / math.factorial(n) for n in terms]), x)


def exp(k: Builder, x: Reg) -> Reg:
    """x = n ln 2 + r, so e**x = 2**n e**r. 2**n comes in halves, to overflow only at the end."""
    form = _FORMATS[x.dtype]
    x = k.min(form.bias, k.max(-form.bias, x))
    n = k.math("rint", x * (1 / math.log(2)))
    result = _small_expm1(k, k.fma(n, -LN2_LOW, k.fma(n, -LN2_HIGH, x))) + 1
    whole = n.cast(INT32)
    for part in (whole >> 1, whole - (whole >> 1)):
        result *= ((part + form.bias).cast(form.integer) << form.mantissa).bitcast(x.dtype)
    return result


def expm1(k: Builder, x: Reg) -> Reg:
    return k.select(k.math("fabs", x) < math.log(2) / 2, _small_expm1(k, x), exp(k, x) - 1)


def log(k: Builder, x: Reg) -> Reg:
    """x = 2**n m with m near 1, and log m = 2 atanh((m - 1) / (m + 1))."""
    form, bits = _FORMATS[x.dtype], x.bitcast(_FORMATS[x.dtype].integer)
    lowest = int(np.array(math.sqrt(0.5), x.dtype).view(form.integer))
    power = (bits - lowest) >> form.mantissa
    m, n = (bits - (power << form.mantissa)).bitcast(x.dtype), power.cast(INT32).cast(x.dtype)
    s = (m - 1) / (m + 1)
    series = s * _horner(k, s * s, [2 / (2 * i + 1) for i in range(form.log_terms)])
    result = k.select(x < INFINITY, k.fma(n, LN2_HIGH, k.fma(n, LN2_LOW, series)), x)
    return k.select(x.eq(0), -INFINITY, k.select(x < 0, math.nan, result))


def log1p(k: Builder, x: Reg) -> Reg:
    """The last factor undoes the rounding of 1 + x."""
    u = x + 1
    return k.select(u.eq(1) | x.eq(INFINITY), x, log(k, u) * (x / (u - 1)))


def tanh(k: Builder, x: Reg) -> Reg:
    grown = expm1(k, k.min(20, k.math("fabs", x)) * 2)
    return k.math("copysign", grown / (grown + 2), x)


# Abramowitz and Stegun 7.1.26, good to 1.5e-7
_ERF_SCALE = 0.3275911
_ERF_TAIL = (0.0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)


def erf(k: Builder, x: Reg) -> Reg:
    """For float32. Taylor's series near 0 keeps the relative error small there."""
    size = k.math("fabs", x)
    taylor = [
        2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(10)
    ]
    far = 1 - _horner(k, 1 / k.fma(size, _ERF_SCALE, 1), _ERF_TAIL) * exp(k, -x * x)
    return k.select(size < 1, x * _horner(k, x * x, taylor), k.math("copysign", far, x))


def power(k: Builder, a: Reg, b: Reg) -> Reg:
    """For float32, by way of float64, with C's special cases."""
    size = k.math("fabs", a)
    result = exp(k, log(k, size.cast(FLOAT64)) * b.cast(FLOAT64)).cast(a.dtype)
    result = k.select(size.eq(1) & b.eq(b), 1, result)
    is_whole, is_even = (k.math("rint", x).eq(x) for x in (b, b * 0.5))
    result = k.select(is_whole & ~is_even, k.math("copysign", result, a), result)
    result = k.select((a < 0) & (size < INFINITY) & ~is_whole, math.nan, result)
    return k.select(b.eq(0) | a.eq(1), 1, result)


POLYNOMIALS: dict[str, Callable[..., Reg]] = {
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "tanh": tanh,
    "erf": erf,
    "pow": power,
}
