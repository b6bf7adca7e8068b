"""Winograd convolution and its weight gradient: what they cost, and how they are cut into tasks.

Transformed data is 2.25 to 9 times the size of what it came from, so a task takes a block that can
stay in its core's cache from the first transform to the last.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from typing import NamedTuple

import numpy as np

from singa._backends.cpu.builder import LINE, MOST_SCRATCH
from singa._backends.cpu.kernels.blocking import TASKS_A_THREAD, Cores
from singa._backends.cpu.kernels.panels import Panels
from singa._backends.cpu.kernels.product import SHORT_TILE, UNROLLED, Tile
from singa._backends.cpu.kernels.tasks import (
    add_launch,
    even_share,
    in_parts,
    only_made_ready,
)
from singa._backends.cpu.kernels.winograd_matrices import PLANES
from singa._backends.cpu.kernels.winograd_product import LIST_FLOATS, products
from singa._backends.cpu.kernels.winograd_thin import MOST_TILES, add_thin
from singa._backends.cpu.kernels.winograd_tiles import Planes, Tiles, tile_counts
from singa._backends.cpu.kernels.winograd_transform import DEEPEST, SPARE_FLOATS
from singa._compiler.graph import Node, Preparation
from singa._compiler.kernels.contraction import Axes
from singa._compiler.launch import Launch
from singa._compiler.plan import Plan
from singa._core.dtypes import FLOAT32, Array
from singa._core.layout import Shape, ceil_div, dense_strides, round_up
from singa._ops import Conv, ConvInputGrad, ConvWeightGrad, Spec, Value, Window, scalar
from singa._ops.base import Values

TRANSFORM_COST = 14  # of one transformed element, in multiply-adds of a product
MOST_TAPS = 7  # along a volume's depth
MOST_SHARED = 1 << 23  # floats of transformed images; with more, each task transforms its own
MOST_KEPT = 1 << 20  # floats of transformed weights; more take longer to read than to make
REPEATS = 2  # tasks that may each transform the same block
# The most depths at a time, rows and columns of a task, by what it transforms most of.
OF_IMAGES, OF_WEIGHTS, OF_BOTH = (128, 48, 256), (DEEPEST, 128, 64), (96, 64, 128)
MOST_OVERLAPPING = 64  # tiles in an image of an input gradient, which are all for one task
FEWEST_TILES = 256  # behind one partial weight gradient
MOST_PARTS, PARTIAL_FLOATS = 64, 1 << 19  # of those, and about the most that they take together


def applies(window: Window) -> bool:
    is_square = window.size[-2:] in ((3, 3), (4, 4), (5, 5))
    is_stack = prod(window.size[:-2]) <= MOST_TAPS and prod(window.dilation[:-2]) == 1
    return is_square and is_stack and window.axes <= 3 and window.has_unit_stride


def cost(cores: Cores, window: Window, channels: int, filters: int, positions: Shape) -> float:
    """Multiply-adds for one image, or their worth in time; infinite where this does not apply."""
    if not applies(window):
        return float("inf")
    taps = prod(window.size[:-2])
    tiles = prod(positions[:-2]) * prod(tile_counts(window, positions))
    moved = sum(round_up(n, cores.vectors.lanes) for n in (channels, filters))
    return tiles * PLANES * (taps * channels * cores.row_cost(filters) + TRANSFORM_COST * moved)


def scatters(window: Window, positions: Shape) -> bool:
    """Whether an input gradient can be made from the tiles of a result with these `positions`."""
    is_flat = applies(window) and window.axes == 2
    return is_flat and prod(tile_counts(window, positions)) <= MOST_OVERLAPPING


@dataclass(frozen=True, slots=True)
class Transformed(Preparation):
    """Weights as planes, in panels this wide."""

    panel: int

    def infer(self, w: Value) -> tuple[Spec]:
        return (Spec((Tiles.of_weights(w).whole(self.panel).size,), FLOAT32),)


@dataclass(frozen=True, slots=True)
class TransformedConv(Conv):
    """The weights are `Transformed`, seen with the shape that they had."""


@dataclass(frozen=True, slots=True)
class PanelConv(Conv):
    """The weights lie in `Panels`, and their strides are those within the first."""


def with_kept_weights(cores: Cores, op: Conv, x: Value, w: Value) -> Values:
    """Large weights are only laid out in the order that they are read in."""
    panel = cores.panel(Tile.choose(cores.vectors, w.shape[0]))
    if PLANES * prod(w.shape[:-2]) <= MOST_KEPT:
        planes = Transformed(panel)(w)
        return TransformedConv(op.window, 1).outputs(x, planes.strided(w.shape, [1] * w.ndim))
    panels = Panels(panel)(w.transpose((*range(1, w.ndim), 0)))
    return PanelConv(op.window, 1).outputs(
        x, panels.strided(w.shape, (1, *dense_strides(panels.shape)[1:-1]))
    )


def add(plan: Plan, cores: Cores, node: Node) -> None:
    match node:
        case Transformed(panel), (w,), (planes,):
            weights = Tiles.to_read(plan, w)
            weights.spread(plan, cores.vectors.lanes, weights.whole(panel), planes)
        case TransformedConv(window), (x, planes), (y,):
            inputs, results = Tiles.of_images(window, x, y)
            _Job(plan, cores, inputs, Tiles.of_weights(planes), results).convolve(kept=True)
        case PanelConv(window), (x, w), (y,):
            inputs, results = Tiles.of_images(window, x, y)
            weights = Tiles.in_panels(w)
            may_be_thin = cores.vectors.registers >= 32 and window.axes == 2
            is_thin = may_be_thin and inputs.size <= MOST_TILES
            with only_made_ready(plan, is_thin):
                _Job(plan, cores, inputs, weights, results).convolve()
            if may_be_thin:
                with only_made_ready(plan, not is_thin):
                    add_thin(plan, cores.vectors.lanes, inputs, weights, results)
        case Conv(window, groups), (x, w), (y,):
            for x_part, w_part, y_part in _groups(groups, x, w, y):
                inputs, results = Tiles.of_images(window, x_part, y_part)
                _Job(plan, cores, inputs, Tiles.to_read(plan, w_part), results).convolve()
        case ConvInputGrad(window, groups), (dy, w), (dx,):
            # The same algorithm, transposed: tiles of `dy` give overlapping tiles of `dx`.
            plan.copy(dx, scalar(0, FLOAT32, dx.shape))
            for dx_part, w_part, dy_part in _groups(groups, dx, w, dy):
                results, slopes = Tiles.of_images(window, dx_part, dy_part)
                weights = Tiles.to_read(plan, w_part.transpose((1, 0, 2, 3)))
                _Job(plan, cores, slopes, weights, results).convolve()
        case ConvWeightGrad(window, groups), (x, dy), (dw,):
            tiles = Tiles.of_images(window, x, dy)[1].size
            most = min(ceil_div(PARTIAL_FLOATS, dw.size), MOST_PARTS)
            each = even_share(tiles, max(FEWEST_TILES, ceil_div(tiles, most)), UNROLLED)
            with in_parts(plan, dw, ceil_div(tiles, each)) as first:
                for x_part, dw_part, dy_part in _groups(groups, x, first, dy):
                    operands = *Tiles.of_images(window, x_part, dy_part), Tiles.of_weights(dw_part)
                    _Job(plan, cores, *operands).weight_gradient(each, dw.size)


def _groups(count: int, x: Value, w: Value, y: Value) -> Iterator[tuple[Value, Value, Value]]:
    channels, filters = x.shape[1] // count, y.shape[1] // count
    for i in range(count):
        inputs, outputs = (slice(i * n, i * n + n) for n in (channels, filters))
        yield x.along(1, inputs), w.along(0, outputs), y.along(1, outputs)


class _Cut(NamedTuple):
    """One task's depth, rows and columns, and the depths that it takes at a time.

    The two about depth fix the order of additions, so the thread count has no say in them.
    """

    depth: int
    rows: int
    columns: int
    step: int


class _Job(NamedTuple):
    """c = a b, as `products` has it."""

    plan: Plan
    cores: Cores
    a: Tiles
    b: Tiles
    c: Tiles

    @property
    def tile(self) -> Tile:
        return Tile.choose(self.cores.vectors, self.c.channels)

    @property
    def totals(self) -> tuple[int, int, int]:
        return self.b.size, self.c.size, self.c.channels

    def convolve(self, *, kept: bool = False) -> None:
        depth, rows, columns = self.totals
        owns_weights = not kept and rows <= REPEATS * min(OF_WEIGHTS[1], columns)
        step, *most = OF_WEIGHTS if owns_weights else OF_IMAGES
        together = prod(self.c.tiling[1:3]) if self.c.overlap else 2
        shares = self._shares(most, together, 1, owns=(not owns_weights, owns_weights))
        cut = _Cut(depth, *shares, even_share(depth, step, LINE * len(self.b.slices)))
        self._add(cut, (ceil_div(columns, cut.columns) > REPEATS, not owns_weights), kept=kept)

    def weight_gradient(self, each: int, gap: int) -> None:
        """Every `each` tiles give a partial gradient, `gap` after the last."""
        (depth, rows, columns), (step, *most) = self.totals, OF_BOTH
        unit, parts = LINE * len(self.c.slices), ceil_div(depth, each)
        shares = self._shares(most, unit, parts, owns=(True, True))
        cut = _Cut(each, *shares, even_share(each, step, UNROLLED))
        shared = ceil_div(columns, cut.columns) > REPEATS, ceil_div(rows, cut.rows) > REPEATS
        self._add(cut, shared, gap=gap)

    def _shares(
        self, most: list[int], row_step: int, parts: int, *, owns: tuple[bool, bool]
    ) -> tuple[int, int]:
        """A task's rows and columns. Smaller ones repeat more transforms, and end more evenly."""
        (_, rows, columns), threads = self.totals, self.cores.threads
        panel, lanes = self.cores.panel(self.tile), self.cores.vectors.lanes
        heights = range(even_share(rows, most[0], row_step), 0, -row_step)
        widths = *range(even_share(columns, most[1], panel), 0, -panel), *_narrow(panel, lanes)
        for_a, for_b = (TRANSFORM_COST / 2 if x else 2 for x in owns)

        def time(shares: tuple[int, int]) -> float:
            height, width = min(shares[0], rows), min(shares[1], columns)
            tasks = parts * ceil_div(rows, height) * ceil_div(columns, width)
            rounds = ceil_div(tasks, threads) + (threads > 1) / TASKS_A_THREAD
            height = min(round_up(height, self.tile.rows), round_up(height, SHORT_TILE) + 1)
            return rounds * (height + for_b) * (self.cores.row_cost(width) + for_a)

        return min(((height, width) for height in heights for width in widths), key=time)

    def _add(
        self, cut: _Cut, shared: tuple[bool, bool], *, kept: bool = False, gap: int = 0
    ) -> None:
        """Operands that are to be `shared` are transformed first, unless `b` is `kept` that way."""
        plan, cores, a, b, c = self
        lanes, panel, is_gradient = cores.vectors.lanes, cores.panel(self.tile), not c.tiling
        weights, results = (c, b) if is_gradient else (b, c)
        tiles, features = (cut.step, cut.rows) if is_gradient else (cut.rows, cut.step)
        taps, slices = len(weights.slices), len(results.slices)
        read, width = tiles + (ceil_div(tiles, slices) + 1) * (taps - 1), features // taps
        own = Planes(1, read, width), Planes(1, cut.step, panel)
        operands, layouts, callees = [], [], list[Launch]()
        for x, block, is_wanted in zip((a, b), own, shared, strict=True):
            whole = x.whole(block.width)
            is_shared = is_wanted and (x is weights or whole.size <= MOST_SHARED)
            layouts.append(whole if is_shared else block)
            if kept and x is b:
                operands.append(b.images)
                callees.append(callees[0])  # which is not called
            else:
                operands.append(plan.temporary(Spec((whole.size * is_shared,), FLOAT32)))
                callees.append(x.callee(plan, lanes, block))
                x.spread(plan, lanes, whole, operands[-1])
        is_deep = cut.step < cut.depth  # if not, one panel of sums serves each in turn
        sums = Planes(ceil_div(cut.columns, panel) if is_deep else 1, cut.rows + LINE // 2, panel)
        sizes = [block.size * (not x.size) for block, x in zip(own, operands, strict=True)]
        *homes, end = accumulate([SPARE_FLOATS, *sizes, sums.size, LIST_FLOATS])
        assert end <= MOST_SCRATCH
        by_tile = Axes(((results.size // slices, len(a.slices) * width), (slices, width)))
        tables = [plan.table(_offsets, x) for x in (by_tile, Axes(((width, 1), (taps, width))))]
        counts = list(map(ceil_div, self.totals, cut))
        add_launch(
            plan,
            products,
            (self.tile,),
            prod(counts),
            operands=operands,
            shared=[x.size for x in operands],
            homes=homes,
            strides=(
                *layouts[0].strides,
                *layouts[1].strides,
                is_deep * sums.strides[0],
                sums.strides[1],
            ),
            tables=tables[::-1] if is_gradient else tables,
            totals=self.totals,
            shares=cut[:3],
            counts=counts,
            depth_step=cut.step,
            is_gradient=int(is_gradient),
            slices=slices,
            taps=taps,
            partial_size=gap,
            callees=[*callees, c.callee(plan, lanes, sums, "onto" if c.overlap else "out")],
        )


def _narrow(panel: int, lanes: int) -> list[int]:
    """The parts of a panel that `multiply` takes with no waste."""
    return [n for n in range(lanes, panel // 2 + 1, lanes) if panel % n == 0]


def _offsets(axes: Axes) -> Array:
    """The last is repeated, for a strip of rows that passes the end."""
    return np.pad(axes.offsets(), (0, LINE), "edge")
