"""The functions of two operands, which broadcast and promote. Either may be a number."""

import operator
from collections.abc import Callable
from typing import Any

from singa._core.dtypes import FLOAT64, FLOATS, INT32, INT64, computed_as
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


def _power(a: Any, b: Any) -> Value:
    if isinstance(a, Value) and a.dtype not in FLOATS:
        return _power(a.cast(FLOAT64), b.cast(FLOAT64)).map("rint").cast(a.dtype)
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


def combined(name: str, a: Value | float, b: Value | float) -> Value:
    """`FUNCTIONS[name]` of two values, or of a value and a number, in their common dtype."""
    return FUNCTIONS[name](*promote(a, b))


def combine(name: str, a: V | float, b: V | float, out: V | None = None) -> V:
    """`combined`, for tensors."""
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
