"""Gradients of a result, and turning the tape off."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, overload

from singa import _tape
from singa._core.dtypes import FLOATS
from singa._core.errors import DTypeError, ShapeError
from singa._tape.backward import Walk, address, own_gradient
from singa._tape.backward import backward as gradients_of_parameters
from singa._tape.node import source_of
from singa.autograd._operator import Builtin, call, seed
from singa.tensor import Tensor
from singa.tensor._taping import value_of

F = TypeVar("F", bound=Callable[..., Any])


def backward(y: Tensor, dy: Tensor | float | None = None) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield (parameter, gradient) for each parameter behind `y`, last layer first.

    `dy` is the gradient of `y`, by default 1. A `y` of several elements needs a tensor like it.
    A parameter may be updated as soon as it is yielded. Nothing accumulates between calls.
    """
    return gradients_of_parameters(y, first_gradient("backward", y, dy))


def first_gradient(who: str, y: Tensor, dy: Tensor | float | None) -> Tensor:
    """`dy` as a tensor like `y`, once both have been checked."""
    check_result(who, y, dy)
    owner, spec = y._value.owner, y._value.spec
    if isinstance(dy, Tensor):
        return call("Seed", lambda x: seed(who, Tensor._wrap(x), owner, spec), dy)[0]
    return Tensor._wrap(seed(who, 1 if dy is None else dy, owner, spec))


def check_result(who: str, y: Tensor, dy: Tensor | float | None) -> None:
    if not isinstance(y, Tensor):
        raise TypeError(f"{who} needs a Tensor, but got {type(y).__name__}.")
    if y._value.size != 1 and not isinstance(dy, Tensor):
        raise ShapeError(
            f"{who} needs a result of one element, but got shape {y.shape}. Reduce it to a "
            "loss, or pass a tensor `dy` of that shape."
        )
    if y.creator is None and not (y.stores_grad or y._watched):
        raise RuntimeError(
            f"{who} needs a result that is on the tape, but this one has no creator. Compute it "
            "from a parameter or a tensor given to `watch`, while `autograd.training` is on and "
            "outside `no_grad`. A model's step that has taken gradients ends its tape."
        )


def gradients(y: Tensor, dy: Tensor | float | None = None) -> dict[int, Tensor]:
    """What `backward` yields, keyed by `id(parameter)`."""
    return {id(parameter): gradient for parameter, gradient in backward(y, dy)}


@overload
def grad(y: Tensor, xs: Tensor, dy: Tensor | float | None = None) -> Tensor: ...


@overload
def grad(y: Tensor, xs: Sequence[Tensor], dy: Tensor | float | None = None) -> list[Tensor]: ...


def grad(y: Tensor, xs: Tensor | Sequence[Tensor], dy: Tensor | float | None = None) -> Any:
    """The gradient of `y` for the tensor `xs`, or a list of those for several. `dy` is as above.

    They may be parameters, inputs or results on the way. The gradients can be differentiated.
    """
    if isinstance(xs, Tensor):
        return grad(y, [xs], dy)[0]
    for x in (xs := list(xs)):
        if value_of("grad", x).dtype not in FLOATS or not x.requires_grad:
            raise DTypeError(
                f"grad needs float tensors with `requires_grad`, but got {x._value.dtype} with "
                f"requires_grad={x.requires_grad}."
            )
    first, walk = first_gradient("grad", y, dy), Walk(y, xs)
    _check_nothing_was_missed(walk, xs)
    _tape.mode.local.has_learnt |= any(x.stores_grad for x in xs)
    found, results = walk.on_tape(first), []
    for position, x in enumerate(xs):
        key = address(source_of(x))
        if key not in found and not (y.creator and y.creator.of_gradients):
            raise ValueError(
                f"grad needs tensors that `y` was computed from, but the one at position "
                f"{position} is not on its tape. Pass the very tensor that went in, and compute "
                "outside `no_grad`."
            )
        results.append(own_gradient(found.get(key), x))
    return results


def _check_nothing_was_missed(walk: Walk, xs: Sequence[Tensor]) -> None:
    """Python's operators keep no tape of plain data, so any of their results may stem from one.

    Nor is a loss's target on the tape, unless a parameter or a watched tensor is behind it.
    """
    leaves = (source.variable for node in walk.nodes for source in node.sources if source.is_open)
    untaped = {id(x) for x in leaves if x is not None and x._untaped and not x._trains}
    given = (
        t for node in walk.nodes if isinstance(node, Builtin) for t in node._targets().values()
    )
    targets = [t for t in given if source_of(t).is_open and not t._trains]
    if any(
        untaped - {id(x)} or any(t is x or t._untaped or t.creator for t in targets)
        for x in xs
        if not x._trains
    ):
        raise RuntimeError(
            "grad may be missing a part of `y`, since operators such as `x * 2`, and the targets "
            "of losses, keep no tape of plain data. Call `autograd.watch(x)` before computing "
            "with `x`."
        )


def watch(x: Tensor) -> Tensor:
    """Tape all that is computed from `x`, for `grad`, without making it a parameter. Returns it."""
    value_of("watch", x)
    x._watched = x.requires_grad = True
    return x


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
