"""Functions that rearrange, repeat, join or cut, whatever the elements are. Most give views."""

from collections.abc import Sequence
from itertools import chain
from math import prod
from typing import Any, Literal, cast

import numpy as np

from singa import _ops
from singa._core.dtypes import INT32
from singa._core.errors import ShapeError
from singa._core.layout import Shape, ceil_div
from singa._functional.arguments import (
    Ints,
    along,
    as_axes,
    as_axis,
    as_integers,
    as_shape,
    inferred,
    require,
)
from singa._functional.promotion import promote
from singa._ops import Copy, Value, take, where
from singa._ops.indexing import arange


def lengths_of(name: str, given: Sequence[Ints]) -> tuple[int, ...]:
    """Whole numbers that were given one by one, or as one sequence."""
    return as_integers(name, "lengths or axes", given[0] if len(given) == 1 else given)


def reshape(x: Value, *shape: Ints) -> Value:
    """A view if the strides allow it, else a copy. One length may be -1."""
    return x.reshape(inferred(lengths_of("reshape", shape), x.size))


def flatten(x: Value, start_axis: int = 0, end_axis: int = -1) -> Value:
    """`x` with the axes from `start_axis` to `end_axis`, inclusive, as one."""
    first, last = (as_axis("flatten", axis, x.shape) for axis in (start_axis, end_axis))
    require("flatten", first <= last, f"axes in order, but got {start_axis} and {end_axis}")
    return x.reshape((*x.shape[:first], prod(x.shape[first : last + 1]), *x.shape[last + 1 :]))


def unflatten(x: Value, axis: int, sizes: Sequence[int]) -> Value:
    """`x` with one axis as several. One of their `sizes` may be -1."""
    axis = as_axis("unflatten", axis, x.shape)
    return x.reshape((*x.shape[:axis], *inferred(sizes, x.shape[axis]), *x.shape[axis + 1 :]))


def squeeze(x: Value, axis: Ints | None = None) -> Value:
    """`x` without those of these axes that have length 1, by default all."""
    axes = range(x.ndim) if axis is None else as_axes("squeeze", axis, x.shape)
    return x.reshape([n for a, n in enumerate(x.shape) if n != 1 or a not in axes])


def unsqueeze(x: Value, axis: int) -> Value:
    """`x` with a new axis of length 1, which is `axis` of the result."""
    axis = as_axis("unsqueeze", axis, (*x.shape, 1))
    return x.reshape((*x.shape[:axis], 1, *x.shape[axis:]))


def permute(x: Value, *axes: Ints) -> Value:
    """`x` with its axes in the order given."""
    return x.transpose(as_axes("permute", lengths_of("permute", axes), x.shape))


def transpose(x: Value, axis0: int, axis1: int) -> Value:
    """`x` with two axes swapped."""
    return x.transpose(swapped(x.shape, axis0, axis1))


def swapped(shape: Shape, axis0: Any, axis1: Any) -> tuple[int, ...]:
    """The axes of `shape` in order, but for these two."""
    a, b = (as_axis("transpose", axis, shape) for axis in (axis0, axis1))
    return tuple({a: b, b: a}.get(axis, axis) for axis in range(len(shape)))


def movedim(x: Value, source: Ints, destination: Ints) -> Value:
    """`x` with the axes `source` moved to `destination`, and the others in their order."""
    old, new = (as_axes("movedim", axes, x.shape) for axes in (source, destination))
    require("movedim", len(old) == len(new), f"a destination for each of the axes {source}")
    moved, rest = dict(zip(new, old, strict=True)), (a for a in range(x.ndim) if a not in old)
    return x.transpose([moved[a] if a in moved else next(rest) for a in range(x.ndim)])


