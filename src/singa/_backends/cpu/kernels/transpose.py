"""Copies between layouts, a square of vectors at a time so that both sides move whole lines."""

from contextlib import nullcontext

from singa._backends.cpu.builder import CpuBuilder
from singa._backends.cpu.kernels.loop import advance, axes_table
from singa._backends.cpu.kernels.tasks import COLUMN_STEP, TASK_POINTS, add_launch, even_share
from singa._compiler.graph import Node
from singa._compiler.ir import Reg
from singa._compiler.kernels.contraction import Axes
from singa._compiler.loop import Axis, Loop, Nest, points
from singa._compiler.plan import Plan
from singa._core.layout import ceil_div

BLOCK = 64  # a side of the part that one task turns
LONGEST_JOINED = 1 << 16  # offsets in a table


def transpose(
    k: CpuBuilder,
    *,
    operands: list[Reg],
    strides: list[Reg],
    offsets: list[Reg],
    table: Reg,
    totals: list[Reg],
    shares: list[Reg],
    counts: list[Reg],
) -> None:
    """y[row, column] = x[column, row], at each outer point. Lists of three go in that order.

    A column of `x` or a row of `y` is at its stride, or if that is 0, where its `offsets` say.
    """

    def start(side: int, index: Reg) -> Reg:
        is_listed = strides[side].eq(0)
        return index * strides[side] + offsets[side][k.select(is_listed, index, 0)]

    rest, across = divmod(k.task, counts[2])
    block, down = divmod(rest, counts[1])
    outer, rows, columns = map(k.share, (block, down, across), shares, totals)
    for index in k.range(*outer):
        x, y = advance(k, operands, table, index)
        for row in k.range(*rows, k.lanes):
            for column in k.range(*columns, k.lanes):
                tall, wide = rows[1] - row, columns[1] - column
                for whole in k.branches((tall >= k.lanes) & (wide >= k.lanes)):
                    # Past an edge, loads repeat the last line, and stores are skipped.
                    lines = [column + (i if whole else k.min(i, wide - 1)) for i in range(k.lanes)]
                    mask = None if whole else k.first_lanes(tall)
                    square = [(x + start(0, line) + row).load(k.lanes, mask) for line in lines]
                    mask = None if whole else k.first_lanes(wide)
                    for i, vector in enumerate(k.transposed(square)):
                        with nullcontext() if whole else k.when(tall > i):
                            (y + start(1, row + i) + column).store(vector, mask)


def _joined(axis: Axis, outer: list[Axis], side: int) -> Axes:
    """A short `axis`, with the one of `outer` that goes on from it in operand `side`.

    Returns how they lie in the other operand.
    """
    axes = [axis]
    after = next((x for x in outer if x.strides[side] == axis.length), None)
    if after and axis.length < BLOCK and after.length * axis.length <= LONGEST_JOINED:
        outer.remove(after)
        axes.insert(0, after)
    return Axes(tuple((x.length, x.strides[1 - side]) for x in axes))


def add_transpose(plan: Plan, node: Node) -> bool:
    """Add `node` if it is a copy of 4-byte elements whose two sides run along different axes."""
    assert isinstance(node.op, Loop)
    if not node.op.is_copy or node.outputs[0].dtype.itemsize != 4:
        return False
    outer, _, columns, _ = Nest.of(node)
    rows = next((axis for axis in outer if axis.strides[0] == 1), None)
    if rows is None or columns.strides[0] in (0, 1) or columns.strides[1] != 1:
        return False
    outer.remove(rows)
    x_columns, y_rows = _joined(columns, outer, 1), _joined(rows, outer, 0)
    width, height = x_columns.size, y_rows.size
    wide = even_share(width, BLOCK, COLUMN_STEP)
    tall = even_share(height, BLOCK * BLOCK // wide, COLUMN_STEP)
    totals = points(outer), height, width
    shares = even_share(totals[0], TASK_POINTS // (tall * wide)), tall, wide
    counts = list(map(ceil_div, totals, shares))
    add_launch(
        plan,
        transpose,
        (),
        counts[0] * counts[1] * counts[2],
        operands=node.inputs + node.outputs,
        strides=[x.stride or 0 for x in (x_columns, y_rows)],
        offsets=[
            plan.table(Axes.offsets, Axes(()) if x.stride else x) for x in (x_columns, y_rows)
        ],
        table=plan.table(axes_table, tuple(outer), 2),
        totals=totals,
        shares=shares,
        counts=counts,
    )
    return True
