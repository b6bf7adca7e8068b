"""Depthwise convolution and its gradients, as grid kernels whose columns are channels.

With one channel a group there is no product to speak of, so the time goes into loads. A few
neighbouring pixels are computed together, and share the loads where their windows overlap.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import lcm, prod
from typing import NamedTuple

import numpy as np

from singa._backends.cpu.builder import CpuBuilder
from singa._backends.cpu.kernels.loop import SUMMED_ROWS
from singa._backends.cpu.kernels.tasks import add_combine, add_grid, even_share
from singa._compiler.graph import Node
from singa._compiler.ir import Reg
from singa._compiler.kernels.lanes import Lanes
from singa._compiler.plan import Plan
from singa._core.layout import ceil_div
from singa._ops import ConvInputGrad, ConvWeightGrad, Spec, Window
from singa._ops.convolution import Convolution

PIXELS = 4  # that are computed together
WIDEST, LONGEST_STRIDE = 32, 4  # of a window, whose lines are unrolled


def serves(op: Convolution) -> bool:
    return op.groups > 1 and op.window.size[1] <= WIDEST and op.window.stride[1] <= LONGEST_STRIDE


class _Images(NamedTuple):
    """Channels-last with no gaps. Beyond the ends of a line are `zeros`."""

    start: Reg
    size: list[Reg]
    channels: Reg
    zeros: Reg

    def line(self, image: Reg, line: Reg) -> Reg:
        return self.start + (image * self.size[0] + line) * self.size[1] * self.channels

    def holds(self, pixel: Reg) -> Reg:
        return (pixel >= 0) & (pixel < self.size[1])

    def pixel(self, line: Reg, pixel: Reg, is_held: bool) -> Reg:
        start = line + pixel * self.channels
        return start if is_held else line.k.select(self.holds(pixel), start, self.zeros)


class _Taps(NamedTuple):
    """Which pixels of the source each pixel of the result meets, going forward or `back`."""

    window: Window
    back: bool

    @property
    def group(self) -> int:
        """Every group of this many pixels has the same pattern of taps."""
        stride = self.window.stride[1]
        return lcm(stride, 2 if stride > 2 else PIXELS) if self.back else PIXELS

    def down(self, k: CpuBuilder, line: Reg, height: Reg) -> Iterator[tuple[Reg, Reg]]:
        """Loop over the window's lines that are in the source, and where they are."""
        stride, (before, _), gap = self._along(0)
        for i in k.range(self.window.size[0]):
            if self.back:
                source, off = divmod(line + before - i * gap, stride)
            else:
                source, off = line * stride - before + i * gap, k.index(0)
            with k.when(off.eq(0) & (source >= 0) & (source < height)):
                yield i, source

    @property
    def across(self) -> dict[int, list[tuple[int, int]]]:
        """For each pixel of the source, from a group's origin, the (tap, pixel) pairs it serves."""
        (stride, (before, _), gap), uses = self._along(1), defaultdict(list)
        for j, pixel in np.ndindex(self.window.size[1], self.group):
            place, off = pixel * stride - before + j * gap, 0
            if self.back:
                place, off = divmod(pixel + before - j * gap, stride)
            if not off:
                uses[place].append((j, pixel))
        return dict(sorted(uses.items()))

    def groups(self, k: CpuBuilder, source: _Images, width: Reg) -> Iterator[tuple[Reg, Reg, bool]]:
        """Loop over a line: (first pixel, origin in the source, whether no edge is near)."""
        stride, places = self.window.stride[1], list(self.across)
        for first in k.range(0, width, self.group):
            origin = first // stride if self.back else first * stride
            is_held = source.holds(origin + places[0]) & source.holds(origin + places[-1])
            for inside in k.branches(is_held & (first + self.group <= width)):
                yield first, origin, inside

    def _along(self, axis: int) -> tuple[int, tuple[int, int], int]:
        return self.window.stride[axis], self.window.padding[axis], self.window.dilation[axis]


