"""Python's operators on values, which broadcast and promote. Either operand may be a number."""

import operator
from collections.abc import Callable
from math import copysign
from typing import Any

from singa._core.dtypes import FLOAT32, FLOATS, INT64, computed_as
from singa._functional.promotion import promote
from singa._ops import Spec, Value, elementwise, full, where


def _floor_divide(a: Any, b: Any) -> Value:
    dtype = (a if isinstance(a, Value) else b).dtype
    if dtype in FLOATS:
        a, b = (x.cast(computed_as(dtype)) if isinstance(x, Value) else x for x in (a, b))
        return elementwise("divide", a, b).map("floor").cast(dtype)
    quotient: Value = a / b  # towards zero, so one too high if it is negative and inexact
    return quotient - where(a - quotient * b, where(a < 0, b > 0, b < 0), 0)


def _integer_power(a: Value, b: Value) -> Value:
    """Exact, by squaring. Powers past 63 or below 0 are 0, but for those of 1 and -1."""
    result, square, left = a.filled(1), a, b
    for _ in range(6):
        half = left / 2
        result = where(left - half * 2, result * square, result)
        square, left = square * square, half
    return where((b < 0) + (b > 63), where(a.equals(1) + (a + 1).equals(0), result, 0), result)


def _power(a: Any, b: Any) -> Value:
    if isinstance(a, Value) and a.dtype not in FLOATS:
        return _integer_power(a, b)
    result: Value = a**b
    return result


FUNCTIONS: dict[str, Callable[[Any, Any], Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "eltwise_mult": operator.mul,
    "div": operator.truediv,
    "floor_div": _floor_divide,
    "pow": _power,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "eq": lambda a, b: elementwise("equal", a, b),
    "ne": lambda a, b: 1 - elementwise("equal", a, b),
}
# Each comparison, and the one that says the same of swapped operands.
COMPARISONS = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def combined(name: str, a: Value | float, b: Value | float) -> Value:
    """`FUNCTIONS[name]` of two values, or of a value and a number, in their common dtype."""
    if name in COMPARISONS and any(isinstance(x, Value) and x.dtype not in FLOATS for x in (a, b)):
        return _compared(name, a, b)
    return FUNCTIONS[name](*promote(a, b))


def _compared(name: str, a: Value | float, b: Value | float) -> Value:
    """Integers compare exactly, though floats of the result's type would round them."""
    dtype = next(x.dtype for x in promote(a, b) if isinstance(x, Value))
    if not isinstance(a, Value) or a.dtype in FLOATS:
        name, a, b = COMPARISONS[name], b, a
    assert isinstance(a, Value)
    if isinstance(b, Value) and b.dtype not in FLOATS:
        return FUNCTIONS[name](*promote(a, b))
    wide = a.cast(INT64)
    whole, rest = _whole_and_rest(wide, b)
    # Where `b` is beyond all integers, or the whole parts are equal, the rest decides.
    decides = where(rest.map("abs") < 1, wide.equals(whole), 1)
    by_rest, by_whole = FUNCTIONS[name](0, rest), FUNCTIONS[name](wide, whole)
    return where(decides, by_rest.cast(dtype), by_whole.cast(dtype))


def _whole_and_rest(like: Value, x: Value | float) -> tuple[Value, Value]:
    """The whole part of `x` as int64, or 0 if that cannot hold it, and what remains as floats."""
    if isinstance(x, Value):
        x = x.detached().widened()
        whole = where((x >= -(2.0**63)) * (x < 2.0**63), x, 0).cast(INT64)
        return whole, x - whole.cast(x.dtype)
    number = int(x) if -(2**63) <= x < 2**63 else 0
    rest = x - number  # only its sign counts, and whether it is below 1; float32 must keep both
    rest = rest if rest == 0 or rest != rest else copysign(0.5 if abs(rest) < 1 else 2, rest)
    return full(like.owner, Spec((), INT64), number), full(like.owner, Spec((), FLOAT32), rest)
