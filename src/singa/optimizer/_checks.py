"""Checks of settings and of the tensors to update. `owner` is who asks, for the error."""

from numbers import Real

from singa._core.dtypes import FLOATS
from singa._core.errors import DTypeError, ShapeError
from singa._ops.base import executor_of
from singa.opt._settings import Range
from singa.tensor import Tensor


def checked(owner: object, name: str, number: object, limits: Range) -> float:
    if not isinstance(number, Real) or not limits.allows(float(number)):
        error = ValueError if isinstance(number, Real | None) else TypeError
        raise error(
            f"{type(owner).__name__} needs `{name}` to be a number {limits.words}, but got "
            f"{number!r}."
        )
    return float(number)


def has_gradient(owner: object, value: Tensor, grad: Tensor) -> bool:
    """Whether `grad` is not the empty tensor, in which case it must suit `value`."""
    who = type(owner).__name__
    if not (isinstance(value, Tensor) and isinstance(grad, Tensor)):
        got = f"{type(value).__name__} and {type(grad).__name__}"
        raise TypeError(f"{who} needs `value` and `grad` to be tensors, but got {got}.")
    if grad.is_empty():
        return False
    w, g = value._value, grad._value
    if not {w.dtype, g.dtype} <= FLOATS:
        raise DTypeError(f"{who} needs floats, but got {w.dtype} and {g.dtype}. Use `to_type`.")
    if g.shape != w.shape:
        raise ShapeError(f"{who} needs a gradient of the value's shape, {w.shape}, not {g.shape}.")
    executor_of((w, g))
    return True
