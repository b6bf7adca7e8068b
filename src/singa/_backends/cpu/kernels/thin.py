"""Products of a few rows with a matrix, which are as fast as the matrix can be read.

It is read once, in place, along whichever axis has neighbours, and widened in registers.
"""

from singa._backends.cpu.builder import CpuBuilder
from singa._backends.cpu.kernels.loop import across_lanes
from singa._backends.cpu.kernels.product import as_floats
from singa._backends.cpu.kernels.tasks import add_launch, even_share
from singa._compiler.ir import Reg
from singa._compiler.plan import Plan
from singa._core.dtypes import FLOAT32
from singa._core.layout import ceil_div
from singa._ops import Value

MOST_ROWS = 4
LINES = 4  # of the matrix that are read side by side
TASK_BYTES = 1 << 16  # stays in the L2 cache for the rows after the first
WIDEST = 4096  # columns whose running sums stay in the L1 cache


def along_depth(
    k: CpuBuilder, *, a: Reg, b: Reg, c: Reg, strides: list[Reg], sizes: list[Reg], share: Reg
) -> None:
    rows, depth, columns = sizes
    start, stop = k.share(k.task, share, columns)
    for row in k.range(rows):
        for first in k.range(start, stop, LINES):
            places = [k.min(first + i, stop - 1) for i in range(LINES)]
            sums = [k.variable(k.constant(0, FLOAT32, k.lanes)) for _ in places]
            lines = [b + place * strides[1] for place in places]
            for lanes in k.vectors(0, depth):
                x = lanes.load(a + row * strides[0])
                for line, total in zip(lines, sums, strict=True):
                    k.prefetch(line + (lanes.first + 2 * LINES * strides[1]))
                    weights = as_floats(line + lanes.first, k.lanes, lanes.mask)
                    total.set(k.fma(x, weights, total.get()))
            for place, total in zip(places, sums, strict=True):
                c[row * columns + place] = across_lanes(k, "sum", total.get())


def along_columns(
    k: CpuBuilder, *, a: Reg, b: Reg, c: Reg, strides: list[Reg], sizes: list[Reg], share: Reg
) -> None:
    rows, depth, columns = sizes
    start, stop = k.share(k.task, share, columns)
    for first in k.range(0, depth, LINES):
        steps = [k.min(first + i, depth - 1) for i in range(LINES)]
        lines = [b + step * strides[1] for step in steps]
        for row in k.range(rows):
            xs = [(a + row * strides[0])[step].splat(k.lanes) for step in steps]
            sums = k.scratch + (row * (WIDEST + k.lanes) - start)
            for lanes in k.vectors(start, stop):
                total = k.select(first.eq(0), 0, (sums + lanes.first).load(k.lanes))
                for i, (line, x) in enumerate(zip(lines, xs, strict=True)):
                    k.prefetch(line + (lanes.first + 2 * LINES * strides[1]))
                    weights = as_floats(line + lanes.first, k.lanes, lanes.mask)
                    total = k.select(first + i < depth, k.fma(x, weights, total), total)
                (sums + lanes.first).store(total)
    for row in k.range(rows):
        for lanes in k.vectors(start, stop):
            sums = k.scratch + (row * (WIDEST + k.lanes) - start)
            lanes.store(c + row * columns, (sums + lanes.first).load(k.lanes))


def add_thin(plan: Plan, threads: int, a: Value, b: Value, c: Value) -> bool:
    """Add c = a b if `a` has few rows. The kernel is made ready in any case."""
    if a.size != a.shape[-2] * a.shape[-1] or a.strides[-1] != 1 or 1 not in b.strides[-2:]:
        return False
    rows, (depth, columns) = a.shape[-2], b.shape[-2:]
    if b.strides[-2] == 1:
        kernel, gap = along_depth, b.strides[-1]
        share = even_share(columns, TASK_BYTES // (depth * b.dtype.itemsize), 16)
    else:
        kernel, gap = along_columns, b.strides[-2]
        share = even_share(columns, min(ceil_div(columns, threads), WIDEST), 32)
    add_launch(
        plan, kernel, (), ceil_div(columns, share) * (rows <= MOST_ROWS),
        a=a, b=b, c=c, strides=(a.strides[-2], gap),
        sizes=(rows, depth, columns), share=share,
    )  # fmt: skip
    return rows <= MOST_ROWS
