"""Cutting a contraction into tasks for the `product` kernel, and choosing what to pack."""

from math import lcm, prod

from singa._backends.cpu.builder import Vectors
from singa._backends.cpu.kernels.product import (
    BAND,
    BAND_RUN,
    MOST_COLUMNS,
    MOST_DEPTH,
    MOST_ROWS,
    Tile,
    product,
)
from singa._backends.cpu.kernels.tasks import add_combine, add_launch, even_share
from singa._compiler.kernels.contraction import Axes, Contraction
from singa._compiler.plan import Plan
from singa._core.dtypes import FLOAT32
from singa._core.layout import ceil_div
from singa._ops import Spec, Value
from singa._ops.products import Contract

TASK_FLOPS = 1 << 18  # less is not worth sharing
TASKS_A_THREAD = 4
FEWEST_COLUMNS = 64  # in a task; with fewer, `a` is read again too often
NEAR = 32  # floats between depths of `a` that the L1 cache copes with
IN_PLACE = 32  # floats between depths of `b` at which packing gains nothing
_TABLE_LENGTH = 2 * max(MOST_DEPTH, MOST_ROWS)  # blocks are rounded up to whole tiles


def add_product(
    plan: Plan,
    vectors: Vectors,
    threads: int,
    op: Contract,
    operands: tuple[Value, Value, Value],
    *,
    accumulate: bool | None = None,
) -> None:
    """c = a times b. Given `accumulate`, `c` need not be dense, and if true is added to."""
    job, c = Contraction.of(op, *operands), operands[2]
    batch, rows, columns, depth = job.sizes
    # The columns of a plain product may be a batch size, which must not choose a kernel.
    tile = Tile.choose(vectors, None if op.order is None else columns)
    panel = tile.vectors * vectors.lanes
    totals = batch, depth, rows, columns
    shares = _shares(job, lcm(tile.rows, BAND_RUN), panel, threads, may_split=accumulate is None)
    counts = list(map(ceil_div, totals, shares))
    splits = counts[1]
    target = plan.temporary(Spec((splits, c.size), FLOAT32)) if splits > 1 else c

    # `b` is read in place if that is as compact as packing it, or if it is hardly reused.
    b_stride = job.b_depth.stride
    in_place = job.b_columns == 1 and columns % panel == 0 and bool(b_stride)
    gap = abs(b_stride or 0)
    in_place &= gap <= IN_PLACE or rows <= (BAND if gap <= MOST_COLUMNS else 2 * tile.rows)
    in_runs = job.a_rows.stride == 1 or job.a_rows.run % BAND_RUN == 0
    far_apart = in_runs and rows > 1 and depth > 1 and abs(job.a_depth.loops[-1][1]) > NEAR
    addressed = job.a_rows, job.c_rows, job.a_depth, job.b_depth
    add_launch(
        plan,
        product,
        (tile,),
        prod(counts),
        operands=(*operands[:2], target),
        batch_tables=[plan.table(Axes.offsets, x) for x in (job.a_batch, job.b_batch, job.c_batch)],
        tables=[
            _block_table(plan, x.stride) if x.stride else plan.table(Axes.offsets, x)
            for x in addressed
        ],
        strides=[x.stride or 0 for x in addressed],
        band_table=_block_table(plan, BAND),
        b_columns=job.b_columns,
        b_run=job.b_depth.run,
        totals=totals,
        shares=shares,
        counts=counts,
        depth_step=even_share(shares[1], MOST_DEPTH, 8),
        partial_size=c.size,
        packs=(int(far_apart and shares[3] > panel), int(not in_place)),
        accumulates=int(bool(accumulate)),
    )
    if accumulate is None:
        add_combine(plan, "sum", target, splits if splits > 1 else 0, c)


def _block_table(plan: Plan, stride: int) -> Value:
    return plan.table(Axes.offsets, Axes(((_TABLE_LENGTH, stride),)))


def _shares(
    job: Contraction, strip: int, panel: int, threads: int, *, may_split: bool
) -> tuple[int, int, int, int]:
    """One task's batch, depth, rows and columns.

    A deep product with a small result is split along its depth. That changes the order of
    additions, so the thread count has no say in it. Columns are shared out before rows, because
    each task packs its own.
    """
    batch, rows, columns, depth = job.sizes
    most_splits = min(depth // 1024, (1 << 20) // (batch * rows * columns), 64) if may_split else 1
    depth_each = ceil_div(depth, max(most_splits, 1))
    worth = ceil_div(2 * batch * rows * columns * depth, TASK_FLOPS)
    wanted = min(TASKS_A_THREAD * threads if threads > 1 else 1, worth)
    wanted = ceil_div(wanted, batch * ceil_div(depth, depth_each))
    across = ceil_div(wanted, ceil_div(rows, MOST_ROWS))
    widest = min(max(ceil_div(columns, across), FEWEST_COLUMNS), MOST_COLUMNS)
    columns_each = even_share(columns, widest, panel)
    down = ceil_div(wanted, ceil_div(columns, columns_each))
    rows_each = even_share(rows, min(ceil_div(rows, down), MOST_ROWS), strip)
    batch_each = even_share(batch, TASK_FLOPS // (2 * rows_each * columns_each * depth_each))
    return batch_each, depth_each, rows_each, columns_each
