"""Picking elements, or placing them, by position. An index that is out of range raises."""

from collections.abc import Sequence
from functools import reduce
from math import inf
from operator import add
from typing import Literal

import numpy as np

from singa import _ops
from singa._core.dtypes import FLOATS, INT32, INT64, Array, extremes
from singa._core.layout import Shape, dense_strides
from singa._functional.arguments import along, as_axis, require
from singa._functional.arithmetic import FUNCTIONS
from singa._functional.elementwise import logical_not
from singa._ops import CheckIndices, Gather, Scatter, Value, scalar, take, where
from singa._ops.indexing import Reduction, arange
from singa._runtime.block import device_of

Reduce = Literal["sum", "prod", "mean", "amax", "amin"]
_REDUCTIONS: dict[str, tuple[Reduction, float]] = {  # each with the number that changes nothing
    "sum": ("add", 0),
    "mean": ("add", 0),
    "prod": ("multiply", 1),
    "amax": ("max", -inf),
    "amin": ("min", inf),
}


def from_front(indices: Value, length: int) -> Value:
    return where(indices < 0, indices + length, indices)


def checked(name: str, indices: Value, shape: Shape, axis: int, *, wraps: bool = False) -> Value:
    """`indices` into this axis, as int64. If it `wraps`, negative ones count from the end."""
    indices, length = indices.detached(), shape[axis]
    require(name, length or not indices.size, f"elements on axis {axis}, but got shape {shape}")
    remedy = f"Axis {axis} of shape {shape} has no such place."
    CheckIndices(-length if wraps else 0, length, f"{name} needs indices", remedy).outputs(indices)
    return from_front(indices.cast(INT64), length) if wraps else indices.cast(INT64)


def covered(name: str, x: Value, axis: int, index: Value) -> Value:
    """The part of `x` that is as long as `index` on every other axis."""
    lengths = [x.shape[axis] if a == axis else n for a, n in enumerate(index.shape)]
    fits = index.ndim == x.ndim and all(n <= m for n, m in zip(lengths, x.shape, strict=True))
    needs = f"indices that fit inside shape {x.shape} except on axis {axis}, but got {index.shape}"
    require(name, fits, needs)
    return _corner(x, lengths)


