"""Sums and extremes over axes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from singa._core.dtypes import FLOAT64, FLOATS, Array, DType, computed_as, extremes
from singa._core.errors import ShapeError
from singa._core.layout import resolve_axis
from singa._ops.base import Call, Gradients, Op, Spec
from singa._ops.pointwise import where
from singa._ops.value import Value


@dataclass(frozen=True, slots=True)
class Reduce(Op):
    """The "sum", "max" or "min" over `axes`, which stay with length 1."""

    kind: str
    axes: tuple[int, ...]

    def infer(self, x: Value) -> tuple[Spec]:
        if self.kind != "sum" and any(x.shape[axis] == 0 for axis in self.axes):
            raise ShapeError(f"{self.kind} needs at least one element, but got shape {x.shape}.")
        shape = tuple(1 if axis in self.axes else n for axis, n in enumerate(x.shape))
        return (Spec(shape, x.dtype, x.order),)

    def reference(self, x: Array) -> Array:
        result: Array
        if self.kind == "sum":
            result = x.sum(self.axes, FLOAT64 if x.dtype in FLOATS else x.dtype, keepdims=True)
        else:
            extreme = np.max if self.kind == "max" else np.min
            result = extreme(x.astype(computed_as(x.dtype), copy=False), self.axes, keepdims=True)
        return np.asarray(result)

    @property
    def saves(self) -> tuple[bool, bool]:
        return self.kind != "sum", self.kind != "sum"

    def gradient(self, call: Call, dy: Value) -> Gradients:
        (x,), (y,) = call.inputs, call.outputs
        if self.kind == "sum":
            return (dy.broadcast(x.shape),)
        winners = x.equals(y)  # equal extremes share the gradient
        return (where(winners, dy / winners.sum(self.axes), 0),)


def neutral(kind: str, dtype: DType) -> float:
    """The number that a reduction starts from."""
    lowest, highest = extremes(dtype)
    return {"sum": 0, "max": lowest, "min": highest}[kind]


def reduce(kind: str, x: Value, axes: Iterable[int] | None) -> Value:
    chosen = range(x.ndim) if axes is None else {resolve_axis(kind, a, x.shape) for a in axes}
    return Reduce(kind, tuple(sorted(chosen)))(x)
