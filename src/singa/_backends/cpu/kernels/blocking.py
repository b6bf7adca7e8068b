"""Cutting a contraction into tasks for the `product` kernel, and choosing what to pack."""

from math import lcm, prod
from typing import NamedTuple, cast

from singa._backends.cpu.builder import LINE, Vectors
from singa._backends.cpu.kernels.loop import add_loop_in_tasks
from singa._backends.cpu.kernels.product import (
    BAND,
    BAND_RUN,
    MOST_COLUMNS,
    MOST_DEPTH,
    MOST_ROWS,
    SHORT_TILE,
    Tile,
    product,
)
from singa._backends.cpu.kernels.tasks import COLUMN_STEP, add_combine, add_launch, even_share
from singa._backends.cpu.kernels.words import WordProduct
from singa._compiler.graph import Node
from singa._compiler.kernels.contraction import Axes, Contraction
from singa._compiler.launch import Launch
from singa._compiler.loop import Loop, Nest
from singa._compiler.plan import Plan
from singa._core.dtypes import FLOAT32
from singa._core.layout import ceil_div, dense_strides
from singa._ops import Spec, Value
from singa._ops.products import Contract

TASK_FLOPS = 1 << 18  # less is not worth a task
THREAD_FLOPS = 1 << 21  # a smaller product is not worth the cache lines that sharing moves
TASKS_A_THREAD = 4
FEWEST_COLUMNS = 64  # in a task, while there are tasks enough; fewer read `a` again too often
FEWEST_OWN_ROWS = 16  # for one thread, to repay its reading all the weights
SHARED = 128  # floats that neighbouring groups of channels had better leave to one task
NEAR = 32  # floats between depths of `a` that the L1 cache copes with
IN_PLACE = 32  # floats between depths of `b` at which packing gains nothing
CROWDED = 1024  # floats between depths of `b` at which a panel has too few of the L2 cache's sets
_TABLE_LENGTH = 2 * max(MOST_DEPTH, MOST_ROWS)  # blocks are rounded up to whole tiles


