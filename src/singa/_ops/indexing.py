"""Reading and writing by index, joining and padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Literal, TypeAlias

import numpy as np

from singa._core.dtypes import FLOATS, INT32, Array, DType
from singa._core.errors import DTypeError, ShapeError
from singa._ops.base import Call, Gradients, Op, Spec
from singa._ops.pointwise import maximum, owned, where
from singa._ops.value import Value, scalar
from singa._ops.views import Paste

Reduction: TypeAlias = Literal["replace", "add", "max", "min", "multiply"]
# The element-wise function, here and in NumPy, that joins an update to what is in its place
JOINS = {"add": "add", "max": "maximum", "min": "minimum", "multiply": "multiply"}


@dataclass(frozen=True, slots=True)
class CheckIndices(Op):
    """Raise unless the input holds whole numbers in `range(start, stop)`. It has no output.

    A graph runs its checks before it changes any tensor. `what` starts the message, as in
    "embedding needs indices"; `remedy` ends it.
    """

    start: int
    stop: int
    what: str
    remedy: str = ""

    def infer(self, indices: Value) -> tuple[()]:
        return ()

    def reference(self, indices: Array) -> tuple[()]:
        is_whole = indices.dtype.kind in "iu" and indices.size
        if (
            is_whole
            and indices.item(indices.argmin()) >= self.start
            and indices.item(indices.argmax()) < self.stop
        ):
            return ()  # the quickest way that NumPy has
        good = (indices >= self.start) & (indices < self.stop)
        if indices.dtype in FLOATS:
            good &= np.floor(indices) == indices
        if not good.all():
            position = int(np.argmin(good))
            raise ValueError(
                f"{self.what} that are whole numbers from {self.start} to {self.stop - 1}, but got "
                f"{indices.flat[position]} at position {position}. {self.remedy}".strip()
            )
        return ()


def _check_index_shape(name: str, x: Value, indices: Value, axis: int) -> None:
    if indices.dtype in FLOATS:
        raise DTypeError(f"{name} needs integer indices, but got {indices.dtype}.")
    others = [(*shape[:axis], *shape[axis + 1 :]) for shape in (x.shape, indices.shape)]
    if others[0] != others[1] or (x.shape[axis] == 0 and indices.size):
        raise ShapeError(
            f"{name} on axis {axis} cannot use indices of shape {indices.shape} in shape {x.shape}."
        )


@dataclass(frozen=True, slots=True)
class Gather(Op):
    """`take_along_axis`. Indices are clamped to the axis; check them first to refuse others."""

    axis: int

    def infer(self, x: Value, indices: Value) -> tuple[Spec]:
        _check_index_shape("gather", x, indices, self.axis)
        return (Spec(indices.shape, x.dtype),)

    def reference(self, x: Array, indices: Array) -> Array:
        return np.take_along_axis(x, _clamped(indices, x.shape[self.axis]), self.axis)

    @property
    def saves(self) -> tuple[bool, bool]:
        return True, False

    def gradient(self, call: Call, dy: Value) -> Gradients:
        x, indices = call.inputs
        return Scatter(self.axis, "add")(scalar(0, x.dtype, x.shape), indices, dy), None


@dataclass(frozen=True, slots=True)
class Scatter(Op):
    """`x` with `updates` joined to it, one after another, where `Gather` would read them."""

    axis: int
    reduction: Reduction

    def infer(self, x: Value, indices: Value, updates: Value) -> tuple[Spec]:
        _check_index_shape("scatter", x, indices, self.axis)
        if (updates.shape, updates.dtype) != (indices.shape, x.dtype):
            raise ShapeError(
                f"scatter needs {x.dtype} updates shaped like the indices, {indices.shape}, "
                f"but got {updates.dtype} of shape {updates.shape}."
            )
        return (Spec(x.shape, x.dtype),)

    def reference(self, x: Array, indices: Array, updates: Array) -> Array:
        result = np.array(x)
        places: list[Array] = list(np.indices(indices.shape, sparse=True))
        places[self.axis] = _clamped(indices, x.shape[self.axis])
        if self.reduction == "replace":
            result[tuple(places)] = updates
        else:
            getattr(np, JOINS[self.reduction]).at(result, tuple(places), updates)
        return result

    @property
    def saves(self) -> tuple[bool, bool]:
        return True, self.reduction not in ("replace", "add")

    def gradient(self, call: Call, dy: Value) -> Gradients:
        (x, indices, updates), (y,) = call.inputs, call.outputs

        def met(v: Value) -> Value:
            """For each update, the element of `v` in its place."""
            return Gather(self.axis)(v, indices)

        def total(first: Value, others: Value) -> Value:
            return Scatter(self.axis, "add")(first, indices, others)

        if self.reduction == "add":
            return dy, None, met(dy)
        if self.reduction == "replace":
            turns = arange(indices, self.axis)
            winners = self(scalar(-1, INT32, x.shape), indices, turns)
            return where(winners < 0, dy, 0), None, where(met(winners).equals(turns), met(dy), 0)
        x, updates = owned(x, dy), owned(updates, dy)
        if self.reduction == "multiply":
            zeros = total(x.equals(0).cast(INT32), updates.equals(0).cast(INT32))
            nonzero = self(where(x, x, 1), indices, where(updates, updates, 1))
            parts = y, zeros, nonzero, total(where(x, 0, x), where(updates, 0, updates))
            return dy * _cofactor(x, *parts), None, met(dy) * _cofactor(updates, *map(met, parts))
        stays, wins = x.equals(y), updates.equals(met(y))  # equal extremes share the gradient
        share = dy / maximum(total(stays.cast(INT32), wins.cast(INT32)), 1).cast(dy.dtype)
        return where(stays, share, 0), None, where(wins, met(share), 0)


def _cofactor(x: Value, product: Value, zeros: Value, nonzero: Value, zero_sum: Value) -> Value:
    """The product of the factors but `x`, given how many are 0 and the product of the rest.

    `zero_sum` adds up the factors that are 0. Of two, it gives the other a second derivative.
    """
    other_zeros = where(zeros.equals(1), 1, where(zeros.equals(2), zero_sum - x, 0))
    return where(x, product / where(x, x, 1), nonzero * other_zeros)


def _clamped(indices: Array, length: int) -> Array:
    return np.clip(indices.astype(np.intp), 0, length - 1)


def arange(like: Value, axis: int) -> Value:
    """Each element's int32 index along `axis`, in the shape of `like`."""
    counts = like.owner.constant(np.arange(like.shape[axis], dtype=INT32))
    return counts.strided(like.shape, (int(a == axis) for a in range(like.ndim)))


