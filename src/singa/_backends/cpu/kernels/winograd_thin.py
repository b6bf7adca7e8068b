"""Winograd convolution of a few tiles, as the last layers of a network have for one image.

Storing transformed weights would then take longer than using them, so they stay in registers.
"""

import numpy as np

from singa._backends.cpu.builder import LINE, CpuBuilder
from singa._backends.cpu.kernels.tasks import add_launch, in_parts
from singa._backends.cpu.kernels.winograd_matrices import SIDE, Matrix, expand
from singa._backends.cpu.kernels.winograd_tiles import Planes, Tiles
from singa._backends.cpu.kernels.winograd_transform import SPARE_FLOATS, Request
from singa._compiler.ir import Reg
from singa._compiler.plan import Plan
from singa._core.dtypes import FLOAT32
from singa._core.layout import ceil_div
from singa._ops import Spec

MOST_TILES = 4  # whose sums in six planes fill the registers
SHARE = 64  # channels in a task
INPUTS = Planes(1, MOST_TILES, LINE)  # a block of channels, whose weights stay in the L1 cache


def thin(
    k: CpuBuilder,
    matrix: Matrix,
    panel: int,
    *,
    inputs: Reg,
    weights: Reg,
    factors: Reg,
    totals: list[Reg],
    share: Reg,
    partial_size: Reg,
    callees: list[Reg],
) -> None:
    """A task takes one panel of `weights`, and a `share` of the channels.

    `totals` are of channels, tiles and filters. `factors` is `matrix`, in memory.
    """
    (channels, tiles, filters), side, layout = totals, len(matrix[0]), _sums(panel)
    index, split = divmod(k.task, (channels + (share - 1)) // share)
    (first, stop), (low, high) = (
        k.share(split, share, channels),
        k.share(index, k.index(panel), filters),
    )
    sums, each = k.scratch + SPARE_FLOATS, side * side * panel
    for place in k.range(0, layout.size, k.lanes):
        (sums + place).store(k.constant(0, FLOAT32, k.lanes))
    for start in k.range(first, stop, INPUTS.width):
        block, w = (
            inputs + start // INPUTS.width * INPUTS.size,
            weights + (index * channels + start) * each,
        )
        ahead = k.variable(w + INPUTS.width * each)
        for column in k.range(0, high - low, k.lanes):
            for j in k.range(SIDE):
                cells = [(i, row) for i in range(SIDE) for row in range(MOST_TILES)]
                home, x = (
                    sums + (j * SIDE * layout.strides[1] + column),
                    block + j * SIDE * INPUTS.strides[1],
                )
                homes = [home + (i * layout.strides[1] + row * panel) for i, row in cells]
                running = [k.variable(place.load(k.lanes)) for place in homes]
                for step in k.range(k.min(INPUTS.width, stop - start)):
                    for _ in range(ceil_div(side * side * k.lanes, SIDE * LINE)):
                        k.prefetch(ahead.get())
                        ahead.set(ahead.get() + LINE)
                    taps = w + (step * each + column)
                    halves = [
                        _dot(k, factors + j * side, taps + i * side * panel, side, panel)
                        for i in range(side)
                    ]
                    planes = expand(matrix, halves)
                    for (i, row), total in zip(cells, running, strict=True):
                        element = (x + step)[i * INPUTS.strides[1] + row * INPUTS.width]
                        total.set(k.fma(element, planes[i], total.get()))
                for place, total in zip(homes, running, strict=True):
                    place.store(total.get())
    Request((k.index(0), tiles), (low, high), sums, split * partial_size).send(k, callees)


def _dot(k: CpuBuilder, factors: Reg, taps: Reg, count: int, gap: int) -> Reg:
    total = taps.load(k.lanes) * factors[0]
    for i in range(1, count):
        total = k.fma((taps + i * gap).load(k.lanes), factors[i], total)
    return total


def _sums(panel: int) -> Planes:
    return Planes(1, MOST_TILES, panel)


def add_thin(plan: Plan, lanes: int, x: Tiles, w: Tiles, y: Tiles) -> None:
    """`w` lies in panels."""
    panel, parts = w.images.strides[-1], ceil_div(x.channels, SHARE)
    layout = INPUTS._replace(blocks=ceil_div(x.channels, INPUTS.width))
    inputs = plan.temporary(Spec((layout.size,), FLOAT32))
    x.spread(plan, lanes, layout, inputs)
    with in_parts(plan, y.images, parts if x.size <= MOST_TILES else 1) as first:
        add_launch(
            plan,
            thin,
            (w.matrix, panel),
            parts * ceil_div(y.channels, panel),
            inputs=inputs,
            weights=w.images,
            factors=plan.table(np.array, w.matrix, FLOAT32),
            totals=(x.channels, x.size, y.channels),
            share=SHARE,
            partial_size=first.size,
            callees=[y._replace(images=first).callee(plan, lanes, _sums(panel), "out")],
        )
