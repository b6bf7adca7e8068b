"""Functions that the exported opset lacks, written in those that it has."""

from collections.abc import Callable
from math import pi

import numpy as np

from singa._core.dtypes import INT64
from singa._ops import Value, elementwise, pad, take, where
from singa.sonnx._refusals import UnsupportedError


def _is_negative(x: Value) -> Value:
    """Minus zero is too."""
    return (x < 0) + (1 / x < 0)


def _angle(a: Value, b: Value) -> Value:
    a, b, dtype = a.widened(), b.widened(), a.dtype
    # Two zeros, or two infinities, have no quotient.
    slope = where(a.map("abs").equals(b.map("abs")), a.map("sign") * b.map("sign"), a / b)
    return (slope.map("atan") + where(_is_negative(b), where(_is_negative(a), -pi, pi), 0)).cast(
        dtype
    )


def _power_of_two(count: Value) -> Value:
    """As int64, for a `count` from 0 to 63."""
    powers = count.owner.constant(np.left_shift(1, np.arange(64, dtype=INT64)))
    return take(powers, count, 0)


def _left_shift(x: Value, count: Value) -> Value:
    count = count.cast(INT64)
    fits = (count >= 0) * (count < 64)
    return (x.cast(INT64) * fits * _power_of_two(count * fits)).cast(x.dtype)


def _right_shift(x: Value, count: Value) -> Value:
    """Division rounds towards zero, so a negative number is complemented before and after."""
    if not np.can_cast(x.dtype, INT64):
        raise UnsupportedError(f"a right shift of {x.dtype} has no form here")
    wide, count = x.cast(INT64), count.cast(INT64)
    fits, signs = (count >= 0) * (count < 63), -(wide < 0)
    shifted = elementwise("bitwise_xor", wide, signs) / _power_of_two(count * fits) * fits
    return elementwise("bitwise_xor", shifted, signs).cast(x.dtype)


SUBSTITUTES: dict[str, Callable[..., Value]] = {
    "trunc": lambda x: where(x < 0, x.map("ceil"), x.map("floor")),
    "atan2": _angle,
    "left_shift": _left_shift,
    "right_shift": _right_shift,
}


def running_product(x: Value) -> Value:
    """Along the middle of three axes. Each pass doubles how far back the products reach."""
    for power in range(max(x.shape[1] - 1, 0).bit_length()):
        x = x * pad(x, [(0, 0), (2**power, -(2**power)), (0, 0)], 1)
    return x
