"""Copies between layouts, a square of vectors at a time so that both sides move whole lines."""

from singa._backends.cpu.builder import CpuBuilder
from singa._backends.cpu.kernels.loop import advance, axes_table
from singa._backends.cpu.kernels.tasks import COLUMN_STEP, TASK_POINTS, add_launch, even_share
from singa._compiler.graph import Node
from singa._compiler.ir import Reg
from singa._compiler.loop import Loop, Nest, points
from singa._compiler.plan import Plan
from singa._core.layout import ceil_div

BLOCK = 64  # a side of the part that one task turns


def transpose(
    k: CpuBuilder,
    *,
    operands: list[Reg],
    strides: list[Reg],
    table: Reg,
    totals: list[Reg],
    shares: list[Reg],
    counts: list[Reg],
) -> None:
    """y[row, column] = x[column, row], at each outer point. Lists of three go in that order."""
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
                    square = [(x + line * strides[0] + row).load(k.lanes, mask) for line in lines]
                    mask = None if whole else k.first_lanes(wide)
                    for i, vector in enumerate(k.transposed(square)):
                        target = y + (row + i) * strides[1] + column
                        if whole:
                            target.store(vector)
                        else:
                            with k.when(tall > i):
                                target.store(vector, mask)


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
    wide = even_share(columns.length, BLOCK, COLUMN_STEP)
    tall = even_share(rows.length, BLOCK * BLOCK // wide, COLUMN_STEP)
    totals = points(outer), rows.length, columns.length
    shares = even_share(totals[0], TASK_POINTS // (tall * wide)), tall, wide
    counts = list(map(ceil_div, totals, shares))
    add_launch(
        plan,
        transpose,
        (),
        counts[0] * counts[1] * counts[2],
        operands=node.inputs + node.outputs,
        strides=(columns.strides[0], rows.strides[1]),
        table=plan.table(axes_table, tuple(outer), 2),
        totals=totals,
        shares=shares,
        counts=counts,
    )
    return True
