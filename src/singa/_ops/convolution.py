"""Convolution (a cross-correlation, as everywhere in this field) and its two gradients.

Each of the three is linear in both inputs, so its gradients are the other two.
"""

from dataclasses import dataclass
from math import prod

import numpy as np

from singa._core.dtypes import FLOATS, Array, computed_as
from singa._core.errors import DTypeError, ShapeError
from singa._core.layout import Shape, channels_last, filters_last
from singa._ops.base import Call, Gradients, Op, Spec
from singa._ops.value import Value
from singa._ops.windows import Fold, Window


@dataclass(frozen=True, slots=True)
class Convolution(Op):
    """The settings that the three share."""

    window: Window
    groups: int

    @property
    def saves(self) -> tuple[bool, bool]:
        return True, False

    def _check(self, x: Value, w: Value, channels: int) -> None:
        if x.dtype != w.dtype or x.dtype not in FLOATS:
            raise DTypeError(
                f"A convolution needs input and weights of one float dtype, but got {x.dtype} "
                f"and {w.dtype}. Convert with `as_type`."
            )
        if w.shape[2:] != self.window.size or w.shape[0] % self.groups or x.shape[1] != channels:
            raise ShapeError(
                f"A convolution in {self.groups} group(s) with weights of shape {w.shape} needs "
                f"{channels} channels on axis 1, but got shape {x.shape}."
            )

    def _split(self, x: Array, axis: int) -> Array:
        """`axis` as two, the group and the channel within it, and the spatial axes as one."""
        group = self.groups, x.shape[axis] // self.groups
        shape = (*x.shape[:axis], *group, *x.shape[axis + 1 : 2], prod(x.shape[2:]))
        return x.reshape(shape).astype(computed_as(x.dtype), copy=False)

    def _windows(self, x: Array) -> Array:
        """(N, groups, C / groups, positions, taps)"""
        return np.stack([self._split(v, 1) for v in self.window.taps(self.window.padded(x))], -1)


@dataclass(frozen=True, slots=True)
class Conv(Convolution):
    """Images (N, C, ...) and weights (K, C / groups, *size) give (N, K, *positions)."""

    def infer(self, x: Value, w: Value) -> tuple[Spec]:
        positions = self.window.positions("A convolution", x.shape)
        self._check(x, w, w.shape[1] * self.groups)
        return (Spec((x.shape[0], w.shape[0], *positions), x.dtype, channels_last(x.ndim)),)

    def reference(self, x: Array, w: Array) -> Array:
        y: Array = np.einsum("ngcpt,gkct->ngkp", self._windows(x), self._split(w, 0), optimize=True)
        return y.reshape(len(x), len(w), *self.window.positions("A convolution", x.shape))

    def gradient(self, call: Call, dy: Value) -> Gradients:
        x, w = call.inputs
        image = x.shape[2:]
        return (
            ConvInputGrad(self.window, self.groups, image)(dy, w) if call.wanted[0] else None,
            ConvWeightGrad(self.window, self.groups)(x, dy) if call.wanted[1] else None,
        )


@dataclass(frozen=True, slots=True)
class ConvInputGrad(Convolution):
    """From (dy, weights) to images of size `image`: also the transposed convolution."""

    image: Shape

    def infer(self, dy: Value, w: Value) -> tuple[Spec]:
        self._check(dy, w, w.shape[0])
        shape = (dy.shape[0], w.shape[1] * self.groups, *self.image)
        if dy.shape[2:] != self.window.positions("A transposed convolution", shape):
            raise ShapeError(f"A transposed convolution cannot turn {dy.shape} into {shape}.")
        return (Spec(shape, dy.dtype, channels_last(dy.ndim)),)

    def reference(self, dy: Array, w: Array) -> Array:
        parts = np.einsum("ngkp,gkct->ngcpt", self._split(dy, 1), self._split(w, 0), optimize=True)
        windows = parts.reshape(len(dy), w.shape[1] * self.groups, *dy.shape[2:], *w.shape[2:])
        return Fold(self.window, self.image).reference(windows)

    def gradient(self, call: Call, dx: Value) -> Gradients:
        dy, w = call.inputs
        return (
            Conv(self.window, self.groups)(dx, w) if call.wanted[0] else None,
            ConvWeightGrad(self.window, self.groups)(dx, dy) if call.wanted[1] else None,
        )


@dataclass(frozen=True, slots=True)
class ConvWeightGrad(Convolution):
    """From (images, dy) to the weights' gradient."""

    def infer(self, x: Value, dy: Value) -> tuple[Spec]:
        shape = (dy.shape[1], x.shape[1] // self.groups, *self.window.size)
        return (Spec(shape, x.dtype, filters_last(x.ndim)),)

    def reference(self, x: Array, dy: Array) -> Array:
        dw: Array = np.einsum(
            "ngcpt,ngkp->gkct", self._windows(x), self._split(dy, 1), optimize=True
        )
        return dw.reshape(dy.shape[1], dw.shape[2], *self.window.size)

    def gradient(self, call: Call, dw: Value) -> Gradients:
        x, dy = call.inputs
        image = x.shape[2:]
        return (
            ConvInputGrad(self.window, self.groups, image)(dy, dw) if call.wanted[0] else None,
            Conv(self.window, self.groups)(x, dw) if call.wanted[1] else None,
        )
