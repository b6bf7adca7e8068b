"""Operators that make values, or rearrange them whatever their elements are."""

from math import ceil, isfinite
from typing import Literal

import numpy as np

from singa import _ops
from singa._core.dtypes import FLOAT32, FLOATS, INT64, Array, DType, computed_as
from singa._core.layout import broadcast_shapes, ceil_div
from singa._functional import shapes
from singa._functional.arguments import inferred
from singa._ops import Executor, Spec, Value, full, splitting
from singa.sonnx._host import HOST
from singa.sonnx._operators.table import Ints, axes_of, axis_of, computed, operator, require
from singa.sonnx._types import stored

Packing = Literal["DCR", "CRD"]


@operator("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return HOST.constant(np.array(x.shape[start:end], INT64))


@operator("Size")
def size_of(x: Value) -> Value:
    return HOST.constant(np.array(x.size, INT64))


@operator("Constant")
def constant(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Value:
    if value is not None:
        return HOST.constant(value)
    if value_int is not None or value_ints is not None:
        return HOST.constant(np.array(value_ints if value_int is None else value_int, INT64))
    return HOST.constant(np.array(value_floats if value_float is None else value_float, FLOAT32))


@operator("ConstantOfShape")
def constant_of_shape(shape: Ints, *, owner: Executor, value: Array | None = None) -> Value:
    require(min(shape, default=0) >= 0, f"lengths of 0 or more, but got {shape}")
    dtype, number = (FLOAT32, 0) if value is None else (stored(value.dtype), value.item())
    return full(owner, Spec(tuple(shape), dtype), number)


@operator("Range")
def count(start: Array, limit: Array, delta: Array, *, owner: Executor) -> Value:
    first, last, step = start.item(), limit.item(), delta.item()
    require(step, "a step other than 0")
    require(isfinite(last - first) and isfinite(step), "finite numbers")
    # `//` on floats takes the exact quotient, by which 0.9 is over three steps of 0.3.
    length = ceil((last - first) / step) if start.dtype in FLOATS else -((first - last) // step)
    steps = np.arange(max(length, 0), dtype=computed_as(start.dtype))
    return owner.constant((first + steps * step).astype(start.dtype))


@operator("EyeLike")
def eye_like(x: Value, *, k: int, result: DType, dtype: int = 0) -> Value:
    require(x.ndim == 2, f"a matrix, but got shape {x.shape}")
    return x.owner.constant(np.eye(x.shape[0], x.shape[1], k, stored(result)))


@operator("Reshape")
def reshape(x: Value, shape: Ints, *, allowzero: int = 0) -> Value:
    copied = range(0 if allowzero else x.ndim)
    lengths = [x.shape[a] if n == 0 and a in copied else n for a, n in enumerate(shape)]
    return x.reshape(inferred(lengths, x.size) if -1 in lengths else lengths)


@operator("Flatten")
def flatten(x: Value, *, axis: int) -> Value:
    return computed("Flatten", x, axis)


@operator("Squeeze")
def squeeze(x: Value, axes: Ints | None = None) -> Value:
    ones = {a for a, n in enumerate(x.shape) if n == 1}
    dropped = ones if axes is None else set(axes_of(x, axes))
    require(dropped <= ones, f"axes of length 1, but got {axes} of shape {x.shape}")
    return x.reshape([n for a, n in enumerate(x.shape) if a not in dropped])


@operator("Unsqueeze")
def unsqueeze(x: Value, axes: Ints) -> Value:
    rank, lengths = x.ndim + len(axes), iter(x.shape)
    added = {a % rank for a in axes if -rank <= a < rank}
    require(len(added) == len(axes), f"distinct axes of a result of rank {rank}, but got {axes}")
    return x.reshape([1 if a in added else next(lengths) for a in range(rank)])


@operator("Transpose")
def transpose(x: Value, *, perm: Ints | None = None) -> Value:
    return x.transpose(range(x.ndim)[::-1] if perm is None else perm)


@operator("Expand")
def expand(x: Value, shape: Ints) -> Value:
    require(min(shape, default=0) >= 0, f"lengths of 0 or more, but got {shape}")
    return x.broadcast(broadcast_shapes("it", (x.shape, tuple(shape))))


@operator("Tile")
def tile(x: Value, repeats: Ints) -> Value:
    require(len(repeats) == x.ndim, f"a count for each axis of {x.shape}, but got {repeats}")
    return shapes.tile(x, repeats)


@operator("Concat")
def concatenate(*xs: Value, axis: int) -> Value:
    return _ops.concatenate(xs, axis_of(xs[0], axis))


@operator("Split")
def split(
    x: Value, split: Ints | None = None, *, axis: int, outputs: int, num_outputs: int = 0
) -> list[Value]:
    length = x.shape[axis := axis_of(x, axis)]
    if split is None:
        part = ceil_div(length, num_outputs or outputs)
        split = [len(range(length)[i * part :][:part]) for i in range(num_outputs or outputs)]
    fits = len(split) == outputs and sum(split) == length and min(split) >= 0
    require(fits, f"{outputs} lengths that add up to {length}, but got {split}")
    return list(splitting.split(x, axis, split))


@operator("Slice")
def cut(
    x: Value, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Value:
    chosen = axes_of(x, range(len(starts)) if axes is None else axes)
    for axis, start, end, step in zip(chosen, starts, ends, steps or [1] * len(ends), strict=True):
        # Python, stepping back from before the first element, would select nothing.
        x = x.along(axis, slice(max(start, -x.shape[axis]), end, step))
    return x


@operator("Pad")
def pad(
    x: Value,
    pads: Ints,
    value: Array | None = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"],
) -> Value:
    chosen = axes_of(x, axes)
    require(len(pads) == 2 * len(chosen), f"two widths for each of {chosen}, but got {pads}")
    given = dict(zip(chosen, zip(pads, pads[len(chosen) :], strict=False), strict=True))
    widths = [given.get(axis, (0, 0)) for axis in range(x.ndim)]
    if mode == "constant":
        number = 0 if value is None else np.asarray(value).item()
        for part in max, min:  # a negative width may crop the other side's padding too
            x = _ops.pad(x, [(part(before, 0), part(after, 0)) for before, after in widths], number)
        return x
    return shapes.pad_with_elements(x, widths, mode)


@operator("CenterCropPad")
def crop_or_pad(x: Value, shape: Ints, *, axes: Ints | None = None) -> Value:
    gains = {axis: n - x.shape[axis] for axis, n in zip(axes_of(x, axes), shape, strict=True)}
    each = (gains.get(axis, 0) for axis in range(x.ndim))
    return _ops.pad(x, [(int(gain / 2), gain - int(gain / 2)) for gain in each])


@operator("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: Packing = "DCR") -> Value:
    return computed("DepthToSpace", x, blocksize, mode)


@operator("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: Packing = "DCR") -> Value:
    return computed("SpaceToDepth", x, blocksize, mode)
