"""Winograd convolution and its weight gradient: transforms around 36 matrix products.

Transformed data is [36 planes][tile][channel], and 2.25 to 4 times the size of what it came from.
So the work goes in rounds small enough to stay in cache: over tiles where the images are the
larger part, over filters where the weights are.

A volume is a stack of slices, each transformed once as an image is. A round takes the same tiles
from neighbouring slices, and its products run over the window's depth as well as the channels.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import lcm, prod
from typing import NamedTuple

import numpy as np

from singa._backends.cpu.builder import SCRATCH_FLOATS
from singa._backends.cpu.kernels.blocking import TASKS_A_THREAD, Cores, add_product
from singa._backends.cpu.kernels.panels import PanelProduct
from singa._backends.cpu.kernels.product import Tile
from singa._backends.cpu.kernels.tasks import add_launch, even_share
from singa._backends.cpu.kernels.winograd_matrices import SIDE, Matrix, matrices
from singa._backends.cpu.kernels.winograd_transform import transform
from singa._compiler.graph import Node, Preparation
from singa._compiler.plan import Plan
from singa._core.dtypes import FLOAT32
from singa._core.layout import ceil_div, filters_last, round_up
from singa._ops import Conv, ConvWeightGrad, Spec, Value, Window
from singa._ops.base import Values
from singa._ops.convolution import Convolution

PLANES = SIDE * SIDE
LINE = 16  # floats in a cache line
ROUND_FLOATS = 1 << 20  # of transformed data in one round, for two threads
FEWEST_TILES, FILTER_STEP = 96, 64  # in a round; smaller products run well below the peak
MOST_SLICES = 32  # of the result in a round; the slices between two rounds are transformed twice
TASK_CHANNELS = 512  # tiles times channels, in one task of a transform at most
TRANSFORM_COST = 20  # of one transformed element, in multiply-adds of a product


def cost(op: Convolution, channels: int, filters: int, positions: tuple[int, ...]) -> float:
    """Multiply-adds for one image, or their worth in time; infinite where this does not apply."""
    window, size = op.window, op.window.size[-2:]
    plain = window.has_unit_stride and max(window.dilation) == op.groups == 1 and window.axes <= 3
    if not plain or size not in ((3, 3), (5, 5)) or max(channels, filters) > SCRATCH_FLOATS:
        return float("inf")
    tiles = prod(positions[:-2]) * prod(ceil_div(n, SIDE + 1 - size[0]) for n in positions[-2:])
    transforms = TRANSFORM_COST * (round_up(channels, 8) + round_up(filters, 8))
    return tiles * PLANES * (prod(window.size[:-2]) * channels * round_up(filters, 8) + transforms)


class _Round(NamedTuple):
    """Some tiles, counted through all the images, in each of some slices. An image is one slice."""

    tiles: range
    slices: range

    @property
    def size(self) -> int:
        return len(self.tiles) * len(self.slices)


class _Tiles(NamedTuple):
    """Images or volumes with neighbouring channels, cut into tiles that lie `step` apart."""

    images: Value
    matrix: Matrix
    tiling: tuple[int, int]
    step: int
    corner: tuple[int, ...] = (0, 0)

    @staticmethod
    def of_weights(w: Value, matrix: Matrix) -> "_Tiles":
        """Each input channel is an image of one tile, whose channels are the filters."""
        return _Tiles(w.transpose((1, 0, *range(2, w.ndim))), matrix, (1, 1), 0)

    @property
    def whole(self) -> _Round:
        shape = self.images.shape
        return _Round(range(shape[0] * prod(self.tiling)), range(prod(shape[2:-2])))

    def channels(self, part: slice) -> "_Tiles":
        return self._replace(images=self.images.along(1, part))


class _Planes(NamedTuple):
    """How (36, rows, columns) transformed data lies: by rows, or in panels `panel` columns wide."""

    rows: int
    columns: int
    panel: int | None = None

    @property
    def spec(self) -> Spec:
        """Planes are an odd number of lines apart, to fall in different sets of the cache."""
        floats = self.rows * round_up(self.columns, self.panel or LINE)
        return Spec((PLANES, (ceil_div(floats, LINE) | 1) * LINE), FLOAT32)

    def view(self, memory: Value) -> Value:
        strides = (self.panel, self.rows) if self.panel else (round_up(self.columns, LINE), 1)
        return memory.strided((PLANES, self.rows, self.columns), (self.spec.shape[1], *strides))


@dataclass(frozen=True, slots=True)
class Transformed(Preparation):
    """Weights as planes, in panels this wide."""

    panel: int

    def planes(self, w: Value) -> _Planes:
        return _Planes(prod(w.shape[1:-2]), w.shape[0], self.panel)

    def infer(self, w: Value) -> tuple[Spec]:
        return (self.planes(w).spec,)


@dataclass(frozen=True, slots=True)
class TransformedConv(Conv):
    """The weights are `Transformed`, seen with the shape that they had."""


def with_kept_weights(cores: Cores, op: Conv, x: Value, w: Value) -> Values:
    planes = Transformed(cores.panel(Tile.choose(cores.vectors, w.shape[0])))(w)
    return TransformedConv(op.window, 1).outputs(x, planes.strided(w.shape, [1] * w.ndim))


def add(plan: Plan, cores: Cores, node: Node) -> None:
    match node:
        case Transformed(panel) as op, (w,), (planes,):
            _Transformer(plan, cores).weights(w, op.planes(w).view(planes), panel)
        case TransformedConv(window), (x, planes), (y,):
            _Rounds(plan, cores, window, x, y, cores.threads, whole_weights=True).forward_by(planes)
        case Conv(window), (x, w), (y,):
            _Rounds(plan, cores, window, x, y, cores.threads).forward(w)
        case ConvWeightGrad(window), (x, dy), (dw,):
            # These rounds fix the order of additions, so the thread count has no say in them.
            _Rounds(plan, cores, window, x, dy, 1).weight_gradient(dw)


class _Transformer(NamedTuple):
    plan: Plan
    cores: Cores

    def weights(self, w: Value, planes: Value, panel: int) -> None:
        if w.strides[0] != 1:
            given, w = w, self.plan.temporary(Spec(w.shape, FLOAT32, filters_last(w.ndim)))
            self.plan.copy(w, given)
        tiles = _Tiles.of_weights(w, matrices(w.shape[-1])[1])
        self.move(tiles, tiles.whole, planes, panel)

    def move(
        self,
        source: _Tiles,
        part: _Round,
        planes: Value,
        panel: int | None = None,
        *,
        to_planes: bool = True,
    ) -> Value:
        """Returns the part of `planes` that is used."""
        images, channels, count = source.images, source.images.shape[1], part.size
        slices = len(part.tiles), part.slices.start, images.shape[2], images.strides[2]
        points = min(count * channels // (TASKS_A_THREAD * self.cores.threads), TASK_CHANNELS)
        channels_each = even_share(channels, max(points, 2 * LINE), lcm(panel or LINE, LINE))
        shares = even_share(count, points // channels_each), channels_each
        parts = ceil_div(channels, channels_each)
        add_launch(
            self.plan,
            transform,
            (source.matrix, to_planes, channels % self.cores.vectors.lanes > 0),
            ceil_div(count, shares[0]) * parts,
            images=images,
            image_strides=(images.strides[0], *images.strides[-2:]),
            size=images.shape[-2:],
            tiling=source.tiling,
            corner=source.corner,
            step=source.step,
            ahead=2 * source.step * images.strides[-1] or 4 * images.strides[0],  # tiles or images
            planes=planes,
            plane_strides=planes.strides,
            first_tile=part.tiles.start,
            slices=slices if images.ndim > 4 else (),
            totals=(count, channels),
            shares=shares,
            parts=parts,
            panel=panel or channels_each,
            zeros=self.plan.table(np.zeros, channels, FLOAT32),
        )
        return planes[:, :count, :channels]


class _Rounds:
    """Plans one convolution, or one weight gradient."""

    def __init__(
        self,
        plan: Plan,
        cores: Cores,
        window: Window,
        x: Value,
        y: Value,
        threads: int,
        *,
        whole_weights: bool = False,
    ) -> None:
        self.plan, self.cores, self.transformer = plan, cores, _Transformer(plan, cores)
        b, self.g, a = matrices(window.size[-1])
        step = len(a[0])
        tiling = ceil_div(y.shape[-2], step), ceil_div(y.shape[-1], step)
        self.x = _Tiles(x, b, tiling, step, tuple(-before for before, _ in window.padding[-2:]))
        self.y = _Tiles(y, a, tiling, step)
        self.taps = prod(window.size[:-2])  # along the depth
        self.front = sum(before for before, _ in window.padding[:-2])
        whole, depth, filters = self.y.whole, self.taps * x.shape[1], y.shape[1]
        self.tile = Tile.choose(cores.vectors, filters)
        self.panel = cores.panel(self.tile)
        budget = ROUND_FLOATS // PLANES * ceil_div(threads, 2)
        tiles_each, slices_each, filters_each = len(whole.tiles), len(whole.slices), filters
        if whole.size < filters and depth * filters > budget and not whole_weights:
            filters_each = even_share(filters, budget // (depth + whole.size), FILTER_STEP)
        else:
            rows = max(budget // (x.shape[1] + filters), FEWEST_TILES)
            slices_each = even_share(slices_each, MOST_SLICES)
            tiles_each = even_share(tiles_each, rows // slices_each, 6 if slices_each == 1 else 1)
        self.rounds = [
            _Round(whole.tiles[i : i + tiles_each], whole.slices[j : j + slices_each])
            for i in whole.tiles[::tiles_each]
            for j in whole.slices[::slices_each]
        ]
        self.filter_rounds = [slice(i, i + filters_each) for i in range(0, filters, filters_each)]
        self.sizes = self.rounds[0].size, depth, min(filters_each, filters)
        self.v = self._planes(self._read_by(self.rounds[0]).size, x.shape[1])

    def forward(self, w: Value) -> None:
        tiles, depth, filters = self.sizes
        u, m = self._planes(depth, filters, self.panel), self._planes(tiles, filters)
        for part in self.filter_rounds:
            self.transformer.weights(w[part], u, self.panel)
            self._convolve(part, u[:, :, : w[part].shape[0]], m)

    def forward_by(self, transformed: Value) -> None:
        tiles, depth, filters = self.sizes
        u = _Planes(depth, filters, self.panel).view(transformed)
        self._convolve(self.filter_rounds[0], u, self._planes(tiles, filters))

    def weight_gradient(self, dw: Value) -> None:
        weights, (most, depth, filters) = _Tiles.of_weights(dw, self.g), self.sizes
        u, m = self._planes(depth, filters), self._planes(most, filters, self.panel)
        by_tap = u.reshape((PLANES, self.taps, dw.shape[1], filters))
        for part in self.filter_rounds:
            for tiles, v in self._inputs(part):
                dy = self.transformer.move(self.y.channels(part), tiles, m, self.panel)
                sums, is_first = by_tap.along(3, slice(dy.shape[2])), tiles is self.rounds[0]
                self._multiply(v.transpose((0, 2, 3, 1)), dy, sums, accumulate=not is_first)
            self.transformer.move(weights.channels(part), weights.whole, u, to_planes=False)

    def _convolve(self, filters: slice, u: Value, m: Value) -> None:
        for tiles, v in self._inputs(filters):
            self._multiply(v, u, m[:, : tiles.size, : u.shape[2]], accumulate=False)
            self.transformer.move(self.y.channels(filters), tiles, m, to_planes=False)

    def _inputs(self, filters: slice) -> Iterator[tuple[_Round, Value]]:
        """Each round, and its input transformed: (plane, tile, tap along the depth, channel).

        Rounds over filters all use the first one's.
        """
        by_plane, by_tile, _ = self.v.strides
        for part in self.rounds:
            if not filters.start:
                self.transformer.move(self.x, self._read_by(part), self.v)
            shape = PLANES, part.size, self.taps, self.v.shape[2]
            yield part, self.v.strided(shape, (by_plane, by_tile, len(part.tiles) * by_tile, 1))

    def _read_by(self, part: _Round) -> _Round:
        """The part of the input, padding included, that this part of the result is made from."""
        first = part.slices.start - self.front
        return part._replace(slices=range(first, first + len(part.slices) + self.taps - 1))

    def _multiply(self, a: Value, b: Value, c: Value, *, accumulate: bool) -> None:
        node = Node(PanelProduct(1, tile=self.tile), (a, b), (c,))
        add_product(self.plan, self.cores, node, accumulate=accumulate)

    def _planes(self, rows: int, columns: int, panel: int | None = None) -> Value:
        planes = _Planes(rows, columns, panel)
        return planes.view(self.plan.temporary(planes.spec))
