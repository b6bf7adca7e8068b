"""The float32 contraction under every matrix product and convolution.

A register tile of `c` (6 x 16 with AVX2) takes one element of `a` for each row and two vectors of
`b` at each step in depth: 12 multiply-adds for 8 loads, which keeps both FMA units full. `a` is
read in place through tables of offsets, so windows over an image cost nothing to set up. `b` is
packed, a block at a time, into panels one tile wide that stay in the L2 cache.
"""

from typing import NamedTuple

import numpy as np

from singa._backends.cpu.builder import CpuBuilder, Vectors
from singa._backends.cpu.kernels.tasks import add_combine, add_launch, even_share
from singa._compiler.ir import Reg
from singa._compiler.kernels.contraction import Axes, Contraction
from singa._compiler.kernels.lanes import Lanes
from singa._compiler.plan import Plan
from singa._core.dtypes import FLOAT32, INT64, Array
from singa._core.layout import ceil_div, round_up
from singa._ops import Spec, Value
from singa._ops.products import Contract

MOST_DEPTH, MOST_COLUMNS, MOST_ROWS = 320, 128, 384  # of a block; its `b` fills a third of L2
SHORT_TILE = 4  # rows; with fewer, the latency of an FMA is the limit, so nothing is gained
STRIP = 8  # floats for each step in depth of a packed strip of `a`
STRIP_HOME = 2 * MOST_DEPTH * MOST_COLUMNS  # in scratch, after the panels of `b`
TASK_FLOPS = 1 << 18  # less is not worth sharing


class Tile(NamedTuple):
    rows: int
    vectors: int

    @staticmethod
    def choose(vectors: Vectors, columns: int | None = None) -> "Tile":
        """The tile that wastes least on `columns`, or the best for any number."""
        tiles = [Tile(6, 2), Tile(4, 3), Tile(8, 1)]
        if vectors.registers == 32:
            tiles = (
                [Tile(8, 2), Tile(6, 4), Tile(8, 1)]
                if vectors.lanes > 8
                else [Tile(6, 4), Tile(8, 2)]
            )
        if columns is None:
            return tiles[0]
        # One vector a row needs a load for each FMA, and runs about a quarter slower.
        return min(
            tiles,
            key=lambda t: (
                round_up(columns, t.vectors * vectors.lanes) * (1.3 if t.vectors == 1 else 1)
            ),
        )


class _Block(NamedTuple):
    """Where a task finds the panels of `b` for the depths that it has in hand."""

    first: Reg
    depth_stride: Reg
    column_stride: Reg  # from one panel to the next, for each of its columns


def product(
    k: CpuBuilder,
    tile: Tile,
    *,
    operands: list[Reg],
    batch_tables: list[Reg],
    a_rows: Reg,
    a_depth: Reg,
    b_depth: Reg,
    c_rows: Reg,
    strip_depth: Reg,
    b_strides: list[Reg],
    b_run: Reg,
    totals: list[Reg],
    shares: list[Reg],
    counts: list[Reg],
    depth_step: Reg,
    partial_size: Reg,
    packs_a: Reg,
    accumulates: Reg,
) -> None:
    """The lists of four are for batch, depth, rows and columns.

    `b_strides` are along depth, or 0 if `b` is to be packed, and along columns.
    """
    parts, rest = [], k.task
    for count in reversed(counts):
        rest, part = divmod(rest, count)
        parts.insert(0, part)
    batches, depths, rows, columns = map(k.share, parts, shares, totals)
    for batch in k.range(*batches):
        a, b, c = (x + table[batch] for x, table in zip(operands, batch_tables, strict=True))
        b, c = b + columns[0] * b_strides[1], c + (parts[1] * partial_size + columns[0])
        width = columns[1] - columns[0]
        for start in k.range(*depths, depth_step):
            depth, packs_b = k.min(depth_step, depths[1] - start), b_strides[0].eq(0)
            with k.when(packs_b):
                _pack_b(k, tile, b, b_depth, start, depth, width, b_strides[1], b_run)
            block = _Block(
                k.select(packs_b, k.scratch, b + b_depth[start]),
                k.select(packs_b, tile.vectors * k.lanes, b_strides[0]),
                k.select(packs_b, depth, 1),
            )
            adds = accumulates.ne(0) | (start > depths[0])
            row = k.variable(rows[0])
            with k.loop():
                top = row.get()
                left = rows[1] - top
                k.break_if(left <= 0)
                # Two short tiles beat a tall one and a short one.
                short = (left <= SHORT_TILE) | ((left > tile.rows) & (left <= 2 * SHORT_TILE))
                for is_short in k.branches(short) if tile.rows > SHORT_TILE else [False]:
                    height = SHORT_TILE if is_short else tile.rows
                    # Rows past the end repeat the last, and store the same sums again.
                    lines = [k.min(top + i, rows[1] - 1) for i in range(height)]
                    sources, table = _strip(
                        k,
                        a,
                        [a_rows[i] for i in lines],
                        a_depth + start,
                        depth,
                        packs_a,
                        strip_depth,
                    )
                    targets = [c + c_rows[i] for i in lines]
                    _multiply(k, tile, sources, table, depth, block, targets, width, adds)
                    row.set(top + height)


