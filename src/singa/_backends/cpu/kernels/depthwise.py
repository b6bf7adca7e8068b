"""Depthwise convolution and its gradients, as grid kernels whose columns are channels.

With one channel a group there is no product to speak of, so the time goes into loads. A few
neighbouring pixels are computed together, and share the loads where their windows overlap.

Groups so narrow that a vector holds several are served in the same way: each member of a group is
in turn repeated over the group's lanes.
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

    def below(self, pixel: Reg, lines: int) -> Reg:
        return pixel + self.size[-1] * self.channels * lines

    def pixel(self, line: Reg, pixel: Reg, is_held: bool) -> Reg:
        start, inside = line + pixel * self.channels, (pixel >= 0) & (pixel < self.size[-1])
        return start if is_held else line.k.select(inside, start, self.zeros)


def _fresh(taps: Taps) -> int:
    """The pixels of the source that a group does not share with the next."""
    stride = taps.window.stride[-1]
    return taps.group // stride if taps.back else taps.group * stride


def _taps(w: Reg, line: Index, member: int, width: int, members: int, channels: Reg) -> list[Reg]:
    """Where one line of the window lies, for one member of each group."""
    return [w + ((line * width + j) * members + member) * channels for j in range(width)]


def _member(x: Reg, index: int, members: int) -> Reg:
    lanes = [lane - lane % members + index for lane in range(x.lanes)]
    return x.k.shuffle(x, x, lanes) if members > 1 else x


def convolve(
    k: CpuBuilder,
    row: Reg,
    columns: Iterable[Lanes],
    taps: Taps,
    members: int,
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
    width, fresh = taps.window.size[-1], _fresh(taps)
    for first, origin, inside in taps.groups(k, x_size[-1], y_size[-1]):
        for lanes in columns:
            sums = [k.variable(k.constant(0, x.dtype, lanes.width)) for _ in range(taps.group)]
            for i, above in taps.down(k, line, x_size):
                upper = source.line(above)
                pixels = [source.pixel(upper, origin + place, inside) for place in taps.across]
                values = list(map(lanes.load, pixels))
                for start in pixels[:fresh]:
                    k.prefetch(source.below(start, taps.window.stride[-2]) + lanes.first)
                for m in range(members):
                    weights = list(map(lanes.load, _taps(w, i, m, width, members, channels)))
                    for value, uses in zip(values, taps.across.values(), strict=True):
                        seen = _member(value, m, members)
                        for j, pixel in uses:
                            sums[pixel].set(k.fma(seen, weights[j], sums[pixel].get()))
            for at, total in taps.places(first, y_size[-1], inside, sums):
                lanes.store(y + (row * y_size[-1] + at) * channels, total.get())


def weight_gradient(
    k: CpuBuilder,
    row: Reg,
    columns: Iterable[Lanes],
    taps: Taps,
    members: int,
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
    own, fresh = partials + row * (height * width * members) * channels, _fresh(taps)
    for tap in k.range(height * width * members):
        for lanes in columns:
            lanes.store(own + tap * channels, k.constant(0, x.dtype))
    for index in k.range(*k.share(row, *lines)):
        line = unflattened(index, y_size[:-1])
        for i, above in taps.down(k, line, x_size):
            lower, upper = gradient.line(index), source.line(above)
            for first, origin, inside in taps.groups(k, x_size[-1], y_size[-1]):
                outputs = [gradient.pixel(lower, first + p, inside) for p in range(taps.group)]
                inputs = [source.pixel(upper, origin + place, inside) for place in taps.across]
                for lanes in columns:
                    slopes, values = (list(map(lanes.load, each)) for each in (outputs, inputs))
                    for start in outputs:
                        k.prefetch(gradient.below(start, 1) + lanes.first)
                    for start in inputs[:fresh]:
                        k.prefetch(source.below(start, taps.window.stride[-2]) + lanes.first)
                    for m in range(members):
                        homes = _taps(own, i, m, width, members, channels)
                        sums = list(map(lanes.load, homes))
                        for value, uses in zip(values, taps.across.values(), strict=True):
                            member = _member(value, m, members)
                            for j, pixel in uses:
                                # Past the end, a slope of 0 would turn an infinity into NaN.
                                is_seen = first + pixel < y_size[-1]
                                seen = member if inside else k.select(is_seen, member, 0)
                                sums[j] = k.fma(seen, slopes[pixel], sums[j])
                        for home, total in zip(homes, sums, strict=True):
                            lanes.store(home, total)


def suits(op: Convolution, channels: int, filters: int, lanes: int) -> bool:
    """For `channels` and `filters` in each group."""
    is_narrow = channels == filters and lanes % (2 * channels) == 0
    return is_narrow and op.groups > 1 and Taps.suit(op.window)


def add_depthwise(plan: Plan, node: Node) -> None:
    """Images are channels-last, and weights filters-last."""
    op, (x, other), (result,) = node
    assert isinstance(op, Convolution)
    n, channels, *size = (other if isinstance(op, ConvWeightGrad) else result).shape
    lines, w = n * prod(size[:-1]), size[-1]
    members = channels // op.groups
    structure = Taps(op.window, isinstance(op, ConvInputGrad)), members
    work = w * prod(op.window.size) * members
    zeros = plan.table(np.zeros, channels, x.dtype)
    shared = {"x": x, "x_size": x.shape[2:], "y_size": size, "channels": channels, "zeros": zeros}
    if isinstance(op, ConvInputGrad) and members > 1:  # filters and channels trade places
        spec = Spec((*op.window.size, members, op.groups, members), x.dtype)
        given, other = other.reshape((op.groups, members, *other.shape[1:])), plan.temporary(spec)
        plan.copy(other, given.transpose((*range(3, given.ndim), 1, 0, 2)))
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
