"""Scaled dot-product attention, and rotary position embedding."""

from functools import reduce
from math import inf, prod, sqrt
from operator import add

from singa._core.dtypes import FLOATS, UINT8
from singa._core.layout import broadcast_shapes
from singa._functional.activations import dropped
from singa._functional.arguments import require
from singa._functional.promotion import floating, promote
from singa._functional.shapes import stack, tril
from singa._ops import CheckIndices, Softmax, Spec, Value, concatenate, full, split, where
from singa._ops.attention import Attention, by_key
from singa._tape import mode


def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    *,
    bias: Value | None = None,
    causal: bool = False,
    scale: float | None = None,
    dropout_p: float = 0.0,
) -> Value:
    """`softmax(scale * query @ key.T + bias) @ value`, in memory that is linear in the lengths.

    `query` is (..., heads, T, D), and `key` and `value` have S steps. They may have fewer heads,
    each of which then serves a group of neighbours. `mask` is 1 where a query may see a key and 0
    elsewhere; it and `bias` broadcast to (..., heads, T, S). With `causal` a query sees no later
    key, and the last query lines up with the last key. A query that sees no key gives zeros.
    `scale` is `1 / sqrt(D)` by default. `dropout_p` acts in training, and then holds all scores.
    """
    remedy = "Use 1 where attention may go, and pass numbers that are to be added as `bias`."
    if mask is not None:
        CheckIndices(0, 2, "attention needs mask entries", remedy).outputs(mask.detached())
    masks, ratio = [mask] if mask else [], dropout_p if mode.training else 0
    return attend("attention", query, key, value, masks, bias, causal, scale, ratio)


def scaled_dot_product_attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    """`attention` by PyTorch's rules.

    A mask of floats is added to the scores, dropout acts in any mode, and with `is_causal` the
    first query lines up with the first key.
    """
    name = "scaled_dot_product_attention"
    is_grouped = min(query.ndim, key.ndim) > 2 and key.shape[-3] not in (1, query.shape[-3])
    require(name, enable_gqa or not is_grouped, "`enable_gqa` for keys with fewer heads")
    is_bias = attn_mask is not None and attn_mask.dtype in FLOATS
    masks, bias = [attn_mask] if attn_mask and not is_bias else [], attn_mask if is_bias else None
    if is_causal and query.shape[-2:-1] != key.shape[-2:-1]:
        masks.append(tril(full(query.owner, Spec((query.shape[-2], key.shape[-2]), UINT8), 1)))
        is_causal = False
    return attend(name, query, key, value, masks, bias, is_causal, scale, dropout_p)


def attend(
    name: str,
    q: Value,
    k: Value,
    v: Value,
    masks: list[Value],
    bias: Value | None,
    causal: bool,
    scale: float | None,
    ratio: float,
) -> Value:
    shapes = f"but got shapes {q.shape}, {k.shape} and {v.shape}"
    fits = min(q.ndim, k.ndim, v.ndim) > 1 and q.shape[-1] == k.shape[-1] > 0
    needs = f"(..., T, D) queries, (..., S, D) keys and (..., S, E) values, {shapes}"
    require(name, fits and k.shape[-2] == v.shape[-2] > 0, needs)
    rank, (q, k, v) = max(q.ndim, k.ndim, v.ndim), promote(floating(q), k, v)
    dtype = q.dtype
    q, k, v = (x.widened().reshape((1,) * (max(rank, 4) - x.ndim) + x.shape) for x in (q, k, v))
    batch = broadcast_shapes(name, [x.shape[:-3] for x in (q, k, v)])
    (shared,) = broadcast_shapes(name, (k.shape[-3:-2], v.shape[-3:-2]))
    heads, steps, sources = max(q.shape[-3], shared), q.shape[-2], k.shape[-2]
    needs = f"heads of keys that divide those of the queries, {shapes}"
    require(name, shared and heads % shared == 0 and q.shape[-3] in (1, heads), needs)
    groups = prod(batch), shared, heads // shared

    def spread(x: Value, *axes: int) -> Value:
        whole = x.broadcast((*batch, prod(axes[1:]), *x.shape[-2:]))
        return whole.reshape((*axes, *x.shape[-2:]))

    scores = (*batch, heads, steps, sources)
    terms = [where(mask.detached().cast(q.dtype), 0, -inf) for mask in masks]
    terms += [bias.cast(q.dtype)] if bias else []
    for term in terms:
        fits = all(n in (1, m) for n, m in zip(term.shape[::-1], scores[::-1], strict=False))
        needs = f"a mask that broadcasts to the scores, {scores[-rank:]}, but got {term.shape}"
        require(name, fits and term.ndim <= rank, needs)
    biases = [_grouped(reduce(add, terms), scores, groups)] if terms else []
    op = Attention(1 / sqrt(q.shape[-1]) if scale is None else float(scale), bool(causal))
    q, k, v = spread(q, *groups), spread(k, *groups[:2]), spread(v, *groups[:2])
    y = _dropping(name, op, ratio, q, k, v, *biases) if ratio else op(q, k, v, *biases)
    return y.cast(dtype).reshape((*scores[:-1], v.shape[-1])[-rank:])