def convolve(
    k: CpuBuilder,
    row: Reg,
    columns: Iterable[Lanes],
    taps: _Taps,
    *,
    x: Reg,
    w: Reg,
    y: Reg,
    x_size: list[Reg],
    y_size: list[Reg],
    channels: Reg,
    zeros: Reg,
) -> None:
    """A row is one line of the result, which going back is the input's gradient."""
    source, (image, line) = _Images(x, x_size, channels, zeros), divmod(row, y_size[0])
    width = taps.window.size[1]
    for first, origin, inside in taps.groups(k, source, y_size[1]):
        for lanes in columns:
            sums = [k.variable(k.constant(0, x.dtype, lanes.width)) for _ in range(taps.group)]
            for i, above in taps.down(k, line, x_size[0]):
                weights = [lanes.load(w + (i * width + j) * channels) for j in range(width)]
                upper = source.line(image, above)
                for place, uses in taps.across.items():
                    value = lanes.load(source.pixel(upper, origin + place, inside))
                    for j, pixel in uses:
                        sums[pixel].set(k.fma(value, weights[j], sums[pixel].get()))
            # Pixels past the end land on the last one, before its own sum does.
            for pixel, total in reversed(list(enumerate(sums))):
                at = first + pixel if inside else k.min(first + pixel, y_size[1] - 1)
                lanes.store(y + (row * y_size[1] + at) * channels, total.get())


def weight_gradient(
    k: CpuBuilder,
    row: Reg,
    columns: Iterable[Lanes],
    taps: _Taps,
    *,
    x: Reg,
    dy: Reg,
    partials: Reg,
    x_size: list[Reg],
    y_size: list[Reg],
    lines: list[Reg],
    channels: Reg,
    zeros: Reg,
) -> None:
    """A row is a share of the lines of `dy`, and has one partial gradient to itself."""
    source, gradient = _Images(x, x_size, channels, zeros), _Images(dy, y_size, channels, zeros)
    height, width = taps.window.size
    own = partials + row * (height * width) * channels
    for tap in k.range(height * width):
        for lanes in columns:
            lanes.store(own + tap * channels, k.constant(0, x.dtype))
    for index in k.range(*k.share(row, *lines)):
        image, line = divmod(index, y_size[0])
        for i, above in taps.down(k, line, x_size[0]):
            homes = [own + (i * width + j) * channels for j in range(width)]
            lower, upper = gradient.line(image, line), source.line(image, above)
            for first, origin, inside in taps.groups(k, source, y_size[1]):
                outputs = [gradient.pixel(lower, first + p, inside) for p in range(taps.group)]
                inputs = [source.pixel(upper, origin + place, inside) for place in taps.across]
                for lanes in columns:
                    slopes, sums = ([lanes.load(p) for p in each] for each in (outputs, homes))
                    for value, uses in zip(
                        map(lanes.load, inputs), taps.across.values(), strict=True
                    ):
                        for j, pixel in uses:
                            sums[j] = k.fma(value, slopes[pixel], sums[j])
                    for home, total in zip(homes, sums, strict=True):
                        lanes.store(home, total)


def add_depthwise(plan: Plan, node: Node) -> None:
    """Images are channels-last, and weights filters-last."""
    op, (x, other), (result,) = node
    assert isinstance(op, Convolution)
    n, channels, h, w = (other if isinstance(op, ConvWeightGrad) else result).shape
    structure, work = (_Taps(op.window, isinstance(op, ConvInputGrad)),), w * prod(op.window.size)
    zeros = plan.table(np.zeros, channels, x.dtype)
    shared = {"x": x, "x_size": x.shape[2:], "y_size": (h, w), "channels": channels, "zeros": zeros}
    if not isinstance(op, ConvWeightGrad):
        add_grid(
            plan, convolve, structure, (n * h, channels), work // 4, w=other, y=result, **shared
        )
        return
    each = even_share(n * h, SUMMED_ROWS // w)
    parts = ceil_div(n * h, each)
    partials = plan.temporary(Spec((parts, result.size), x.dtype))
    add_grid(
        plan, weight_gradient, structure, (parts, channels), each * work // 16,
        dy=other, partials=partials, lines=(each, n * h), **shared,
    )  # fmt: skip
    add_combine(plan, "sum", partials, parts, result)
