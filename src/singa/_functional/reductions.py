"""Reductions along axes: by default, along all of them."""

from collections.abc import Callable
from math import inf, nan
from math import prod as count_of
from typing import NamedTuple

from singa._core.dtypes import FLOATS, INT64, UINT8
from singa._functional.arguments import Ints, as_axes
from singa._functional.elementwise import finite_or_zero, logical_not, maximum, minimum
from singa._functional.promotion import floating
from singa._ops import Gather, Spec, Value, full, pad, where
from singa._ops.indexing import arange
from singa._ops.normalization import Moments

Axes = tuple[int, ...]


class Found(NamedTuple):
    """Elements, and their int64 places along an axis."""

    values: Value
    indices: Value


def _reduced(
    name: str,
    function: Callable[[Value, Axes], Value],
    x: Value,
    axis: Ints | None,
    keepdim: bool,
    empty: float | None = None,
) -> Value:
    """`function` keeps its axes, and gets 16-bit floats as float32. No elements give `empty`."""
    axes = tuple(range(x.ndim)) if axis is None else as_axes(name, axis, x.shape)
    shape = tuple(1 if a in axes else n for a, n in enumerate(x.shape) if keepdim or a not in axes)
    if empty is not None and not _count(x, axes):
        return full(x.owner, Spec(shape, x.dtype), empty)
    y = function(x.widened(), axes)
    return (y.cast(x.dtype) if y.dtype in FLOATS else y).reshape(shape)


def _count(x: Value, axes: Axes) -> int:
    return count_of(x.shape[axis] for axis in axes)


def summable(x: Value) -> Value:
    """Integers as int64, in which to add or multiply many."""
    return x if x.dtype in FLOATS else x.cast(INT64)


def sum(x: Value, axis: Ints | None = None, keepdim: bool = False) -> Value:
    """The sum. Integers give int64."""
    return _reduced("sum", Value.sum, summable(x), axis, keepdim)


def mean(x: Value, axis: Ints | None = None, keepdim: bool = False) -> Value:
    """The mean. Integers and flags give float32."""
    return _reduced("mean", Value.mean, floating(x), axis, keepdim, nan)


def prod(x: Value, axis: Ints | None = None, keepdim: bool = False) -> Value:
    """The product. Integers give int64."""
    return _reduced("prod", _product, summable(x), axis, keepdim, 1)


def _product(x: Value, axes: Axes) -> Value:
    for axis in axes:
        while (n := x.shape[axis]) > 1:  # multiply the two halves
            x = pad(x, [(0, n % 2 if a == axis else 0) for a in range(x.ndim)], 1)
            x = x.along(axis, slice(0, None, 2)) * x.along(axis, slice(1, None, 2))
    return x


def amax(x: Value, axis: Ints | None = None, keepdim: bool = False) -> Value:
    """The greatest element. Equal ones share the gradient."""
    return _reduced("amax", Value.max, x, axis, keepdim)


def amin(x: Value, axis: Ints | None = None, keepdim: bool = False) -> Value:
    """The least element. Equal ones share the gradient."""
    return _reduced("amin", Value.min, x, axis, keepdim)


def place_of(
    extreme: Callable[[Value, Axes], Value], x: Value, axes: Axes, *, last: bool = False
) -> Value:
    """Where the first, or `last`, `extreme` is along the one axis. A NaN counts as one."""
    x, (axis,) = x.detached(), axes
    wins, places = where(x.equals(x), x.equals(extreme(x, axes)), 1), arange(x, axis)
    found = where(wins, places, 0).max(axes) if last else where(wins, places, x.shape[axis])
    return (found if last else found.min(axes)).cast(INT64)


def _place(
    name: str, extreme: Callable[[Value, Axes], Value], x: Value, axis: int | None, keepdim: bool
) -> Value:
    if axis is None:
        found = _place(name, extreme, x.reshape((x.size,)), 0, False)
        return found.reshape((1,) * x.ndim) if keepdim else found
    return _reduced(name, lambda x, axes: place_of(extreme, x, axes), x, axis, keepdim)


