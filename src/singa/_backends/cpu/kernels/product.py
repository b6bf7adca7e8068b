"""The float32 contraction under every matrix product and convolution.

A register tile of `c` (6 x 16 with AVX2) takes one element of `a` for each row and two vectors of
`b` at each step in depth: 12 multiply-adds for 8 loads, which keeps both FMA units full. `a` is
read in place through tables of offsets, so windows over an image cost nothing to set up. `b` is
packed, a block at a time, into panels one tile wide that stay in the L2 cache.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from singa._backends.cpu.builder import LINE, SCRATCH_FLOATS, CpuBuilder, Vectors
from singa._backends.cpu.dots import DOTS
from singa._backends.cpu.kernels.sparse import Band, Skipper
from singa._compiler.ir import BOOL, Index, Reg
from singa._compiler.kernels.lanes import Lanes, load
from singa._core.dtypes import FLOAT32
from singa._core.layout import round_up

MOST_DEPTH, MOST_COLUMNS, MOST_ROWS = 320, 128, 384  # of a block
SHORT_TILE = 4  # rows; with fewer, the latency of an FMA is the limit, so nothing is gained
BAND, BAND_RUN = 48, 8  # rows of `a` that are packed together, and that one load takes
RUN_FLOATS = (MOST_DEPTH + 10) * BAND_RUN  # an odd number of cache lines, for one packed run
UNROLLED = 4  # steps in depth
FETCH_GAP = 16  # steps in depth between the rows of `c` that are asked for
AHEAD = 16  # steps in depth that packing prefetches
BAND_HOME = 2 * MOST_DEPTH * MOST_COLUMNS  # in scratch, after the panels of `b`
SPARSE_HOMES = BAND_HOME, BAND_HOME + BAND * MOST_DEPTH  # of its list and its sums


class Tile(NamedTuple):
    rows: int
    vectors: int

    @staticmethod
    def choose(vectors: Vectors, columns: int | None = None) -> "Tile":
        """The tile that wastes least on `columns`, or the best for any number."""
        tiles = TILES[vectors.registers]
        if columns is None:
            return tiles[0]
        return min(tiles, key=lambda tile: tile.cost(vectors.lanes, columns))

    def cost(self, lanes: int, columns: int) -> float:
        """Of one row at one depth, in multiply-adds. Fewer vectors need more loads for each."""
        return round_up(columns, self.vectors * lanes) * {1: 1.5, 2: 1.05}.get(self.vectors, 1)


# By the number of vector registers. x86 has too few general ones for more rows of two vectors.
TILES = {
    16: [Tile(6, 2), Tile(4, 3), Tile(8, 1)],
    32: [Tile(6, 4), Tile(6, 3), Tile(6, 2), Tile(8, 1)],
}


class _Offsets(NamedTuple):
    """Where the indices of some axes lie. Given a `stride`, the table covers one block only."""

    table: Reg
    stride: Reg

    def since(self, pointer: Reg, start: Reg) -> tuple[Reg, Reg]:
        """A pointer, and the table of offsets from it to index `start` and those after."""
        skip = pointer.k.select(self.stride.eq(0), start, 0)
        return pointer + start * self.stride, self.table + skip


class Right(NamedTuple):
    """Where a task finds `b` for the depths that it has in hand."""

    first: Reg
    depth_stride: Reg
    column_stride: Reg  # from one panel to the next, for each of its columns

    def vector(self, k: CpuBuilder, tile: Tile, step: Reg, column: Reg) -> Reg:
        within = column % (tile.vectors * k.lanes)
        offset = (column - within) * self.column_stride + step * self.depth_stride + within
        return (self.first + offset).load(k.lanes)


def product(
    k: CpuBuilder,
    tile: Tile,
    dot: str,
    *,
    operands: list[Reg],
    batch_tables: list[Reg],
    tables: list[Reg],
    strides: list[Reg],
    band_table: Reg,
    b_columns: Reg,
    b_run: Reg,
    totals: list[Reg],
    shares: list[Reg],
    counts: list[Reg],
    periods: list[Reg],
    depth_step: Reg,
    partial_size: Reg,
    packs: list[Reg],
    skips: list[Reg],
    streams: list[Reg],
    epilogue_rows: Reg,
    epilogue: list[Reg],
) -> None:
    """`totals`, `shares`, `counts` and `periods` are for batch, depth, rows and columns. A period
    is the number of tasks from one share to the next.

    Unless `epilogue_rows` is 0, the epilogue has a task for each share of the columns of that many
    rows, which is run as soon as they are whole. Linking fills in `epilogue`, the last parameter.
    `streams` lie as `c` does, and are fetched for it during the arithmetic. `skips`, if it
    is given and not 0, has each band of `a` searched for zeros.
    """
    a_rows, c_rows, a_depth, b_depth = map(_Offsets, tables, strides)
    packs_a, packs_b = (flag.ne(0) for flag in packs)
    run, gaps = k.max(packs[0], 1), [k.distance(operands[2], x) for x in streams]
    parts = [k.task // period % count for period, count in zip(periods, counts, strict=True)]
    batches, depths, rows, columns = map(k.share, parts, shares, totals)
    height, width = rows[1] - rows[0], columns[1] - columns[0]
    skipper = (
        Skipper(k, dot, skips[0].ne(0), *(k.scratch + x for x in SPARSE_HOMES)) if skips else None
    )
    for batch in k.range(*batches):
        a, b, c = (x + table[batch] for x, table in zip(operands, batch_tables, strict=True))
        a, a_lines = a_rows.since(a, rows[0])
        c, c_lines = c_rows.since(c + (parts[1] * partial_size + columns[0]), rows[0])
        for start in k.range(*depths, depth_step):
            depth = k.min(depth_step, depths[1] - start)
            a_block, a_steps = a_depth.since(a, start)
            b_block, b_steps = b_depth.since(b + columns[0] * b_columns, start)
            with k.when(packs_b):
                _pack_b(k, tile, b_block, b_steps, start, depth, width, b_columns, b_run)
            panels = Right(
                k.select(packs_b, k.scratch, b_block.bitcast(FLOAT32)),
                k.select(packs_b, tile.vectors * k.lanes, b_depth.stride),
                k.select(packs_b, depth, b_columns),
            )
            adds = start > depths[0]
            finished = k.variable(0)
            if skipper:
                skipper.start_block()
            for top in k.range(0, height, BAND):
                band, is_done = k.min(BAND, height - top), k.constant(False, BOOL)
                if skipper:
                    is_done = skipper.multiply(
                        Band(a_block + a_lines[top], (a_rows.stride, a_depth.stride), band, depth),
                        partial(panels.vector, k, tile),
                        width,
                        partial(_finish_row, k, c, c_lines + top, width, adds),
                    )
                with k.when(packs_a & ~is_done):
                    _pack_a(k, a_block, a_lines + top, a_steps, depth, band, run)
                steps = k.select(packs_a, band_table, a_steps)
                for strip in strips(k, tile, k.select(is_done, 0, band)):
                    lines = [k.min(i, band - 1) for i in strip]  # which store the last row again
                    sources = [
                        k.select(packs_a, _packed_row(k, i, run), a_block + a_lines[top + i])
                        for i in lines
                    ]
                    targets = [c + c_lines[top + i] for i in lines]
                    multiply(
                        k, tile, sources, steps, depth, panels, targets, width, adds, gaps, dot
                    )
                with k.when(epilogue_rows.ne(0) & (start + depth).eq(depths[1])), k.loop():
                    k.break_if(finished.get() >= height)
                    k.break_if(k.min(finished.get() + epilogue_rows, height) > top + band)
                    task = (rows[0] + finished.get()) // epilogue_rows * counts[3] + parts[3]
                    k.call(epilogue[0], epilogue[1], task, k.scratch + SCRATCH_FLOATS)
                    finished.set(finished.get() + epilogue_rows)


def _finish_row(
    k: CpuBuilder, c: Reg, lines: Reg, width: Reg, adds: Reg, row: Reg, sums: Reg
) -> None:
    for lanes in k.vectors(0, width):
        total = k.variable((sums + lanes.first).load(k.lanes))
        with k.when(adds):
            total.set(total.get() + lanes.load(c + lines[row]))
        lanes.store(c + lines[row], total.get())


def strips(k: CpuBuilder, tile: Tile, height: Reg) -> Iterator[list[Reg]]:
    """Loop over each tile's rows, of which the last few may be past the end."""
    row = k.variable(0)
    with k.loop():
        top = row.get()
        left = height - top
        k.break_if(left <= 0)
        # Two short tiles beat a tall one and a short one.
        short = (left <= SHORT_TILE) | ((left > tile.rows) & (left <= 2 * SHORT_TILE))
        for is_short in k.branches(short) if tile.rows > SHORT_TILE else [False]:
            count = SHORT_TILE if is_short else tile.rows
            yield [top + i for i in range(count)]
            row.set(top + count)


