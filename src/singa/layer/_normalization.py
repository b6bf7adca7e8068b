"""Batch, layer, group, instance and RMS normalisation."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

from singa._core.layout import Shape, resolve_axis
from singa._functional.normalization import (
    EPSILON,
    group_norm,
    layer_norm,
    normalize_batch,
    rms_norm,
)
from singa._ops import Value
from singa._tape import mode
from singa.autograd._operator import call
from singa.dist._statistics import statistics_of_all_ranks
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


class _Normalization(Weighted):
    _parameter_names: ClassVar[tuple[str, ...]] = ("scale", "bias")
    scale: Tensor
    bias: Tensor

    def _input_size(self, x: Tensor) -> int | Shape:
        return float_shape(self, x, "(N, C, ...)", range(2, ANY_RANK))[1]

    def _blueprints(self, size: int | Shape) -> dict[str, Blueprint | None]:
        shape = size if isinstance(size, tuple) else (size,)
        return {"scale": Blueprint(shape, 1), "bias": Blueprint(shape, 0)}


class BatchNorm2d(_Normalization):
    """Standardise each channel of (N, C, ...), of any rank, then scale and shift it.

    Training uses the batch's statistics, and evaluation `running_mean` and `running_var`.
    `momentum` is the weight of the *new* batch in those. If `synchronized`, the batch is that of
    all the ranks of a job together.
    """

    _statistic_names, _size_name = ("running_mean", "running_var"), "channels"
    channels: int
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
            normalize_batch,
            running=running,
            training=mode.training,
            momentum=self.momentum,
            statistics=statistics_of_all_ranks if self.synchronized and world().size > 1 else None,
        )
        statistics = {name: getattr(self, name) for name in self._statistic_names}
        return call("BatchNorm2d", function, *inputs, momentum=self.momentum, **statistics)[0]


class LayerNorm(_Normalization):
    """Standardise over all axes from `axis` on. `scale` and `bias` have those axes' shape."""

    _norm: Callable[..., Value] = staticmethod(layer_norm)
    _norm_name = "LayerNorm"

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
        function = partial(_over_last, norm=self._norm, epsilon=self.epsilon)
        inputs = x, *self._parameters_for(x)
        return call(self._norm_name, function, *inputs, epsilon=self.epsilon)[0]


class RMSNorm(LayerNorm):
    """Divide by the root of the mean square over all axes from `axis` on, and apply `scale`."""

    _parameter_names, _norm, _norm_name = ("scale",), staticmethod(rms_norm), "RMSNorm"

    def __init__(self, *, axis: int = -1, epsilon: float = 1e-6) -> None:
        super().__init__(axis=axis, epsilon=epsilon)

    def _blueprints(self, size: int | Shape) -> dict[str, Blueprint | None]:
        return {"scale": super()._blueprints(size)["scale"]}


def _over_last(x: Value, *weights: Value, norm: Callable[..., Value], epsilon: float) -> Value:
    return norm(x, weights[0].shape, *weights, epsilon)


def _in_groups(x: Value, scale: Value, bias: Value, *, groups: int, epsilon: float) -> Value:
    return group_norm(x, groups, scale, bias, epsilon)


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
        function = partial(_in_groups, groups=self.num_groups, epsilon=self.epsilon)
        inputs = x, *self._parameters_for(x)
        return call("GroupNorm", function, *inputs, groups=self.num_groups, epsilon=self.epsilon)[0]


class InstanceNorm(_Normalization):
    """Standardise each channel of each sample of (N, C, ...), then scale and shift it."""

    def __init__(self, *, epsilon: float = EPSILON) -> None:
        super().__init__()
        self.epsilon = positive(self, "epsilon", epsilon)

    def _input_size(self, x: Tensor) -> int:
        return float_shape(self, x, "(N, C, steps, ...)", range(3, ANY_RANK))[1]

    def forward(self, x: Tensor) -> Tensor:
        function = partial(_in_groups, groups=self._input_size(x), epsilon=self.epsilon)
        check_channels(self, x, self.scale.shape[0])
        return call("InstanceNorm", function, x, *self._parameters_for(x), epsilon=self.epsilon)[0]
