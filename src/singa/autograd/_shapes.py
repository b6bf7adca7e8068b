"""Functions that rearrange, repeat, join or cut, whatever the elements are."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from singa import _ops
from singa._core.dtypes import FLOAT32, INT32
from singa._core.errors import ShapeError
from singa._core.layout import Shape, broadcast_shapes, resolve_axis
from singa._functional import shapes
from singa._functional.arguments import inferred
from singa._functional.promotion import promote
from singa._ops import Spec, Value
from singa._runtime.block import device_of
from singa.autograd._arguments import Wholes, axes_of, choice, number, unwrapped, whole, wholes
from singa.autograd._define import operator, register
from singa.autograd._operator import Builtin
from singa.tensor import Tensor


@operator()
def reshape(x: Value, shape: Wholes) -> Value:
    """In `shape`, 0 copies the length at that place and one -1 is inferred."""
    asked = wholes("reshape", "shape", shape)
    lengths = [x.shape[a] if n == 0 and a < x.ndim else n for a, n in enumerate(asked)]
    return x.reshape(inferred(lengths, x.size))


@operator()
def flatten(x: Value, axis: int = 1) -> Value:
    """A matrix whose rows are the axes before `axis`, and whose columns are the rest."""
    if whole("flatten", "axis", axis) != x.ndim:
        axis = resolve_axis("flatten", axis, x.shape)
    return x.reshape((prod(x.shape[:axis]), prod(x.shape[axis:])))


class _Permuting(Builtin):
    """Marks its result as `Tensor.transpose` does, for `is_transpose`."""

    shape: Wholes

    def _run(self, xs: Sequence[Tensor]) -> list[Tensor]:
        (y,) = super()._run(xs)
        axes = axes_of("transpose", self.shape, y.shape)
        y._permutation = xs[0].copy().transpose(axes)._permutation
        return [y]


@operator(base=_Permuting)
def transpose(x: Value, shape: Wholes) -> Value:
    """`x` with its axes in the order that `shape` lists them."""
    return x.transpose(axes_of("transpose", shape, x.shape))


@operator()
def squeeze(x: Value, axis: Wholes = []) -> Value:  # noqa: B006 (SINGA's default; never changed)
    """`x` without these axes of length 1, or without all of them if none is named."""
    ones = [a for a, n in enumerate(x.shape) if n == 1]
    dropped = axes_of("squeeze", axis, x.shape) or ones
    if not set(dropped) <= set(ones):
        raise ShapeError(f"squeeze needs axes of length 1, but got {axis} of shape {x.shape}.")
    return shapes.squeeze(x, dropped)


@operator()
def unsqueeze(x: Value, axis: Wholes = -1) -> Value:
    """`x` with axes of length 1 inserted in turn. Negative ones count from the result's end."""
    places, lengths = wholes("unsqueeze", "axis", axis), list(x.shape)
    rank = x.ndim + len(places)
    if min(places, default=0) < -rank:
        raise ShapeError(
            f"unsqueeze of shape {x.shape} needs axes from {-rank} up, but got {axis}."
        )
    for place in places:
        lengths.insert(place + rank if place < 0 else place, 1)
    return x.reshape(lengths)


@register
class Concat(Builtin):
    """`cat` as an operator."""

    _who = "cat"

    def __init__(self, axis: int = 0) -> None:
        self.axis = whole("cat", "axis", axis)

    def compute(self, *xs: Value) -> Value:
        return _ops.concatenate(promote(*xs), resolve_axis("cat", self.axis, xs[0].shape))


def cat(xs: Iterable[Tensor], axis: int = 0) -> Tensor:
    """The tensors joined along `axis`."""
    if isinstance(xs, Tensor):
        raise TypeError("cat needs a list of Tensors, but got one Tensor. Write `cat([a, b])`.")
    return Concat(axis)._one(*xs)


