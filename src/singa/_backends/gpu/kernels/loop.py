"""Fused loops, seen as sheets of rows of columns. Neighbouring threads take neighbouring columns.

A reduction runs over the rows, and over the columns too if the fastest axis is reduced; each
thread has one sheet. A loop that reduces nothing is a single sheet. Shapes alone decide how a
reduction is split and in what order its parts are joined, so every run gives the same bits.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import isqrt, prod
from typing import NamedTuple

from singa._backends.gpu.builder import (
    BUSY_GROUPS,
    MOST_SMALL_POINTS,
    THREADS,
    GpuBuilder,
    add_launch,
)
from singa._compiler.graph import Node
from singa._compiler.ir import Index, Reg, Variable
from singa._compiler.kernels.lanes import Lanes, store, stride_class
from singa._compiler.kernels.terms import evaluate, reduce
from singa._compiler.loop import Axis, Loop, Nest, Store, Term, points
from singa._compiler.plan import Plan
from singa._core.dtypes import HALVES, computed_as
from singa._core.layout import ceil_div
from singa._ops import Spec, Value
from singa._ops.reduction import neutral

SHARED_RANKS = 2, 3  # small loops are padded to this many axes of sheets, and of rows
MOST_TURNS = 8  # rows for each thread where nothing is reduced, to spread the cost of starting
UNSPLIT_TURNS = 32  # a thread adds up this many sooner than a second kernel could start
MOST_SUMMED = 512  # by one thread in a row, since the error of a running total grows
LOCAL_BYTES = 1 << 14


class Fit(NamedTuple):
    """What a kernel assumes about the layout.

    A thread takes `width` columns at a time, which are reduced together if it `collapses`.
    `classes` are the operands' strides along the columns; `fixed` inputs are alike in every row.
    """

    width: int
    collapses: bool
    classes: tuple[int | None, ...]
    fixed: tuple[int, ...]


def loop(
    k: GpuBuilder,
    terms: tuple[Term, ...],
    stores: tuple[Store, ...],
    fit: Fit,
    *,
    operands: list[Reg],
    sheet_axes: list[Reg],
    row_axes: list[Reg],
    column_strides: list[Reg],
    totals: list[Reg],
    threads: list[Reg],
    shares: list[Reg],
    counts: list[Reg],
    part_strides: list[Reg],
    stages: list[Reg],
) -> None:
    """`totals` counts sheets, rows and columns; the lists of two are for rows and columns.

    `stages` counts the totals that a team, a group's threads on one sheet, holds as it joins them.
    """
    rest, column_part = divmod(k.group, counts[1])
    block, row_part = divmod(rest, counts[0])
    sheet, member = divmod(block * THREADS + k.thread, stages[0])
    down, across = divmod(member, threads[1])
    top, left = row_part * shares[0], column_part * shares[1]
    bottom, right = k.min(top + shares[0], totals[1]), k.min(left + shares[1], totals[2])
    first_column = left + across * fit.width

    strides: list[Index] = [
        stride if known is None else known
        for stride, known in zip(column_strides, fit.classes, strict=True)
    ]
    outputs = dict(enumerate(stores, len(operands) - len(stores)))
    kinds = {i: output.reduction for i, output in outputs.items() if output.reduction}
    running = {i: _nothing(k, kind, operands[i], fit.width) for i, kind in kinds.items()}
    start = _advance(operands, sheet_axes, sheet)
    with k.when(sheet < totals[0]):
        for column in k.range(first_column, right, threads[1] * fit.width):
            lanes = Lanes(column, fit.width)
            fixed = {i: _loader(lanes, start, strides, {})(i) for i in fit.fixed}
            for row in k.range(top + down, bottom, threads[0]):
                here = _advance(start, row_axes, row)
                values = evaluate(k, terms, _loader(lanes, here, strides, fixed))
                for i, (term, kind) in outputs.items():
                    if kind:
                        running[i].set(reduce(kind, running[i].get(), values[term]))
                    else:
                        lanes.store(here[i], values[_unrounded(terms, term)], strides[i])
    if not kinds:
        return

    part = row_part * part_strides[0] + column_part * part_strides[1]
    shared: list[tuple[str, Reg, Reg]] = []  # (reduction, this thread's total, where it goes)
    for i, kind in kinds.items():
        own = _apart(k, running[i].get())
        while fit.collapses and len(own) > 1:
            own = [reduce(kind, a, b) for a, b in zip(own[::2], own[1::2], strict=True)]
        target = start[i] + part
        shared += [(kind, x, target + (first_column + n) * strides[i]) for n, x in enumerate(own)]
    writes = (member < stages[-1]) & (sheet < totals[0]) & (first_column < right)
    _join(k, shared, member, stages, writes)


def _unrounded(terms: tuple[Term, ...], index: int) -> int:
    """The term to store for term `index`: storing 16 bits does the work of a cast to them."""
    name, dtype, (source, *_) = terms[index]
    narrows = name == "cast" and dtype in HALVES and terms[source].dtype not in HALVES
    return source if narrows else index


def _nothing(k: GpuBuilder, kind: str, y: Reg, width: int) -> Variable:
    dtype = computed_as(y.dtype)
    return k.variable(k.constant(neutral(kind, dtype), dtype, width))


def _apart(k: GpuBuilder, x: Reg) -> list[Reg]:
    return [k.shuffle(x, x, [lane]) for lane in range(x.lanes)]


def _advance(operands: list[Reg], axes: list[Reg], index: Reg) -> list[Reg]:
    """The operands moved to point `index` of `axes`: lengths and strides, fastest axis first."""
    size = 1 + len(operands)
    for at in range(0, len(axes), size):
        length, *strides = axes[at : at + size]
        index, position = divmod(index, length) if at + size < len(axes) else (index, index)
        operands = [
            x + position * stride if x.type.pointer else x
            for x, stride in zip(operands, strides, strict=True)
        ]
    return operands


def _loader(
    lanes: Lanes, row: list[Reg], strides: list[Index], fixed: dict[int, Reg]
) -> Callable[[int], Reg]:
    def load(i: int) -> Reg:
        if i in fixed:
            return fixed[i]
        return lanes.load(row[i], strides[i]) if row[i].type.pointer else row[i].splat(lanes.width)

    return load


def _join(
    k: GpuBuilder, shared: list[tuple[str, Reg, Reg]], member: Reg, stages: list[Reg], writes: Reg
) -> None:
    """Join a team's totals in local memory, and store those that are left."""
    widest = max((total.dtype for _, total, _ in shared), key=lambda dtype: dtype.itemsize)
    at_once = min(len(shared), LOCAL_BYTES // (THREADS * widest.itemsize))
    memory = k.local(widest, at_once * THREADS)
    for first in range(0, len(shared), at_once):
        if first:
            k.barrier()
        batch = [
            (kind, total, target, (memory + n * THREADS).bitcast(total.dtype) + k.thread)
            for n, (kind, total, target) in enumerate(shared[first : first + at_once])
        ]
        for _, total, _, home in batch:
            home.store(total)
        for before, after in pairwise(stages):
            k.barrier()
            with k.when(member < after):
                joined = [k.variable(home[0]) for *_, home in batch]
                for other in k.range(after, before, after):
                    for (kind, _, _, home), sofar in zip(batch, joined, strict=True):
                        sofar.set(reduce(kind, sofar.get(), home[other]))
                for (*_, home), sofar in zip(batch, joined, strict=True):
                    home.store(sofar.get())
        with k.when(writes):
            for _, _, target, home in batch:
                store(target, home[0])


def add_loop(plan: Plan, node: Node) -> None:
    op, nest = node.op, Nest.of(node)
    assert isinstance(op, Loop)
    kinds = {i: s.reduction for i, s in enumerate(op.stores, len(node.inputs)) if s.reduction}
    operands, inner = [*node.inputs, *node.outputs], nest.inner
    sheets, rows = (nest.kept, nest.reduced) if kinds else ([], nest.kept)
    totals = points(sheets), points(rows), inner.length
    if not node.inputs[0].size:
        return
    is_large = prod(totals) > MOST_SMALL_POINTS
    if is_large:
        moved = {i: x for i, x in enumerate(operands) if i not in kinds}
        fit = _fit(moved, len(node.inputs), nest, rows)
    else:
        fit = Fit(1, False, (None,) * len(operands), ())

    work = totals[0], totals[1], totals[2] // fit.width
    threads, turns = _split(*work, nest.inner_reduced, is_large) if kinds else _spread(*work[1:])
    shares = threads[0] * turns[0], threads[1] * turns[1] * fit.width
    counts = ceil_div(totals[1], shares[0]), ceil_div(totals[2], shares[1])
    column_parts = counts[1] if nest.inner_reduced else 1
    parts, size = counts[0] * column_parts, totals[0] * (1 if nest.inner_reduced else totals[2])
    endings = {i: operands[i] for i in kinds if parts > 1}
    for i, y in endings.items():
        operands[i] = plan.temporary(Spec((parts, size), computed_as(y.dtype)))
    ranks = (0, 0) if is_large else (SHARED_RANKS[0] if kinds else 0, SHARED_RANKS[1])
    team, results = prod(threads), 1 if nest.inner_reduced else threads[1]
    add_launch(
        plan,
        loop,
        (op.terms, op.stores, fit),
        ceil_div(totals[0] * team, THREADS) * prod(counts),
        operands=operands,
        sheet_axes=_words(sheets, ranks[0], len(operands)),
        row_axes=_words(rows, ranks[1], len(operands)),
        column_strides=inner.strides,
        totals=totals,
        threads=threads,
        shares=shares,
        counts=counts,
        part_strides=(column_parts * size, size if nest.inner_reduced else 0),
        stages=(team, _covering(isqrt(team * results), team), results),
    )
    if endings:
        add_combine(plan, [(kinds[i], operands[i], y) for i, y in endings.items()])


def add_combine(plan: Plan, endings: Sequence[tuple[str, Value, Value]]) -> None:
    """For each (reduction, partials, y), reduce the rows of `partials` into dense `y`."""
    terms = tuple(Term("load", x.dtype, (i,)) for i, (_, x, _) in enumerate(endings))
    stores = tuple(Store(i, kind) for i, (kind, _, _) in enumerate(endings))
    inputs = tuple(x for _, x, _ in endings)
    outputs = tuple(y.strided((1, y.size), (y.size, 1)) for _, _, y in endings)
    add_loop(plan, Node(Loop(terms, stores, (0,)), inputs, outputs))


def _fit(moved: dict[int, Value], inputs: int, nest: Nest, rows: list[Axis]) -> Fit:
    """Vectors of 16 bytes, if all that is `moved` along the columns is aligned to them."""
    inner = nest.inner
    streams = {i: x for i, x in moved.items() if inner.strides[i] == 1}
    starts = [inner.length, *(x.offset for x in streams.values())]
    starts += [axis.strides[i] for axis in (*nest.kept, *nest.reduced) for i in streams]
    widths = (8, 4, 1) if any(x.dtype in HALVES for x in streams.values()) else (4, 1)
    width = next(w for w in widths if not any(start % w for start in starts))
    fixed = tuple(i for i in range(inputs) if not any(axis.strides[i] for axis in rows))
    classes = tuple(map(stride_class, inner.strides))
    return Fit(width, nest.inner_reduced and width > 1, classes, fixed)


def _words(axes: list[Axis], rank: int, operands: int) -> list[int]:
    padding = [Axis(1, (0,) * operands)] * (rank - len(axes))
    return [word for axis in (*reversed(axes), *padding) for word in (axis.length, *axis.strides)]


_Pair = tuple[int, int]


def _covering(count: int, most: int) -> int:
    """The power of two that covers `count`, or `most` if that is less."""
    return min(1 << (count - 1).bit_length(), most)


def _spread(rows: int, columns: int) -> tuple[_Pair, _Pair]:
    """A group's threads down and across, and each thread's turns down and across."""
    across = _covering(columns, THREADS)
    down = THREADS // across
    groups = ceil_div(rows, down) * ceil_div(columns, across)
    return (down, across), (max(min(groups // (2 * BUSY_GROUPS), MOST_TURNS), 1), 1)


def _split(
    sheets: int, rows: int, columns: int, reduces_columns: bool, is_large: bool
) -> tuple[_Pair, _Pair]:
    """As `_spread`, for a reduction. It is split among groups if too few would be busy."""
    narrowest = THREADS if reduces_columns else 16 if is_large else 8
    down = _covering(ceil_div(rows, 4), THREADS // _covering(columns, narrowest))
    across = _covering(columns, THREADS // down)
    row_turns, column_turns = ceil_div(rows, down), ceil_div(columns, across)
    groups = ceil_div(sheets * down * across, THREADS)
    if not reduces_columns:
        groups, column_turns = groups * column_turns, 1
    turns = row_turns * column_turns
    if turns > UNSPLIT_TURNS:
        turns = min(max(ceil_div(turns, ceil_div(BUSY_GROUPS, groups)), 4), MOST_SUMMED)
    column_turns = min(column_turns, turns)
    return (down, across), (ceil_div(turns, column_turns), column_turns)
