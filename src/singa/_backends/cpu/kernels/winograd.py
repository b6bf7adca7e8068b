"""Winograd convolution and its weight gradient: transforms around 36 matrix products.

Transformed data is [36 planes][tile][channel], and 2.25 to 4 times the size of what it came from.
So the work goes in rounds small enough to stay in cache: over tiles where the images are the
larger part, over filters where the weights are.
"""

from collections.abc import Callable, Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from singa._backends.cpu.builder import SCRATCH_FLOATS, CpuBuilder
from singa._backends.cpu.kernels.tasks import add_launch, even_share
from singa._backends.cpu.kernels.winograd_matrices import SIDE, Matrix, collapse, expand, matrices
from singa._compiler.ir import Reg
from singa._compiler.plan import Plan
from singa._core.dtypes import FLOAT32
from singa._core.layout import ceil_div, round_up
from singa._ops import Spec, Value, Window
from singa._ops.convolution import Convolution

PLANES = SIDE * SIDE
LINE = 16  # floats in a cache line
ROUND_FLOATS = 1 << 20  # of transformed data in one round
FEWEST_TILES, FILTER_STEP = 96, 64  # in a round; smaller products run well below the peak
TASK_CHANNELS = 512  # tiles times channels, in one task of a transform
TRANSFORM_COST = 20  # of one transformed element, in multiply-adds of a product

Multiply = Callable[[Value, Value, Value, bool], None]  # (a, b, c, accumulate)


def cost(op: Convolution, channels: int, filters: int, positions: tuple[int, ...]) -> float:
    """Multiply-adds for one image, or their worth in time; infinite where this does not apply."""
    window = op.window
    plain = window.stride == window.dilation == (1, 1) and op.groups == 1
    if not plain or window.size not in ((3, 3), (5, 5)) or max(channels, filters) > SCRATCH_FLOATS:
        return float("inf")
    tiles = prod(ceil_div(n, SIDE + 1 - window.size[0]) for n in positions)
    transforms = TRANSFORM_COST * (round_up(channels, 8) + round_up(filters, 8))
    return tiles * PLANES * (channels * round_up(filters, 8) + transforms)


def transform(
    k: CpuBuilder,
    matrix: Matrix,
    to_planes: bool,
    ragged: bool,
    *,
    images: Reg,
    image_strides: list[Reg],
    size: list[Reg],
    tiling: list[Reg],
    corner: list[Reg],
    step: Reg,
    planes: Reg,
    plane_strides: list[Reg],
    first_tile: Reg,
    tiles: Reg,
    tiles_each: Reg,
    channels: Reg,
    zeros: Reg,
) -> None:
    """Between tiles of channels-last images and planes. If `ragged`, a vector may pass the end."""
    side = len(matrix[0])
    outside = zeros if to_planes else k.scratch
    for tile in k.range(*k.share(k.task, tiles_each, tiles)):
        rest, across = divmod(first_tile + tile, tiling[1])
        image, down = divmod(rest, tiling[0])
        top, left = down * step + corner[0], across * step + corner[1]
        start = images + (
            image * image_strides[0] + top * image_strides[1] + left * image_strides[2]
        )
        rows, columns = (
            [(origin + i >= 0) & (origin + i < length) for i in range(side)]
            for origin, length in ((top, size[0]), (left, size[1]))
        )
        pixels = [
            [
                k.select(
                    rows[i] & columns[j],
                    start + (image_strides[1] * i + image_strides[2] * j),
                    outside,
                )
                for j in range(side)
            ]
            for i in range(side)
        ]
        for channel in k.range(0, channels, k.lanes):
            mask = k.first_lanes(channels - channel) if ragged else None
            cells = _walk(k, planes + (tile * plane_strides[1] + channel), plane_strides[0])
            for row in pixels:
                for pixel in row[-4:]:  # those of the next tile that this one does not share
                    k.prefetch(pixel + (channel + image_strides[2] * step))
            if to_planes:
                lines = [[(pixel + channel).load(k.lanes, mask) for pixel in row] for row in pixels]
                halves = [expand(matrix, line) for line in lines]
                for column in zip(*halves, strict=True):
                    for value in expand(matrix, column):
                        next(cells).store(value)
            else:
                halves = [
                    collapse(matrix, [next(cells).load(k.lanes) for _ in range(SIDE)])
                    for _ in range(SIDE)
                ]
                for row, line in zip(pixels, zip(*halves, strict=True), strict=True):
                    for pixel, value in zip(row, collapse(matrix, line), strict=True):
                        (pixel + channel).store(value, mask)


def _walk(k: CpuBuilder, pointer: Reg, stride: Reg) -> Iterator[Reg]:
    while True:
        yield pointer
        pointer += stride


