"""Sliding windows over (N, C, H, W) images and (N, C, D, H, W) volumes.

Convolution and pooling share them. "Image" stands for either, and a window has two axes or more.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from operator import mul
from typing import TypeAlias

import numpy as np

from singa._core.dtypes import INT32, Array, computed_as
from singa._core.errors import ShapeError
from singa._core.layout import Shape, channels_last
from singa._ops.base import Call, Gradients, Op, Spec, Values
from singa._ops.indexing import pad
from singa._ops.pointwise import where
from singa._ops.value import Value

Pair: TypeAlias = tuple[int, int]
Padding: TypeAlias = tuple[Pair, ...]  # (before, after) for each axis

LAYOUTS = {1: "(N, C, L)", 2: "(N, C, H, W)", 3: "(N, C, D, H, W)"}  # by the number of axes


@dataclass(frozen=True, slots=True)
class Window:
    """How a window moves along each axis: by default in steps of 1, with no padding or gaps."""

    size: Shape
    stride: Shape = ()
    padding: Padding = ()
    dilation: Shape = ()

    def __post_init__(self) -> None:
        for name, default in (("stride", 1), ("padding", (0, 0)), ("dilation", 1)):
            object.__setattr__(self, name, tuple(getattr(self, name)) or (default,) * self.axes)

    @property
    def axes(self) -> int:
        return len(self.size)

    @property
    def span(self) -> Shape:
        """The pixels from a window's first to its last."""
        return tuple((n - 1) * gap + 1 for n, gap in zip(self.size, self.dilation, strict=True))

    @property
    def has_unit_stride(self) -> bool:
        return max(self.stride) == 1

    def positions(self, name: str, shape: Shape) -> Shape:
        """How many windows fit along each axis of an image; `name` is who asks, for the error."""
        if len(shape) != self.axes + 2:
            layout = LAYOUTS.get(self.axes, "(N, C, ...)")
            raise ShapeError(f"{name} needs an {layout} input, but got shape {shape}.")
        axes = zip(shape[2:], self.padding, self.span, self.stride, strict=True)
        counts = tuple((n + sum(pads) - span) // stride + 1 for n, pads, span, stride in axes)
        if min(counts) < 1:
            raise ShapeError(
                f"{name} needs images that hold its {' x '.join(map(str, self.span))} window, but "
                f"got shape {shape} with padding {self.padding}. Use larger images or more padding."
            )
        return counts

    def pixels(self, axis: int, count: int) -> Array:
        """Where each tap of the first `count` windows lies along `axis`: (count, size)."""
        starts = np.arange(count) * self.stride[axis] - self.padding[axis][0]
        return np.add.outer(starts, np.arange(self.size[axis]) * self.dilation[axis])

    def over(self, x: Value, *, as_planes: bool = False) -> Value:
        """The (N, C, *positions, *size) windows over a zero-padded copy of `x`. No gradient."""
        shape = (*x.shape[:2], *self.positions("A window", x.shape), *self.size)
        order = tuple(range(x.ndim)) if as_planes else channels_last(x.ndim)
        padded = pad(x.detached(), ((0, 0), (0, 0), *self.padding), order=order)
        n, c, *steps = padded.strides
        moves, gaps = map(mul, steps, self.stride), map(mul, steps, self.dilation)
        return padded.strided(shape, (n, c, *moves, *gaps))

    def padded(self, x: Array, number: float = 0) -> Array:
        return _padded(x, self.padding, number)

    def taps(self, padded: Array) -> Iterator[Array]:
        """For each place in the window, row-major, the view of `padded` that it sweeps over."""
        axes = list(zip(padded.shape[2:], self.span, self.stride, self.dilation, strict=True))
        for tap in np.ndindex(*self.size):
            swept = (
                slice(i * gap, i * gap + n - span + 1, stride)
                for i, (n, span, stride, gap) in zip(tap, axes, strict=True)
            )
            yield padded[:, :, *swept]

    def at_each_tap(self, y: Value) -> Value:
        """(N, C, *positions), shaped to broadcast over the windows."""
        return y.reshape((*y.shape, *[1] * self.axes))

    @property
    def tap_axes(self) -> range:
        """Those of (N, C, *positions, *size) that run over one window."""
        return range(2 + self.axes, 2 + 2 * self.axes)


@dataclass(frozen=True, slots=True)
class Fold(Op):
    """Add (N, C, *positions, *size) windows back onto images of size `image`: `Unfold`, undone.

    Given a second input, (N, C, *positions), each window adds only the place that this names.
    """

    window: Window
    image: Shape

    def infer(self, windows: Value, *chosen: Value) -> tuple[Spec]:
        shape = (*windows.shape[:2], *self.image)
        return (Spec(shape, windows.dtype, channels_last(len(shape))),)

    @property
    def saves(self) -> tuple[bool, bool]:
        return True, False

    def reference(self, windows: Array, *chosen: Array) -> Array:
        zeros = np.zeros((*windows.shape[:2], *self.image), computed_as(windows.dtype))
        total = self.window.padded(zeros)
        taps = zip(np.ndindex(*self.window.size), self.window.taps(total), strict=True)
        for place, (tap, swept) in enumerate(taps):
            part = windows[(slice(None),) * total.ndim + tap]
            swept += np.where(chosen[0] == place, part, 0) if chosen else part
        return _padded(total, [(-before, -after) for before, after in self.window.padding], 0)

    def gradient(self, call: Call, dy: Value) -> Gradients:
        windows, size = Unfold(self.window)(dy), self.window.size
        if len(call.inputs) == 1:
            return (windows,)
        places = dy.owner.constant(np.arange(prod(size), dtype=INT32).reshape(size))
        return where(self.window.at_each_tap(call.inputs[1]).equals(places), windows, 0), None


@dataclass(frozen=True, slots=True)
class Unfold(Op):
    """`Window.over`, with a gradient. No executor ever sees it."""

    window: Window

    def run(self, inputs: Values) -> Values:
        return (self.window.over(*inputs),)

    def gradient(self, call: Call, dy: Value) -> Gradients:
        return (Fold(self.window, call.inputs[0].shape[2:])(dy),)


def _padded(x: Array, widths: Sequence[Pair], number: float) -> Array:
    """A negative width crops."""
    grown = [(max(before, 0), max(after, 0)) for before, after in widths]
    x = np.pad(x, ((0, 0), (0, 0), *grown), constant_values=number)
    kept = (
        slice(max(-before, 0), n + min(after, 0))
        for n, (before, after) in zip(x.shape[2:], widths, strict=True)
    )
    return x[:, :, *kept]
