"""Any contraction, a tile of the result for each group.

A group copies a strip of each operand to local memory, where each element is read 16 times. A
thread keeps a 4 x 4 square of sums in registers. A deep product of few tiles is split along its
depth, and the parts are added in order.
"""

from singa._backends.gpu.builder import BUSY_GROUPS, THREADS, GpuBuilder, add_launch
from singa._backends.gpu.kernels.loop import add_combine
from singa._compiler.ir import Reg
from singa._compiler.kernels.contraction import Axes, Contraction
from singa._compiler.kernels.lanes import load, store
from singa._compiler.plan import Plan
from singa._core.dtypes import FLOATS, computed_as
from singa._core.layout import ceil_div, round_up
from singa._ops import Spec, Value
from singa._ops.products import Contract

SQUARE, TILE, STRIP = 4, 64, 16
PITCH = TILE + SQUARE  # of a strip's lines, padded so that a column lies in several banks
LEAST_SPLIT_DEPTH = 256


def product(
    k: GpuBuilder,
    *,
    a: Reg,
    b: Reg,
    c: Reg,
    a_tables: list[Reg],
    b_tables: list[Reg],
    c_tables: list[Reg],
    sizes: list[Reg],
    counts: list[Reg],
    along_depth: list[Reg],
    share: Reg,
    part_size: Reg,
) -> None:
    """Tables give offsets for the batch, then rows (columns in `b`), then the depth.

    An operand that is `along_depth` in memory is copied that way.
    """
    (rows, columns, depth), dtype = sizes, computed_as(a.dtype)
    rest, across = divmod(k.group, counts[1])
    rest, down = divmod(rest, counts[0])
    batch, part = divmod(rest, counts[2])
    top, left, stop = down * TILE, across * TILE, k.min(part * share + share, depth)
    strips = k.local(dtype, STRIP * PITCH), k.local(dtype, STRIP * PITCH)
    sides = (a, a_tables, top, rows), (b, b_tables, left, columns)
    own_row, own_column = (place * SQUARE for place in divmod(k.thread, TILE // SQUARE))
    sums = [k.variable(k.constant(0, dtype, SQUARE)) for _ in range(SQUARE)]

    # What this thread copies on every turn. Past the last row it repeats that row, to no effect.
    copies = []
    for strip, (x, tables, corner, length), flag in zip(strips, sides, along_depth, strict=True):
        for point in (k.thread + start for start in range(0, STRIP * TILE, THREADS)):
            line = k.select(flag.ne(0), point & (STRIP - 1), point // TILE)
            place = k.select(flag.ne(0), point // STRIP, point & (TILE - 1))
            source = x + (tables[0][batch] + tables[1][k.min(corner + place, length - 1)])
            copies.append((strip, line * PITCH + place, source, tables[2], line))

    for first in k.range(part * share, stop, STRIP):
        for strip, home, source, depths, line in copies:
            value = load(source + depths[k.min(first + line, stop - 1)])
            strip[home] = k.select(first + line < stop, value, 0)
        k.barrier()
        for step in range(STRIP):
            factors = (strips[1] + (own_column + step * PITCH)).load(SQUARE)
            for i, total in enumerate(sums):
                factor = strips[0][own_row + (step * PITCH + i)]
                if dtype in FLOATS:
                    total.set(k.fma(factor, factors, total.get()))
                else:
                    total.set(factors * factor + total.get())
        k.barrier()

    for i, total in enumerate(sums):
        row, results = top + own_row + i, total.get()
        with k.when(row < rows):
            target = c + part * part_size + (c_tables[0][batch] + c_tables[1][row])
            for j in range(SQUARE):
                with k.when(left + own_column + j < columns):
                    store(target + (left + own_column + j), k.shuffle(results, results, [j]))


def add_product(plan: Plan, op: Contract, a: Value, b: Value, c: Value) -> None:
    """Only a `c` that fills its buffer is computed in parts."""
    shape = Contraction.of(op, a, b, c)
    batch, rows, columns, depth = shape.sizes
    down, across = ceil_div(rows, TILE), ceil_div(columns, TILE)
    wanted = max(min(BUSY_GROUPS // (2 * batch * down * across), depth // LEAST_SPLIT_DEPTH), 1)
    share = round_up(ceil_div(depth, wanted if c.fills_buffer() else 1), STRIP)
    parts = ceil_div(depth, share)
    target = c if parts == 1 else plan.temporary(Spec((parts, c.size), computed_as(c.dtype)))

    def tables(*groups: Axes) -> list[Value]:
        return [plan.table(Axes.offsets, axes) for axes in groups]

    add_launch(
        plan,
        product,
        (),
        batch * parts * down * across,
        a=a,
        b=b,
        c=target,
        a_tables=tables(shape.a_batch, shape.a_rows, shape.a_depth),
        b_tables=tables(shape.b_batch, Axes(((columns, shape.b_columns),)), shape.b_depth),
        c_tables=tables(shape.c_batch, shape.c_rows),
        sizes=(rows, columns, depth),
        counts=(down, across, parts),
        along_depth=(int(shape.a_depth.run > 1), int(shape.b_depth.run > 1)),
        share=share,
        part_size=c.size,
    )
    if parts > 1:
        add_combine(plan, [("sum", target, c)])
