"""Attention with caches, grouped heads and windows, and rotary position embeddings."""

from math import inf, sqrt
from typing import Literal

from singa._core.dtypes import FLOATS, INT32
from singa._functional.arguments import along
from singa._functional.attention import attend, rotary_embedding, weights_from
from singa._functional.shapes import repeat_interleave
from singa._ops import Value, concatenate, matmul, pad, where
from singa._ops.indexing import arange
from singa.sonnx._operators.indexing import gather
from singa.sonnx._operators.table import operator, require
from singa.sonnx._types import DTYPES


def _by_head(x: Value, heads: int) -> Value:
    """(N, heads, steps, features), from that or from (N, steps, heads * features)."""
    if x.ndim == 4:
        return x
    require(x.ndim == 3 and heads > 0, f"rank 4, or rank 3 and a head count, but got {x.shape}")
    return x.reshape((*x.shape[:2], heads, x.shape[2] // heads)).transpose((0, 2, 1, 3))


def _with_rank(y: Value, rank: int) -> Value:
    """`_by_head` undone."""
    batch, heads, steps, features = y.shape
    return y if rank == 4 else y.transpose((0, 2, 1, 3)).reshape((batch, steps, heads * features))


@operator("Attention")
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    outputs: int,
    is_causal: int,
    softcap: float,
    qk_matmul_output_mode: Literal[0, 1, 2, 3],
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softmax_precision: Literal[1, 10, 11, 16] = 1,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Value]:
    """Softmax is never less precise than float32."""
    q = _by_head(query, q_num_heads).widened()
    k, v = _by_head(key, kv_num_heads), _by_head(value, kv_num_heads)
    if past_key is not None and past_value is not None:
        k, v = concatenate((past_key, k), 2), concatenate((past_value, v), 2)
    steps, count, bias, masks = q.shape[2], k.shape[2], None, []
    if mask is not None:
        bias = mask.cast(q.dtype) if mask.dtype in FLOATS else where(mask.cast(q.dtype), 0, -inf)
        bias = pad(bias, [*[(0, 0)] * (mask.ndim - 1), (0, count - mask.shape[-1])], -inf)
    grid = q.strided((1, 1, steps, count), (0, 0, 0, 0))
    sources, places = arange(grid, 3), arange(grid, 2)  # of the keys, and of the queries among them
    first: Value | int = past_key.shape[2] if past_key else 0
    if lengths and not past_key:
        ends = along(lengths.cast(INT32), 0, 4)
        first, masks = ends - steps, [sources < ends]
    wide = max(q.dtype, DTYPES[softmax_precision], key=lambda dtype: dtype.itemsize)
    needs_scores = outputs > 3 or softcap > 0 or wide != q.dtype
    lines_up = isinstance(first, int) and first + steps == count
    causal = bool(is_causal) and lines_up and not needs_scores
    if not causal and (is_causal or right_window_size >= 0):
        masks.append(sources <= places + first + (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        masks.append(sources >= places + first - left_window_size)
    if not needs_scores:
        y = attend("it", q, k, v, masks, bias, causal, scale, 0)
        return [_with_rank(y, query.ndim).cast(query.dtype), k, v]

    sharing = q.shape[1] // k.shape[1]
    keys, values = (repeat_interleave(x.cast(q.dtype), sharing, 1) for x in (k, v))
    raw = matmul(q * (1 / sqrt(q.shape[3]) if scale is None else scale), keys.mT)
    capped = (raw / softcap).map("tanh") * softcap if softcap > 0 else raw
    scores = capped + bias if bias else capped
    for seen in masks:
        scores = where(seen, scores, -inf)
    weights = weights_from(scores.cast(wide)).cast(q.dtype)
    y = _with_rank(matmul(weights, values), query.ndim)
    shown = (raw, capped, scores, weights)[qk_matmul_output_mode]
    return [y.cast(query.dtype), k, v, shown.cast(query.dtype)]


@operator("RotaryEmbedding")
def rotate(
    x: Value,
    cosines: Value,
    sines: Value,
    positions: Value | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int = 0,
) -> Value:
    heads = _by_head(x, num_heads)
    half = (rotary_embedding_dim or heads.shape[3]) // 2
    tables = (t if positions is None else gather(t, positions, axis=0) for t in (cosines, sines))
    cos, sin = (t.reshape((t.shape[0], 1, *t.shape[1:])) for t in tables)
    require(cos.shape[-1] == half, f"{half} angles for each place, but got shape {cosines.shape}")
    return _with_rank(rotary_embedding(heads, cos, sin, bool(interleaved)), x.ndim)
