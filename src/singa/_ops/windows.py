"""Sliding windows over (N, C, H, W) images, which convolution and pooling share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from singa._core.dtypes import INT32, Array, computed_as
from singa._core.errors import ShapeError
from singa._core.layout import CHANNELS_LAST
from singa._ops.base import Call, Gradients, Op, Spec, Values
from singa._ops.indexing import pad
from singa._ops.pointwise import where
from singa._ops.value import Value

Pair: TypeAlias = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Window:
    """How a window moves. Pairs are (height, width); `padding` is (before, after) for each."""

    size: Pair
    stride: Pair = (1, 1)
    padding: tuple[Pair, Pair] = ((0, 0), (0, 0))
    dilation: Pair = (1, 1)

    @property
    def span(self) -> Pair:
        """The pixels from a window's first to its last."""
        h, w = ((n - 1) * gap + 1 for n, gap in zip(self.size, self.dilation, strict=True))
        return h, w

    def positions(self, name: str, shape: tuple[int, ...]) -> Pair:
        """How many windows fit down and across an image; `name` is who asks, for the error."""
        if len(shape) != 4:
            raise ShapeError(f"{name} needs an (N, C, H, W) input, but got shape {shape}.")
        h, w = (
            (n + sum(pads) - span) // stride + 1
            for n, pads, span, stride in zip(
                shape[2:], self.padding, self.span, self.stride, strict=True
            )
        )
        if min(h, w) < 1:
            raise ShapeError(
                f"{name} needs images that hold its {self.span[0]} x {self.span[1]} window, but "
                f"got shape {shape} with padding {self.padding}. Use larger images or more padding."
            )
        return h, w

    def over(self, x: Value) -> Value:
        """The (N, C, H', W', kh, kw) windows over a zero-padded copy of `x`, with no gradient."""
        shape = (*x.shape[:2], *self.positions("A window", x.shape), *self.size)
        padded = pad(x.detached(), ((0, 0), (0, 0), *self.padding), order=CHANNELS_LAST)
        n, c, h, w = padded.strides
        (sh, sw), (dh, dw) = self.stride, self.dilation
        return padded.strided(shape, (n, c, h * sh, w * sw, h * dh, w * dw))

    def padded(self, x: Array, number: float = 0) -> Array:
        return _padded(x, self.padding, number)

    def taps(self, padded: Array) -> Iterator[tuple[int, int, Array]]:
        """For each place (i, j) in the window, the view of `padded` that it sweeps over."""
        (sh, sw), (dh, dw) = self.stride, self.dilation
        rows, columns = (n - span + 1 for n, span in zip(padded.shape[2:], self.span, strict=True))
        for i, j in np.ndindex(*self.size):
            yield i, j, padded[:, :, i * dh : i * dh + rows : sh, j * dw : j * dw + columns : sw]


@dataclass(frozen=True, slots=True)
class Fold(Op):
    """Add (N, C, H', W', kh, kw) windows back onto images of size `image`: `Window.over`, undone.

    Given a second input, (N, C, H', W'), each window adds only the place that this names.
    """

    window: Window
    image: Pair

    def infer(self, windows: Value, *chosen: Value) -> tuple[Spec]:
        return (Spec((*windows.shape[:2], *self.image), windows.dtype, CHANNELS_LAST),)

    @property
    def saves(self) -> tuple[bool, bool]:
        return True, False

    def reference(self, windows: Array, *chosen: Array) -> Array:
        zeros = np.zeros((*windows.shape[:2], *self.image), computed_as(windows.dtype))
        total = self.window.padded(zeros)
        for place, (i, j, swept) in enumerate(self.window.taps(total)):
            part = windows[..., i, j]
            swept += np.where(chosen[0] == place, part, 0) if chosen else part
        return _padded(total, [(-before, -after) for before, after in self.window.padding], 0)

    def gradient(self, call: Call, dy: Value) -> Gradients:
        windows, size = _Unfold(self.window)(dy), self.window.size
        if len(call.inputs) == 1:
            return (windows,)
        places = dy.owner.constant(np.arange(size[0] * size[1], dtype=INT32).reshape(size))
        chosen = call.inputs[1].reshape((*windows.shape[:4], 1, 1))
        return where(chosen.equals(places), windows, 0), None


@dataclass(frozen=True, slots=True)
class _Unfold(Op):
    """`Window.over`, with a gradient. No executor ever sees it."""

    window: Window

    def run(self, inputs: Values) -> Values:
        return (self.window.over(*inputs),)

    def gradient(self, call: Call, dy: Value) -> Gradients:
        shape = call.inputs[0].shape
        return (Fold(self.window, (shape[2], shape[3]))(dy),)


def _padded(x: Array, widths: Sequence[Pair], number: float) -> Array:
    """A negative width crops."""
    grown = [(max(before, 0), max(after, 0)) for before, after in widths]
    x = np.pad(x, ((0, 0), (0, 0), *grown), constant_values=number)
    rows, columns = (
        slice(max(-before, 0), n + min(after, 0))
        for n, (before, after) in zip(x.shape[2:], widths, strict=True)
    )
    return x[:, :, rows, columns]
