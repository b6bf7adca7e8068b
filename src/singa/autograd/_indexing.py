"""Functions that pick elements, or place them, by position."""

import builtins
from typing import Any, cast

import numpy as np

from singa import _ops
from singa._core.dtypes import FLOATS, INT32, INT64
from singa._core.errors import ShapeError
from singa._core.layout import dense_strides, resolve_axis
from singa._ops import CheckIndices, Value
from singa._ops.indexing import arange
from singa._runtime.block import device_of
from singa.autograd._arguments import (
    Data,
    Wholes,
    axes_of,
    choice,
    number,
    on_host,
    operand,
    whole,
    wholes,
)
from singa.autograd._define import operator, register
from singa.autograd._operator import Builtin
from singa.tensor import Tensor
from singa.tensor._dtypes import promote
from singa.tensor._transfer import default_dtype


@operator()
def slice(
    x: Value, starts: Wholes, ends: Wholes, axes: Wholes | None = None, steps: Wholes | None = None
) -> Value:
    """A copy of `start:end:step` on each of `axes`, by default the first ones."""
    first, last = wholes("slice", "starts", starts), wholes("slice", "ends", ends)
    chosen = axes_of("slice", range(len(first)) if axes is None else axes, x.shape)
    strides = (1,) * len(first) if steps is None else wholes("slice", "steps", steps)
    if not len(first) == len(last) == len(chosen) == len(strides) or 0 in strides:
        raise ShapeError(
            "slice needs a start, an end and a step other than 0 for each axis, but got "
            f"starts {first}, ends {last} and steps {strides} for axes {chosen}."
        )
    parts = dict(zip(chosen, map(builtins.slice, first, last, strides), strict=True))
    return x[tuple(parts.get(axis, builtins.slice(None)) for axis in range(x.ndim))].copy()


@operator()
def pad(x: Value, mode: str, pads: Wholes, constant: float = 0.0) -> Value:
    """`numpy.pad` in "constant", "reflect" or "edge" mode. A negative width crops.

    `pads` lists the width before each axis, and then the width after each.
    """
    mode = choice("pad", "mode", mode, ("constant", "reflect", "edge"))
    sizes = wholes("pad", "pads", pads)
    widths = list(zip(sizes[: x.ndim], sizes[x.ndim :], strict=False))
    crops = [(min(before, 0), min(after, 0)) for before, after in widths]
    if len(sizes) != 2 * x.ndim or any(n < -sum(c) for n, c in zip(x.shape, crops, strict=True)):
        raise ShapeError(
            f"pad needs {2 * x.ndim} widths for shape {x.shape}, all the starts and then all the "
            f"ends, that crop no more than there is, but got {sizes}."
        )
    if mode == "constant":
        return _ops.pad(x, widths, number("pad", "constant", constant))
    return pad_with_elements(x, widths, mode)


def pad_with_elements(x: Value, widths: list[tuple[int, int]], mode: str) -> Value:
    """`numpy.pad` in a mode that repeats elements, after cropping by the negative widths."""
    x = _ops.pad(x, [(min(before, 0), min(after, 0)) for before, after in widths])
    for axis, (before, after) in enumerate(widths):
        if before > 0 or after > 0:
            if not x.shape[axis]:
                raise ShapeError(f"pad in {mode} mode needs elements on axis {axis} of {x.shape}.")
            sides = max(before, 0), max(after, 0)
            places = np.pad(np.arange(x.shape[axis], dtype=INT32), sides, cast(Any, mode))
            x = _ops.take(x, x.owner.constant(places), axis)
    return x


@operator()
def gather(x: Value, axis: int, indices: Data) -> Value:
    """`numpy.take`. Negative indices count from the end, and one out of range raises."""
    axis = resolve_axis("gather", whole("gather", "axis", axis), x.shape)
    places, length = operand("gather", "indices", indices, x), x.shape[axis]
    if places.size and not length:
        raise ShapeError(f"gather needs elements on axis {axis}, but got shape {x.shape}.")
    remedy = f"Axis {axis} of shape {x.shape} has no such place."
    CheckIndices(-length, length, "gather needs indices", remedy).outputs(places.detached())
    return _ops.take(x, from_front(places.cast(INT64), length), axis)