def expand(x: Value, *shape: Ints) -> Value:
    """A view that repeats axes of length 1, and adds new ones in front. -1 keeps a length."""
    lengths = lengths_of("expand", shape)
    present = (-1,) * (len(lengths) - x.ndim) + x.shape
    wanted = [old if n == -1 else n for n, old in zip(lengths, present, strict=False)]
    return x.broadcast(as_shape("expand", wanted))


def meshgrid(*vectors: Value, indexing: Literal["ij", "xy"] = "ij") -> list[Value]:
    """Each vector, spread over the grid that they span. "xy" swaps the first two axes."""
    shape = tuple(x.size for x in vectors)
    grids = [along(x, axis, len(shape)).broadcast(shape) for axis, x in enumerate(vectors)]
    return [transpose(x, 0, 1) for x in grids] if indexing == "xy" and len(shape) > 1 else grids


def narrow(x: Value, axis: int, start: int, length: int) -> Value:
    """A view of `length` places along `axis`, from `start` on."""
    n = x.shape[axis := as_axis("narrow", axis, x.shape)]
    first = start + n if start < 0 else start
    needs = f"a part of axis {axis} of shape {x.shape}, but got {length} from {start} on"
    require("narrow", 0 <= first <= first + length <= n, needs)
    return x.along(axis, slice(first, first + length))


def select(x: Value, axis: int, index: int) -> Value:
    """A view of one place along `axis`, without that axis."""
    return squeeze(narrow(x, axis, index, 1), axis)


def flip(x: Value, *axes: Ints) -> Value:
    """A copy with these axes reversed."""
    chosen = as_axes("flip", lengths_of("flip", axes), x.shape)
    return x[tuple(slice(None, None, -1 if a in chosen else 1) for a in range(x.ndim))].copy()


def roll(x: Value, shifts: Ints, axes: Ints | None = None) -> Value:
    """`x` moved along axes, with what leaves one end entering the other. No axes means flat."""
    if axes is None:
        return roll(x.reshape((x.size,)), shifts, 0).reshape(x.shape)
    moves, chosen = as_integers("roll", "shifts", shifts), as_integers("roll", "axes", axes)
    require("roll", len(moves) == len(chosen), f"a shift for each of the axes {chosen}")
    for shift, axis in zip(moves, chosen, strict=True):
        n = x.shape[axis := as_axis("roll", axis, x.shape)]
        leaving = shift % max(n, 1)
        x = _ops.concatenate(_ops.split(x, axis, (n - leaving, leaving))[::-1], axis)
    return x


# Joining and cutting


def cat(tensors: Sequence[Value], axis: int = 0) -> Value:
    """The tensors, joined along `axis`."""
    require("cat", tensors, "one tensor or more")
    return _ops.concatenate(promote(*tensors), as_axis("cat", axis, tensors[0].shape))


def stack(tensors: Sequence[Value], axis: int = 0) -> Value:
    """Tensors of one shape, joined along a new `axis`."""
    shapes = list(dict.fromkeys(x.shape for x in tensors))
    require("stack", len(shapes) == 1, f"tensors of one shape, but got {shapes}")
    return cat([unsqueeze(x, axis) for x in tensors], axis)


def split(x: Value, sizes: Ints, axis: int = 0) -> list[Value]:
    """Views of parts of `axis`: of these `sizes`, or all of one size but for a shorter last."""
    n = x.shape[axis := as_axis("split", axis, x.shape)]
    if isinstance(sizes, int):
        require("split", sizes > 0, f"a positive size, but got {sizes}")
        sizes = [min(sizes, n - start) for start in range(0, max(n, 1), sizes)]
    needs = f"sizes that add up to {n}, the length of axis {axis}, but got {sizes}"
    require("split", sum(sizes) == n and min(sizes, default=-1) >= 0, needs)
    return list(_ops.split(x, axis, sizes))


def chunk(x: Value, chunks: int, axis: int = 0) -> list[Value]:
    """`split` into at most `chunks` parts."""
    require("chunk", chunks > 0, f"a positive count, but got {chunks}")
    return split(x, ceil_div(x.shape[as_axis("chunk", axis, x.shape)], chunks) or 1, axis)