def around(x: Value, axis: int) -> Value:
    """`x` with three axes: those before `axis`, itself, and those after."""
    return x.reshape((prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :])))


def take(x: Value, indices: Value, axis: int) -> Value:
    """`numpy.take`, with indices clamped to the axis."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    spread = indices.reshape((indices.size, 1)).broadcast((prod(before), indices.size, prod(after)))
    return Gather(1)(around(x, axis), spread).reshape((*before, *indices.shape, *after))


def one_hot(indices: Value, depth: int, dtype: DType) -> Value:
    """A new last axis of length `depth`, which is 1 at each index and 0 elsewhere."""
    spread = indices.cast(INT32).reshape((*indices.shape, 1)).broadcast((*indices.shape, depth))
    return spread.equals(arange(spread, indices.ndim)).cast(dtype)


def concatenate(pieces: Sequence[Value], axis: int) -> Value:
    first = pieces[0]
    if len({(x.ndim, *x.shape[:axis], *x.shape[axis + 1 :]) for x in pieces}) > 1:
        shapes = ", ".join(str(x.shape) for x in pieces)
        raise ShapeError(f"Only axis {axis} may differ between joined tensors, but got {shapes}.")
    if len(dtypes := {str(x.dtype) for x in pieces}) > 1:
        raise DTypeError(f"Joined tensors need one dtype, but got {' and '.join(sorted(dtypes))}.")
    length = sum(x.shape[axis] for x in pieces)
    spec = Spec((*first.shape[:axis], length, *first.shape[axis + 1 :]), first.dtype, first.order)
    whole, regions, start = Paste.frame(spec), [], 0
    for x in pieces:
        regions.append(whole.along(axis, slice(start, start + x.shape[axis])))
        start += x.shape[axis]
    return Paste.of(spec, *regions)(*pieces)


def pad(
    x: Value,
    widths: Sequence[tuple[int, int]],
    number: float = 0,
    order: tuple[int, ...] | None = None,
) -> Value:
    """`x` with (before, after) copies of `number` around each axis; a negative width crops."""
    if any(min(pair) < 0 for pair in widths):
        axes = zip(x.shape, widths, strict=True)
        x = x[tuple(slice(max(-a, 0), max(n + min(b, 0), 0)) for n, (a, b) in axes)]
        widths = [(max(a, 0), max(b, 0)) for a, b in widths]
    order = x.order if order is None else order
    if not any(map(any, widths)):
        return x.arranged(order)
    shape = tuple(a + n + b for n, (a, b) in zip(x.shape, widths, strict=True))
    spec = Spec(shape, x.dtype, order)
    inner, borders = Paste.frame(spec), []
    for axis, (before, _) in enumerate(widths):
        end = before + x.shape[axis]
        borders += [inner.along(axis, slice(before)), inner.along(axis, slice(end, None))]
        inner = inner.along(axis, slice(before, end))
    borders = [border for border in borders if border.size]
    return Paste.of(spec, inner, *borders)(x, *(scalar(number, x.dtype, b.shape) for b in borders))
