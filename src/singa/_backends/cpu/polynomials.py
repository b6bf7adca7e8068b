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


def horner(k: Builder, x: Reg, coefficients: Sequence[float]) -> Reg:
    """The polynomial with these coefficients, lowest power first."""
    total = k.constant(coefficients[-1], x.dtype, x.lanes)
    for coefficient in reversed(coefficients[:-1]):
        total = k.fma(total, x, coefficient)
    return total


def any_lane(k: Builder, truth: Reg) -> Reg:
    """Whether `truth` holds in any lane, as one bool to branch on."""
    flags = truth.cast(INT32)
    while half := flags.lanes // 2:
        low, high = (k.shuffle(flags, flags, range(first, first + half)) for first in (0, half))
        flags = low | high
    return flags.ne(0)


def _small_expm1(k: Builder, x: Reg) -> Reg:
    """Taylor's series, for |x| up to ln(2) / 2."""
    terms = range(2, _FORMATS[x.dtype].exp_terms + 1)
    return k.fma(x * x, horner(k, x, [1 / math.factorial(n) for n in terms]), x)


def _split(k: Builder, x: Reg) -> tuple[Reg, Reg]:
    """n and e**r - 1, where x = n ln 2 + r."""
    n = k.math("rint", x * (1 / math.log(2)))
    return n.cast(INT32), _small_expm1(k, k.fma(n, -LN2_LOW, k.fma(n, -LN2_HIGH, x)))


def _two_to(n: Reg, dtype: DType) -> Reg:
    form = _FORMATS[dtype]
    return ((n + form.bias).cast(form.integer) << form.mantissa).bitcast(dtype)


def exp(k: Builder, x: Reg, doublings: int = 0) -> Reg:
    """e**x = 2**n e**r, times 2**`doublings`. 2**n comes in halves, to overflow only at the end."""
    bias = _FORMATS[x.dtype].bias
    n, rest = _split(k, k.min(bias, k.max(-bias, x)))
    return (rest + 1) * _two_to(n >> 1, x.dtype) * _two_to(n - (n >> 1) + doublings, x.dtype)


def _moderate_expm1(k: Builder, x: Reg) -> Reg:
    """For |x| up to 80, with no loss near 0."""
    n, rest = _split(k, x)
    scale = _two_to(n, x.dtype)
    return k.fma(scale, rest, scale - 1)


def expm1(k: Builder, x: Reg) -> Reg:
    return k.select(k.math("fabs", x) < math.log(2) / 2, _small_expm1(k, x), exp(k, x) - 1)


def log(k: Builder, x: Reg) -> Reg:
    """x = 2**n m with m near 1, and log m = 2 atanh((m - 1) / (m + 1))."""
    form, bits = _FORMATS[x.dtype], x.bitcast(_FORMATS[x.dtype].integer)
    lowest = int(np.array(math.sqrt(0.5), x.dtype).view(form.integer))
    power = (bits - lowest) >> form.mantissa
    m, n = (bits - (power << form.mantissa)).bitcast(x.dtype), power.cast(INT32).cast(x.dtype)
    s = (m - 1) / (m + 1)
    series = s * horner(k, s * s, [2 / (2 * i + 1) for i in range(form.log_terms)])
    result = k.select(x < INFINITY, k.fma(n, LN2_HIGH, k.fma(n, LN2_LOW, series)), x)
    return k.select(x.eq(0), -INFINITY, k.select(x < 0, math.nan, result))


def log1p(k: Builder, x: Reg) -> Reg:
    """The last factor undoes the rounding of 1 + x."""
    u = x + 1
    return k.select(u.eq(1) | x.eq(INFINITY), x, log(k, u) * (x / (u - 1)))


def tanh(k: Builder, x: Reg) -> Reg:
    grown = _moderate_expm1(k, k.min(20, k.math("fabs", x)) * 2)
    return k.math("copysign", grown / (grown + 2), x)


# log(1 - erf(x)) / -x on [0, 4], fitted so that the relative error of erf is at most 4e-8
_ERF = (
    *(1.12837921, 0.636616497, 0.10281441, -0.0193217155),
    *(2.05715406e-4, 1.25174705e-3, -3.81000778e-4, 4.07079426e-5),
)


def erf(k: Builder, x: Reg) -> Reg:
    """For float32, in which it is 1 from 4 on."""
    size = k.min(4, k.math("fabs", x))
    return k.math("copysign", _moderate_expm1(k, -size * horner(k, size, _ERF)), x)


def power(k: Builder, a: Reg, b: Reg) -> Reg:
    """For float32, by way of float64, with C's special cases."""
    size = k.math("fabs", a)
    result = exp(k, log(k, size.cast(FLOAT64)) * b.cast(FLOAT64)).cast(a.dtype)
    result = k.select(size.eq(1) & b.eq(b), 1, result)
    is_whole, is_even = (k.math("rint", x).eq(x) for x in (b, b * 0.5))
    result = k.select(is_whole & ~is_even, k.math("copysign", result, a), result)
    result = k.select((a < 0) & (size < INFINITY) & ~is_whole, math.nan, result)
    return k.select(b.eq(0) | a.eq(1), 1, result)


def fmod(k: Builder, a: Reg, b: Reg) -> Reg:
    """For float32, by long division in float64, where 26 bits of the quotient are exact."""
    divisor = k.math("fabs", b).cast(FLOAT64)
    left = k.variable(k.math("fabs", a).cast(FLOAT64))
    with k.loop():
        rest = left.get()
        k.break_if(~any_lane(k, rest >= divisor))
        exponent = k.max(rest / divisor * 2.0**-25, 1).bitcast(INT64) & (0x7FF << 52)
        step = divisor * exponent.bitcast(FLOAT64)
        left.set(k.select(rest >= divisor, rest - k.math("floor", rest / step) * step, rest))
    return k.select(b.ne(b), b, k.math("copysign", left.get().cast(a.dtype), a))


POLYNOMIALS: dict[str, Callable[..., Reg]] = {
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "tanh": tanh,
    "erf": erf,
    "pow": power,
    "fmod": fmod,
}
