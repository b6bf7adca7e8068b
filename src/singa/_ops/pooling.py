"""Maxima and averages over sliding windows."""

from dataclasses import dataclass

import numpy as np

from singa._core.dtypes import FLOATS, INT32, Array, computed_as
from singa._core.errors import DTypeError
from singa._core.layout import CHANNELS_LAST
from singa._ops.base import Call, Composite, Gradients, Op, Spec
from singa._ops.value import Value
from singa._ops.windows import Fold, Window


def _pooled(window: Window, x: Value) -> Spec:
    if x.dtype not in FLOATS:
        raise DTypeError(f"Pooling needs floats, but got {x.dtype}. Convert with `as_type`.")
    return Spec((*x.shape[:2], *window.positions("Pooling", x.shape)), x.dtype, CHANNELS_LAST)


def _fold(window: Window, x: Value, dy: Value, *chosen: Value) -> Value:
    windows = dy.reshape((*dy.shape, 1, 1)).broadcast((*dy.shape, *window.size))
    return Fold(window, (x.shape[2], x.shape[3]))(windows, *chosen)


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
        for place, ((*_, value), (*_, real)) in enumerate(zip(values, inside, strict=True)):
            wins = real & ((chosen < 0) | (~(value <= best) & ~np.isnan(best)))
            best, chosen = np.where(wins, value, best), np.where(wins, place, chosen)
        return best, chosen

    @property
    def saves(self) -> tuple[bool, bool]:
        return False, True

    def gradient(self, call: Call, dy: Value, _chosen: None) -> Gradients:
        return (_fold(self.window, call.inputs[0], dy, call.outputs[1]),)


@dataclass(frozen=True, slots=True)
class SumPool(Composite):
    window: Window

    def expand(self, x: Value) -> tuple[Value]:
        shape = _pooled(self.window, x).shape
        return (self.window.over(x).sum((4, 5)).reshape(shape).arranged(CHANNELS_LAST),)

    def gradient(self, call: Call, dy: Value) -> Gradients:
        return (_fold(self.window, call.inputs[0], dy),)


def max_pool(x: Value, window: Window) -> Value:
    return MaxPool(window)(x)


def average_pool(x: Value, window: Window, *, count_padding: bool = False) -> Value:
    """Each window's mean. A window of padding alone gives 0."""
    total = SumPool(window)(x)
    if count_padding or not any(map(any, window.padding)):
        return total / (window.size[0] * window.size[1])
    inside = window.padded(np.ones((1, 1, *x.shape[2:]), x.dtype))
    counts = np.sum([swept for _, _, swept in window.taps(inside)], 0, dtype=np.float64)
    return total / x.owner.constant(np.maximum(counts, 1).astype(x.dtype))