def _grouped(bias: Value, scores: tuple[int, ...], groups: tuple[int, int, int]) -> Value:
    """`bias` with the five axes of the op's scores, repeated along no more than it must be."""
    bias = bias.reshape((1,) * (len(scores) - bias.ndim) + bias.shape)
    if prod(bias.shape[:-3]) != 1:
        bias = bias.broadcast(scores[:-3] + bias.shape[-3:])
    heads = groups[1:] if bias.shape[-3] != 1 else (1, 1)
    return bias.reshape((prod(bias.shape[:-3]), *heads, *bias.shape[-2:]))


def _dropping(
    name: str, op: Attention, ratio: float, q: Value, k: Value, v: Value, bias: Value | None = None
) -> Value:
    scores = op.masked(by_key(q * op.scale, k.mT), range(k.shape[2]), k.shape[2], bias)
    if bias is None and (not op.causal or q.shape[3] <= k.shape[2]):
        weights = Softmax((4,))(scores)
    else:
        weights = weights_from(scores)
    return by_key(dropped(name, weights, ratio, True, weights.shape), v)


def attend_after(q: Value, *keyed: Value, scale: float) -> Value:
    """Causal attention that also sees earlier steps, with no copy to join them to the new ones.

    `keyed` are the keys, values and mask of the earlier steps, and then of the new. All have four
    axes, and a mask is the same for all heads.
    """
    (n, heads, steps, size), shared = q.shape, keyed[0].shape[1]
    q = q.reshape((n, shared, heads // shared, steps, size))

    def part(causal: bool, k: Value, v: Value, mask: Value) -> tuple[Value, ...]:
        bias = where(mask.cast(q.dtype), 0, -inf).reshape((n, 1, 1, *mask.shape[2:]))
        return Attention(scale, causal).outputs(q, k, v, bias)

    (earlier, earlier_total), (new, new_total) = part(False, *keyed[:3]), part(True, *keyed[3:])
    share = where(earlier_total.equals(-inf), 0, 1 / (1 + (new_total - earlier_total).map("exp")))
    return (new + (earlier - new) * share).reshape((n, heads, steps, new.shape[-1]))


def weights_from(scores: Value) -> Value:
    """The softmax along the last axis, but zeros for a query that sees no key."""
    last = (scores.ndim - 1,)
    blind = scores.detached().max(last).equals(-inf)
    return where(blind, 0, Softmax(last)(where(blind, 0, scores)))


def multi_head(
    *qkv: Value, heads: int, causal: bool = False, masks: tuple[Value, ...] = (), ratio: float = 0
) -> Value:
    """Attention of (N, T, D) queries on (N, S, D) keys and values, with D cut into `heads`."""
    q, k, v = (
        x.reshape((*x.shape[:2], heads, x.shape[2] // heads)).transpose((0, 2, 1, 3)) for x in qkv
    )
    y = attend("attention", q, k, v, list(masks), None, causal, None, ratio * mode.training)
    return y.transpose((0, 2, 1, 3)).reshape(qkv[0].shape)


def rotary_embedding(x: Value, cos: Value, sin: Value, interleaved: bool = False) -> Value:
    """Turn pairs of features of (..., T, D) by angles whose `cos` and `sin` are (..., T, R).

    Feature i pairs with i + R or, if `interleaved`, with its neighbour. Those from 2 R on stay.
    """
    half = cos.shape[-1]
    needs = (
        f"one cosine and one sine for each pair of features of {x.shape}, but got shapes "
        f"{cos.shape} and {sin.shape}"
    )
    require("rotary_embedding", cos.shape == sin.shape and 2 * half <= x.shape[-1], needs)
    x, last = floating(x), x.ndim - 1
    wide, rest = x.widened(), x.shape[-1] - 2 * half
    turning, *others = split(wide, last, (2 * half, rest)) if rest else (wide,)
    pairs = turning.reshape((*x.shape[:-1], *((half, 2) if interleaved else (2, half))))
    axis = last + interleaved
    a, b = (part.reshape((*x.shape[:-1], half)) for part in split(pairs, axis, (1, 1)))
    cos, sin = (t.cast(wide.dtype).broadcast(a.shape) for t in (cos, sin))
    parts = [a * cos - b * sin, a * sin + b * cos]
    parts = [stack(parts, -1).reshape(turning.shape)] if interleaved else parts
    return concatenate([*parts, *others], last).cast(x.dtype)