def unbind(x: Value, axis: int = 0) -> list[Value]:
    """A view of each place along `axis`, without that axis."""
    n = x.shape[as_axis("unbind", axis, x.shape)]
    return [squeeze(part, axis) for part in split(x, 1, axis)[:n]]


# Repeating


def tile(x: Value, *repeats: Ints) -> Value:
    """`x` repeated whole along each axis. Too few `repeats` are for the last axes."""
    counts = as_shape("tile", lengths_of("tile", repeats))
    lengths = (1,) * (len(counts) - x.ndim) + x.shape
    counts = (1,) * (x.ndim - len(counts)) + counts
    return spread(x, [(1, n) for n in lengths], list(zip(counts, lengths, strict=True)))


def spread(x: Value, before: Sequence[Shape], after: Sequence[Shape]) -> Value:
    """Cut each axis as `before` says, broadcast to `after`, and join the parts again."""
    repeated = x.reshape(tuple(chain(*before))).broadcast(tuple(chain(*after)))
    return Copy(x.dtype, None)(repeated).reshape([prod(parts) for parts in after])


def repeat_interleave(x: Value, repeats: Ints, axis: int | None = None) -> Value:
    """Each element along `axis` repeated, by one count or one for each. No axis means flat."""
    if axis is None:
        x, axis = x.reshape((x.size,)), 0
    axis = as_axis("repeat", axis, x.shape)
    counts, length = as_integers("repeat", "counts", repeats), x.shape[axis]
    if len(counts) not in (1, length) or min(counts, default=0) < 0:
        raise ShapeError(
            f"repeat needs one count of 0 or more, or one for each of the {length} elements "
            f"along axis {axis}, but got {counts}."
        )
    if len(counts) != 1:
        return take(x, x.owner.constant(np.repeat(np.arange(length, dtype=INT32), counts)), axis)
    before, after = (
        [(n, count) if a == axis else (n,) for a, n in enumerate(x.shape)] for count in (1, *counts)
    )
    return spread(x, before, after)


def pad(
    x: Value,
    pad: Sequence[int],
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    value: float = 0,
) -> Value:
    """`pad` has the widths before and after the last axis, then the one before it, and so on.

    A negative width crops.
    """
    widths = [(0, 0)] * (x.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2], strict=False))[
        ::-1
    ]
    needs = f"pairs of widths for shape {x.shape} that crop no more than there is, but got {pad}"
    require("pad", len(pad) % 2 == 0 and len(widths) == x.ndim, needs)
    left = [n + min(a, 0) + min(b, 0) for n, (a, b) in zip(x.shape, widths, strict=True)]
    require("pad", min(left, default=0) >= 0, needs)
    if mode == "constant":
        return _ops.pad(x, widths, value)
    if value:
        raise ValueError(f'pad takes a `value` only in "constant" mode, but got {mode!r}.')
    return pad_with_elements(x, widths, {"replicate": "edge", "circular": "wrap"}.get(mode, mode))


def pad_with_elements(x: Value, widths: Sequence[tuple[int, int]], mode: str) -> Value:
    """`numpy.pad` in a mode that repeats elements, after cropping by the negative widths."""
    x = _ops.pad(x, [(min(before, 0), min(after, 0)) for before, after in widths])
    for axis, (before, after) in enumerate(widths):
        if before > 0 or after > 0:
            require(f"pad in {mode} mode", x.shape[axis], f"elements on axis {axis} of {x.shape}")
            sides = max(before, 0), max(after, 0)
            places = np.pad(np.arange(x.shape[axis], dtype=INT32), sides, cast(Any, mode))
            x = take(x, x.owner.constant(places), axis)
    return x


# Matrices