@register
class Split(Builtin):
    """`split` as an operator."""

    _who = "split"

    def __init__(self, axis: int, parts: Wholes | None, num_output: int | None = None) -> None:
        self.axis = whole("split", "axis", axis)
        self.parts = None if parts is None else wholes("split", "parts", parts, least=0)
        self.num_output = None if num_output is None else whole("split", "num_output", num_output)

    def compute(self, x: Value) -> list[Value]:
        axis, count = resolve_axis("split", self.axis, x.shape), self.num_output
        length = x.shape[axis]
        parts = self.parts or ((length // count,) * count if count and count <= length else ())
        if not parts or sum(parts) != length or count not in (None, len(parts)):
            raise ShapeError(
                f"split needs parts that add up to {length}, the length of axis {axis}, or a "
                f"num_output that divides it, but got parts {self.parts} and num_output {count}."
            )
        ends = zip(parts, accumulate(parts), strict=True)
        return [x.along(axis, slice(end - part, end)).copy() for part, end in ends]


def split(
    x: Tensor, axis: int, parts: Wholes | None, num_output: int | None = None
) -> tuple[Tensor, ...]:
    """Pieces of the lengths `parts` along `axis`, or `num_output` equal ones if that is None."""
    return tuple(Split(axis, parts, num_output)._run((x,)))


@operator()
def expand(x: Value, shape: Wholes) -> Value:
    """`x` broadcast together with `shape`, as if multiplied by ones of that shape."""
    lengths = wholes("expand", "shape", shape, least=0)
    return x.broadcast(broadcast_shapes("expand", (x.shape, lengths))).copy()


@operator()
def tile(x: Value, repeats: Wholes) -> Value:
    """`x` repeated whole along each axis, as by `numpy.tile`; too few `repeats` are the first."""
    counts = wholes("tile", "repeats", repeats, least=0)
    return shapes.tile(x, counts + (1,) * (x.ndim - len(counts)))


@operator("UpSample")
def upsample(x: Value, mode: str, scales: Sequence[float]) -> Value:
    """Each element repeated by a whole-valued factor for each axis. `mode` is "nearest"."""
    choice("upsample", "mode", mode, ("nearest",))
    factors = wholes("upsample", "scales", scales, least=1)
    if len(factors) != x.ndim:
        raise ShapeError(
            f"upsample needs a scale for each axis of shape {x.shape}, but got {factors}."
        )
    return shapes.spread(x, [(n, 1) for n in x.shape], list(zip(x.shape, factors, strict=True)))


@operator()
def depth_to_space(x: Value, blocksize: int, mode: str = "DCR") -> Value:
    """(N, C·b², H, W) to (N, C, H·b, W·b). In "DCR" the C axis varies fastest, in "CRD" slowest."""
    return shapes.depth_to_space("depth_to_space", x, *_blocks("depth_to_space", blocksize, mode))


@operator()
def space_to_depth(x: Value, blocksize: int, mode: str = "DCR") -> Value:
    """The inverse of `depth_to_space`."""
    return shapes.space_to_depth("space_to_depth", x, *_blocks("space_to_depth", blocksize, mode))


def _blocks(who: str, blocksize: int, mode: str) -> tuple[int, Shape]:
    orders = {"DCR": shapes.CHANNELS_FASTEST, "CRD": shapes.CHANNELS_SLOWEST}
    size = whole(who, "blocksize", blocksize, least=1)
    return size, orders[choice(who, "mode", mode, tuple(orders))]


class _Shape(Builtin):
    def backward(self, *dys: Any) -> Any:
        (dy,) = dys
        return list(unwrapped("Shape.backward", dy).shape)


@operator(base=_Shape)
def shape(x: Value) -> Value:
    """The shape of `x`, as an int32 vector."""
    return x.owner.constant(np.array(x.shape, INT32)).copy()


@operator()
def constant_of_shape(x: Value, value: float = 0) -> Value:
    """A float32 tensor of `value`s, whose shape is the contents of `x`. Python has to read them."""
    lengths = wholes("constant_of_shape", "x", device_of(x).read(x), least=0)
    return _ops.full(x.owner, Spec(lengths, FLOAT32), number("constant_of_shape", "value", value))
