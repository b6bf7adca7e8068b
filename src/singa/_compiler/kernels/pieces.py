"""A strided or a large window as a small one at stride 1, over several copies of the channels.

With a stride of 2, each copy has every other pixel and every other tap. A window of 7 at stride 1
is two of 4, the second over a copy that is shifted by 4.
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from singa._core.layout import Shape, ceil_div, channels_last, filters_last
from singa._ops import Conv, ConvInputGrad, ConvWeightGrad, Value, Window
from singa._ops.convolution import Convolution
from singa._ops.indexing import pad
from singa._ops.windows import Fold

LARGEST = 4  # side of the pieces that a large window is cut into


class Pieces(NamedTuple):
    """`small` moves over the `positions` of `copies`, whose taps become channels.

    Only the pixels that are `seen` by a window take part: zero taps would not keep out the others.
    """

    whole: Window
    small: Window
    copies: Window
    positions: Shape
    seen: Shape

    @staticmethod
    def suit(window: Window) -> bool:
        is_plain = window.axes == 2 and max(window.dilation) == 1
        is_large = LARGEST < max(window.size) <= 2 * LARGEST  # or the copies take too much memory
        return is_plain and (is_large or not window.has_unit_stride)

    @staticmethod
    def of(window: Window, image: Shape) -> Pieces:
        is_strided = not window.has_unit_stride
        counts = window.stride if is_strided else tuple(ceil_div(n, LARGEST) for n in window.size)
        small = Window(tuple(map(ceil_div, window.size, counts)))
        copies = Window(counts, window.stride, (), () if is_strided else small.size)
        results = window.positions("A convolution", (1, 1, *image))
        positions = tuple(n + side - 1 for n, side in zip(results, small.size, strict=True))
        ends = zip(window.padding, results, window.stride, window.size, image, strict=True)
        seen = tuple(
            min(max((count - 1) * stride + size - before, 0), n)
            for (before, _), count, stride, size, n in ends
        )
        axes = zip(window.padding, positions, window.stride, copies.span, seen, strict=True)
        padding = tuple(
            (before, (count - 1) * stride + span - before - n)
            for (before, _), count, stride, span, n in axes
        )
        copies = Window(counts, window.stride, padding, copies.dilation)
        return Pieces(window, small, copies, positions, seen)

    def apply(self, op: Convolution, x: Value, other: Value) -> Value:
        if isinstance(op, ConvInputGrad):
            return self._input_gradient(x, other, op.image)
        if isinstance(op, ConvWeightGrad):
            return self._weight_gradient(x, other)
        return Conv(self.small, 1)(self._images(x), self._weights(other))

    def _input_gradient(self, dy: Value, w: Value, image: Shape) -> Value:
        parts = ConvInputGrad(self.small, 1, self.positions)(dy, self._weights(w))
        parts = parts.reshape((dy.shape[0], *self.copies.size, w.shape[1], *self.positions))
        dx = Fold(self.copies, self.seen)(parts.transpose((0, 3, 4, 5, 1, 2)))
        rest = [(0, a - b) for a, b in zip(image, self.seen, strict=True)]
        return pad(dx, ((0, 0), (0, 0), *rest), order=channels_last(4))

    def _weight_gradient(self, x: Value, dy: Value) -> Value:
        parts = ConvWeightGrad(self.small, 1)(self._images(x), dy)
        parts = parts.reshape((dy.shape[1], *self.copies.size, x.shape[1], *self.small.size))
        by_axis = (4, 1, 5, 2) if self._interleaves else (1, 4, 2, 5)
        # Filters go last, so that the copy that joins the axes moves whole vectors.
        joined = parts.transpose((*by_axis, 3, 0)).reshape((*self._size, x.shape[1], dy.shape[1]))
        return joined.transpose((3, 2, 0, 1))[:, :, *map(slice, self.whole.size)]

    @property
    def _interleaves(self) -> bool:
        return not self.whole.has_unit_stride

    @property
    def _size(self) -> Shape:
        """Of the window, filled out to whole pieces."""
        return tuple(a * b for a, b in zip(self.small.size, self.copies.size, strict=True))

    def _images(self, x: Value) -> Value:
        pixels = self.copies.over(x[:, :, *map(slice, self.seen)]).transpose((0, 2, 3, 4, 5, 1))
        flat = pixels.arranged().reshape((x.shape[0], *self.positions, prod(pixels.shape[3:])))
        return flat.transpose((0, 3, 1, 2)).arranged(channels_last(4))

    def _weights(self, w: Value) -> Value:
        widths = [(0, a - b) for a, b in zip(self._size, self.whole.size, strict=True)]
        filled = pad(w, ((0, 0), (0, 0), *widths), order=filters_last(4))
        by_filter, by_channel, *by_tap = filled.strides
        gaps = self.whole.stride, self.copies.dilation
        by_small, by_copy = ([a * b for a, b in zip(by_tap, x, strict=True)] for x in gaps)
        shape = *self.small.size, *self.copies.size, w.shape[1], w.shape[0]
        taps = filled.strided(shape, (*by_small, *by_copy, by_channel, by_filter)).arranged()
        flat = taps.reshape((*self.small.size, prod(shape[2:5]), w.shape[0]))
        return flat.transpose((3, 2, 0, 1))
