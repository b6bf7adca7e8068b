"""Operators that pick elements, or place them, by position."""

from math import prod
from typing import Literal

import numpy as np

from singa._core.dtypes import INT32, INT64, Array
from singa._core.layout import dense_strides
from singa._functional.indexing import from_front, scattered
from singa._ops import CheckIndices, Executor, Gather, Scatter, Value, take, where
from singa._ops.indexing import arange
from singa.sonnx._operators.table import along, axis_of, computed, operator, require

Reduction = Literal["none", "add"]


def checked(indices: Value, length: int) -> Value:
    """Indices into an axis of `length`, counted from the front."""
    remedy = f"The axis has length {length}."
    CheckIndices(-length, length, "An ONNX node needs indices", remedy).outputs(indices)
    return from_front(indices, length)


@operator("Gather")
def gather(x: Value, indices: Value, *, axis: int) -> Value:
    axis = axis_of(x, axis)
    return take(x, checked(indices, x.shape[axis]), axis)


@operator("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int) -> Value:
    axis = axis_of(x, axis)
    reached = x[tuple(slice(None if a == axis else n) for a, n in enumerate(indices.shape))]
    return Gather(axis)(reached, checked(indices, x.shape[axis]))


@operator("Scatter ScatterElements")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int, reduction: Reduction = "none"
) -> Value:
    return scattered(
        "ScatterElements", x, indices, updates, axis, "add" if reduction == "add" else "replace"
    )


def _rows(x: Value, indices: Value, batch: int) -> tuple[Value, Value]:
    """`x` as a matrix of the slices that the tuples in `indices` name, and the row of each."""
    indices, depth = indices.cast(INT64), batch + indices.shape[-1]
    require(batch < depth <= x.ndim, f"tuples that index shape {x.shape}, but got {indices.shape}")
    columns = [indices.along(indices.ndim - 1, slice(i, i + 1)) for i in range(depth - batch)]
    places = [arange(columns[0], axis).cast(INT64) for axis in range(batch)]
    places += map(checked, columns, x.shape[batch:])
    first, *others = map(Value.__mul__, places, dense_strides(x.shape[:depth]))
    matrix = x.reshape((prod(x.shape[:depth]), prod(x.shape[depth:])))
    return matrix, sum(others, first).reshape((first.size,))


@operator("GatherND")
def gather_slices(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    slices = take(*_rows(x, indices, batch_dims), 0)
    return slices.reshape(indices.shape[:-1] + x.shape[batch_dims + indices.shape[-1] :])


@operator("ScatterND")
def scatter_slices(
    x: Value, indices: Value, updates: Value, *, reduction: Reduction = "none"
) -> Value:
    matrix, rows = _rows(x, indices, 0)
    updates = updates.reshape((rows.size, matrix.shape[1]))
    places = along(rows, 0, 2).broadcast(updates.shape)
    scatter = Scatter(0, "add" if reduction == "add" else "replace")
    return scatter(matrix, places, updates).reshape(x.shape)


@operator("OneHot")
def one_hot(indices: Value, depth: int, values: Value, *, axis: int) -> Value:
    hot = computed("OneHot", indices, axis, depth, (0, 1))
    off, on = (values[i : i + 1].reshape(()) for i in range(2))
    return where(hot, on, off)


@operator("Trilu")
def triangle(x: Value, k: int = 0, *, upper: int) -> Value:
    require(x.ndim > 1, f"matrices, but got shape {x.shape}")
    diagonal = arange(x, x.ndim - 1) - arange(x, x.ndim - 2)
    k = min(max(k, -x.shape[-2]), x.shape[-1])
    return where(diagonal >= k if upper else diagonal <= k, x, 0)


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
