"""Attention whose memory is linear in the length: it takes the keys a block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from math import inf
from operator import add

from singa._ops.base import Call, Composite, Gradients, Values
from singa._ops.indexing import arange, concatenate
from singa._ops.pointwise import maximum, where
from singa._ops.products import matmul
from singa._ops.value import Value, scalar

BLOCK = 1024  # keys
# How results lie, so that their heads join with no copy
BY_STEP, KEYS_BY_STEP = (0, 3, 1, 2, 4), (0, 2, 1, 3)


def by_key(x: Value, keys: Value) -> Value:
    """(N, heads, group, T, D) times (N, heads, D, S): a group's queries are one matrix."""
    n, heads, group, steps, size = x.shape
    rows = matmul(x.reshape((n, heads, group * steps, size)), keys)
    return rows.reshape((n, heads, group, steps, keys.shape[-1]))


def _over_queries(a: Value, b: Value) -> Value:
    """The sum over all queries of the outer products of their rows in `a` and `b`."""
    n, heads, group, steps, _ = a.shape
    a, b = (x.reshape((n, heads, group * steps, x.shape[-1])) for x in (a, b))
    return matmul(a.mT, b)


def zero_if_blind(top: Value) -> Value:
    return where(top.equals(-inf), 0, top)


@dataclass(frozen=True, slots=True)
class Attention(Composite):
    """Queries (N, heads, group, T, D), keys (N, heads, S, D), values (N, heads, S, E), and a bias.

    The bias, if there is one, has rank 5 and broadcasts to the scores. Where it is -inf, the key is
    not seen. If `causal`, neither are those after the query; the last of both line up. The outputs
    are the mixed values, and each query's `logsumexp` of scores. One that sees no key gives zeros.
    """

    scale: float
    causal: bool

    def masked(self, scores: Value, part: range, sources: int, bias: Value | None) -> Value:
        """The products with the keys in `part`, with the bias added and the unseen at -inf."""
        if bias is not None:
            bias = bias.along(4, slice(part.start, part.stop)) if bias.shape[4] > 1 else bias
            scores = where(bias.equals(-inf), -inf, scores + bias)
        if self.causal:
            grid = scores.strided(scores.shape[3:], (0, 0))
            lead = sources - grid.shape[0] - part.start
            scores = where(arange(grid, 1) <= arange(grid, 0) + lead, scores, -inf)
        return scores

    def expand(self, q: Value, k: Value, v: Value, bias: Value | None = None) -> Values:
        q, sofar = q * self.scale, None
        for part, keys, values in _blocks(k, v):
            scores = self.masked(by_key(q, keys.mT), part, k.shape[2], bias)
            top = scores.detached().max((4,))
            top = maximum(top, sofar[0]) if sofar else top
            powers = (scores - zero_if_blind(top)).map("exp")
            total, mixed = powers.sum((4,)), by_key(powers, values)
            if sofar:
                shrink = (sofar[0] - zero_if_blind(top)).map("exp")
                total, mixed = total + sofar[1] * shrink, mixed + sofar[2] * shrink
            sofar = top, total, mixed
        total = where(total, total, 1)
        return (mixed / total).arranged(BY_STEP), (total.map("log") + top).arranged()

    @property
    def saves(self) -> tuple[bool, bool]:
        return True, True

    def gradient(self, call: Call, dy: Value | None, d_total: Value | None) -> Gradients:
        (q, k, v, *bias), (y, total), wanted = call
        found: dict[int, Value] = {}
        if dy is None:  # as in a loss, which has the mean of the keys at hand
            assert d_total is not None
            if wanted[0] and k.key == v.key:
                found[0] = y * (d_total * self.scale)
            wanted = (wanted[0] and not found, wanted[1], False, *wanted[3:])
            v, dy, shift = v.along(3, slice(0)), y.along(4, slice(0)), -d_total
        else:
            shift = (dy * y).sum((4,)) - (d_total or scalar(0, y.dtype))
        if any(wanted):
            op = AttentionGradient(self, wanted)
            results = op.outputs(
                q, k.cast(q.dtype), v.cast(q.dtype), dy, zero_if_blind(total), shift, *bias
            )
            found.update(zip((i for i, x in enumerate(wanted) if x), results, strict=True))
        return [found[i].cast(x.dtype) if i in found else None for i, x in enumerate(call.inputs)]


@dataclass(frozen=True, slots=True)
class AttentionGradient(Composite):
    """The `wanted` gradients. `shift` is the part of the scores' that all keys of a query share."""

    attention: Attention
    wanted: tuple[bool, ...]

    def expand(
        self,
        q: Value,
        k: Value,
        v: Value,
        dy: Value,
        total: Value,
        shift: Value,
        bias: Value | None = None,
    ) -> Values:
        op, pieces = self.attention, list[list[Value]]([[], [], [], []])
        q = q * op.scale
        for part, keys, values in _blocks(k, v):
            # Transposed, or a graph would keep forward's equal product in place of this one.
            rows = q.reshape((*q.shape[:2], q.shape[2] * q.shape[3], q.shape[4]))
            scores = matmul(keys, rows.mT).mT.reshape((*q.shape[:4], len(part)))
            weights = (op.masked(scores, part, k.shape[2], bias) - total).map("exp")
            slopes = weights * (by_key(dy, values.mT) - shift if dy.shape[4] else -shift)
            if self.wanted[0]:
                pieces[0] = [reduce(add, [*pieces[0], by_key(slopes, keys)])]
            if self.wanted[1]:
                pieces[1].append(_over_queries(slopes, q))
            if self.wanted[2]:
                pieces[2].append(_over_queries(weights, dy))
            if bias is not None and self.wanted[3]:
                pieces[3].append(slopes.sum(a for a, n in enumerate(bias.shape) if n == 1))
        if bias is not None and pieces[3] and bias.shape[4] == 1:
            pieces[3] = [reduce(add, pieces[3])]
        pieces[0] = [dq * op.scale for dq in pieces[0]]
        layouts = zip(
            pieces, (0, 2, 2, 4), (BY_STEP, KEYS_BY_STEP, KEYS_BY_STEP, None), strict=True
        )
        return tuple(
            (x[0] if len(x) == 1 else concatenate(x, axis)).arranged(order)
            for x, axis, order in layouts
            if x
        )


def _blocks(k: Value, v: Value) -> Iterator[tuple[range, Value, Value]]:
    if k.shape[2] <= BLOCK:
        yield range(k.shape[2]), k, v
        return
    for start in range(0, k.shape[2], BLOCK):
        part = slice(start, start + BLOCK)
        yield range(k.shape[2])[part], k.along(2, part), v.along(2, part)