def argmax(x: Value, axis: int | None = None, keepdim: bool = False) -> Value:
    """The int64 place of the first greatest element; with no axis, counted row-major."""
    return _place("argmax", Value.max, x, axis, keepdim)


def argmin(x: Value, axis: int | None = None, keepdim: bool = False) -> Value:
    """The int64 place of the first least element; with no axis, counted row-major."""
    return _place("argmin", Value.min, x, axis, keepdim)


def _found(x: Value, places: Value, axis: int) -> Found:
    axis %= x.ndim
    kept = places.reshape([1 if a == axis else n for a, n in enumerate(x.shape)])
    return Found(Gather(axis)(x, kept).reshape(places.shape), places)


def max(x: Value, axis: int | Value | None = None, keepdim: bool = False) -> Value | Found:
    """With an axis, `(values, indices)` of the greatest elements along it, and else `amax`.

    With a second tensor it is `maximum`.
    """
    if isinstance(axis, Value):
        return maximum(x, axis)
    return amax(x, None, keepdim) if axis is None else _found(x, argmax(x, axis, keepdim), axis)


def min(x: Value, axis: int | Value | None = None, keepdim: bool = False) -> Value | Found:
    """With an axis, `(values, indices)` of the least elements along it, and else `amin`.

    With a second tensor it is `minimum`.
    """
    if isinstance(axis, Value):
        return minimum(x, axis)
    return amin(x, None, keepdim) if axis is None else _found(x, argmin(x, axis, keepdim), axis)


def _variance(x: Value, axes: Axes, correction: float) -> Value:
    count = _count(x, axes)
    return Moments(axes).outputs(x)[1] * (
        count / (count - correction) if count > correction else inf
    )


def _root(x: Value, p: float = 2) -> Value:
    """At 0, where its slope is infinite, it passes no gradient."""
    base = where(x, x, 1)
    return where(x, base.map("sqrt") if p == 2 else base ** (1 / p), 0)


def var(
    x: Value, axis: Ints | None = None, *, correction: float = 1, keepdim: bool = False
) -> Value:
    """The sum of squared distances from the mean, over the count less `correction`."""
    return _reduced(
        "var", lambda x, axes: _variance(x, axes, correction), floating(x), axis, keepdim, nan
    )


def std(
    x: Value, axis: Ints | None = None, *, correction: float = 1, keepdim: bool = False
) -> Value:
    """The square root of `var`."""
    x = floating(x)
    return _root(var(x.widened(), axis, correction=correction, keepdim=keepdim)).cast(x.dtype)


def logsumexp(x: Value, axis: Ints | None = None, keepdim: bool = False) -> Value:
    """`log(sum(exp(x)))`, with no overflow."""

    def function(x: Value, axes: Axes) -> Value:
        top = finite_or_zero(x.detached().max(axes))
        return (x - top).map("exp").sum(axes).map("log") + top

    return _reduced("logsumexp", function, floating(x), axis, keepdim, -inf)


def norm(x: Value, p: float = 2, axis: Ints | None = None, keepdim: bool = False) -> Value:
    """The `p`-norm of the elements along `axis`, taken as one vector. `p` may be infinite."""
    if not p > 0:
        raise ValueError(f"norm needs a positive `p`, but got {p}.")

    def function(x: Value, axes: Axes) -> Value:
        if p in (1, inf):
            return (Value.sum if p == 1 else Value.max)(x.map("abs"), axes)
        return _root((x * x if p == 2 else x.map("abs") ** p).sum(axes), p)

    return _reduced("norm", function, floating(x), axis, keepdim, 0)


def count_nonzero(x: Value, axis: Ints | None = None, keepdim: bool = False) -> Value:
    """How many elements are not 0, as int64."""
    return sum(1 - logical_not(x), axis, keepdim)


def any(x: Value, axis: Ints | None = None, keepdim: bool = False) -> Value:
    """1 if any element is not 0."""
    return (count_nonzero(x, axis, keepdim) > 0).cast(UINT8)


def all(x: Value, axis: Ints | None = None, keepdim: bool = False) -> Value:
    """1 if no element is 0."""
    return logical_not(any(logical_not(x), axis, keepdim))
