"""Circular and hyperbolic functions in float32, within a few ulps wherever they are defined."""

import math
from collections.abc import Callable

from singa._backends.cpu.polynomials import any_lane, exp, horner, log1p
from singa._compiler.ir import Builder, Reg
from singa._core.dtypes import FLOAT32, FLOAT64, INT32

_TWO_OVER_PI = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041FE51  # its first 208 bits
# It in pieces of 26 bits, whose products with a float32 are exact in float64
_PIECES = [(_TWO_OVER_PI >> (208 - end)) % 2**26 * 2.0**-end for end in range(26, 209, 26)]
_LARGE = 2.0**24  # from here on, 1 is lost when it is added


def _quarter_turns(k: Builder, size: Reg) -> tuple[Reg, Reg]:
    """A whole n, right in its last two bits, and r within pi / 4 of 0: size = n pi / 2 + r."""
    x = size.cast(FLOAT64)
    head, tail = x * _PIECES[0], x * math.fsum(_PIECES[1:])
    nearest = k.math("rint", head + tail)
    turns, fraction = k.variable(nearest), k.variable((head - nearest) + tail)
    with k.when(any_lane(k, size >= _LARGE)):
        # Payne and Hanek's way: each product sheds its full turns before it is added.
        whole = rest = k.constant(0, FLOAT64, x.lanes)
        for piece in _PIECES:
            rest += x * piece - k.math("rint", x * (piece / 4)) * 4
            carry = k.math("rint", rest)
            whole, rest = whole + carry, rest - carry
        turns.set(k.select(x >= _LARGE, whole, turns.get()))
        fraction.set(k.select(x >= _LARGE, rest, fraction.get()))
    return turns.get().cast(INT32), (fraction.get() * (math.pi / 2)).cast(FLOAT32)


def _odd_series(k: Builder, x: Reg, coefficients: list[float]) -> Reg:
    """x + a x**3 + b x**5 + ..., given a, b, ..."""
    return k.fma(x * x * x, horner(k, x * x, coefficients), x)


def _sine_and_cosine(k: Builder, x: Reg) -> tuple[Reg, Reg]:
    n, r = _quarter_turns(k, k.math("fabs", x))
    sine = _odd_series(k, r, [(-1) ** i / math.factorial(2 * i + 1) for i in range(1, 5)])
    cosine = horner(k, r * r, [(-1) ** i / math.factorial(2 * i) for i in range(6)])

    def turned(n: Reg) -> Reg:
        value = k.select((n & 1).eq(0), sine, cosine)
        return k.select((n & 2).eq(0), value, -value)

    return turned(n) * k.math("copysign", 1, x), turned(n + 1)


def tan(k: Builder, x: Reg) -> Reg:
    sine, cosine = _sine_and_cosine(k, x)
    return sine / cosine


def atan2(k: Builder, y: Reg, x: Reg) -> Reg:
    """Taylor's series within pi / 8 of an axis or a diagonal, with C's special cases."""
    up, across = k.math("fabs", y), k.math("fabs", x)
    is_steep = across < up
    slope = k.select(is_steep, across, up) / k.select(is_steep, up, across)
    slope = k.select(up.eq(across), k.select(up.eq(0), up, 1), slope)  # 0 / 0 and inf / inf
    is_diagonal = slope > math.tan(math.pi / 8)
    small = k.select(is_diagonal, (slope - 1) / (slope + 1), slope)
    angle = _odd_series(k, small, [(-1) ** i / (2 * i + 1) for i in range(1, 10)])
    angle = k.select(is_diagonal, angle + math.pi / 4, angle)
    angle = k.select(is_steep, math.pi / 2 - angle, angle)
    return k.math("copysign", k.select(x.bitcast(INT32) < 0, math.pi - angle, angle), y)


def _other_leg(k: Builder, x: Reg) -> Reg:
    return k.math("sqrt", (1 - x) * (x + 1))


def sinh(k: Builder, x: Reg) -> Reg:
    size = k.math("fabs", x)
    half = exp(k, size, doublings=-1)
    series = _odd_series(k, size, [1 / math.factorial(2 * i + 1) for i in range(1, 6)])
    return k.math("copysign", k.select(size < 1, series, half - 0.25 / half), x)


def cosh(k: Builder, x: Reg) -> Reg:
    half = exp(k, k.math("fabs", x), doublings=-1)
    return half + 0.25 / half


def _area(k: Builder, size: Reg, excess: Reg) -> Reg:
    """log(1 + excess), or log(2 size) where that is the same and `excess` may have overflowed."""
    logarithm = log1p(k, k.select(size < _LARGE, excess, size))
    return k.select(size < _LARGE, logarithm, logarithm + math.log(2))


def asinh(k: Builder, x: Reg) -> Reg:
    size = k.math("fabs", x)
    excess = size + x * x / (k.math("sqrt", k.fma(x, x, 1)) + 1)
    return k.math("copysign", _area(k, size, excess), x)


def acosh(k: Builder, x: Reg) -> Reg:
    return k.select(x < 1, math.nan, _area(k, x, (x - 1) + k.math("sqrt", (x - 1) * (x + 1))))


def atanh(k: Builder, x: Reg) -> Reg:
    size = k.math("fabs", x)
    return k.math("copysign", log1p(k, size / (1 - size) * 2) * 0.5, x)


TRIGONOMETRY: dict[str, Callable[..., Reg]] = {
    "sin": lambda k, x: _sine_and_cosine(k, x)[0],
    "cos": lambda k, x: _sine_and_cosine(k, x)[1],
    "tan": tan,
    "asin": lambda k, x: atan2(k, x, _other_leg(k, x)),
    "acos": lambda k, x: atan2(k, _other_leg(k, x), x),
    "atan": lambda k, x: atan2(k, *k.alike(x, 1)),
    "atan2": atan2,
    "sinh": sinh,
    "cosh": cosh,
    "asinh": asinh,
    "acosh": acosh,
    "atanh": atanh,
}
