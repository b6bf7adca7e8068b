"""Scaled dot-product attention."""

from collections.abc import Callable
from functools import reduce
from math import inf, sqrt
from operator import mul

from singa._ops import Softmax, Value, matmul, where
from singa._ops.indexing import arange


def attention(
    queries: Value,
    keys: Value,
    values: Value,
    *,
    heads: int,
    causal: bool = False,
    masks: tuple[Value, ...] = (),
    drop: Callable[[Value], Value] | None = None,
) -> Value:
    """Scaled dot-product attention of (N, T, D) queries on (N, S, D) keys and values.

    Masks broadcast to (N, heads, T, S), and are 1 where a query may see a key. A query that sees
    none gives zeros. `drop` is applied to the weights.
    """

    def by_head(x: Value) -> Value:  # (N, heads, steps, D / heads)
        return x.reshape((*x.shape[:2], heads, x.shape[2] // heads)).transpose((0, 2, 1, 3))

    scores = matmul(by_head(queries / sqrt(queries.shape[2] // heads)), by_head(keys).mT)
    steps, sources = scores.shape[2:]
    may_be_blind = bool(masks) or (causal and steps > sources)
    if causal:  # the last query lines up with the last key
        grid = scores.strided((1, 1, steps, sources), (0, 0, 0, 0))
        masks += (arange(grid, 3) <= arange(grid, 2) + (sources - steps),)
    sighted = None  # which queries see any key, unless all must
    if masks:
        visible = reduce(mul, (mask.cast(scores.dtype) for mask in masks))
        sighted = visible.max((3,)) if may_be_blind else None
        scores = where(visible, scores, -inf if sighted is None else where(sighted, -inf, 0))
    weights = Softmax((3,))(scores)
    mixed = matmul(drop(weights) if drop else weights, by_head(values))
    if sighted is not None:
        mixed = where(sighted, mixed, 0)
    return mixed.transpose((0, 2, 1, 3)).reshape(queries.shape)
