"""Fused loops: any number of outer axes, and vectors along the inner one.

A reduction is cut into tasks by its shape alone. Each leaves a partial result, and those are
combined in order, so neither the thread count nor timing changes a bit.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from singa._backends.cpu.builder import CpuBuilder
from singa._backends.cpu.kernels.tasks import (
    COLUMN_STEP,
    TASK_POINTS,
    add_combine,
    add_launch,
    even_share,
)
from singa._compiler.graph import Node
from singa._compiler.ir import Index, Reg
from singa._compiler.kernels.lanes import Lanes, stride_class
from singa._compiler.kernels.terms import evaluate, reduce
from singa._compiler.loop import Axis, Loop, Nest, Store, Term
from singa._compiler.plan import Plan
from singa._core.dtypes import INT64, Array, computed_as
from singa._core.layout import ceil_div
from singa._ops import Spec
from singa._ops.reduction import neutral

SUMMED_ROWS = 256  # the most that a float32 lane adds up before float64 takes over
WIDEST_SUM = 1024  # columns of running totals, which have to stay in the L1 cache
TOTALS_GAP = 2 * WIDEST_SUM + 528  # floats; at whole pages apart, a load would wait for a store


def axes_table(axes: tuple[Axis, ...], operands: int) -> Array:
    """The number of axes; then for each, fastest first, its length and its operands' strides."""
    rows = [(axis.length, *axis.strides) for axis in reversed(axes)] or [(1, *[0] * operands)]
    return np.array([len(rows), *(word for row in rows for word in row)], INT64)


def advance(k: CpuBuilder, operands: Sequence[Reg], table: Reg, index: Reg) -> list[Reg]:
    """The operands moved to point `index` of the axes in `table`. Their rank is not built in."""
    moving = {i: k.variable(x) for i, x in enumerate(operands) if x.type.pointer}
    left, row = k.variable(index), k.variable(table + 1)
    for _ in k.range(1, table[0]):
        axis = row.get()
        rest, position = divmod(left.get(), axis[0])
        for i, pointer in moving.items():
            pointer.set(pointer.get() + position * axis[1 + i])
        left.set(rest)
        row.set(axis + (1 + len(operands)))
    return [
        moving[i].get() + left.get() * row.get()[1 + i] if i in moving else x
        for i, x in enumerate(operands)
    ]


def loop(
    k: CpuBuilder,
    terms: tuple[Term, ...],
    stores: tuple[Store, ...],
    classes: tuple[int | None, ...],
    inner_reduced: bool,
    *,
    operands: list[Reg],
    inner_strides: list[Reg],
    tables: list[Reg],
    totals: list[Reg],
    shares: list[Reg],
    counts: list[Reg],
    partial_size: Reg,
) -> None:
    """The lists of three are for the kept axes, the reduced ones and the inner one."""
    k.masks_stores = False  # a load of the next row would wait for a masked store that spans it
    rest, across = divmod(k.task, counts[2])
    block, split = divmod(rest, counts[1])
    kept, reduced, inner = map(k.share, (block, split, across), shares, totals)
    strides: list[Index] = [
        s if c is None else c for s, c in zip(inner_strides, classes, strict=True)
    ]
    first_output = len(operands) - len(stores)
    reductions = {first_output + i: s.reduction for i, s in enumerate(stores) if s.reduction}
    partial = split * counts[2] + across if inner_reduced else split
    operands = [
        x + partial * partial_size if i in reductions else x for i, x in enumerate(operands)
    ]

    def sweep(row: list[Reg]) -> Iterator[tuple[Lanes, int, Reg]]:
        """Compute and store along the inner axis. Yields each value that is to be reduced."""
        # What is the same all along the row is loaded here: LLVM cannot rule out aliasing.
        fixed = {
            i: Lanes(inner[0], k.lanes).load(x, 0) if x.type.pointer else x.splat(k.lanes)
            for i, x in enumerate(row[:first_output])
            if classes[i] == 0
        }
        for lanes in k.vectors(*inner):
            values = evaluate(k, terms, _loader(lanes, row, strides, fixed))
            for i, store in enumerate(stores, first_output):
                if store.reduction:
                    yield lanes, i, values[store.term]
                else:
                    lanes.store(row[i], values[store.term], strides[i])

    def sweeps(start: list[Reg]) -> Iterator[tuple[Lanes, int, Reg]]:
        if not reductions:
            yield from sweep(start)
            return
        for index in k.range(*reduced):
            yield from sweep(advance(k, start, tables[1], index))

    for index in k.range(*kept):
        start = advance(k, operands, tables[0], index)
        starts = {
            i: k.constant(neutral(kind, start[i].dtype), start[i].dtype, k.lanes)
            for i, kind in reductions.items()
        }
        if inner_reduced:
            running = {i: k.variable(nothing) for i, nothing in starts.items()}
            for lanes, i, value in sweeps(start):
                value = value if lanes.mask is None else k.select(lanes.mask, value, starts[i])
                running[i].set(reduce(reductions[i], running[i].get(), value))
            for i, total in running.items():
                start[i].store(across_lanes(k, reductions[i], total.get()))
        else:
            # Running totals are whole vectors in scratch, where the ragged end needs no mask.
            homes = {
                i: (k.scratch + TOTALS_GAP * n).bitcast(start[i].dtype) + -inner[0]
                for n, i in enumerate(reductions)
            }
            for i, home in homes.items():
                for first in k.range(*inner, k.lanes):
                    (home + first).store(starts[i])
            for lanes, i, value in sweeps(start):
                home = homes[i] + lanes.first
                home.store(reduce(reductions[i], home.load(k.lanes), value))
            for i, home in homes.items():
                for lanes in k.vectors(*inner):
                    lanes.store(start[i], (home + lanes.first).load(k.lanes), strides[i])


