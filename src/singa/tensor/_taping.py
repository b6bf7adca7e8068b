"""Applying functions of values to tensors, and keeping the tape true when one is overwritten."""

from collections.abc import Callable
from typing import Any

from singa._core.errors import ShapeError
from singa._ops import Value
from singa._runtime.block import device_of
from singa._tape import Variable, apply, mode
from singa._tape.node import V


def value_of(name: str, t: Any) -> Value:
    """The value of an operand, which must be a tensor that has one."""
    if not isinstance(t, Variable):
        raise TypeError(
            f"{name} needs a Tensor, but got {type(t).__name__}. "
            "Wrap an array with `from_numpy`, or a raw tensor with `from_raw_tensor`."
        )
    if not t._value.shape:
        raise ShapeError(f"{name} needs a tensor with a shape, but got the empty `Tensor()`.")
    return t._value


def compute(name: str, function: Callable[..., Value], *tensors: V) -> V:
    """`function` of the tensors' values, on the tape if a parameter is behind any of them."""
    for t in tensors:
        value_of(name, t)
    return apply(name, function, *tensors)[0]


def is_taped(target: Variable, *inputs: Variable) -> bool:
    """Whether writing a function of `inputs` to `target` is recorded.

    A write to a parameter is an update, and leaves it a leaf.
    """
    taping = mode.differentiating and not mode.local.between_gradients
    return taping and not target.stores_grad and any(x._trains for x in inputs)


def supersede(name: str, target: V, function: Callable[..., Value], *inputs: V) -> Value:
    """Compute the next value of `target`, and give `target` that value's place on the tape."""
    if not is_taped(target, *inputs):
        y = function(*(value_of(name, x) for x in inputs))
        target.creator = None
        return y
    # A node holds the leaves it reads, so with `target` itself it would be part of a cycle.
    past = target._wrap(target._value) if target.creator is None else target
    result = compute(name, function, *(past if x is target else x for x in inputs))
    target.creator, target._output, target.requires_grad = result.creator, 0, True
    return result._value


def overwrite(name: str, target: V, function: Callable[..., Value], *inputs: V) -> V:
    """Write `function` of the inputs' values to `target`, which keeps its shape and dtype."""
    place = value_of(name, target)

    def written(*values: Value) -> Value:
        y = function(*values)
        if y.shape != place.shape:
            raise ShapeError(
                f"{name} cannot write a result of shape {y.shape} to a tensor of shape "
                f"{place.shape}."
            )
        y = y.cast(place.dtype)
        device_of(place).assign(place, y)
        return y

    supersede(name, target, written, *inputs)
    return target


def deliver(name: str, out: V | None, function: Callable[..., Value], *inputs: V) -> V:
    """`compute`, or `overwrite` if the caller gave a tensor for the result."""
    if out is None:
        return compute(name, function, *inputs)
    return overwrite(name, out, function, *inputs)
