"""Normalisation over the batch, over each sample, and over neighbouring channels."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from operator import add

from singa._core.dtypes import computed_as
from singa._core.layout import Shape
from singa._ops import Normalize, Spec, Value, concatenate, full, fused, pad
from singa._ops.base import Values
from singa._runtime.block import device_of
from singa.dist._collectives import Total, agree
from singa.dist._world import world

EPSILON = 1e-5


def batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    running: tuple[Value, Value],
    training: bool,
    momentum: float,
    epsilon: float = EPSILON,
    synchronized: bool = False,
) -> Value:
    """Standardise each channel of (N, C, ...). The other values, and `running`'s two, are (C,).

    Training uses the batch's mean and variance, and moves `running` towards them in place.
    """
    spread = (1, scale.size, *[1] * (x.ndim - 2))
    if not training:
        inputs = x, *(v.reshape(spread) for v in (scale, bias, *running))
        return fused(_normalize_by, epsilon)(*inputs)
    if synchronized and world().size > 1:
        mean, variance, total = _statistics_of_all_ranks(x.widened(), spread)
        unbiased = variance.detached() * (total / (total - 1))
        seen = (v.reshape(scale.shape) for v in (mean.detached(), unbiased))
        device_of(x).update(fused(_track, momentum, 1), (*running, *seen), running)
        weights = scale.reshape(spread), bias.reshape(spread)
        return _normalize_by(epsilon, x, *weights, mean, variance)[0]
    normalize = Normalize((0, *range(2, x.ndim)), epsilon)
    y, *batch = normalize.outputs(x, scale.reshape(spread), bias.reshape(spread))
    count = x.size // max(scale.size, 1)
    # The mean needs one value for each channel, and the unbiased variance two.
    if targets := running[: min(count, 2)]:
        observed = (v.detached().reshape(scale.shape) for v in batch[: len(targets)])
        track = fused(_track, momentum, count / max(count - 1, 1))
        device_of(x).update(track, (*targets, *observed), targets)
    return y


def _statistics_of_all_ranks(x: Value, spread: Shape) -> tuple[Value, Value, Value]:
    """The mean and biased variance of each channel, and how many values a channel has."""
    axes, channels = (0, *range(2, x.ndim)), x.shape[1]
    add_up = Total(world())
    agree(world(), device_of(x), (f"a batch norm of {channels} channels in {x.dtype}",))
    own_count = full(x.owner, Spec((1,), x.dtype), x.size // channels)
    sums = add_up(concatenate([x.sum(axes).reshape((channels,)), own_count], 0))
    count = sums[channels:].detached()
    mean = (sums[:channels] / count).reshape(spread)
    squares = add_up(((x - mean) ** 2).sum(axes).reshape((channels,)))
    return mean, (squares / count).reshape(spread), count


def _normalize_by(
    epsilon: float, x: Value, scale: Value, bias: Value, mean: Value, variance: Value
) -> Values:
    wide, scale, bias, mean, variance = (
        v.cast(computed_as(x.dtype)) for v in (x, scale, bias, mean, variance)
    )
    return (((wide - mean) * (scale / (variance + epsilon).map("sqrt")) + bias).cast(x.dtype),)


def _track(momentum: float, correction: float, *statistics: Value) -> Values:
    """The running mean, and variance if given, from those and then the batch's."""
    half = len(statistics) // 2
    observed = statistics[half], *(variance * correction for variance in statistics[half + 1 :])
    return tuple(
        (old.cast(new.dtype) * (1 - momentum) + new * momentum).cast(old.dtype)
        for old, new in zip(statistics[:half], observed, strict=True)
    )


def layer_norm(x: Value, scale: Value, bias: Value, *, epsilon: float = EPSILON) -> Value:
    """Standardise over as many of the last axes as `scale` and `bias` have."""
    first = x.ndim - scale.ndim
    spread = (*[1] * first, *scale.shape)
    normalize = Normalize(tuple(range(first, x.ndim)), epsilon)
    return normalize(x, scale.reshape(spread), bias.reshape(spread))


def group_norm(
    x: Value, scale: Value, bias: Value, *, groups: int, epsilon: float = EPSILON
) -> Value:
    """Standardise each group of each sample of (N, C, ...). `scale` and `bias` are (C,)."""
    split = (groups, x.shape[1] // groups)
    grouped, spread = x.reshape((x.shape[0], *split, prod(x.shape[2:]))), (1, *split, 1)
    y = Normalize((2, 3), epsilon)(grouped, scale.reshape(spread), bias.reshape(spread))
    return y.reshape(x.shape)


def standardize(x: Value, *, axes: Sequence[int], epsilon: float) -> Value:
    """As Caffe and ONNX do it: `epsilon` is added to the deviation, not to the variance."""
    centred = x.widened() - x.widened().mean(axes)
    return (centred / ((centred * centred).mean(axes).map("sqrt") + epsilon)).cast(x.dtype)


def local_response_norm(x: Value, *, size: int, gain: float, beta: float, k: float) -> Value:
    """`x / (k + gain * sum(x²)) ** beta`, summing over `size` channels centred on each."""
    wide, channels = x.widened(), x.shape[1]
    reach = min(size // 2, channels - 1)
    squares = pad(wide * wide, [(reach, reach) if axis == 1 else (0, 0) for axis in range(x.ndim)])
    total = reduce(add, (squares.along(1, slice(i, i + channels)) for i in range(2 * reach + 1)))
    return (wide * (total * gain + k) ** -beta).cast(x.dtype)