class _Tiles(NamedTuple):
    """(N, C, H, W) images with neighbouring channels, cut into tiles that lie `step` apart."""

    images: Value
    matrix: Matrix
    tiling: tuple[int, int]
    step: int
    corner: tuple[int, int] = (0, 0)

    @staticmethod
    def of_weights(w: Value, matrix: Matrix) -> "_Tiles":
        """Each input channel is an image of one tile, whose channels are the filters."""
        return _Tiles(w.transpose((1, 0, 2, 3)), matrix, (1, 1), 0)

    @property
    def total(self) -> int:
        return self.images.shape[0] * prod(self.tiling)

    def channels(self, part: slice) -> "_Tiles":
        return self._replace(images=self.images.along(1, part))


class Winograd:
    """Plans one convolution, or one weight gradient."""

    def __init__(
        self, plan: Plan, lanes: int, multiply: Multiply, window: Window, x: Value, y: Value
    ):
        self.plan, self.lanes, self.multiply = plan, lanes, multiply
        b, self.g, a = matrices(window.size[0])
        step = len(a[0])
        tiling = ceil_div(y.shape[2], step), ceil_div(y.shape[3], step)
        self.x = _Tiles(x, b, tiling, step, (-window.padding[0][0], -window.padding[1][0]))
        self.y = _Tiles(y, a, tiling, step)
        tiles, channels, filters = self.x.total, x.shape[1], y.shape[1]
        budget = ROUND_FLOATS // PLANES
        tiles_each, filters_each = tiles, filters
        if tiles < filters and channels * filters > budget:
            filters_each = even_share(filters, budget // (channels + tiles), FILTER_STEP)
        else:
            tiles_each = even_share(tiles, max(budget // (channels + filters), FEWEST_TILES), 6)
        self.tile_rounds = [
            range(i, min(i + tiles_each, tiles)) for i in range(0, tiles, tiles_each)
        ]
        self.filter_rounds = [slice(i, i + filters_each) for i in range(0, filters, filters_each)]
        self.tiles_each = min(tiles_each, tiles)
        self.v = self._planes(self.tiles_each, channels)
        self.m = self._planes(self.tiles_each, min(filters_each, filters))
        self.u = self._planes(channels, min(filters_each, filters))

    def forward(self, w: Value) -> None:
        weights = _Tiles.of_weights(w, self.g)
        for filters in self.filter_rounds:
            u = self._transform(weights.channels(filters), range(weights.total), self.u)
            for tiles, v in self._inputs(filters):
                m = self.m[:, : len(tiles), : u.shape[2]]
                self.multiply(v, u, m, False)
                self._transform(self.y.channels(filters), tiles, m, to_planes=False)

    def weight_gradient(self, dw: Value) -> None:
        weights = _Tiles.of_weights(dw, self.g)
        for filters in self.filter_rounds:
            for tiles, v in self._inputs(filters):
                m = self._transform(self.y.channels(filters), tiles, self.m)
                self.multiply(v.mT, m, self.u[:, :, : m.shape[2]], tiles.start > 0)
            self._transform(
                weights.channels(filters), range(weights.total), self.u, to_planes=False
            )

    def _inputs(self, filters: slice) -> Iterator[tuple[range, Value]]:
        """Each round's tiles, transformed. Rounds over filters all use the first one's."""
        for tiles in self.tile_rounds:
            yield tiles, self.v if filters.start else self._transform(self.x, tiles, self.v)

    def _planes(self, tiles: int, channels: int) -> Value:
        """An odd number of lines apart, so that the planes fall in different sets of the cache."""
        row = round_up(channels, LINE)
        plane = (tiles * row // LINE | 1) * LINE
        whole = self.plan.temporary(Spec((PLANES * plane,), FLOAT32))
        return whole.strided((PLANES, tiles, channels), (plane, row, 1))

    def _transform(
        self, source: _Tiles, tiles: range, planes: Value, *, to_planes: bool = True
    ) -> Value:
        images, channels = source.images, source.images.shape[1]
        each = even_share(len(tiles), TASK_CHANNELS // channels)
        add_launch(
            self.plan,
            transform,
            (source.matrix, to_planes, channels % self.lanes > 0),
            ceil_div(len(tiles), each),
            images=images,
            image_strides=(images.strides[0], *images.strides[2:]),
            size=images.shape[2:],
            tiling=source.tiling,
            corner=source.corner,
            step=source.step,
            planes=planes,
            plane_strides=planes.strides[:2],
            first_tile=tiles.start,
            tiles=len(tiles),
            tiles_each=each,
            channels=channels,
            zeros=self.plan.table(np.zeros, channels, FLOAT32),
        )
        return planes[:, : len(tiles), :channels]
