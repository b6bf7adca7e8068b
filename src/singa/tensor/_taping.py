"""Applying functions of values to tensors, and keeping the tape true when one is overwritten."""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import ref

from singa._core.errors import ShapeError
from singa._functional.arguments import conformed
from singa._ops import Value
from singa._runtime.block import block_of, device_of
from singa._tape import Node, Variable, apply, mode
from singa._tape import node as tape
from singa._tape.node import V, attach, serials, spend, untaped_creator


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
    return not target.stores_grad and tape.is_taped(inputs)


def successor(
    name: str, target: V, function: Callable[..., Value], *inputs: V
) -> tuple[Value, Node | None]:
    """The next value of `target`, and the node that made it if it is on the tape."""
    if not is_taped(target, *inputs):
        return function(*(value_of(name, x) for x in inputs)), None
    # A node holds the leaves it reads, so with `target` itself it would be part of a cycle.
    past = target
    if target.creator is None:  # an exporter will read the elements that it has now
        past = target._wrap(target._value.copy() if mode.local.exporting else target._value)
    result = compute(name, function, *(past if x is target else x for x in inputs))
    return result._value, result.creator


def rewritten(
    target: Variable, creator: Node | None = None, inputs: Sequence[Variable] = ()
) -> None:
    """Note that the memory of `target` now holds the result of `creator`, or plain data.

    `inputs` are the tensors that it was computed from, which may include `target`.
    """
    block = block_of(target._value)
    if creator is None:
        block.writer = None
        if target.creator is not None and target.creator.trains:
            block.rewritten = next(serials)
    else:
        if block.writer is not None or target.creator is None or not target.creator.trains:
            block.writer = ref(creator)
        block.rewritten, target.requires_grad = creator.serial, True
    if target.stores_grad:
        spend(inputs)
    elif inputs and creator is None:
        creator = untaped_creator(inputs)
    if inputs or target._untaped or target.creator is not None:
        target._untaped = creator is None and (
            target.creator is not None or any(x is not target or x._untaped for x in inputs)
        )
        attach(target, creator)


def overwrite(name: str, target: V, function: Callable[..., Value], *inputs: V) -> V:
    """Write `function` of the inputs' values to `target`, which keeps its shape and dtype.

    The result may differ in axes of length 1, as those of `sum` and `sum_rows` tend to.
    """
    place = value_of(name, target)

    def fitted(*xs: Value) -> Value:
        y = function(*xs)
        if (result := conformed(y, place.shape)) is None:
            raise ShapeError(
                f"{name} cannot write a result of shape {y.shape} to a tensor of shape "
                f"{place.shape}."
            )
        return result.cast(place.dtype)

    y, creator = successor(name, target, fitted, *inputs)
    device_of(place).assign(place, y)
    rewritten(target, creator, inputs)
    return target


def deliver(name: str, out: V | None, function: Callable[..., Value], *inputs: V) -> V:
    """`compute`, or `overwrite` if the caller gave a tensor for the result."""
    if out is None:
        return compute(name, function, *inputs)
    return overwrite(name, out, function, *inputs)
