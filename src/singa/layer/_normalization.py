"""Batch, layer and group normalisation."""

from functools import partial
from math import prod

from singa._core.dtypes import computed_as
from singa._core.layout import Shape, resolve_axis
from singa._ops import Normalize, Spec, Value, concatenate, full, fused
from singa._ops.base import Values
from singa._runtime.block import device_of
from singa._tape import mode
from singa.autograd._operator import call
from singa.dist._collectives import Total, agree
from singa.dist._world import world
from singa.layer._checks import (
    ANY_RANK,
    check_channels,
    float_shape,
    positive,
    refuse,
    share,
    whole,
)
from singa.layer._weighted import Blueprint, Weighted, old_form
from singa.tensor import Tensor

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
        if x.tracer is None:
            return fused(_normalize_by, epsilon)(*inputs)
        return _normalize_by(epsilon, *inputs)[0]
    if synchronized and world().size > 1:
        mean, variance, total = _statistics_of_all_ranks(x.widened(), spread)
        unbiased = variance.detached() * (total / (total - 1))
        seen = (v.reshape(scale.shape) for v in (mean.detached(), unbiased))
        device_of(x).update(fused(_track, momentum, 1), (*running, *seen), running, preserve=True)
        weights = scale.reshape(spread), bias.reshape(spread)
        return _normalize_by(epsilon, x, *weights, mean, variance)[0]
    normalize = Normalize((0, *range(2, x.ndim)), epsilon)
    y, *batch = normalize.outputs(x, scale.reshape(spread), bias.reshape(spread))
    count = x.size // max(scale.size, 1)
    # The mean needs one value for each channel, and the unbiased variance two.
    if targets := running[: min(count, 2)]:
        observed = (v.detached().reshape(scale.shape) for v in batch[: len(targets)])
        track = fused(_track, momentum, count / max(count - 1, 1))
        device_of(x).update(track, (*targets, *observed), targets, preserve=True)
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


class _Normalization(Weighted):
    _parameter_names = ("scale", "bias")
    scale: Tensor
    bias: Tensor

    def _input_size(self, x: Tensor) -> int | Shape:
        return float_shape(self, x, "(N, C, ...)", range(2, ANY_RANK))[1]

    def _blueprints(self, size: int | Shape) -> dict[str, Blueprint | None]:
        shape = size if isinstance(size, tuple) else (size,)
        return {"scale": Blueprint(shape, 1), "bias": Blueprint(shape, 0)}


class BatchNorm2d(_Normalization):
    """Standardise each channel of (N, C, H, W), (N, C, L) or (N, C), then scale and shift it.

    Training uses the batch's statistics, and evaluation `running_mean` and `running_var`.
    `momentum` is the weight of the *new* batch in those. If `synchronized`, the batch is that of
    all the ranks of a job together.
    """

    _statistic_names = ("running_mean", "running_var")
    running_mean: Tensor
    running_var: Tensor

    @old_form("num_features", "momentum")
    def __init__(self, *, momentum: float = 0.9, synchronized: bool = False) -> None:
        super().__init__()
        self.momentum = share(self, "momentum", momentum)
        self.synchronized = bool(synchronized)

    def _blueprints(self, size: int | Shape) -> dict[str, Blueprint | None]:
        own = super()._blueprints(size)
        return own | {"running_mean": own["bias"], "running_var": own["scale"]}

    def forward(self, x: Tensor) -> Tensor:
        self._input_size(x)
        check_channels(self, x, self.scale.shape[0])
        inputs = x, *self._parameters_for(x)
        self.device_check(x, self.running_mean, self.running_var)
        running = self.running_mean._value, self.running_var._value
        function = partial(
            batch_norm,
            running=running,
            training=mode.training,
            momentum=self.momentum,
            synchronized=self.synchronized,
        )
        statistics = {name: getattr(self, name) for name in self._statistic_names}
        return call("BatchNorm2d", function, *inputs, momentum=self.momentum, **statistics)[0]


class LayerNorm(_Normalization):
    """Standardise over all axes from `axis` on. `scale` and `bias` have those axes' shape."""

    def __init__(self, *, axis: int = -1, epsilon: float = EPSILON) -> None:
        super().__init__()
        self.axis = whole(self, "axis", axis, least=None)
        self.epsilon = positive(self, "epsilon", epsilon)

    def _input_size(self, x: Tensor) -> Shape:
        shape = float_shape(self, x, "(N, ..., features)", range(1, ANY_RANK))
        return shape[resolve_axis(type(self).__name__, self.axis, shape) :]

    def forward(self, x: Tensor) -> Tensor:
        if self._input_size(x) != self.scale.shape:
            needs = f"lengths {self.scale.shape} from axis {self.axis} on"
            refuse(self, needs, x, "Resize the input, or build a new layer.")
        function = partial(layer_norm, epsilon=self.epsilon)
        return call("LayerNorm", function, x, *self._parameters_for(x), epsilon=self.epsilon)[0]


class GroupNorm(_Normalization):
    """Standardise each sample of (N, C, ...) within `num_groups` equal groups of channels."""

    def __init__(self, num_groups: int, *, epsilon: float = EPSILON) -> None:
        super().__init__()
        self.num_groups = whole(self, "num_groups", num_groups)
        self.epsilon = positive(self, "epsilon", epsilon)

    def _input_size(self, x: Tensor) -> int:
        super()._input_size(x)
        if x.shape[1] % self.num_groups:
            needs = f"channels, on axis 1, that divide into {self.num_groups} groups"
            refuse(self, needs, x, "Change `num_groups`.")
        return x.shape[1]

    def forward(self, x: Tensor) -> Tensor:
        self._input_size(x)
        check_channels(self, x, self.scale.shape[0])
        function = partial(group_norm, groups=self.num_groups, epsilon=self.epsilon)
        inputs = x, *self._parameters_for(x)
        return call("GroupNorm", function, *inputs, groups=self.num_groups, epsilon=self.epsilon)[0]
