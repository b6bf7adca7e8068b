"""The mathematics of the optimizers, each rule a single pass over a parameter.

A rule takes its flags, the parameter `w`, the gradient `g`, its buffers and then its settings,
which have shape (1,). It returns the new `w` and the new buffers.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from operator import add

from singa._core.dtypes import FLOAT32, FLOAT64, INT64, DType, computed_as
from singa._ops import Value, fused, maximum, minimum, where
from singa._ops.base import Values
from singa._runtime.block import device_of

Rule = Callable[..., Values]

# Times this, a billion of the largest numbers still have a finite sum of squares.
_TINY = {FLOAT32: 2.0**-80, FLOAT64: 2.0**-540}


def run(
    rule: Rule,
    flags: tuple[Hashable, ...],
    w: Value,
    g: Value,
    buffers: Sequence[Value],
    settings: Sequence[Value],
    master: Value | None = None,
) -> None:
    """Update `w`, `buffers` and the `master` of a 16-bit `w`, in place."""
    op = fused(update_master if master else update, rule, flags)
    weights = (w, master) if master else (w,)
    device_of(w).update(op, (*weights, g, *buffers, *settings), (*weights, *buffers))


def update(rule: Rule, flags: tuple[Hashable, ...], w: Value, *others: Value) -> Values:
    """`rule` in the type that arithmetic on `w` is done in, which is also the buffers'."""
    dtype = computed_as(w.dtype)
    new_w, *buffers = rule(*flags, *(x.cast(dtype) for x in (w, *others)))
    return new_w.cast(w.dtype), *buffers


def update_master(
    rule: Rule, flags: tuple[Hashable, ...], w: Value, master: Value, *others: Value
) -> Values:
    """`update` of the float32 `master`, which `w` is the rounding of.

    Wherever it is not, `w` has been written since, and the master starts again from it. So no way
    of writing has to tell the optimizer, and a new master may hold anything.
    """
    is_current = master.cast(w.dtype).widened().equals(w.widened())
    master, *buffers = update(rule, flags, where(is_current, master, w.widened()), *others)
    return master.cast(w.dtype), master, *buffers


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


def counting_adam(
    decays: bool,
    decoupled: bool,
    w: Value,
    g: Value,
    m: Value,
    v: Value,
    steps: Value,
    *rest: Value,
) -> Values:
    """`adam`, with the parameter's own count of steps as a third buffer."""
    lr, decay, beta_1, beta_2, epsilon = rest
    return *adam(
        decays, decoupled, w, g, m, v, lr, decay, beta_1, beta_2, epsilon, steps
    ), steps + 1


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


def scaled(g: Value, *factors: Value) -> Values:
    g = g.widened()
    for factor in factors:
        g = g * factor.cast(g.dtype)
    return (g,)


def clamped(g: Value, limit: Value) -> Values:
    limit = limit.cast(g.dtype)
    return (minimum(maximum(g, -limit), limit),)


def squared_norms(dtype: DType, g: Value) -> Values:
    """Of `g`, and of `g` made tiny, which serves if the first overflows. One pass gives both."""
    g = g.cast(dtype)
    return tuple((x * x).sum().reshape((1,)) for x in (g, g * _TINY[dtype]))


def shrinkage(limit: Value, *sums: Value) -> Values:
    """Two factors that together bring the joint norm within `limit`; their product may underflow.

    `sums` are the results of `squared_norms`, in a row.
    """
    norm, tiny_norm = (reduce(add, sums[first::2]).map("sqrt") for first in (0, 1))
    fits = norm < math.inf
    unit = where(fits, norm.filled(1), _TINY[norm.dtype])
    limit = limit.cast(norm.dtype)
    return unit, limit / maximum(where(fits, norm, tiny_norm), limit * unit)


# After it


def towards(average: Value, w: Value, share: Value) -> Value:
    """`average`, moved by `share` of the way to `w`. It stays exactly where it equals `w`."""
    return average + (w - average) * share


def count_step(counter: Value, remainder: Value) -> Values:
    """Add 1 to a float32 counter. Past 2**24, what rounding loses waits in `remainder`."""
    total = counter.cast(INT64) + remainder + 1
    counter = total.cast(FLOAT32)
    return counter, total - counter.cast(INT64)
