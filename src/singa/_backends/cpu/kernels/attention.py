"""Fused float32 attention, forward and backward. The scores never leave a task's scratch.

A task holds a block of queries along its vectors, so softmax runs down rows of scores with no sum
across lanes, and keys and values are read in place, one element for each row of a register tile.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np

from singa._backends.cpu.builder import CpuBuilder, Vectors
from singa._backends.cpu.kernels.product import Right, Tile, multiply
from singa._backends.cpu.kernels.tasks import add_combine, add_launch
from singa._compiler.graph import Node
from singa._compiler.ir import Index, Reg
from singa._compiler.plan import Plan
from singa._core.dtypes import FLOAT32, INT32, INT64
from singa._core.layout import ceil_div
from singa._ops import Op, Spec, Value
from singa._ops.attention import BY_STEP, KEYS_BY_STEP, Attention, AttentionGradient
from singa._ops.base import Values

QUERIES, KEYS, MOST_FEATURES = 64, 48, 256
_MATRIX = QUERIES * (MOST_FEATURES + 16)  # floats of scratch
_TASKS, _PARTIAL_BYTES = 32, 1 << 24  # that backward aims for, and that its partial sums may take


@dataclass(frozen=True, slots=True)
class Fused(Op):
    """`Attention` or, given three more inputs before the bias, all of `AttentionGradient`."""

    attention: Attention
    is_gradient: bool

    @property
    def title(self) -> str:
        return "AttentionGradient" if self.is_gradient else "Attention"

    def infer(self, q: Value, k: Value, v: Value, *_: Value) -> list[Spec]:
        if self.is_gradient:
            keyed = (Spec(x.shape, FLOAT32, KEYS_BY_STEP) for x in (k, v))
            return [Spec(q.shape, FLOAT32, BY_STEP), *keyed]
        rows = q.shape[:4]
        return [Spec((*rows, v.shape[3]), FLOAT32, BY_STEP), Spec((*rows, 1), FLOAT32)]


def decompose(op: Attention | AttentionGradient, inputs: Values) -> Values | None:
    q, _, v, *_ = inputs
    if (
        {q.dtype, v.dtype} != {FLOAT32}
        or not q.size
        or not 0 < v.shape[3] <= MOST_FEATURES >= q.shape[4]
    ):
        return None
    count = 3 if isinstance(op, Attention) else 4
    rows = [x if x.strides[-1] == 1 else x.arranged() for x in inputs[:count]]
    if isinstance(op, Attention):
        return Fused(op, False).outputs(*rows, *inputs[3:])
    if any(op.wanted[3:]):
        return None
    found = Fused(op.attention, True).outputs(*rows, *inputs[4:])
    return tuple(x for x, wanted in zip(found, op.wanted, strict=False) if wanted)


def add(plan: Plan, vectors: Vectors, node: Node) -> None:
    op, inputs, outputs = node
    assert isinstance(op, Fused)
    q, k, v = inputs[:3]
    (n, heads, group, steps, size), sources = q.shape, k.shape[2]
    bias = inputs[-1] if len(inputs) in (4, 7) else None
    kind = bias and ("keys" if prod(bias.shape[2:4]) == 1 else "pairs")
    blocks = ceil_div(group * steps, QUERIES)
    shared: dict[str, Any] = {
        "sizes": (heads, group, steps, sources, size, v.shape[3]),
        "lead": sources - steps if op.attention.causal else sources,
        "scale": np.float32(op.attention.scale),
        "q": _strided(q),
        "keys": _strided(k),
        "values": _strided(v),
        "bias": _strided(bias.broadcast((*q.shape[:4], sources))) if bias else (),
    }
    if not op.is_gradient:
        y, total = map(_strided, outputs)
        tasks = n * heads * blocks
        add_launch(plan, forward, (Tile.choose(vectors), kind), tasks, y=y, total=total, **shared)
        return
    # A head's queries are shared among `parts` tasks, whose sums over them are added in order.
    dq, *keyed = outputs
    room = _PARTIAL_BYTES // (4 * sum(x.size for x in keyed))
    parts = max(min(ceil_div(_TASKS, n * heads), blocks // 2, room), 1)
    sums = [plan.temporary(Spec((parts, x.size), FLOAT32)) if parts > 1 else x for x in keyed]
    dk, dv = ((there, *x.strides, x.size) for there, x in zip(sums, keyed, strict=True))
    dy, total, shift = map(_strided, inputs[3:6])
    add_launch(
        plan, backward, (Tile.choose(vectors), Tile.choose(vectors, size), kind), n * heads * parts,
        parts=parts, dy=dy, total=total, shift=shift, dq=_strided(dq), dk=dk, dv=dv, **shared,
    )  # fmt: skip
    for there, x in zip(sums, keyed, strict=True):
        add_combine(plan, "sum", there, parts if parts > 1 else 0, x)


def _strided(x: Value) -> tuple[Any, ...]:
    return x, *x.strides


class _Apart(NamedTuple):
    """A table of offsets that are one stride apart."""

    stride: Index

    def __getitem__(self, step: Any) -> Any:
        return step * self.stride


def _times(
    k: CpuBuilder,
    tile: Tile,
    a: tuple[Reg, Index, Index],
    b: tuple[Reg, Index],
    c: tuple[Reg, Index],
    sizes: tuple[Reg, Reg, Reg],
    adds: Reg,
) -> None:
    """c = a b, or added to it. Each has a stride for rows, and `a` one for depth. `b` is padded."""
    rows, depth, width = sizes
    right = Right(b[0], k.index(b[1]), k.index(1))
    for top in k.range(0, rows, tile.rows):
        lines = [k.min(top + i, rows - 1) for i in range(tile.rows)]
        sources, targets = ([x[0] + i * x[1] for i in lines] for x in (a, c))
        multiply(k, tile, sources, _Apart(a[2]), depth, right, targets, width, adds)


class _Block:
    """Some of one head's queries, step by step. The lanes past the last repeat it."""

    def __init__(self, k: CpuBuilder, head: Reg, number: Reg, sizes: list[Reg], lead: Reg) -> None:
        heads, self.group, steps, sources, size, mixed = sizes
        self.k, (self.sample, self.head) = k, divmod(head, heads)
        self.first = number * QUERIES
        self.width = k.min(self.group * steps - self.first, QUERIES)
        self.padded = (self.width + (k.lanes - 1)) & -k.lanes
        self.stride = ((k.max(size, mixed) + 15) & -16) + 16  # of rows in scratch
        self.stop = k.min((self.first + self.width - 1) // self.group + lead + 1, sources)
        self.last = k.array(INT32, QUERIES)  # the last key that each may see
        self.places = k.array(INT64, QUERIES)  # of each one's row of the bias
        for i, step, _ in self._queries(self.padded):
            self.last[i] = k.min(step + lead, sources).cast(INT32)

    def _queries(self, count: Reg) -> Iterator[tuple[Reg, Reg, Reg]]:
        for i in self.k.range(count):
            yield i, *divmod(self.first + self.k.min(i, self.width - 1), self.group)

    def of_head(self, x: list[Reg]) -> Reg:
        return x[0] + (self.sample * x[1] + self.head * x[2])

    def rows(self, x: list[Reg], count: Reg) -> Iterator[tuple[Reg, Reg]]:
        """Loop over the first queries, and where the row of each starts in `x`."""
        start = self.of_head(x)
        for i, step, member in self._queries(count):
            yield i, start + (member * x[3] + step * x[4])

    def take(self, x: list[Reg], size: Reg, scale: Reg | float, plain: Reg, turned: Reg) -> None:
        """Copy rows of `x` to scratch, both as they are and with the queries along the vectors."""
        k = self.k
        for i, row in self.rows(x, self.padded):
            for lanes in k.vectors(0, size):
                (plain + (i * self.stride + lanes.first)).store(lanes.load(row) * scale)
        _transpose(k, (plain, self.stride), (turned, QUERIES), self.padded, size)

    def give(
        self, x: list[Reg], size: Reg, scale: Callable[[Reg], Reg], plain: Reg, turned: Reg
    ) -> None:
        k = self.k
        _transpose(k, (turned, QUERIES), (plain, self.stride), size, self.padded)
        for i, row in self.rows(x, self.width):
            factor = scale(i)
            for lanes in k.vectors(0, size):
                lanes.store(row, lanes.load(plain + i * self.stride) * factor)

    def watch(self, kind: str | None, bias: list[Reg]) -> None:
        """Find each query's bias. Keys at the end that a bias for all hides are not visited."""
        k, self.kind, self.bias = self.k, kind, bias
        if kind == "pairs":
            for i, row in self.rows(bias, self.padded):
                self.places[i] = k.distance(bias[0], row)
        elif kind == "keys":
            stop, self.bias_row = k.variable(self.stop), self.of_head(bias)
            with k.loop():
                k.break_if(stop.get() <= 0)
                k.break_if(self.bias_row[(stop.get() - 1) * bias[5]].ne(-inf))
                stop.set(stop.get() - 1)
            self.stop = stop.get()

    def key_runs(self) -> Iterator[tuple[Reg, Reg]]:
        for start in self.k.range(0, self.stop, KEYS):
            yield start, self.k.min(self.stop - start, KEYS)

    def columns(self) -> Iterator[Reg]:
        return self.k.range(0, self.padded, self.k.lanes)

    def scores(self, matrix: Reg, column: Reg, start: Reg, count: Reg) -> Iterator[tuple[Reg, Reg]]:
        """Loop down a column of products, giving where each vector is and its masked scores."""
        k = self.k
        last = (self.last + column).load(k.lanes)
        places = (self.places + column).load(k.lanes) if self.kind == "pairs" else None
        for row in k.range(count):
            at, key = matrix + (row * QUERIES + column), start + row
            x, is_seen = at.load(k.lanes), key.cast(INT32) <= last
            if self.kind:
                if places is None:
                    extra = self.bias_row[key * self.bias[5]].splat(k.lanes)
                else:
                    extra = (self.bias[0] + key * self.bias[5] + places).load(k.lanes)
                x, is_seen = x + extra, is_seen & extra.ne(-inf)
            yield at, k.select(is_seen, x, -inf)


def _transpose(
    k: CpuBuilder, source: tuple[Reg, Index], target: tuple[Reg, Index], rows: Reg, columns: Reg
) -> None:
    """In whole squares, for which both matrices have room."""
    for row in k.range(0, rows, k.lanes):
        for column in k.range(0, columns, k.lanes):
            lines = (source[0] + ((row + i) * source[1] + column) for i in range(k.lanes))
            for i, vector in enumerate(k.transposed([line.load(k.lanes) for line in lines])):
                (target[0] + ((column + i) * target[1] + row)).store(vector)


def _fill(k: CpuBuilder, start: Reg, count: Index, number: float) -> None:
    for i in k.range(0, count, k.lanes):
        (start + i).store(k.constant(number, FLOAT32, k.lanes))


def _either(k: CpuBuilder, is_first: Reg, first: tuple[Any, ...], second: tuple[Any, ...]) -> Any:
    """One of two products' operands, so that both are built once."""
    return tuple(
        a if a is b else k.select(is_first, a, b) for a, b in zip(first, second, strict=True)
    )


def forward(
    k: CpuBuilder,
    tile: Tile,
    kind: str | None,
    *,
    y: list[Reg],
    total: list[Reg],
    sizes: list[Reg],
    lead: Reg,
    scale: Reg,
    q: list[Reg],
    keys: list[Reg],
    values: list[Reg],
    bias: list[Reg],
) -> None:
    _, group, steps, _, size, width = sizes
    block = _Block(k, *divmod(k.task, (group * steps + (QUERIES - 1)) // QUERIES), sizes, lead)
    block.watch(kind, bias)
    plain, queries, mixed, scores = (k.scratch + i * _MATRIX for i in range(4))
    tops, sums = (k.array(FLOAT32, QUERIES) for _ in range(2))
    block.take(q, size, scale, plain, queries)
    for start, count, number in (
        (mixed, width * QUERIES, 0),
        (tops, QUERIES, -inf),
        (sums, QUERIES, 0),
    ):
        _fill(k, start, count, number)
    head_keys, head_values = block.of_head(keys), block.of_head(values)
    for start, count in block.key_runs():
        for turn in k.range(2):  # the scores, and then what they mix
            is_first = turn.eq(0)
            a, b, c, *shape = (
                _either(k, is_first, *pair)
                for pair in [
                    (
                        (head_keys + start * keys[3], keys[3], 1),
                        (head_values + start * values[3], k.index(1), values[3]),
                    ),
                    ((queries, QUERIES), (scores, QUERIES)),
                    ((scores, QUERIES), (mixed, QUERIES)),
                    ((count, size, block.padded), (width, count, block.padded)),
                ]
            )
            _times(k, tile, a, b, c, shape[0], ~is_first)
            with k.when(is_first):
                for column in block.columns():
                    shrink = _soften(
                        block, scores, column, start, count, tops + column, sums + column
                    )
                    with k.when(start > 0):
                        for row in k.range(width):
                            at = mixed + (row * QUERIES + column)
                            at.store(at.load(k.lanes) * shrink)
    for column in block.columns():
        found = (sums + column).load(k.lanes)
        found = k.select(found.eq(0), 1, found)
        (tops + column).store((tops + column).load(k.lanes) + k.math("log", found))
        (sums + column).store(1 / found)
    block.give(y, width, sums.__getitem__, plain, mixed)
    for i, place in block.rows(total, block.width):
        place.store(tops[i])


def _soften(
    block: _Block, scores: Reg, column: Reg, start: Reg, count: Reg, tops: Reg, sums: Reg
) -> Reg:
    """Turn a column of scores into powers, and return by how much the earlier ones shrink."""
    k = block.k
    before = tops.load(k.lanes)
    top = k.variable(before)
    for at, x in block.scores(scores, column, start, count):
        at.store(x)
        top.set(k.max(x, top.get()))
    tops.store(top.get())
    base = k.select(top.get().eq(-inf), 0, top.get())
    added = k.variable(k.constant(0, FLOAT32, k.lanes))
    for row in k.range(count):
        at = scores + (row * QUERIES + column)
        at.store(power := k.math("exp", at.load(k.lanes) - base))
        added.set(added.get() + power)
    shrink = k.math("exp", before - base)
    sums.store(k.fma(sums.load(k.lanes), shrink, added.get()))
    return shrink


def backward(
    k: CpuBuilder,
    tile: Tile,
    feature_tile: Tile,
    kind: str | None,
    *,
    parts: Reg,
    dy: list[Reg],
    total: list[Reg],
    shift: list[Reg],
    dq: list[Reg],
    dk: list[Reg],
    dv: list[Reg],
    sizes: list[Reg],
    lead: Reg,
    scale: Reg,
    q: list[Reg],
    keys: list[Reg],
    values: list[Reg],
    bias: list[Reg],
) -> None:
    heads, group, steps, sources, size, width = sizes
    head, part = divmod(k.task, parts)
    homes = [x[0] + (head // heads * x[1] + head % heads * x[2] + part * x[5]) for x in (dk, dv)]
    for home, x, length in zip(homes, (dk, dv), (size, width), strict=True):
        for row in k.range(sources):
            for lanes in k.vectors(0, length):
                lanes.store(home + row * x[3], k.constant(0, FLOAT32))
    plain_q, plain_dy, queries, slopes, found, weights = (k.scratch + i * _MATRIX for i in range(6))
    changes = weights + KEYS * QUERIES
    totals, shifts = (k.array(FLOAT32, QUERIES) for _ in range(2))
    for number in k.range(part, (group * steps + (QUERIES - 1)) // QUERIES, parts):
        block = _Block(k, head, number, sizes, lead)
        block.watch(kind, bias)
        block.take(q, size, scale, plain_q, queries)
        block.take(dy, width, 1, plain_dy, slopes)
        for copy, x in (totals, total), (shifts, shift):
            for i, place in block.rows(x, block.padded):
                copy[i] = place.load()
        _fill(k, found, size * QUERIES, 0)
        head_keys, head_values = block.of_head(keys), block.of_head(values)
        for start, count in block.key_runs():
            these = head_keys + start * keys[3], keys[3], 1
            for turn in k.range(3):  # the scores, their weights' gradients, and the queries'
                options = [
                    (*these, queries, weights, count, size),
                    (head_values + start * values[3], values[3], 1, slopes, changes, count, width),
                    (these[0], k.index(1), keys[3], changes, found, size, count),
                ]
                *a, b, c, rows, depth = _either(
                    k, turn.eq(0), options[0], _either(k, turn.eq(1), *options[1:])
                )
                shape = rows, depth, block.padded
                _times(k, tile, tuple(a), (b, QUERIES), (c, QUERIES), shape, turn.eq(2))
                with k.when(turn.eq(1)):
                    for column in block.columns():
                        base, common = ((x + column).load(k.lanes) for x in (totals, shifts))
                        for at, score in block.scores(weights, column, start, count):
                            at.store(weight := k.math("exp", score - base))
                            change = at + KEYS * QUERIES
                            change.store(weight * (change.load(k.lanes) - common))
            for turn in k.range(2):  # the keys' gradients, and the values'
                left, right, home, stride, length = _either(
                    k,
                    turn.eq(0),
                    (changes, plain_q, homes[0], dk[3], size),
                    (weights, plain_dy, homes[1], dv[3], width),
                )
                operands = (
                    (left, QUERIES, 1),
                    (right, block.stride),
                    (home + start * stride, stride),
                )
                _times(k, feature_tile, *operands, (count, block.width, length), turn >= 0)
        block.give(dq, size, lambda _: scale, plain_q, found)
