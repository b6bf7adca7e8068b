"""Python's operators on tensors: for a new result, and in place."""

from typing import Any

from singa._core.dtypes import FLOATS, INT32, INT64
from singa._core.errors import ShapeError
from singa._functional.arithmetic import COMPARISONS, combined
from singa._ops import Spec, full
from singa._tape import Variable
from singa._tape.node import V
from singa.tensor._masks import countable, is_mask
from singa.tensor._taping import deliver, overwrite, value_of
from singa.tensor._transfer import as_number, is_number

_OF_MASKS = ("add", "eltwise_mult")


def combine(name: str, a: V | float, b: V | float, out: V | None = None) -> V:
    """`combined`, for tensors. The sum or product of two masks is a mask."""
    gives_mask = name in COMPARISONS or (name in _OF_MASKS and is_mask(a) and is_mask(b))
    if not gives_mask and is_mask(a) and is_mask(b):
        a = countable(a)
    result = _combine(name, a, b, out)
    if gives_mask or out is not None:
        vars(result)["_is_truth"] = gives_mask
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
            vars(target)["_is_truth"] = False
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
