"""Depthwise convolution and its gradients, as grid kernels whose columns are channels.

With one channel a group there is no product to speak of, so the time goes into loads. A few
neighbouring pixels are computed together, and share the loads where their windows overlap.
"""

from collections.abc import Iterable
from math import prod
from typing import NamedTuple

import numpy as np

from singa._backends.cpu.builder import CpuBuilder
from singa._backends.cpu.kernels.loop import SUMMED_ROWS
from singa._backends.cpu.kernels.tasks import add_combine, add_grid, even_share
from singa._compiler.graph import Node
from singa._compiler.ir import Index, Reg
from singa._compiler.kernels.lanes import Lanes
from singa._compiler.kernels.taps import Taps, unflattened
from singa._compiler.plan import Plan
from singa._core.layout import ceil_div
from singa._ops import ConvInputGrad, ConvWeightGrad, Spec
from singa._ops.convolution import Convolution


class _Images(NamedTuple):
    """Channels-last with no gaps. Beyond the ends of a line are `zeros`."""

    start: Reg
    size: list[Reg]
    channels: Reg
    zeros: Reg

    def line(self, number: Index) -> Reg:
        return self.start + number * self.size[-1] * self.channels

    def pixel(self, line: Reg, pixel: Reg, is_held: bool) -> Reg:
        start, inside = line + pixel * self.channels, (pixel >= 0) & (pixel < self.size[-1])
        return start if is_held else line.k.select(inside, start, self.zeros)


def convolve(
    k: CpuBuilder,
    row: Reg,
    columns: Iterable[Lanes],
    taps: Taps,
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
    source, line = _Images(x, x_size, channels, zeros), unflattened(row, y_size[:-1])
    width = taps.window.size[-1]
    for first, origin, inside in taps.groups(k, x_size[-1], y_size[-1]):
        for lanes in columns:
            sums = [k.variable(k.constant(0, x.dtype, lanes.width)) for _ in range(taps.group)]
            for i, above in taps.down(k, line, x_size):
                weights = [lanes.load(w + (i * width + j) * channels) for j in range(width)]
                upper = source.line(above)
                for place, uses in taps.across.items():
                    value = lanes.load(source.pixel(upper, origin + place, inside))
                    for j, pixel in uses:
                        sums[pixel].set(k.fma(value, weights[j], sums[pixel].get()))
            for at, total in taps.places(first, y_size[-1], inside, sums):
                lanes.store(y + (row * y_size[-1] + at) * channels, total.get())


def weight_gradient(
    k: CpuBuilder,
    row: Reg,
    columns: Iterable[Lanes],
    taps: Taps,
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
    height, width = prod(taps.window.size[:-1]), taps.window.size[-1]
    own = partials + row * (height * width) * channels
    for tap in k.range(height * width):
        for lanes in columns:
            lanes.store(own + tap * channels, k.constant(0, x.dtype))
    for index in k.range(*k.share(row, *lines)):
        line = unflattened(index, y_size[:-1])
        for i, above in taps.down(k, line, x_size):
            homes = [own + (i * width + j) * channels for j in range(width)]
            lower, upper = gradient.line(index), source.line(above)
            for first, origin, inside in taps.groups(k, x_size[-1], y_size[-1]):
                outputs = [gradient.pixel(lower, first + p, inside) for p in range(taps.group)]
                inputs = [source.pixel(upper, origin + place, inside) for place in taps.across]
                for lanes in columns:
                    slopes, sums = ([lanes.load(p) for p in each] for each in (outputs, homes))
                    for value, uses in zip(
                        map(lanes.load, inputs), taps.across.values(), strict=True
                    ):
                        for j, pixel in uses:
                            # Past the end, a slope of 0 would turn an infinity into NaN.
                            seen = (
                                value if inside else k.select(first + pixel < y_size[-1], value, 0)
                            )
                            sums[j] = k.fma(seen, slopes[pixel], sums[j])
                    for home, total in zip(homes, sums, strict=True):
                        lanes.store(home, total)


def add_depthwise(plan: Plan, node: Node) -> None:
    """Images are channels-last, and weights filters-last."""
    op, (x, other), (result,) = node
    assert isinstance(op, Convolution)
    n, channels, *size = (other if isinstance(op, ConvWeightGrad) else result).shape
    lines, w = n * prod(size[:-1]), size[-1]
    structure, work = (Taps(op.window, isinstance(op, ConvInputGrad)),), w * prod(op.window.size)
    zeros = plan.table(np.zeros, channels, x.dtype)
    shared = {"x": x, "x_size": x.shape[2:], "y_size": size, "channels": channels, "zeros": zeros}
    if not isinstance(op, ConvWeightGrad):
        add_grid(
            plan, convolve, structure, (lines, channels), work // 4, w=other, y=result, **shared
        )
        return
    each = even_share(lines, SUMMED_ROWS // w)
    parts = ceil_div(lines, each)
    partials = plan.temporary(Spec((parts, result.size), x.dtype))
    add_grid(
        plan, weight_gradient, structure, (parts, channels), each * work // 16,
        dy=other, partials=partials, lines=(each, lines), **shared,
    )  # fmt: skip
    add_combine(plan, "sum", partials, parts, result)