def multiply(
    k: CpuBuilder,
    tile: Tile,
    a: list[Reg],
    a_depth: Any,
    depth: Reg,
    panels: Right,
    c: list[Reg],
    width: Reg,
    adds: Reg,
    gaps: Sequence[Reg] | None = None,
    dot: str = "fma",
    meanwhile: Callable[[], None] | None = None,
) -> None:
    """One strip of rows times every panel.

    Given `gaps`, `c` is prefetched, with what lies that far from it. `meanwhile` is built into each
    turn of `UNROLLED` depths, to prefetch more.
    """
    for column, starts in _panels(k, tile, width):
        sums = [[k.variable(k.constant(0, c[0].dtype, k.lanes)) for _ in starts] for _ in a]
        panel = k.variable(panels.first + column * panels.column_stride)
        times = UNROLLED if len(starts) == tile.vectors else 1
        fetch = partial(_fetch, k, column, starts.stop, gaps or ())
        for step in _depths(k, depth, times, [] if gaps is None else c, fetch, meanwhile):
            offset, line = a_depth[step], panel.get()
            vectors = [(line + start).load(k.lanes) for start in starts]
            for row, totals in zip(a, sums, strict=True):
                element = row[offset].splat(k.lanes)
                for vector, total in zip(vectors, totals, strict=True):
                    total.set(DOTS[dot](k, total.get(), element, vector))
            panel.set(line + panels.depth_stride)
        for i, start in enumerate(starts):
            left = width - column - start
            for whole in k.branches(left >= k.lanes):
                lanes = Lanes(column + start, k.lanes, None if whole else k.first_lanes(left))
                with k.when(adds):
                    for row, totals in zip(c, sums, strict=True):
                        totals[i].set(totals[i].get() + lanes.load(row))
                for row, totals in zip(c, sums, strict=True):
                    lanes.store(row, totals[i].get())


