"""Images and weights as Winograd's tiles, and how they lie once they are transformed.

A volume is a stack of slices, each transformed once as an image is. A dilated window meets every
second or third pixel, so its tiles interleave.
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple

import numpy as np

from singa._backends.cpu.builder import LINE
from singa._backends.cpu.kernels.tasks import add_launch, even_share
from singa._backends.cpu.kernels.winograd_matrices import PLANES, SIDE, Matrix, matrices
from singa._backends.cpu.kernels.winograd_product import spread
from singa._backends.cpu.kernels.winograd_transform import DEEPEST, WIDEST, transform
from singa._compiler.launch import Launch, launch
from singa._compiler.plan import Plan
from singa._core.dtypes import FLOAT32
from singa._core.layout import Shape, ceil_div, filters_last
from singa._ops import Spec, Value, Window

SPREAD_FLOATS = 1 << 14  # that one task of `spread` writes


def tile_counts(window: Window, positions: Shape) -> list[int]:
    """Along the last two axes."""
    step, axes = SIDE + 1 - window.size[-1], zip(positions[-2:], window.dilation[-2:], strict=True)
    return [n // (step * gap) * gap + min(n % (step * gap), gap) for n, gap in axes]


class Planes(NamedTuple):
    """Transformed data, as [block][plane][row][column]. A block has `width` of the columns."""

    blocks: int
    rows: int
    width: int

    @property
    def strides(self) -> tuple[int, int, int]:
        """Planes are an odd number of lines apart, to fall in different sets of the cache."""
        plane = (ceil_div(self.rows * self.width, LINE) | 1) * LINE
        return PLANES * plane, plane, self.width

    @property
    def size(self) -> int:
        return self.blocks * self.strides[0]


class Tiles(NamedTuple):
    """Images or volumes, cut into tiles. `slices` are those that tiles are taken from."""

    images: Value
    matrix: Matrix
    slices: range
    tiling: tuple[int, ...] = ()  # as `transform` takes it; weights are not cut
    panels: tuple[int, int] = (1, 0)  # of weights, as `transform` takes them

    @staticmethod
    def of_weights(w: Value) -> Tiles:
        """Each input channel is an image of one tile, whose channels are the filters."""
        images = w.transpose((1, 0, *range(2, w.ndim)))
        return Tiles(images, matrices(w.shape[-1])[1], range(prod(w.shape[2:-2])))

    @staticmethod
    def in_panels(w: Value) -> Tiles:
        """Of weights that lie in `Panels`, and have the strides of the first."""
        width = w.strides[-1]
        return Tiles.of_weights(w)._replace(panels=(width, (prod(w.shape[1:]) - 1) * width))

    @staticmethod
    def to_read(plan: Plan, w: Value) -> Tiles:
        """Of the weights, or of a copy if they lie in a way that `transform` cannot turn."""
        _, by_channel, *_, by_line, by_tap = w.strides
        turns = w.ndim == 4 and by_line == by_tap * w.shape[-1] and 1 in (by_channel, abs(by_tap))
        if not (turns or Tiles.of_weights(w).has_neighbours):
            given, w = w, plan.temporary(Spec(w.shape, FLOAT32, filters_last(w.ndim)))
            plan.copy(w, given)
        return Tiles.of_weights(w)

    @staticmethod
    def of_images(window: Window, x: Value, y: Value) -> tuple[Tiles, Tiles]:
        """Those of a convolution's input and of its result."""
        (b, _, a), depth = matrices(window.size[-1]), prod(y.shape[2:-2])
        steps = len(a[0]), *tile_counts(window, y.shape), *window.dilation[-2:]
        *front, top, left = (-before for before, _ in window.padding)
        slices = range(sum(front), sum(front) + depth + prod(window.size[:-2]) - 1)
        return (
            Tiles(x, b, slices, (*steps, top, left, *x.shape[-2:])),
            Tiles(y, a, range(depth), (*steps, 0, 0, *y.shape[-2:])),
        )

    @property
    def size(self) -> int:
        return self.images.shape[0] * prod(self.tiling[1:3]) * len(self.slices)

    @property
    def overlap(self) -> bool:
        return bool(self.tiling) and self.tiling[0] < len(self.matrix[0])

    @property
    def channels(self) -> int:
        return self.images.shape[1]

    @property
    def has_neighbours(self) -> bool:
        return self.images.strides[1] == 1 or self.channels == 1

    def whole(self, width: int) -> Planes:
        return Planes(ceil_div(self.channels, width), self.size, width)

    def callee(self, plan: Plan, lanes: int, planes: Planes, way: str = "in") -> Launch:
        x = self.images
        assert self.has_neighbours or planes.width <= WIDEST
        slices = len(self.slices), self.slices.start, x.shape[2], x.strides[2]
        parameters = {
            "images": x,
            "image_strides": (x.strides[0], *x.strides[-2:]),
            "tiling": self.tiling,
            "slices": slices if x.ndim > 4 else (),
            "channel_stride": () if self.has_neighbours else (x.strides[1],),
            "panels": () if self.tiling else self.panels,
            "plane_strides": planes.strides[1:],
            "zeros": plan.table(np.zeros, planes.width, FLOAT32),
        }
        structure = self.matrix, way, self.channels % lanes > 0
        return launch(transform, structure, (), parameters)

    def spread(self, plan: Plan, lanes: int, layout: Planes, planes: Value) -> None:
        """Transform all of them. With empty `planes`, the kernels are only made ready."""
        step = 1 if self.has_neighbours else LINE
        share = even_share(self.size, min(SPREAD_FLOATS // (PLANES * layout.width), DEEPEST), step)
        add_launch(
            plan,
            spread,
            (),
            ceil_div(self.size, share) * layout.blocks if planes.size else 0,
            planes=planes,
            strides=layout.strides,
            totals=(self.size, self.channels),
            share=share,
            blocks=layout.blocks,
            callees=[self.callee(plan, lanes, layout)],
        )