class Cores(NamedTuple):
    """What the work is cut up for."""

    vectors: Vectors
    threads: int
    cache: int  # bytes of L2

    @property
    def most_columns(self) -> int:
        """Of a packed block of `b`, which is to fill a third of the cache at most."""
        return MOST_COLUMNS if self.cache >= 12 * MOST_DEPTH * MOST_COLUMNS else FEWEST_COLUMNS

    def tile(self, op: Contract, columns: int) -> Tile:
        if isinstance(op, WordProduct) and op.dot == "vpmaddwd":  # which holds each operand twice
            return Tile(4, self.vectors.registers // 8)
        # The columns of a plain product may be a batch size, which must not choose a kernel.
        return Tile.choose(self.vectors, None if op.order is None else columns)

    def row_cost(self, columns: int) -> float:
        return Tile.choose(self.vectors, columns).cost(self.vectors.lanes, columns)

    def panel(self, tile: Tile) -> int:
        return tile.vectors * self.vectors.lanes


def add_product(
    plan: Plan,
    cores: Cores,
    node: Node,
    epilogue: Node | None,
) -> None:
    """c = a times b. If the loop that comes next takes `c` by rows, each task runs its part."""
    op, (a, b), (c,) = node
    assert isinstance(op, Contract)
    job = Contraction.of(op, a, b, c)
    batch, rows, columns, depth = job.sizes
    tile, splits = cores.tile(op, columns), _splits(job)
    panel, strip = cores.panel(tile), lcm(tile.rows, BAND_RUN)
    nest = _along_rows(epilogue, c) if epilogue and batch == splits == 1 else None
    if nest and nest.reduced:  # partial sums are cut by shape alone
        strip = BAND * min(max(rows // (64 * BAND), 1), 4)
    totals = batch, depth, rows, columns
    packs_b = b.dtype != FLOAT32 or not _reads_in_place(job, tile, panel)
    widest = cores.most_columns if packs_b else FEWEST_COLUMNS
    shares = _shares(job, splits, strip, panel, widest, cores.threads)
    order = None
    if _keeps_to_rows(job, cores):
        own = even_share(rows, min(ceil_div(rows, cores.threads), MOST_ROWS))
        shares, order = (*shares[:2], own, shares[3]), (2, 0, 1, 3)
    counts = list(map(ceil_div, totals, shares))
    target = plan.temporary(Spec((counts[1], c.size), c.dtype)) if counts[1] > 1 else c
    addressed = job.a_rows, job.c_rows, job.a_depth, job.b_depth
    position = len(plan.steps)
    add_launch(
        plan,
        product,
        (tile, op.dot if isinstance(op, WordProduct) else "fma"),
        prod(counts),
        operands=(a, b, target),
        batch_tables=[plan.table(Axes.offsets, x) for x in (job.a_batch, job.b_batch, job.c_batch)],
        tables=[
            _block_table(plan, x.stride) if x.stride else plan.table(Axes.offsets, x)
            for x in addressed
        ],
        strides=[x.stride or 0 for x in addressed],
        band_table=_block_table(plan, BAND_RUN),
        b_columns=job.b_columns,
        b_run=job.b_depth.run,
        totals=totals,
        shares=shares,
        counts=counts,
        periods=dense_strides(tuple(counts), order),
        depth_step=even_share(shares[1], MOST_DEPTH, 8),
        partial_size=c.size,
        packs=(_run_to_pack(job, tile) if shares[3] > panel else 0, int(packs_b)),
        skips=[int(_may_skip(job))] * (c.dtype == FLOAT32 and op.order is None),
        streams=_streams(epilogue if nest else None, target),
        epilogue_rows=strip if nest else 0,
        epilogue=(0, 0),
    )
    add_combine(plan, "sum", target, counts[1] if counts[1] > 1 else 0, c)
    if epilogue and nest:
        first = len(plan.steps)
        add_loop_in_tasks(plan, epilogue, nest, (strip, strip, shares[3]))
        loop = cast("Launch", plan.steps.pop(first))
        plan.steps[position] = cast("Launch", plan.steps[position])._replace(callees=(loop,))
    elif epilogue:
        plan.lower(epilogue)


def _along_rows(loop: Node, c: Value) -> Nest | None:
    """The loop's nest, if at each point it touches only that point of `c`."""
    assert isinstance(loop.op, Loop)
    operands = enumerate(loop.inputs + loop.outputs)
    views = {i: x for i, x in operands if x.buffer is c.buffer}
    whole = all(x.fills_buffer() and x.dtype == c.dtype for x in views.values())
    if not whole or loop.op.is_copy or not c.lies_in() or c.shape[-1] < COLUMN_STEP:
        return None
    return Nest.of(loop).along_rows(list(views), c.shape[-1])


def _streams(loop: Node | None, c: Value) -> list[Value]:
    """Two inputs of the loop that are as large as `c`; `c` itself stands in for those it lacks."""
    others = [x for x in loop.inputs if x.buffer is not c.buffer] if loop else []
    return [*(x for x in others if (x.stored_size, x.dtype) == (c.size, c.dtype)), c, c][:2]


def _reads_in_place(job: Contraction, tile: Tile, panel: int) -> bool:
    """Whether `b` is as compact as packing would make it, or is hardly reused."""
    gap, rows = abs(job.b_depth.stride or 0), job.a_rows.size
    if job.b_columns != 1 or job.columns % panel or not gap:
        return False
    if panel >= FEWEST_COLUMNS and gap % LINE == 0 and gap % CROWDED and rows <= MOST_ROWS:
        return True  # a panel's rows are runs of whole cache lines
    return gap <= IN_PLACE or rows <= (BAND if gap <= MOST_COLUMNS else 2 * tile.rows)


def _keeps_to_rows(job: Contraction, cores: Cores) -> bool:
    """Whether each thread had better keep to its own rows, through a batch that shares `a`.

    A recurrence's states then stay with one core, and its weights are near enough for all to read.
    """
    batch, rows, columns, depth = job.sizes
    is_shared = batch > 1 and job.a_batch.stride == 0 and job.a_depth.stride == 1
    fits = batch * depth * columns * FLOAT32.itemsize <= 2 * cores.cache
    return is_shared and fits and rows >= FEWEST_OWN_ROWS * cores.threads


def _run_to_pack(job: Contraction, tile: Tile) -> int:
    """If rows of `a` are neighbours and its depths are not, how many to pack together; else 0."""
    _, rows, _, depth = job.sizes
    if rows == 1 or depth == 1 or abs(job.a_depth.loops[-1][1]) <= NEAR:
        return 0
    runs = (tile.rows, BAND_RUN) if tile.rows > SHORT_TILE else (BAND_RUN,)
    return next((n for n in runs if job.a_rows.stride == 1 or job.a_rows.run % n == 0), 0)


def _may_skip(job: Contraction) -> bool:
    """Whether `a` is a plain matrix, and the product has work enough to search it for zeros."""
    strides = job.a_rows.stride, job.a_depth.stride
    return all(strides) and 1 in strides and min(job.sizes[1:]) >= 2 * LINE


def _block_table(plan: Plan, stride: int) -> Value:
    return plan.table(Axes.offsets, Axes(((_TABLE_LENGTH, stride),)))


def _splits(job: Contraction) -> int:
    """A deep product with a small result is split along its depth.

    That changes the order of additions, so the thread count has no say in it.
    """
    batch, rows, columns, depth = job.sizes
    return max(min(depth // 1024, (1 << 20) // (batch * rows * columns), 64), 1)


def _shares(
    job: Contraction, splits: int, strip: int, panel: int, most_columns: int, threads: int
) -> tuple[int, int, int, int]:
    """One task's batch, depth, rows and columns.

    Columns are shared out before rows, because each task packs its own.
    """
    batch, rows, columns, depth = job.sizes
    depth_each = ceil_div(depth, splits)
    flops = 2 * batch * rows * columns * depth
    worth = ceil_div(flops, TASK_FLOPS) if flops > THREAD_FLOPS else 1
    wanted = min(TASKS_A_THREAD * threads if threads > 1 else 1, worth)
    wanted = ceil_div(wanted, batch * ceil_div(depth, depth_each))
    across = ceil_div(wanted, ceil_div(rows, MOST_ROWS))
    is_scarce = (
        ceil_div(rows, strip) * ceil_div(columns, FEWEST_COLUMNS) * TASKS_A_THREAD < 2 * wanted
    )
    widest = min(
        max(ceil_div(columns, across), panel if is_scarce else FEWEST_COLUMNS), most_columns
    )
    columns_each = even_share(columns, widest, panel)
    down = ceil_div(wanted, ceil_div(columns, columns_each))
    rows_each = even_share(rows, min(ceil_div(rows, down), MOST_ROWS), strip)
    batch_each = even_share(batch, TASK_FLOPS // (2 * rows_each * columns_each * depth_each))
    if batch > 1 and job.c_batch.stride == columns:  # groups of channels, which share cache lines
        batch_each = max(batch_each, even_share(batch, SHARED // columns))
    return batch_each, depth_each, rows_each, columns_each