def _multiply(
    k: CpuBuilder,
    tile: Tile,
    a: list[Reg],
    a_depth: Reg,
    depth: Reg,
    block: _Block,
    c: list[Reg],
    width: Reg,
    adds: Reg,
) -> None:
    """One strip of rows times every panel of the block."""
    starts = range(0, tile.vectors * k.lanes, k.lanes)
    for column in k.range(0, width, starts.stop):
        sums = [[k.variable(k.constant(0, FLOAT32, k.lanes)) for _ in starts] for _ in a]
        panel = k.variable(block.first + column * block.column_stride)
        for step in k.range(depth):
            offset, line = a_depth[step], panel.get()
            vectors = [(line + start).load(k.lanes) for start in starts]
            for row, totals in zip(a, sums, strict=True):
                element = row[offset].splat(k.lanes)
                for vector, total in zip(vectors, totals, strict=True):
                    total.set(k.fma(element, vector, total.get()))
            panel.set(line + block.depth_stride)
        for i, start in enumerate(starts):
            left = width - column - start
            for whole in k.branches(left >= k.lanes):
                lanes = Lanes(column + start, k.lanes, None if whole else k.first_lanes(left))
                with k.when(adds):
                    for row, totals in zip(c, sums, strict=True):
                        totals[i].set(totals[i].get() + lanes.load(row))
                for row, totals in zip(c, sums, strict=True):
                    lanes.store(row, totals[i].get())


def _strip(
    k: CpuBuilder, a: Reg, rows: list[Reg], table: Reg, depth: Reg, packs: Reg, strip_depth: Reg
) -> tuple[list[Reg], Reg]:
    """Each row's pointer, and the table of offsets in depth.

    Where rows are neighbours and depths are far apart, each step would need another cache line, in
    few of the cache's sets. Those strips are packed first.
    """
    packed, packs = k.scratch + STRIP_HOME, packs.ne(0)
    for i, row in enumerate(rows[1:], 1):
        packs &= row.eq(rows[0] + i)
    with k.when(packs):
        first, mask = a + rows[0], k.first_lanes(k.index(len(rows)), STRIP)
        for step in k.range(depth):
            (packed + step * STRIP).store((first + table[step]).load(STRIP, mask))
    pointers = [k.select(packs, packed + i, a + row) for i, row in enumerate(rows)]
    return pointers, k.select(packs, strip_depth, table)


