"""Products, norms and attention."""

from collections.abc import Sequence
from math import inf, prod, sqrt
from typing import Any

import torch

from singa._core.layout import Shape
from singa._functional.elementwise import add, rsqrt
from singa._functional.normalization import batch_norm, tracked
from singa._functional.shapes import tril
from singa._ops import Call, Normalize, Value, matmul, where
from singa._ops.attention import Attention, zero_if_blind
from singa._ops.base import Values
from singa._torch.operators.table import (
    RULES,
    Site,
    lying_like,
    only_if,
    rule,
    unrepeated,
    without_site,
)

Maybe = Value | None


@rule("mm", "bmm")
def _product(at: Site, a: Value, b: Value) -> Value:
    only_if(at.dtype == torch.float32)
    return matmul(a, b)


@rule("addmm", "baddbmm")
def _added_product(at: Site, x: Value, a: Value, b: Value, beta: float, alpha: float) -> Value:
    y = _product(at, a, b)
    y = y if alpha == 1 else y * alpha
    return add(y, x, alpha=beta) if beta else y


class _Norm:
    """A norm of `x` seen with `shape`, over `axes`. Its weights are seen with shape `spread`."""

    def __init__(self, at: Site, x: Value, shape: Shape, axes: Sequence[int], spread: Shape):
        only_if(x.size)
        self._at, self._given, self._spread = at, x.shape, spread
        self._x, self._axes = x.reshape(shape), tuple(axes)
        self.kept = tuple(1 if axis in axes else n for axis, n in enumerate(shape))

    @staticmethod
    def of_batch(at: Site, x: Value) -> "_Norm":
        return _Norm(at, x, x.shape, (0, *range(2, x.ndim)), (1, x.shape[1], *[1] * (x.ndim - 2)))

    @staticmethod
    def of_layer(at: Site, x: Value, lengths: Sequence[int]) -> "_Norm":
        first = x.ndim - len(lengths)
        return _Norm(at, x, x.shape, range(first, x.ndim), (*[1] * first, *lengths))

    @staticmethod
    def of_groups(at: Site, x: Value, n: int, channels: int, area: int, groups: int) -> "_Norm":
        split = groups, channels // groups
        return _Norm(at, x, (n, *split, area), (2, 3), (1, *split, 1))

    def _inputs(self, weight: Maybe, bias: Maybe) -> Values:
        scale, shift = (
            given.reshape(self._spread) if given else self._at.full(self._spread, number)
            for given, number in ((weight, 1), (bias, 0))
        )
        return self._x, scale, shift

    def forward(self, weight: Maybe, bias: Maybe, epsilon: float, statistics: Shape) -> Values:
        """The result, the mean, the inverse of the deviation, and the variance."""
        y, mean, variance = Normalize(self._axes, epsilon).outputs(*self._inputs(weight, bias))
        found = mean, rsqrt(variance + epsilon), variance
        return y.reshape(self._given), *(x.reshape(statistics) for x in found)

    def backward(
        self, dy: Value, weight: Maybe, mean: Value, inverse: Value, wanted: Sequence[bool]
    ) -> list[Maybe]:
        """`inverse` has the epsilon in it already."""
        dy = lying_like(self._x, dy.reshape(self._x.shape))
        statistics = mean.reshape(self.kept), (1 / (inverse * inverse)).reshape(self.kept)
        call = Call(self._inputs(weight, None), (dy, *statistics), tuple(wanted))
        found = Normalize(self._axes, 0).gradient(call, dy, None, None)
        weights = weight.shape if weight else (prod(self._spread),)
        each = zip(found, (self._given, weights, weights), wanted, strict=True)
        return [x.reshape(shape) if x and is_wanted else None for x, shape, is_wanted in each]


@rule("_native_batch_norm_legit_functional")
def _batch_norm(at: Site, x: Value, weight: Maybe, bias: Maybe, *rest: Any) -> Values:
    *running, training, momentum, epsilon = rest
    count = x.size // max(x.shape[1], 1)
    only_if(training and count > 1)
    y, mean, inverse, variance = _Norm.of_batch(at, x).forward(weight, bias, epsilon, x.shape[1:2])
    return y, mean, inverse, *tracked(momentum, count / (count - 1), *running, mean, variance)


@rule("_native_batch_norm_legit.no_stats")
def _untracked_batch_norm(at: Site, x: Value, weight: Maybe, bias: Maybe, *rest: Any) -> Values:
    training, _, epsilon = rest
    only_if(training)
    return _Norm.of_batch(at, x).forward(weight, bias, epsilon, x.shape[1:2])[:3]