def _fetch(k: CpuBuilder, column: Reg, floats: int, gaps: Sequence[Reg], row: Reg) -> None:
    lines = [row + (column + start) for start in range(0, floats, LINE)]
    for line in lines:
        k.prefetch(line, to_write=True)
    for gap in gaps:
        with k.when(gap.ne(0)):
            for line in lines:
                k.prefetch(line + gap, to_write=True)


def _depths(
    k: CpuBuilder,
    depth: Reg,
    times: int,
    c: list[Reg],
    fetch: Callable[[Reg], None],
    meanwhile: Callable[[], None] | None,
) -> Iterator[Reg]:
    """Loop over the depths, with the body built `times` over, and `fetch` the rows of `c`.

    They are asked for between runs of turns: all at once, they would stall the core. A turn has no
    branch, since LLVM keeps the sums in registers only within one block.
    """
    whole = depth - depth % times

    def turns(start: Index, stop: Reg) -> Iterator[Reg]:
        for first in k.range(start, stop, times):
            if meanwhile and times > 1:
                meanwhile()
            yield from (first + i for i in range(times))

    if c:
        stride, run = k.distance(c[0], c[1]), k.min(whole // (times * len(c)) * times, FETCH_GAP)
        for row in k.range(len(c)):
            fetch(c[0] + row * stride)
            yield from turns(row * run, k.select(row < len(c) - 1, row * run + run, whole))
    else:
        yield from turns(0, whole)
    if times > 1:
        yield from k.range(whole, depth)


def _panels(k: CpuBuilder, tile: Tile, width: Reg) -> Iterator[tuple[Reg, range]]:
    """Loop over each panel's first column and its vectors. The last may need half or fewer."""
    panel, half = tile.vectors * k.lanes, tile.vectors // 2 * k.lanes
    for column in k.range(0, width - half, panel):
        yield column, range(0, panel, k.lanes)
    last = (width - 1) // panel * panel
    for narrow in range(0, half, k.lanes):
        with k.when((width - last > narrow) & (width - last <= narrow + k.lanes)):
            yield last, range(0, narrow + k.lanes, k.lanes)


def _pack_a(
    k: CpuBuilder, a: Reg, lines: Reg, table: Reg, depth: Reg, height: Reg, run: Reg
) -> None:
    """Copy a band of `a`, whose rows are neighbours `run` at a time, as [run][depth][8].

    Where depths are far apart, each step of each tile would otherwise need another cache line, in
    few of the cache's sets.
    """
    for top in k.range(0, height, 4 * run):
        tops = [top + run * i for i in range(4)]
        sources = [a + lines[k.min(row, height - 1)] for row in tops]
        masks = [k.first_lanes(k.min(height - row, run), BAND_RUN) for row in tops]
        homes = [_packed_row(k, row, run) for row in tops]
        for step in k.range(depth):
            offset, ahead = table[step], table[k.min(step + AHEAD, depth - 1)]
            for source in sources[0], sources[2], sources[3] + (BAND_RUN - 1):
                k.prefetch(source + ahead)
            for home, source, mask in zip(homes, sources, masks, strict=True):
                (home + step * BAND_RUN).store((source + offset).load(BAND_RUN, mask))


def _packed_row(k: CpuBuilder, row: Reg, run: Reg) -> Reg:
    """Where a row of the band starts in scratch."""
    index, within = divmod(row, run)
    return k.scratch + (index * RUN_FLOATS + within + BAND_HOME)


def as_floats(pointer: Reg, lanes: int, mask: Reg | None = None) -> Reg:
    """Weights may be 16-bit floats or bytes."""
    return load(pointer, lanes, mask).cast(FLOAT32)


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
            line, whole = b + table[step], width - width % panel
            ahead = b + table[k.min(step + AHEAD, depth - 1)]
            for column in k.range(0, whole, panel):
                for i in range(0, panel, 4 * LINE // b.dtype.itemsize):
                    k.prefetch(ahead + column + i)
                for i in range(0, panel, k.lanes):
                    vector = as_floats(line + column + i, k.lanes)
                    (k.scratch + (column * depth + step * panel + i)).store(vector)
            for column in k.range(whole, width, k.lanes):
                home(column, step).store(
                    as_floats(line + column, k.lanes, k.first_lanes(width - column))
                )
    with k.otherwise():
        for column in k.range(0, width, k.lanes):
            lines = [b + k.min(column + i, width - 1) * stride for i in range(k.lanes)]
            for step in k.range(0, depth, k.lanes):
                target = home(column, step)
                with k.when((step + k.lanes <= depth) & ((start + step) % run + k.lanes <= run)):
                    offset = table[step]
                    square = k.transposed([as_floats(line + offset, k.lanes) for line in lines])
                    for i, vector in enumerate(square):
                        (target + i * panel).store(vector)
                with k.otherwise():
                    for near in k.range(k.min(k.lanes, depth - step)):
                        offset = table[step + near]
                        for lane, line in enumerate(lines):
                            target[near * panel + lane] = as_floats(line + offset, 1)
