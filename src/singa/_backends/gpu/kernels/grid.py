"""Running grid kernels with a thread for each point, or for each vector of points."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from singa._backends.gpu.builder import (
    MOST_SMALL_POINTS,
    THREADS,
    GpuBuilder,
    add_launch,
    values_in,
)
from singa._compiler.ir import Reg
from singa._compiler.kernels.lanes import Lanes
from singa._compiler.plan import Plan
from singa._core.layout import ceil_div
from singa._ops import Value

WIDTH = 4


def _grid(
    k: GpuBuilder,
    function: Callable[..., None],
    width: int,
    *structure: Hashable,
    grid: list[Reg],
    **parameters: Reg,
) -> None:
    rows, across = grid
    row, place = divmod(k.group * THREADS + k.thread, across)
    with k.when(row < rows):
        function(k, row, [Lanes(place * width, width)], *structure, **parameters)


def add_grid(
    plan: Plan,
    function: Callable[..., None],
    structure: Sequence[Hashable],
    size: tuple[int, int],
    **parameters: Any,
) -> None:
    rows, columns = size
    is_wide = rows * columns > WIDTH * MOST_SMALL_POINTS and columns % WIDTH == 0
    width = WIDTH if is_wide and all(_is_aligned(x, columns) for x in values_in(parameters)) else 1
    grid = rows, columns // width
    groups = ceil_div(rows * grid[1], THREADS)
    add_launch(plan, _grid, (function, width, *structure), groups, grid=grid, **parameters)


def _is_aligned(x: Value, columns: int) -> bool:
    """Whether every row of `x` starts at a multiple of `WIDTH`."""
    axes = [(n, stride) for n, stride in zip(x.shape, x.strides, strict=True) if n > 1]
    return x.offset % WIDTH == 0 and [a for a in axes if a[1] % WIDTH] in ([], [(columns, 1)])