def _above(name: str, x: Value, diagonal: int) -> Value:
    """How far each element of the last two axes lies above this diagonal."""
    require(name, x.ndim > 1, f"matrices, but got shape {x.shape}")
    plane = x.strided(x.shape[-2:], (0, 0))
    return arange(plane, 1) - arange(plane, 0) - min(max(diagonal, -x.shape[-2]), x.shape[-1])


def tril(x: Value, diagonal: int = 0) -> Value:
    """Matrices with zeros above a diagonal. The main one is 0, and those above it positive."""
    return where(_above("tril", x, diagonal) <= 0, x, 0)


def triu(x: Value, diagonal: int = 0) -> Value:
    """Matrices with zeros below a diagonal. The main one is 0, and those above it positive."""
    return where(_above("triu", x, diagonal) >= 0, x, 0)


def diagonal(x: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """A diagonal of the matrices on two axes, as a new last axis."""
    x = movedim(x, (axis1, axis2), (-2, -1))
    rows, columns = x.shape[-2:]
    count = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    first = offset if offset >= 0 else -offset * columns
    places = slice(first, first + count * (columns + 1), columns + 1)
    return flatten(x, -2).along(x.ndim - 2, places)


def diag(x: Value, diagonal: int = 0) -> Value:
    """A matrix with the vector `x` on a diagonal, or that diagonal of the matrix `x`."""
    require("diag", x.ndim in (1, 2), f"a vector or a matrix, but got shape {x.shape}")
    if x.ndim == 2:
        return _diagonal(x, diagonal)
    n = x.size + abs(diagonal)
    rows = pad(x, (max(diagonal, 0), max(-diagonal, 0))).broadcast((n, n))
    return where(_above("diag", rows, diagonal), 0, rows)


_diagonal = diagonal


# For (N, C, H, W, block's row, block's column), the order in which they lie among the channels.
CHANNELS_FASTEST, CHANNELS_SLOWEST = (0, 4, 5, 1, 2, 3), (0, 1, 4, 5, 2, 3)
_IN_IMAGE = (0, 1, 2, 4, 3, 5)


def pixel_shuffle(x: Value, upscale_factor: int) -> Value:
    """(N, C·r², H, W) as (N, C, H·r, W·r)."""
    return depth_to_space("pixel_shuffle", x, upscale_factor, CHANNELS_SLOWEST)


def pixel_unshuffle(x: Value, downscale_factor: int) -> Value:
    """(N, C, H·r, W·r) as (N, C·r², H, W)."""
    return space_to_depth("pixel_unshuffle", x, downscale_factor, CHANNELS_SLOWEST)


def depth_to_space(name: str, x: Value, b: int, order: Shape) -> Value:
    n, c, h, w = _divided(name, x, b, (0, 2, 0, 0))
    return _regrouped(x, (n, c, h, w, b, b), order, _IN_IMAGE).reshape((n, c, h * b, w * b))


def space_to_depth(name: str, x: Value, b: int, order: Shape) -> Value:
    n, c, h, w = _divided(name, x, b, (0, 0, 1, 1))
    return _regrouped(x, (n, c, h, w, b, b), _IN_IMAGE, order).reshape((n, c * b * b, h, w))


def _divided(name: str, x: Value, size: int, powers: Shape) -> list[int]:
    """Each length of `x`, over that power of the block's size."""
    multiples = tuple(size**power for power in powers)
    if size < 1 or x.ndim != 4 or any(n % m for n, m in zip(x.shape, multiples, strict=True)):
        raise ShapeError(
            f"{name} with blocksize {size} needs (N, C, H, W) to be multiples of {multiples}, "
            f"but got shape {x.shape}."
        )
    return [n // m for n, m in zip(x.shape, multiples, strict=True)]


def _regrouped(x: Value, lengths: Shape, old: Shape, new: Shape) -> Value:
    return x.reshape([lengths[a] for a in old]).transpose([old.index(a) for a in new])
