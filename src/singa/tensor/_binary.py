"""The functions of two operands, which broadcast and promote. Either may be a number."""

import operator
from collections.abc import Callable
from math import copysign
from typing import Any

from singa._core.dtypes import FLOAT32, FLOATS, INT32, INT64, computed_as
from singa._core.errors import ShapeError
from singa._ops import Spec, Value, elementwise, full, where
from singa._tape import Variable
from singa._tape.node import V
from singa.tensor._dtypes import promote
from singa.tensor._taping import deliver, overwrite, value_of
from singa.tensor._transfer import as_number, is_number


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
_COMPARISONS = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def combined(name: str, a: Value | float, b: Value | float) -> Value:
    """`FUNCTIONS[name]` of two values, or of a value and a number, in their common dtype."""
    if name in _COMPARISONS and any(isinstance(x, Value) and x.dtype not in FLOATS for x in (a, b)):
        return _compared(name, a, b)
    return FUNCTIONS[name](*promote(a, b))


def _compared(name: str, a: Value | float, b: Value | float) -> Value:
    """Integers compare exactly, though floats of the result's type would round them."""
    dtype = next(x.dtype for x in promote(a, b) if isinstance(x, Value))
    if not isinstance(a, Value) or a.dtype in FLOATS:
        name, a, b = _COMPARISONS[name], b, a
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


def combine(name: str, a: V | float, b: V | float, out: V | None = None) -> V:
    """`combined`, for tensors."""
    result = _combine(name, a, b, out)
    if name in _COMPARISONS:
        vars(result)["_is_truth"] = True
    return result


def _combine(name: str, a: V | float, b: V | float, out: V | None) -> V:
    operands: tuple[Any, Any] = a, b
    if isinstance(a, Variable) and is_number(b):
        return deliver(name, out, lambda x: combined(name, x, as_number(name, b)), operands[0])
    if isinstance(b, Variable) and is_number(a):
        return deliver(name, out, lambda x: combined(name, as_number(name, a), x), operands[1])
    return deliver(name, out, lambda x, y: combined(name, x, y), *operands)


def combine_in_place(name: str, target: V, other: V | float) -> V:
    """As `target += other`. Integers meet an int as integers, since float32 would drop digits."""
    if target._value.dtype not in FLOATS and is_number(other):
        number = as_number(name, other)
        if isinstance(number, int) and abs(number) < 2**63:
            wide = INT64 if abs(number) >= 2**31 or target._value.dtype == INT64 else INT32
            whole = full(target._value.owner, Spec((), wide), number)
            return overwrite(name, target, lambda x: combined(name, x, whole), target)
    return combine(name, target, other, target)


def spread(name: str, v: Variable, matrix: Variable, axis: int) -> tuple[int, int]:
    """The shape in which `v` broadcasts to every row (`axis` 1) or column (0) of `matrix`."""
    shape, vector = value_of(name, matrix).shape, value_of(name, v)
    if len(shape) != 2 or not vector.size == shape[axis] == max(vector.shape):
        raise ShapeError(
            f"{name} needs a matrix, and a vector as long as its {('columns', 'rows')[axis]}, "
            f"but got shapes {shape} and {vector.shape}."
        )
    return (1, shape[1]) if axis else (shape[0], 1)
