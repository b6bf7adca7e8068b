"""Functions that pick elements, or place them, by position."""

import builtins

from singa import _ops
from singa._core.dtypes import INT32, INT64
from singa._core.errors import ShapeError
from singa._core.layout import resolve_axis
from singa._functional import indexing
from singa._functional.promotion import promote
from singa._functional.shapes import pad_with_elements
from singa._ops import Value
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


@operator()
def gather(x: Value, axis: int, indices: Data) -> Value:
    """`numpy.take`. Negative indices count from the end, and one out of range raises."""
    axis = resolve_axis("gather", whole("gather", "axis", axis), x.shape)
    places = operand("gather", "indices", indices, x)
    return _ops.take(x, indexing.checked("gather", places, x.shape, axis, wraps=True), axis)


@operator()
def embedding(x: Value, w: Value) -> Value:
    """The rows of `w` at the indices `x`."""
    return indexing.embedding(x, w)


@operator()
def scatter_elements(x: Value, indices: Data, updates: Data, axis: int = 0) -> Value:
    """A copy of `x` in which each update, moved along `axis` to its index, replaces an element.

    Negative indices count from the end. Of several updates for one place, the last wins.
    """
    who = "scatter_elements"
    places, news = operand(who, "indices", indices, x), operand(who, "updates", updates, x)
    return indexing.scattered(who, x, places, news, whole(who, "axis", axis), "replace")


@operator()
def where(x: Value, y: Value, condition: Data) -> Value:
    """`x` where `condition` is not zero, and `y` elsewhere. All three broadcast."""
    return _ops.where(operand("where", "condition", condition, x), *promote(x, y))


@operator("NonZero")
def nonzero(x: Value) -> Value:
    """The int32 positions of the elements that are not zero, as (rank, count).

    Python has to read `x` to know the shape.
    """
    return _ops.Copy(INT32, None)(indexing.nonzero(x).mT)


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
        places = indexing.from_front(indices.detached().cast(INT64), self.depth)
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
