"""Reductions that end in a Python float."""

import math

from singa._functional.promotion import floating
from singa._ops import Value
from singa.tensor._reads import elements


def _wide(x: Value) -> Value:
    return floating(x).widened()


def _number(x: Value) -> float:
    return float(elements(x).item())


def mean(x: Value) -> float:
    return _number(_wide(x).sum()) / x.size if x.size else math.nan


def l1(x: Value) -> float:
    return mean(_wide(x).map("abs")) if x.size else 0.0


def l2(x: Value) -> float:
    magnitudes = _wide(x).map("abs")
    largest = _number(magnitudes.max()) if x.size else 0.0
    if not 0 < largest < math.inf:
        return largest
    # Squares overflow and underflow long before their root does.
    return largest * (math.sqrt(_number(((magnitudes / largest) ** 2).sum())) / x.size)