def _loader(
    lanes: Lanes, row: list[Reg], strides: list[Index], fixed: dict[int, Reg]
) -> Callable[[int], Reg]:
    return lambda i: fixed[i] if i in fixed else lanes.load(row[i], strides[i])


def across_lanes(k: CpuBuilder, reduction: str, x: Reg) -> Reg:
    while x.lanes > 1:
        half = x.lanes // 2
        x = reduce(reduction, k.shuffle(x, x, range(half)), k.shuffle(x, x, range(half, 2 * half)))
    return x


def add_loop(plan: Plan, node: Node) -> None:
    assert isinstance(node.op, Loop)
    nest, reduces = Nest.of(node), any(store.reduction for store in node.op.stores)
    kept, reduced, inner = nest.totals
    if nest.inner_reduced:
        inner_each = even_share(inner, 16 * SUMMED_ROWS, COLUMN_STEP)
        reduced_each = even_share(reduced, 16 * SUMMED_ROWS // inner_each)
    else:
        inner_each = even_share(inner, WIDEST_SUM if reduces else TASK_POINTS, COLUMN_STEP)
        reduced_each = even_share(reduced, min(SUMMED_ROWS, 4 * TASK_POINTS // inner_each))
    shares = even_share(kept, TASK_POINTS // (inner_each * reduced_each)), reduced_each, inner_each
    add_loop_in_tasks(plan, node, nest, shares)


def add_loop_in_tasks(plan: Plan, node: Node, nest: Nest, shares: tuple[int, int, int]) -> None:
    """A launch whose tasks take these shares of the nest, and then those that end reductions."""
    op, totals = node.op, nest.totals
    assert isinstance(op, Loop)
    counts = list(map(ceil_div, totals, shares))
    parts = counts[1] * (counts[2] if nest.inner_reduced else 1)

    operands, endings = list(node.inputs), []
    for y, store in zip(node.outputs, op.stores, strict=True):
        direct = not store.reduction or (parts == 1 and y.dtype == computed_as(y.dtype))
        operands.append(
            y if direct else plan.temporary(Spec((parts, y.size), computed_as(y.dtype)))
        )
        if store.reduction:
            endings.append((store.reduction, operands[-1], 0 if direct else parts, y))
    classes = tuple(map(stride_class, nest.inner.strides))
    add_launch(
        plan,
        loop,
        (op.terms, op.stores, classes, nest.inner_reduced),
        counts[0] * counts[1] * counts[2],
        operands=operands,
        inner_strides=nest.inner.strides,
        tables=[plan.table(axes_table, tuple(a), len(operands)) for a in (nest.kept, nest.reduced)],
        totals=totals,
        shares=shares,
        counts=counts,
        partial_size=totals[0] * (1 if nest.inner_reduced else totals[2]),
    )
    for ending in endings:
        add_combine(plan, *ending)
