"""Gradients of a result, and turning the tape off."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar, overload

from singa import _tape
from singa._core.errors import ShapeError
from singa.autograd._operator import seed
from singa.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])


def backward(y: Tensor, dy: Tensor | float | None = None) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield (parameter, gradient) for each parameter behind `y`, last layer first.

    `dy` is the gradient of `y`, by default 1. A `y` of several elements needs a tensor like it.
    A parameter may be updated as soon as it is yielded. Nothing accumulates between calls.
    """
    if not isinstance(y, Tensor):
        raise TypeError(f"backward needs a Tensor, but got {type(y).__name__}.")
    if y._value.size != 1 and not isinstance(dy, Tensor):
        raise ShapeError(
            f"backward needs a result of one element, but got shape {y.shape}. Reduce it to a "
            "loss, or pass a tensor `dy` of that shape."
        )
    if y.creator is None and not y.stores_grad:
        raise RuntimeError(
            "backward needs a result that is on the tape, but this one has no creator. Compute it "
            "from a parameter, while `autograd.training` is on and outside `no_grad`."
        )
    first = seed("backward", 1 if dy is None else dy, y._value.owner, y._value.spec)
    return _tape.backward(y, first)


def gradients(y: Tensor, dy: Tensor | float | None = None) -> dict[int, Tensor]:
    """What `backward` yields, keyed by `id(parameter)`."""
    return {id(parameter): gradient for parameter, gradient in backward(y, dy)}


@overload
def no_grad() -> Any: ...


@overload
def no_grad(function: F, /) -> F: ...


def no_grad(function: Callable[..., Any] | None = None, /) -> Any:
    """Keep no tape in this thread: `with no_grad():`, or on a function `@no_grad()` or `@no_grad`.

    Dropout and batch norm still follow `training`.
    """
    untaped = _tape.mode.untaped()
    return untaped if function is None else untaped(function)