def _pack_b(
    k: CpuBuilder,
    tile: Tile,
    b: Reg,
    table: Reg,
    start: Reg,
    depth: Reg,
    width: Reg,
    stride: Reg,
    run: Reg,
) -> None:
    """Copy a block of `b` to scratch as [panel][depth][column]. `run` depths are neighbours."""
    panel = tile.vectors * k.lanes

    def home(column: Reg, step: Reg) -> Reg:
        index, within = divmod(column, panel)
        return k.scratch + ((index * depth + step) * panel + within)

    with k.when(stride.eq(1)):
        for step in k.range(depth):
            line, whole = b + table[start + step], width - width % panel
            for column in k.range(0, whole, panel):
                for i in range(0, panel, k.lanes):
                    vector = (line + column + i).load(k.lanes)
                    (k.scratch + (column * depth + step * panel + i)).store(vector)
            for column in k.range(whole, width, k.lanes):
                home(column, step).store(
                    (line + column).load(k.lanes, k.first_lanes(width - column))
                )
    with k.otherwise():
        for column in k.range(0, width, k.lanes):
            lines = [b + k.min(column + i, width - 1) * stride for i in range(k.lanes)]
            for step in k.range(0, depth, k.lanes):
                target = home(column, step)
                with k.when((step + k.lanes <= depth) & ((start + step) % run + k.lanes <= run)):
                    offset = table[start + step]
                    square = k.transposed([(line + offset).load(k.lanes) for line in lines])
                    for i, vector in enumerate(square):
                        (target + i * panel).store(vector)
                with k.otherwise():
                    for i in k.range(k.min(k.lanes, depth - step)):
                        offset = table[start + step + i]
                        for lane, line in enumerate(lines):
                            target[i * panel + lane] = line[offset]


def _strip_depths() -> Array:
    return np.arange(MOST_DEPTH, dtype=INT64) * STRIP


def _splits(batch: int, rows: int, columns: int, depth: int) -> int:
    """Into how many tasks a deep product with a small result is cut along its depth.

    This changes the order of additions, so the thread count has no say in it.
    """
    return max(min(depth // 1024, (1 << 20) // (batch * rows * columns), 64), 1)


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

    depth_each = even_share(
        depth, ceil_div(depth, _splits(*job.sizes) if accumulate is None else 1)
    )
    splits, depth_step = ceil_div(depth, depth_each), even_share(depth_each, MOST_DEPTH, 8)
    tasks = max(
        min(4 * threads if threads > 1 else 1, 2 * batch * rows * columns * depth // TASK_FLOPS), 1
    )
    across = ceil_div(tasks, batch * splits * ceil_div(rows, MOST_ROWS))
    columns_each = even_share(columns, min(MOST_COLUMNS, max(ceil_div(columns, across), 64)), panel)
    down = ceil_div(tasks, batch * splits * ceil_div(columns, columns_each))
    rows_each = even_share(rows, min(MOST_ROWS, ceil_div(rows, down)), tile.rows)
    batch_each = even_share(batch, TASK_FLOPS // (2 * rows_each * columns_each * depth_each))
    totals, shares = (
        (batch, depth, rows, columns),
        (batch_each, depth_each, rows_each, columns_each),
    )
    counts = list(map(ceil_div, totals, shares))

    # `b` is read in place if that is as compact as packing it, or if it is hardly reused.
    b_stride = job.b_depth.stride or 0
    in_place = job.b_columns == 1 and columns % panel == 0
    in_place &= 0 < b_stride <= MOST_COLUMNS or rows <= 2 * tile.rows
    far_apart = job.a_rows.run > 1 and abs(job.a_depth.loops[-1][1] if depth > 1 else 0) > 32
    target = plan.temporary(Spec((splits, c.size), FLOAT32)) if splits > 1 else c
    add_launch(
        plan,
        product,
        (tile,),
        counts[0] * counts[1] * counts[2] * counts[3],
        operands=(*operands[:2], target),
        batch_tables=[plan.table(Axes.offsets, x) for x in (job.a_batch, job.b_batch, job.c_batch)],
        a_rows=plan.table(Axes.offsets, job.a_rows),
        a_depth=plan.table(Axes.offsets, job.a_depth),
        b_depth=plan.table(Axes.offsets, job.b_depth),
        c_rows=plan.table(Axes.offsets, job.c_rows),
        strip_depth=plan.table(_strip_depths),
        b_strides=(b_stride if in_place else 0, job.b_columns),
        b_run=job.b_depth.run,
        totals=totals,
        shares=shares,
        counts=counts,
        depth_step=depth_step,
        partial_size=c.size,
        packs_a=int(far_apart and columns_each > panel),
        accumulates=int(bool(accumulate)),
    )
    if accumulate is None:
        add_combine(plan, "sum", target, splits if splits > 1 else 0, c)
