"""Layers that only move elements: joining, cutting and reshaping."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from singa._functional import shapes
from singa._functional.arguments import inferred, ranked
from singa._ops import Value, concatenate, split
from singa.converter._layers.table import MANY, Message, axis_of, kind, require

kind("Silence", bottoms=(1, MANY), tops=(0, 0))(lambda *_: ())
kind("Split", tops=(1, MANY))(lambda layer, x: [x] * len(layer.top))


def _axis(p: Message, old_name: str, x: Value) -> int:
    return axis_of(x, getattr(p, old_name) if p.HasField(old_name) else p.axis)


@kind("Concat", "concat_param", bottoms=(1, MANY))
def concat(layer: Message, *xs: Value) -> Value:
    require(len({x.ndim for x in xs}) == 1, "bottoms with one number of axes")
    return concatenate(xs, _axis(layer.concat_param, "concat_dim", xs[0]))


def _slice_faults(layer: Message) -> Iterator[str]:
    if len(layer.slice_param.slice_point) not in (0, len(layer.top) - 1):
        yield "there must be one `slice_point` fewer than tops, or none"


@kind("Slice", "slice_param", tops=(1, MANY), faults=_slice_faults)
def cut(layer: Message, x: Value) -> Sequence[Value]:
    p, count = layer.slice_param, len(layer.top)
    axis = _axis(p, "slice_dim", x)
    if not p.slice_point:
        require(x.shape[axis] % count == 0, f"axis {axis} to divide into {count} equal parts")
        return split(x, axis, [x.shape[axis] // count] * count)
    lengths = [end - start for start, end in pairwise([0, *p.slice_point, x.shape[axis]])]
    require(min(lengths) > 0, f"slice points that rise within axis {axis}")
    return split(x, axis, lengths)


@kind("Crop", "crop_param", bottoms=(2, 2))
def crop(layer: Message, x: Value, like: Value) -> Value:
    p = layer.crop_param
    first = axis_of(x, p.axis)
    require(x.ndim == like.ndim, "bottoms with one number of axes")
    starts = list(p.offset or [0]) * (x.ndim - first if len(p.offset) < 2 else 1)
    require(len(starts) == x.ndim - first, f"one offset, or one for each axis from {first} on")
    for axis, start in enumerate(starts, first):
        stop = start + like.shape[axis]
        require(stop <= x.shape[axis], f"a first bottom that reaches {stop} on axis {axis}")
        x = x.along(axis, slice(start, stop))
    return x


@kind("Flatten", "flatten_param")
def flatten(layer: Message, x: Value) -> Value:
    p = layer.flatten_param
    first, last = axis_of(x, p.axis), axis_of(x, p.end_axis)
    require(first <= last, "an `end_axis` at or after `axis`")
    return shapes.flatten(x, first, last)


@kind("Reshape", "reshape_param")
def reshape(layer: Message, x: Value) -> Value:
    p = layer.reshape_param
    start = p.axis if p.axis >= 0 else x.ndim + 1 + p.axis  # -1 is after the last axis
    stop = x.ndim if p.num_axes == -1 else start + p.num_axes
    require(0 <= start <= stop <= x.ndim, "an `axis` and `num_axes` within its bottom")
    require(0 not in p.shape.dim[x.ndim - start :], "an axis to copy for each `dim: 0`")
    middle = [n or x.shape[axis] for axis, n in enumerate(p.shape.dim, start)]
    return ranked(x.reshape(inferred((*x.shape[:start], *middle, *x.shape[stop:]), x.size)))


@kind("Tile", "tile_param")
def tile(layer: Message, x: Value) -> Value:
    p = layer.tile_param
    require(p.tiles > 0, "`tiles` to be 1 or more")
    axis = axis_of(x, p.axis)
    return shapes.tile(x, [p.tiles if a == axis else 1 for a in range(x.ndim)])
