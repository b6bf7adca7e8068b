"""Grid kernels for running totals, and a merge sort.

The sort turns elements into integer keys, orders short runs by counting, and then merges pairs of
runs. No run is kept beyond the `count` that is wanted, so the best k of n cost n log k.
"""

from collections.abc import Callable, Iterable

import numpy as np

from singa._compiler.ir import Builder, Reg
from singa._compiler.kernels.lanes import Lanes, load
from singa._compiler.plan import Plan
from singa._core.dtypes import FLOAT64, FLOATS, INT32, INT64
from singa._core.layout import ceil_div
from singa._ops import Spec, Value
from singa._ops.ordering import ArgSort, Scan

RUN = 64  # counting within so many takes vectors less time than the six merges that it saves
PIECE = 128  # of a merged run, for each row of the grid; a search finds where its inputs start


def add_scan(plan: Plan, grid: Callable[..., None], op: Scan, xs: list[Value], y: Value) -> None:
    before, length, after = y.shape
    grid(
        plan, scan, (op.start, after == 1), (before, after), 2 * length,
        xs=xs, strides=[n for x in xs for n in x.strides], y=y, shape=y.shape,
    )  # fmt: skip


def scan(
    k: Builder,
    row: Reg,
    columns: Iterable[Lanes],
    start: int,
    one_column: bool,
    *,
    xs: list[Reg],
    strides: list[Reg],
    y: Reg,
    shape: list[Reg],
) -> None:
    """A row is one `before`. `xs` are the terms and any factors, each with three `strides`."""
    wide = FLOAT64 if y.dtype in FLOATS else y.dtype
    for lanes in [Lanes(k.index(0), 1)] if one_column else columns:
        total = k.variable(k.constant(start, wide, lanes.width))
        for t in k.range(shape[1]):
            term, *factor = (
                lanes.load(x + (row * down + t * along), across).cast(wide)
                for x, down, along, across in zip(
                    xs, *(strides[i::3] for i in range(3)), strict=True
                )
            )
            total.set((total.get() * factor[0] if factor else total.get()) + term)
            lanes.store(y + (row * shape[1] + t) * shape[2], total.get())


def add_sort(plan: Plan, grid: Callable[..., None], op: ArgSort, x: Value, y: Value) -> None:
    lines, length = x.shape
    key = INT64 if x.dtype.itemsize == 8 else INT32
    old, new = ([plan.temporary(Spec(x.shape, dtype)) for dtype in (key, INT32)] for _ in range(2))
    grid(
        plan, sort_keys, (op.descending,), x.shape, 2,
        x=x, strides=x.strides, keys=old[0], length=length,
    )  # fmt: skip
    runs, span = ceil_div(length, RUN), RUN
    grid(
        plan, sort_runs, (), (lines * runs, min(length, RUN)), RUN // 2,
        keys=old[0], new=new, runs=runs, length=length,
    )  # fmt: skip
    while runs > 1:
        old, new, runs = new, old, ceil_div(runs, 2)
        pieces = ceil_div(min(2 * span, op.count), PIECE)
        grid(
            plan, merge, (), (lines * runs * pieces, 1), PIECE,
            old=old, new=new, runs=runs, pieces=pieces, span=span, length=length, count=op.count,
        )  # fmt: skip
        span *= 2
    plan.copy(y, new[1].strided(y.shape, new[1].strides))


def sort_keys(
    k: Builder,
    row: Reg,
    columns: Iterable[Lanes],
    descending: bool,
    *,
    x: Reg,
    strides: list[Reg],
    keys: Reg,
    length: Reg,
) -> None:
    """Integers that rise in the order wanted. Both zeros get one key, and so do all NaNs."""
    for lanes in columns:
        key = value = lanes.load(x + row * strides[0], strides[1])
        if value.dtype in FLOATS:
            bits, most = value.bitcast(keys.dtype), np.iinfo(keys.dtype).max
            key = k.select(value.ne(value), most, k.select(bits < 0, -(bits & most), bits))
        key = key.cast(keys.dtype)
        if value.dtype.kind == "u":  # the cast may have made the upper half negative
            key = key ^ int(np.iinfo(keys.dtype).min)
        lanes.store(keys + row * length, -1 - key if descending else key)


def sort_runs(
    k: Builder,
    row: Reg,
    columns: Iterable[Lanes],
    *,
    keys: Reg,
    new: list[Reg],
    runs: Reg,
    length: Reg,
) -> None:
    """A row is a run. Each key, and its place, go after as many others as come before it."""
    line, run = divmod(row, runs)
    first, size = line * length + run * RUN, k.min(length - run * RUN, RUN)
    for lanes in columns:
        column = lanes.numbers().cast(keys.dtype)
        exists = column < size.cast(keys.dtype)
        key = load(keys + (first + lanes.first), lanes.width, exists)
        rank = k.variable(k.constant(0, keys.dtype, lanes.width))
        for other in k.range(size):
            rival = keys[first + other]
            is_ahead = (rival < key) | (rival.eq(key) & (other.cast(keys.dtype) < column))
            rank.set(rank.get() + is_ahead.cast(keys.dtype))
        target = first + rank.get().cast(k.index_dtype)
        (new[0] + target).store(key, exists)
        (new[1] + target).store((lanes.numbers() + run * RUN).cast(INT32), exists)


def merge(
    k: Builder,
    row: Reg,
    columns: Iterable[Lanes],
    *,
    old: list[Reg],
    new: list[Reg],
    runs: Reg,
    pieces: Reg,
    span: Reg,
    length: Reg,
    count: Reg,
) -> None:
    """A row is a piece of the run that two of `span` make. In a tie, the left one goes first."""
    rest, piece = divmod(row, pieces)
    line, run = divmod(rest, runs)
    first, room = line * length + run * span * 2, length - run * span * 2
    left, right = (k.min(k.max(n, 0), k.min(span, count)) for n in (room, room - span))
    keys, start = old[0] + first, piece * PIECE
    stop = k.min(k.min(left + right, count), start + PIECE)
    taken, most = k.variable(k.max(start - right, 0)), k.variable(k.min(start, left))
    with k.loop():  # how many of the left run's go before `start`
        k.break_if(taken.get() >= most.get())
        middle = (taken.get() + most.get()) >> 1
        is_in = keys[middle] <= keys[span + start - middle - 1]
        taken.set(k.select(is_in, middle + 1, taken.get()))
        most.set(k.select(is_in, most.get(), middle))
    for place in k.range(start, stop):
        i, j = taken.get(), place - taken.get()
        a, b = k.min(i, left - 1), k.select(j < right, span + j, 0)  # both may be read
        goes_left = (j >= right) | ((i < left) & (keys[a] <= keys[b]))
        source = first + k.select(goes_left, a, b)
        for target, origin in zip(new, old, strict=True):
            target[first + place] = origin[source]
        taken.set(i + goes_left.cast(i.dtype))