@rule("_native_batch_norm_legit_no_training")
def _frozen_batch_norm(at: Site, x: Value, weight: Maybe, bias: Maybe, *rest: Any) -> Values:
    mean, variance, _, epsilon = rest
    return batch_norm(x, mean, variance, weight, bias, eps=epsilon), *[at.full((0,), 0)] * 2


@rule("native_batch_norm_backward")
def _batch_norm_backward(at: Site, dy: Value, x: Value, weight: Maybe, *rest: Any) -> list[Maybe]:
    running_mean, running_variance, mean, inverse, training, epsilon, wanted = rest
    norm = _Norm.of_batch(at, x)
    if training:
        return norm.backward(dy, weight, mean, inverse, wanted)
    inverse = rsqrt(running_variance + epsilon)
    _, *of_weights = norm.backward(dy, weight, running_mean, inverse, wanted)
    gain = (inverse * weight if weight else inverse).reshape(norm.kept)
    return [dy * gain if wanted[0] else None, *of_weights]


@rule("native_layer_norm")
def _layer_norm(at: Site, x: Value, lengths: Shape, *rest: Any) -> Values:
    weight, bias, epsilon = rest
    norm = _Norm.of_layer(at, x, lengths)
    return norm.forward(weight, bias, epsilon, norm.kept)[:3]


@rule("native_layer_norm_backward")
def _layer_norm_backward(at: Site, dy: Value, x: Value, lengths: Shape, *rest: Any) -> list[Maybe]:
    mean, inverse, weight, _, wanted = rest
    weight = weight or at.full(lengths, 1)
    return _Norm.of_layer(at, x, lengths).backward(dy, weight, mean, inverse, wanted)


@rule("native_group_norm")
def _group_norm(at: Site, x: Value, weight: Maybe, bias: Maybe, *rest: Any) -> Values:
    *sizes, epsilon = rest
    norm = _Norm.of_groups(at, x, *sizes)
    return norm.forward(weight, bias, epsilon, norm.kept[:2])[:3]


@rule("native_group_norm_backward")
def _group_norm_backward(at: Site, dy: Value, x: Value, *rest: Any) -> list[Maybe]:
    mean, inverse, weight, *sizes, wanted = rest
    return _Norm.of_groups(at, x, *sizes).backward(dy, weight, mean, inverse, wanted)


def renormalized(x: Any, mean: Any, inverse: Any, weight: Any, bias: Any) -> Any:
    """A batch or layer norm's result from its statistics, for values and for tensors."""
    if mean.ndim == x.ndim:
        y = (x - mean) * inverse
        y = y if weight is None else y * weight
        return y if bias is None else y + bias
    spread = (x.shape[1], *[1] * (x.ndim - 2))
    y = (x - mean.reshape(spread)) * (inverse if weight is None else inverse * weight).reshape(
        spread
    )
    return y if bias is None else y + bias.reshape(spread)


RULES[renormalized] = without_site(renormalized)


def _attention(
    at: Site, q: Value, k: Value, v: Value, ratio: float, causal: bool, mask: Maybe, scale: Any
) -> tuple[Attention, Values]:
    """The op and its inputs. To PyTorch, the first query lines up with the first key."""
    (n, heads, steps, size), (shared, sources) = q.shape, k.shape[1:3]
    only_if(not ratio and q.size and k.size and k.shape[:3] == v.shape[:3] and k.shape[0] == n)
    if causal and steps != sources:
        seen = tril(at.full((steps, sources), 1))
        mask, causal = where(seen, mask or at.full((), 0), -inf), False
    groups = n, shared, heads // shared, steps
    masks = [mask.broadcast((n, heads, steps, sources)).reshape((*groups, sources))] if mask else []
    op = Attention(1 / sqrt(size) if scale is None else scale, causal)
    return op, (q.reshape((*groups, size)), k, v, *map(unrepeated, masks))


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _attend(at: Site, q: Value, *rest: Any) -> Values:
    op, inputs = _attention(at, q, *rest)
    y, total = op.outputs(*inputs)
    return y.reshape((*q.shape[:3], y.shape[4])), zero_if_blind(total).reshape(q.shape[:3])


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attend_backward(at: Site, dy: Value, q: Value, k: Value, v: Value, *rest: Any) -> list[Maybe]:
    y, total, *settings = rest
    op, inputs = _attention(at, q, k, v, *settings)
    rows = inputs[0].shape[:4]
    dy, y = (x.reshape((*rows, v.shape[3])) for x in (dy, y))
    call = Call(inputs, (y, total.reshape((*rows, 1))), (True, True, True, False)[: len(inputs)])
    dq, dk, dv, *_ = op.gradient(call, dy, None)
    return [dq and dq.reshape(q.shape), dk, dv]
