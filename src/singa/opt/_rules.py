"""The mathematics of the optimizers, each rule a single pass over a parameter.

A rule takes its flags, the parameter `w`, the gradient `g`, its buffers and then its settings,
which have shape (1,). It returns the new `w` and the new buffers.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from operator import add

from singa._core.dtypes import FLOAT32, INT64, computed_as
from singa._ops import Value, fused, maximum, minimum
from singa._ops.base import Values
from singa._runtime.block import device_of

Rule = Callable[..., Values]


def run(
    rule: Rule,
    flags: tuple[Hashable, ...],
    w: Value,
    g: Value,
    buffers: Sequence[Value],
    settings: Sequence[Value],
) -> None:
    """Update `w` and `buffers` in place."""
    op = fused(update, rule, flags)
    device_of(w).update(op, (w, g, *buffers, *settings), (w, *buffers))


def update(rule: Rule, flags: tuple[Hashable, ...], w: Value, *others: Value) -> Values:
    """`rule` in the type that arithmetic on `w` is done in, which is also the buffers'."""
    dtype = computed_as(w.dtype)
    new_w, *buffers = rule(*flags, *(x.cast(dtype) for x in (w, *others)))
    return new_w.cast(w.dtype), *buffers


def descent(decays: bool, w: Value, g: Value, lr: Value, decay: Value) -> Values:
    return (w - lr * _decayed(decays, w, g, decay),)


def momentum(
    decays: bool,
    dampens: bool,
    nesterov: bool,
    w: Value,
    g: Value,
    b: Value,
    lr: Value,
    decay: Value,
    momentum: Value,
    dampening: Value,
) -> Values:
    g = _decayed(decays, w, g, decay)
    b = momentum * b + ((1 - dampening) * g if dampens else g)
    return w - lr * (g + momentum * b if nesterov else b), b


def rmsprop(
    decays: bool, w: Value, g: Value, r: Value, lr: Value, decay: Value, rho: Value, epsilon: Value
) -> Values:
    g = _decayed(decays, w, g, decay)
    r = _average(rho, r, g * g)
    return w - lr * g / (r + epsilon).map("sqrt"), r


def adagrad(
    decays: bool, w: Value, g: Value, h: Value, lr: Value, decay: Value, epsilon: Value
) -> Values:
    g = _decayed(decays, w, g, decay)
    h = h + g * g
    return w - lr * g / (h + epsilon).map("sqrt"), h


def adam(
    decays: bool,
    decoupled: bool,
    w: Value,
    g: Value,
    m: Value,
    v: Value,
    lr: Value,
    decay: Value,
    beta_1: Value,
    beta_2: Value,
    epsilon: Value,
    step: Value,
) -> Values:
    g = _decayed(decays and not decoupled, w, g, decay)
    if decays and decoupled:
        w = w - lr * decay * w
    m, v = _average(beta_1, m, g), _average(beta_2, v, g * g)
    rate, boost = lr / _warmth(beta_1, step + 1), 1 / _warmth(beta_2, step + 1)
    return w - rate * m / ((v * boost).map("sqrt") + epsilon), m, v


def _decayed(decays: bool, w: Value, g: Value, decay: Value) -> Value:
    return g + decay * w if decays else g


def _average(keep: Value, old: Value, new: Value) -> Value:
    return keep * old + (1 - keep) * new


def _warmth(beta: Value, count: Value) -> Value:
    """`1 - beta ** count`, without losing digits when beta is near 1."""
    return -(count * beta.map("log")).map("expm1")


# Before the rule: accumulation and clipping


def summed(total: Value, g: Value) -> Values:
    return (total + g.cast(total.dtype),)


def scaled(g: Value, factor: Value) -> Values:
    g = g.widened()
    return (g * factor.cast(g.dtype),)


def clamped(g: Value, limit: Value) -> Values:
    limit = limit.cast(g.dtype)
    return (minimum(maximum(g, -limit), limit),)


def squared_norm(g: Value) -> Values:
    return ((g.widened() ** 2).sum().reshape((1,)),)


def shrinkage(limit: Value, *squared_norms: Value) -> Values:
    """The factor, at most 1, that brings the joint norm within `limit`."""
    norm = reduce(add, (x.cast(limit.dtype) for x in squared_norms)).map("sqrt")
    return (limit / maximum(norm, limit),)


# After it


def count_step(counter: Value, remainder: Value) -> Values:
    """Add 1 to a float32 counter. Past 2**24, what rounding loses waits in `remainder`."""
    total = counter.cast(INT64) + remainder + 1
    counter = total.cast(FLOAT32)
    return counter, total - counter.cast(INT64)
