"""Normalisation over the batch, over each sample, and over neighbouring channels."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from operator import add

from singa._core.dtypes import computed_as, limits
from singa._core.layout import Shape
from singa._functional.arguments import Ints, as_shape, require
from singa._functional.promotion import floating
from singa._functional.reductions import norm
from singa._ops import Normalize, Spec, Value, full, fused, maximum, pad
from singa._ops.base import Values
from singa._ops.normalization import RootMeanSquare
from singa._runtime.block import device_of

EPSILON = 1e-5
Statistics = Callable[[Value, Shape], tuple[Value, Value, Value]]


def normalize_batch(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    running: tuple[Value, Value],
    training: bool,
    momentum: float,
    epsilon: float = EPSILON,
    statistics: Statistics | None = None,
) -> Value:
    """Standardise each channel of (N, C, ...). The other values, and `running`'s two, are (C,).

    Training uses the batch's mean and variance, and moves `running` towards them in place.
    `statistics` gives those two and their count for a larger batch, of which `x` is a part.
    """
    spread = (1, scale.size, *[1] * (x.ndim - 2))
    if not training:
        inputs = x, *(v.reshape(spread) for v in (scale, bias, *running))
        return fused(_normalize_by, epsilon)(*inputs)
    if statistics is not None:
        mean, variance, total = statistics(x.widened(), spread)
        unbiased = variance.detached() * (total / (total - 1))
        seen = (v.reshape(scale.shape) for v in (mean.detached(), unbiased))
        device_of(x).update(fused(tracked, momentum, 1), (*running, *seen), running)
        weights = scale.reshape(spread), bias.reshape(spread)
        return _normalize_by(epsilon, x, *weights, mean, variance)[0]
    normalize = Normalize((0, *range(2, x.ndim)), epsilon)
    y, *batch = normalize.outputs(x, scale.reshape(spread), bias.reshape(spread))
    count = x.size // max(scale.size, 1)
    # The mean needs one value for each channel, and the unbiased variance two.
    if targets := running[: min(count, 2)]:
        observed = (v.detached().reshape(scale.shape) for v in batch[: len(targets)])
        track = fused(tracked, momentum, count / max(count - 1, 1))
        device_of(x).update(track, (*targets, *observed), targets)
    return y


def _normalize_by(
    epsilon: float, x: Value, scale: Value, bias: Value, mean: Value, variance: Value
) -> Values:
    wide, scale, bias, mean, variance = (
        v.cast(computed_as(x.dtype)) for v in (x, scale, bias, mean, variance)
    )
    return (((wide - mean) * (scale / (variance + epsilon).map("sqrt")) + bias).cast(x.dtype),)


def tracked(momentum: float, correction: float, *statistics: Value) -> Values:
    """The running mean, and variance if given, from those and then the batch's."""
    half = len(statistics) // 2
    observed = statistics[half], *(variance * correction for variance in statistics[half + 1 :])
    return tuple(
        (old.cast(new.dtype) * (1 - momentum) + new * momentum).cast(old.dtype)
        for old, new in zip(statistics[:half], observed, strict=True)
    )


def _or_constant(name: str, given: Value | None, x: Value, shape: Shape, number: float) -> Value:
    if given is None:
        return full(x.owner, Spec(shape, x.dtype), number)
    needs = f"weights and statistics of shape {shape} for shape {x.shape}, but got {given.shape}"
    require(name, given.shape == shape, needs)
    return given


def _affine(
    name: str, x: Value, weight: Value | None, bias: Value | None, shape: Shape
) -> tuple[Value, Value]:
    return _or_constant(name, weight, x, shape, 1), _or_constant(name, bias, x, shape, 0)


def _channels(name: str, x: Value) -> Shape:
    require(name, x.ndim > 1, f"batch and channel axes, but got shape {x.shape}")
    return x.shape[1:2]


def _last_axes(name: str, x: Value, lengths: Ints) -> tuple[int, ...]:
    shape = as_shape(name, lengths)
    needs = f"a shape that ends in {shape}, but got {x.shape}"
    require(name, shape and x.shape[-len(shape) :] == shape, needs)
    return tuple(range(x.ndim - len(shape), x.ndim))


def batch_norm(
    x: Value,
    running_mean: Value | None,
    running_var: Value | None,
    weight: Value | None = None,
    bias: Value | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = EPSILON,
) -> Value:
    """Standardise each channel of (N, C, ...) by the running statistics.

    In `training` the batch's are used, and the running ones move towards them in place.
    """
    name, x = "batch_norm", floating(x)
    channels = _channels(name, x)
    require(name, training or (running_mean and running_var), "running statistics, or `training`")
    needs = f"more than one value a channel in training, but got shape {x.shape}"
    require(name, not training or x.size != channels[0], needs)
    variance, mean = _affine(name, x, running_var, running_mean, channels)
    return normalize_batch(
        x,
        *_affine(name, x, weight, bias, channels),
        running=(mean.detached(), variance.detached()),
        training=training,
        momentum=momentum,
        epsilon=eps,
    )


def layer_norm(
    x: Value,
    normalized_shape: Ints,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = EPSILON,
) -> Value:
    """Standardise over the last axes, whose lengths are `normalized_shape`."""
    axes = _last_axes("layer_norm", x := floating(x), normalized_shape)
    shape = x.shape[axes[0] :]
    settings = _affine("layer_norm", x, weight, bias, shape)
    return Normalize(axes, eps)(x, *(v.reshape((1,) * axes[0] + shape) for v in settings))


def rms_norm(
    x: Value, normalized_shape: Ints, weight: Value | None = None, eps: float | None = None
) -> Value:
    """`x` over the root of its mean square on the last axes. `eps` defaults to the precision's."""
    axes = _last_axes("rms_norm", x := floating(x), normalized_shape)
    eps = float(limits(computed_as(x.dtype)).eps) if eps is None else eps
    scale = _or_constant("rms_norm", weight, x, x.shape[axes[0] :], 1)
    return RootMeanSquare(axes, eps)(x, scale.reshape((1,) * axes[0] + scale.shape))


def group_norm(
    x: Value,
    num_groups: int,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = EPSILON,
) -> Value:
    """Standardise each sample of (N, C, ...) within equal groups of channels."""
    (channels,) = _channels("group_norm", x := floating(x))
    needs = f"channels that make {num_groups} groups, but got shape {x.shape}"
    require("group_norm", num_groups > 0 and channels % num_groups == 0, needs)
    split = (num_groups, channels // num_groups)
    settings = (
        v.reshape((1, *split, 1)) for v in _affine("group_norm", x, weight, bias, (channels,))
    )
    grouped = x.reshape((x.shape[0], *split, prod(x.shape[2:])))
    return Normalize((2, 3), eps)(grouped, *settings).reshape(x.shape)


def instance_norm(
    x: Value, *, weight: Value | None = None, bias: Value | None = None, eps: float = EPSILON
) -> Value:
    """Standardise each channel of each sample of (N, C, ...)."""
    require("instance_norm", x.ndim > 2, f"batch, channel and map axes, but got shape {x.shape}")
    return group_norm(x, x.shape[1], weight, bias, eps)


def normalize(x: Value, p: float = 2.0, axis: Ints = 1, eps: float = 1e-12) -> Value:
    """`x` over its `p`-norm along `axis`, or over `eps` if that is more."""
    wide = (x := floating(x)).widened()
    return (wide / maximum(norm(wide, p, axis, True), eps)).cast(x.dtype)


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
