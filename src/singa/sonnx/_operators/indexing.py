"""Operators that pick elements, or place them, by position."""

from math import prod
from typing import Literal

import numpy as np

from singa._core.dtypes import FLOATS, INT32, INT64, Array
from singa._functional import indexing, shapes
from singa._functional.arguments import along
from singa._ops import CheckIndices, Executor, Gather, Value, take, where
from singa._ops.indexing import Reduction, arange
from singa.sonnx._operators.table import Limit, axis_of, computed, operator, require
from singa.sonnx._types import BOOL

Join = Literal["none", "add", "mul", "max", "min", "mean"]
_JOINS: dict[Join, Reduction] = {"none": "replace", "add": "add", "mul": "multiply"}
_JOINS |= {"max": "max", "min": "min"}
_SUMS_OF_FLAGS = Limit(
    "sums of booleans", lambda use: use.result == BOOL and use.attributes.get("reduction") == "add"
)


def _checked(indices: Value, x: Value, axis: int) -> Value:
    return indexing.checked("An ONNX node", indices, x.shape, axis, wraps=True)


@operator("Gather")
def gather(x: Value, indices: Value, *, axis: int) -> Value:
    axis = axis_of(x, axis)
    return take(x, _checked(indices, x, axis), axis)


@operator("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int) -> Value:
    axis = axis_of(x, axis)
    return Gather(axis)(indexing.covered("it", x, axis, indices), _checked(indices, x, axis))


@operator("Scatter ScatterElements", _SUMS_OF_FLAGS)
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int, reduction: Join = "none"
) -> Value:
    if reduction != "mean":
        return indexing.scattered("An ONNX node", x, indices, updates, axis, _JOINS[reduction])
    require(indices.shape == updates.shape, f"an update for each index, but got {updates.shape}")
    wide = x.widened() if x.dtype in FLOATS or x.dtype.itemsize == 8 else x.cast(INT64)
    return indexing.scatter_reduce(wide, axis, indices, updates, "mean").cast(x.dtype)


def _rows(x: Value, indices: Value, batch: int) -> tuple[Value, Value]:
    """`x` as a matrix of the slices that the tuples in `indices` name, and the row of each."""
    indices, depth = indices.cast(INT64), batch + indices.shape[-1]
    require(batch < depth <= x.ndim, f"tuples that index shape {x.shape}, but got {indices.shape}")
    columns = [indices.along(indices.ndim - 1, slice(i, i + 1)) for i in range(depth - batch)]
    places = [arange(columns[0], axis).cast(INT64) for axis in range(batch)]
    places += (_checked(column, x, axis) for axis, column in enumerate(columns, batch))
    rows = indexing.flat_places(places, x.shape[:depth])
    return x.reshape((prod(x.shape[:depth]), prod(x.shape[depth:]))), rows.reshape((rows.size,))


@operator("GatherND")
def gather_slices(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    slices = take(*_rows(x, indices, batch_dims), 0)
    return slices.reshape(indices.shape[:-1] + x.shape[batch_dims + indices.shape[-1] :])


@operator("ScatterND", _SUMS_OF_FLAGS)
def scatter_slices(x: Value, indices: Value, updates: Value, *, reduction: Join = "none") -> Value:
    matrix, rows = _rows(x, indices, 0)
    updates = updates.reshape((rows.size, matrix.shape[1]))
    places = along(rows, 0, 2).broadcast(updates.shape)
    return scatter_elements(matrix, places, updates, axis=0, reduction=reduction).reshape(x.shape)


@operator("OneHot")
def one_hot(indices: Value, depth: int, values: Value, *, axis: int) -> Value:
    hot = computed("OneHot", indices, axis, depth, (0, 1))
    off, on = (values[i : i + 1].reshape(()) for i in range(2))
    return where(hot, on, off)


@operator("Trilu")
def triangle(x: Value, k: int = 0, *, upper: int) -> Value:
    return (shapes.triu if upper else shapes.tril)(x, k)


@operator("ReverseSequence")
def reverse_sequences(x: Value, lengths: Value, *, batch_axis: int, time_axis: int) -> Value:
    CheckIndices(0, x.shape[time_axis] + 1, "ReverseSequence needs lengths").outputs(lengths)
    steps, ends = arange(x, time_axis), along(lengths.cast(INT32), batch_axis, x.ndim)
    return Gather(time_axis)(x, where(steps < ends, ends - 1 - steps, steps))


@operator("NonZero")
def nonzero(x: Array, *, owner: Executor) -> Value:
    return owner.constant(np.argwhere(x).T.astype(INT64))


@operator("Compress")
def compress(x: Value, condition: Array, *, axis: int | None = None) -> Value:
    x, axis = (x.reshape((x.size,)), 0) if axis is None else (x, axis)
    return gather(x, x.owner.constant(np.flatnonzero(condition)), axis=axis)