def _corner(x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else x[tuple(map(slice, shape))]


def gather(x: Value, axis: int, index: Value) -> Value:
    """For each element of `index`, the one of `x` in its place but moved along `axis` to it."""
    axis = as_axis("gather", axis, x.shape)
    part = covered("gather", x, axis, index)
    return Gather(axis)(part, checked("gather", index, x.shape, axis))


def take_along_axis(x: Value, index: Value, axis: int) -> Value:
    """`gather`, with `x` and `index` broadcast together on the other axes."""
    name, axis = "take_along_axis", as_axis("take_along_axis", axis, x.shape)
    require(name, index.ndim == x.ndim, f"indices of rank {x.ndim}, but got shape {index.shape}")
    places = checked(name, index, x.shape, axis, wraps=True)
    shape = [m if n == 1 else n for n, m in zip(x.shape, index.shape, strict=True)]
    x, places = (
        v.broadcast((*shape[:axis], v.shape[axis], *shape[axis + 1 :])) for v in (x, places)
    )
    return Gather(axis)(x, places)


def index_select(x: Value, axis: int, index: Value) -> Value:
    """The slices of `x` at a vector of places along `axis`."""
    require("index_select", index.ndim == 1, f"a vector of indices, but got shape {index.shape}")
    axis = as_axis("index_select", axis, x.shape)
    return take(x, checked("index_select", index, x.shape, axis), axis)


def embedding(x: Value, weight: Value, padding_idx: int | None = None) -> Value:
    """The rows of `weight` at the indices `x`. The row `padding_idx` gets no gradient."""
    needs = f"a matrix of rows to look up, but got shape {weight.shape}"
    require("embedding", weight.ndim == 2, needs)
    x, rows = x.detached(), weight.shape[0]
    remedy = f"The table has {rows} rows, which are numbered from 0."
    CheckIndices(0, rows, "embedding needs indices", remedy).outputs(x)
    x = x.cast(INT32) if x.dtype in FLOATS else x
    y = take(weight, x, 0)
    if padding_idx is None:
        return y
    require("embedding", -rows <= padding_idx < rows, f"a padding_idx below {rows}")
    return where(x.cast(INT64).equals(padding_idx % rows).reshape((*x.shape, 1)), y.detached(), y)


def one_hot(x: Value, num_classes: int = -1) -> Value:
    """A new last axis of int64, which is 1 at each index. By default Python reads the greatest."""
    if num_classes < 0:
        num_classes = int(_deciding(x.detached().max()).item()) + 1
    CheckIndices(0, num_classes, "one_hot needs indices").outputs(x.detached())
    return _ops.one_hot(x.detached(), num_classes, INT64)


# Placing


def scattered(
    name: str, x: Value, index: Value, source: Value, axis: int, reduction: Reduction
) -> Value:
    """`Scatter` with indices that may be negative, and shorter than `x` on the other axes."""
    axis = as_axis(name, axis, x.shape)
    is_whole = covered(name, x.detached(), axis, index).shape == x.shape
    needs = f"indices and updates of one shape, but got {index.shape} and {source.shape}"
    require(name, index.shape == source.shape, needs)
    places, source = checked(name, index, x.shape, axis, wraps=True), source.cast(x.dtype)
    if is_whole:
        return Scatter(axis, reduction)(x, places, source)
    along_axes = (places if a == axis else arange(places, a) for a in range(x.ndim))
    return placed(x, flat_places(list(along_axes), x.shape), source, reduction)


def flat_places(indices: Sequence[Value], shape: Shape) -> Value:
    """Where these indices, one value for each axis, lie in `shape` when it is counted row-major."""
    terms = (x.cast(INT64) * n for x, n in zip(indices, dense_strides(shape), strict=True))
    places: Value = reduce(add, terms)
    return places


def placed(x: Value, places: Value, source: Value, reduction: Reduction) -> Value:
    """`x` with each element of `source` joined to that at its row-major place."""
    vectors = (v.reshape((v.size,)) for v in (x, places, source.cast(x.dtype)))
    return Scatter(0, reduction)(*vectors).reshape(x.shape)


def _source(name: str, x: Value, index: Value, source: Value | float) -> Value:
    if not isinstance(source, Value):
        return scalar(source, x.dtype, index.shape)
    fits = source.ndim == index.ndim and all(map(int.__le__, index.shape, source.shape))
    require(name, fits, f"a source as large as the indices, {index.shape}, but got {source.shape}")
    return _corner(source, index.shape)


def scatter(x: Value, axis: int, index: Value, source: Value | float) -> Value:
    """`x` with `source` where `gather` would read. Of several for one place, the last wins.

    Here, and in `scatter_add` and `scatter_reduce`, a negative index counts from the end.
    """
    return scattered("scatter", x, index, _source("scatter", x, index, source), axis, "replace")


def scatter_add(x: Value, axis: int, index: Value, source: Value) -> Value:
    """`x` with `source` added where `gather` would read."""
    name = "scatter_add"
    return scattered(name, x, index, _source(name, x, index, source), axis, "add")


def scatter_reduce(
    x: Value, axis: int, index: Value, source: Value, reduce: Reduce, *, include_self: bool = True
) -> Value:
    """`scatter`, reducing all that meets in one place. That includes `x` if `include_self`."""
    name, (reduction, neutral) = "scatter_reduce", _REDUCTIONS[reduce]
    source, ones = _source(name, x, index, source), scalar(1, INT32, index.shape)
    counts = scattered(name, scalar(0, INT32, x.shape), index, ones, axis, "add")
    if not include_self:
        lowest, highest = extremes(x.dtype)
        x = where(counts, min(max(neutral, lowest), highest), x)
    y = scattered(name, x, index, source, axis, reduction)
    if reduce != "mean":
        return y
    divisors = _ops.maximum(counts + int(include_self), 1).cast(y.dtype)
    return y / divisors if y.dtype in FLOATS else FUNCTIONS["floor_div"](y, divisors)


def _by_slices(
    name: str, x: Value, axis: int, index: Value, source: Value, reduction: Reduction
) -> Value:
    axis = as_axis(name, axis, x.shape)
    shape = (*x.shape[:axis], index.size, *x.shape[axis + 1 :])
    needs = f"a vector of indices and a source of shape {shape}, but got {index.shape} and"
    require(name, index.ndim == 1 and source.shape == shape, f"{needs} {source.shape}")
    places = along(checked(name, index, x.shape, axis), axis, x.ndim).broadcast(shape)
    return Scatter(axis, reduction)(x, places, source.cast(x.dtype))


def index_add(x: Value, axis: int, index: Value, source: Value, *, alpha: float = 1) -> Value:
    """`x` with `alpha` times each slice of `source` added at its place along `axis`."""
    return _by_slices("index_add", x, axis, index, source if alpha == 1 else source * alpha, "add")


def index_copy(x: Value, axis: int, index: Value, source: Value) -> Value:
    """`x` with each slice of `source` at its place along `axis`."""
    return _by_slices("index_copy", x, axis, index, source, "replace")


# Python reads these operands, since they decide a shape.


def _deciding(x: Value) -> Array:
    if x.detached().tracer:  # only an exporter's, which writes one graph for all inputs, stays on
        raise NotImplementedError(
            "the shape of its result depends on the data. Choose with `where` and not by a mask, "
            "and give `one_hot` its `num_classes`"
        )
    return device_of(x).read(x)


def nonzero(x: Value) -> Value:
    """The int64 positions of the elements that are not 0, as (count, rank)."""
    return device_of(x).upload(np.argwhere(_deciding(x)).astype(INT64))


def masked_select(x: Value, mask: Value) -> Value:
    """The elements of `x` where `mask` is not 0, as a vector. The two broadcast."""
    flags = logical_not(logical_not(mask)) + scalar(0, np.dtype(np.uint8), x.shape)
    places = nonzero(flags.reshape((flags.size,)))
    return take(x.broadcast(flags.shape).reshape((flags.size,)), places.reshape((places.size,)), 0)
