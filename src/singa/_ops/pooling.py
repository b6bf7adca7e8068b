"""Maxima and averages over sliding windows."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from singa._core.dtypes import FLOATS, INT32, INT64, Array, computed_as
from singa._core.errors import DTypeError
from singa._core.layout import channels_last, dense_strides
from singa._ops.base import Call, Composite, Gradients, Op, Spec
from singa._ops.indexing import arange, take
from singa._ops.value import Value
from singa._ops.windows import Fold, Padding, Window


def _pooled(window: Window, x: Value) -> Spec:
    if x.dtype not in FLOATS:
        raise DTypeError(f"Pooling needs floats, but got {x.dtype}. Convert with `as_type`.")
    shape = (*x.shape[:2], *window.positions("Pooling", x.shape))
    return Spec(shape, x.dtype, channels_last(x.ndim))


def _fold(window: Window, x: Value, dy: Value, *chosen: Value) -> Value:
    windows = window.at_each_tap(dy).broadcast((*dy.shape, *window.size))
    return Fold(window, x.shape[2:])(windows, *chosen)


@dataclass(frozen=True, slots=True)
class MaxPool(Op):
    """Each window's maximum, and its row-major place in the window.

    The first NaN wins, else the first maximum. Padding never does; a window of padding alone
    gives -inf and place -1.
    """

    window: Window

    def infer(self, x: Value) -> tuple[Spec, Spec]:
        spec = _pooled(self.window, x)
        return spec, spec._replace(dtype=INT32)

    def reference(self, x: Array) -> tuple[Array, Array]:
        values = self.window.taps(self.window.padded(x.astype(computed_as(x.dtype))))
        inside = self.window.taps(self.window.padded(np.ones((1, 1, *x.shape[2:]), bool)))
        best, chosen = np.array(-np.inf), np.array(-1)
        for place, (value, real) in enumerate(zip(values, inside, strict=True)):
            wins = real & ((chosen < 0) | (~(value <= best) & ~np.isnan(best)))
            best, chosen = np.where(wins, value, best), np.where(wins, place, chosen)
        return best, chosen

    @property
    def saves(self) -> tuple[bool, bool]:
        return False, True

    def gradient(self, call: Call, dy: Value, _chosen: None) -> Gradients:
        return (_fold(self.window, call.inputs[0], dy, call.outputs[1]),)


@dataclass(frozen=True, slots=True)
class MaxPoolIndices(Composite):
    """The int64 row-major place of each window's maximum in its own image and channel."""

    window: Window

    def expand(self, x: Value) -> tuple[Value]:
        _, chosen = MaxPool(self.window).outputs(x)
        steps = dense_strides(x.shape[2:])
        first = [self.window.pixels(axis, 1)[0] * step for axis, step in enumerate(steps)]
        places = take(
            x.owner.constant(reduce(np.add.outer, first).ravel().astype(INT64)), chosen, 0
        )
        for axis, (stride, step) in enumerate(zip(self.window.stride, steps, strict=True), 2):
            places = places + arange(chosen, axis).cast(INT64) * (stride * step)
        return (places,)

    def gradient(self, call: Call, dy: Value) -> Gradients:
        """Having one keeps it whole for an exporter, which cannot follow `chosen`."""
        return (None,)


@dataclass(frozen=True, slots=True)
class SumPool(Composite):
    window: Window

    def expand(self, x: Value) -> tuple[Value]:
        shape, _, order = _pooled(self.window, x)
        return (self.window.over(x).sum(self.window.tap_axes).reshape(shape).arranged(order),)

    def gradient(self, call: Call, dy: Value) -> Gradients:
        return (_fold(self.window, call.inputs[0], dy),)


def max_pool(x: Value, window: Window) -> Value:
    return MaxPool(window)(x)


def average_pool(x: Value, window: Window, *, counted: Padding = ()) -> Value:
    """Each window's mean over the image and the `counted` zeros around it, or 0 if it has none."""
    total, counts = SumPool(window)(x), []
    for axis, (before, after) in enumerate(counted or [(0, 0)] * window.axes):
        pixels = window.pixels(axis, total.shape[2 + axis])
        inside = (pixels >= -before) & (pixels < x.shape[2 + axis] + after)
        count = np.maximum(inside.sum(1), 1)
        counts.append(count[:1] if count.min() == count.max() else count)
    divisors: Array = reduce(np.multiply.outer, counts)
    if divisors.size == 1:
        return total / int(divisors.item())
    return total / x.owner.constant(divisors.astype(x.dtype))