@operator()
def embedding(x: Value, w: Value) -> Value:
    """The rows of `w` at the indices `x`."""
    if w.ndim != 2:
        raise ShapeError(f"embedding needs a matrix of rows to look up, but got shape {w.shape}.")
    x, rows = x.detached(), w.shape[0]
    remedy = f"The table has {rows} rows, which are numbered from 0."
    CheckIndices(0, rows, "embedding needs indices", remedy).outputs(x)
    return _ops.take(w, x.cast(INT32) if x.dtype in FLOATS else x, 0)


@operator()
def scatter_elements(x: Value, indices: Data, updates: Data, axis: int = 0) -> Value:
    """A copy of `x` in which each update, moved along `axis` to its index, replaces an element.

    Negative indices count from the end. Of several updates for one place, the last wins.
    """
    who = "scatter_elements"
    places, news = operand(who, "indices", indices, x), operand(who, "updates", updates, x)
    return scattered(who, x, places, news, whole(who, "axis", axis), add=False)


def scattered(who: str, x: Value, places: Value, news: Value, axis: int, *, add: bool) -> Value:
    """`scatter_elements`, which may `add` the updates instead."""
    axis = resolve_axis(who, axis, x.shape)
    others = [a for a in range(x.ndim) if a != axis]
    fits = places.ndim == x.ndim and all(places.shape[a] <= x.shape[a] for a in others)
    if not fits or places.shape != news.shape:
        raise ShapeError(
            f"{who} needs indices and updates of one shape, which fits inside {x.shape} except "
            f"on axis {axis}, but got {places.shape} and {news.shape}."
        )
    length, strides = x.shape[axis], dense_strides(x.shape)
    CheckIndices(-length, length, f"{who} needs indices").outputs(places)
    flat = from_front(places.cast(INT64), length) * strides[axis]
    for other in others:
        flat += arange(places, other).cast(INT64) * strides[other]
    vectors = (v.reshape((v.size,)) for v in (x, flat, news.cast(x.dtype)))
    return _ops.Scatter(0, "add" if add else "replace")(*vectors).reshape(x.shape)


@operator()
def where(x: Value, y: Value, condition: Data) -> Value:
    """`x` where `condition` is not zero, and `y` elsewhere. All three broadcast."""
    return _ops.where(operand("where", "condition", condition, x), *promote(x, y))


@operator("NonZero")
def nonzero(x: Value) -> Value:
    """The int32 positions of the elements that are not zero, as (rank, count).

    Python has to read `x` to know the shape.
    """
    device = device_of(x)
    return device.upload(np.array(np.nonzero(device.read(x)), INT32))


@register
class OneHot(Builtin):
    """`onehot` as an operator."""

    _who = "onehot"

    def __init__(self, axis: int, depth: int | Data, values: Data) -> None:
        depths, levels = (
            wholes("onehot", "depth", depth, least=1),
            on_host("onehot", "values", values),
        )
        if len(depths) != 1 or levels.size != 2:
            raise ShapeError(
                "onehot needs one depth and two values, (off, on), but got "
                f"{len(depths)} and {levels.size}."
            )
        self.axis, self.depth, self.values = (
            whole("onehot", "axis", axis),
            depths[0],
            levels.ravel(),
        )

    def compute(self, indices: Value) -> Value:
        axis = resolve_axis("onehot", self.axis, (*indices.shape, self.depth))
        places = from_front(indices.detached().cast(INT64), self.depth)
        places = _ops.minimum(_ops.maximum(places, -1), self.depth)  # so that int32 holds them
        hot = _ops.one_hot(places, self.depth, default_dtype(self.values.dtype))
        order = (*range(axis), indices.ndim, *range(axis, indices.ndim))
        off, on = self.values.tolist()
        return _ops.where(hot, on, off).transpose(order).arranged()


def onehot(axis: int, indices: Tensor, depth: int | Data, values: Data) -> Tensor:
    """A new axis of length `depth`, which holds `values[1]` at each index, else `values[0]`.

    As in ONNX, negative indices count from the end, and any out of range selects nothing.
    """
    return OneHot(axis, depth, values)._one(indices)


def from_front(indices: Value, length: int) -> Value:
    return _ops.where(indices < 0, indices + length, indices)
