"""Masks. There is no boolean type, so a tensor says itself whether its 0s and 1s are truths.

A mask selects where other tensors would index, hides keys where floats would be added to scores,
and can be false.
"""

from typing import Any, TypeVar

import numpy as np

from singa._core.dtypes import HALVES, INT32, UINT8
from singa._ops import Value
from singa._tape import Variable
from singa.tensor._taping import compute

T = TypeVar("T")


def is_mask(x: Any) -> bool:
    """Whether `x` is a mask, or booleans of Python's or NumPy's."""
    if isinstance(x, Variable):
        return bool(getattr(x, "_is_truth", False))
    return isinstance(x, bool | np.bool_) or (isinstance(x, np.ndarray) and x.dtype.kind == "b")


def fits_a_mask(x: Any) -> bool:
    """Whether a mask stays one when `x` is written to it."""
    return is_mask(x) or (isinstance(x, int | float) and x in (0, 1))


def countable(x: T, *, alone: bool = False) -> T:
    """A mask in a type whose sums and differences are exact; anything else as it is.

    One of 16-bit floats is widened only if it is `alone`, since it would widen its partners.
    """
    if not (isinstance(x, Variable) and is_mask(x)):
        return x
    if x._value.dtype == UINT8:
        return compute("cast", lambda flags: flags.cast(INT32), x)
    return compute("cast", Value.widened, x) if alone and x._value.dtype in HALVES else x
