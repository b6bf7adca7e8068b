"""Ops that only look at a buffer another way, and `Paste`, which puts such pieces together."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import compress
from math import prod

import numpy as np

from singa._core.dtypes import Array
from singa._core.errors import ShapeError
from singa._core.layout import (
    Shape,
    Strides,
    byte_strides,
    dense_strides,
    inverse,
    reshaped_strides,
)
from singa._ops.base import Buffer, Call, Gradients, Op, Spec, Values
from singa._ops.value import Value, scalar


class View(Op):
    """An op whose result shares its input's buffer. No executor ever sees one."""

    __slots__ = ()

    def view(self, x: Value) -> Value:
        raise NotImplementedError

    def run(self, inputs: Values) -> Values:
        return (self.view(*inputs),)


@dataclass(frozen=True, slots=True)
class Reshape(View):
    shape: Shape

    def view(self, x: Value) -> Value:
        fits = prod(self.shape) == x.size and min(self.shape, default=0) >= 0
        strides = reshaped_strides(x.shape, x.strides, self.shape) if fits else None
        if strides is None:
            raise ShapeError(
                f"reshape cannot turn shape {x.shape}, of {x.size} elements, into {self.shape}, "
                f"of {prod(self.shape)}."
            )
        return x.strided(self.shape, strides)

    def gradient(self, call: Call, dy: Value) -> Gradients:
        return (dy.reshape(call.inputs[0].shape),)


@dataclass(frozen=True, slots=True)
class Transpose(View):
    axes: tuple[int, ...]

    def view(self, x: Value) -> Value:
        if sorted(self.axes) != list(range(x.ndim)):
            raise ShapeError(
                f"transpose needs each axis of shape {x.shape} once, but got {self.axes}."
            )
        return x.strided((x.shape[a] for a in self.axes), (x.strides[a] for a in self.axes))

    def gradient(self, call: Call, dy: Value) -> Gradients:
        return (dy.transpose(inverse(self.axes)),)


@dataclass(frozen=True, slots=True)
class Broadcast(View):
    shape: Shape

    def view(self, x: Value) -> Value:
        added = len(self.shape) - x.ndim
        axes = list(zip(x.shape, x.strides, self.shape[max(added, 0) :], strict=False))
        if added < 0 or any(n not in (1, wanted) for n, _, wanted in axes):
            raise ShapeError(f"Shape {x.shape} cannot be broadcast to {self.shape}.")
        kept = [stride if n == wanted else 0 for n, stride, wanted in axes]
        return x.strided(self.shape, [0] * added + kept)

    def gradient(self, call: Call, dy: Value) -> Gradients:
        shape = call.inputs[0].shape
        added = dy.ndim - len(shape)
        axes = [a for a, n in enumerate(dy.shape) if a < added or shape[a - added] != n]
        return (dy.sum(axes).reshape(shape),)


@dataclass(frozen=True, slots=True)
class Slice(View):
    """The indices in `ranges`, one for each axis."""

    ranges: tuple[range, ...]

    def view(self, x: Value) -> Value:
        axes = list(zip(self.ranges, x.strides, strict=True))
        return x.strided(
            map(len, self.ranges),
            (r.step * stride if len(r) > 1 else stride for r, stride in axes),
            sum(r.start * stride for r, stride in axes if r),
        )

    def gradient(self, call: Call, dy: Value) -> Gradients:
        (x,) = call.inputs
        whole = Paste.frame(x.spec)
        return (Paste.of(x.spec, whole, self.view(whole))(scalar(0, x.dtype, x.shape), dy),)


@dataclass(frozen=True, slots=True)
class Paste(Op):
    """A new value made by writing each input, in turn, to its region: (strides, offset).

    The regions cover the result. The gradient holds if no input that needs one is overwritten.
    """

    spec: Spec
    regions: tuple[tuple[Strides, int], ...]

    @staticmethod
    def frame(spec: Spec) -> Value:
        """A stand-in for the result, whose views name regions."""
        return Value.dense(Buffer(None, 0), spec)

    @staticmethod
    def of(spec: Spec, *regions: Value) -> Paste:
        return Paste(spec, tuple((region.strides, region.offset) for region in regions))

    def places(self, whole: Value, pieces: Values) -> list[Value]:
        """The views of `whole`, which lies as `spec` says, that `pieces` go to."""
        return [
            whole.strided(piece.shape, strides, offset)
            for piece, (strides, offset) in zip(pieces, self.regions, strict=True)
        ]

    def infer(self, *pieces: Value) -> tuple[Spec]:
        return (self.spec,)

    def reference(self, *pieces: Array) -> Array:
        shape, dtype, order = self.spec
        flat = np.empty(prod(shape), dtype)
        for piece, (strides, offset) in zip(pieces, self.regions, strict=True):
            as_array(flat, Value(Buffer(None, 0), dtype, piece.shape, strides, offset))[...] = piece
        return as_array(flat, Value(Buffer(None, 0), dtype, shape, dense_strides(shape, order)))

    def gradient(self, call: Call, dy: Value) -> Gradients:
        wanted = list(compress(zip(self.regions, call.inputs, strict=True), call.wanted))
        pick = _Pick(
            Paste(self.spec, tuple(r for r, _ in wanted)), tuple(x.shape for _, x in wanted)
        )
        pieces = iter(pick.outputs(dy.arranged(self.spec.order)))
        return [next(pieces) if is_wanted else None for is_wanted in call.wanted]


@dataclass(frozen=True, slots=True)
class _Pick(Op):
    """Views of the regions of a `Paste`, which do not overlap. No executor ever sees it."""

    paste: Paste
    shapes: tuple[Shape, ...]

    def run(self, inputs: Values) -> Values:
        (whole,) = inputs
        return tuple(
            self.paste.places(whole, tuple(scalar(0, whole.dtype, s) for s in self.shapes))
        )

    def gradient(self, call: Call, *dys: Value | None) -> Gradients:
        spec = self.paste.spec
        regions = compress(self.paste.places(whole := Paste.frame(spec), call.outputs), dys)
        zeros = scalar(0, spec.dtype, spec.shape)
        return (Paste.of(spec, whole, *regions)(zeros, *filter(None, dys)),)


def as_array(memory: Array, view: Value) -> Array:
    """The NumPy view of `memory`, a flat array of any dtype, that `view` describes."""
    if 0 in view.shape:
        return np.empty(view.shape, view.dtype)
    width = view.dtype.itemsize
    strides = byte_strides(view.strides, width)
    return np.ndarray(view.shape, view.dtype, memory, view.offset * width, strides)
