"""The built-in optimizers: which rule each runs, with which buffers and settings."""

from collections.abc import Mapping
from typing import Any, ClassVar

from singa import tensor
from singa._ops import Value
from singa.opt import _rules
from singa.opt._buffers import STEPS, ByName, Entry
from singa.opt._optimizer import Number, Optimizer
from singa.opt._selection import Parameters
from singa.opt._settings import (
    BELOW_ONE,
    FINITE,
    NOT_NEGATIVE,
    SHARE,
    Present,
    Scheduled,
    is_zero,
    switch,
)
from singa.tensor import Tensor


class SGD(Optimizer):
    """`b = momentum*b + (1 - dampening)*g`, from the first step on, and `w -= lr*b`.

    With `nesterov`, `w -= lr*(g + momentum*b)`. Here and in the other optimizers, `g` is the
    gradient plus `weight_decay*w`.
    """

    momentum = Scheduled(NOT_NEGATIVE)
    dampening = Scheduled(FINITE)
    weight_decay = Scheduled(NOT_NEGATIVE)
    mom_value, dam_value = Present("momentum"), Present("dampening")
    decay_value = Present("weight_decay")
    nesterov = switch()
    moments = ByName()

    _buffer_kinds, _option_names = ("moments",), ("nesterov",)

    def __init__(
        self,
        lr: Number = 0.1,
        momentum: Number = 0,
        dampening: Number = 0,
        weight_decay: Number = 0,
        nesterov: bool = False,
        dtype: int = tensor.float32,
        *,
        only: Parameters | None = None,
        clip_norm: Number | None = None,
        clip_value: Number | None = None,
    ) -> None:
        super().__init__(lr, dtype, only=only, clip_norm=clip_norm, clip_value=clip_value)
        self.momentum, self.dampening, self.weight_decay = momentum, dampening, weight_decay
        self.nesterov = nesterov
        self._check_together({})

    @property
    def iter(self) -> int:
        """The number of steps taken."""
        return self._count()

    @iter.setter
    def iter(self, count: int) -> None:
        self._set_count(self._as_count(count))

    def apply(self, param_name: str | None, param_value: Tensor, param_grad: Tensor) -> None:
        entry = self._entry(param_value, param_grad)
        if not (buffers := self._buffers_of(entry, param_name)):
            self._run(_rules.descent, (), entry, param_grad, ())
            return
        nesterov = self._option_of(entry, "nesterov")
        flags = not self._setting_of(entry, "dampening").is_zero, nesterov
        self._run(_rules.momentum, flags, entry, param_grad, buffers, "momentum", "dampening")

    def _buffers_of(self, entry: Entry, name: str | None) -> list[Value]:
        has_none = self._setting_of(entry, "momentum").is_zero
        return self._buffers.values(entry, name, () if has_none else self._buffer_kinds)

    def _check_together(self, own: Mapping[str, Any]) -> None:
        nesterov, momentum, dampening = (
            own.get(name, getattr(self, name)) for name in ("nesterov", "momentum", "dampening")
        )
        if nesterov and (is_zero(momentum) or not is_zero(dampening)):
            raise ValueError(
                "SGD with `nesterov` needs a momentum above 0 and no dampening, but got momentum "
                f"{momentum.init_value} and dampening {dampening.init_value}."
            )


class RMSProp(Optimizer):
    """`r = rho*r + (1 - rho)*g*g` and `w -= lr*g / sqrt(r + epsilon)`."""

    rho = Scheduled(SHARE)
    epsilon = Scheduled(NOT_NEGATIVE)
    weight_decay = Scheduled(NOT_NEGATIVE)
    rho_value, epsilon_value = Present("rho"), Present("epsilon")
    decay_value = Present("weight_decay")
    running_average = ByName()

    _buffer_kinds = ("running_average",)

    def __init__(
        self,
        lr: Number = 0.1,
        rho: Number = 0.9,
        epsilon: Number = 1e-8,
        weight_decay: Number = 0,
        *,
        only: Parameters | None = None,
        clip_norm: Number | None = None,
        clip_value: Number | None = None,
    ) -> None:
        super().__init__(lr, only=only, clip_norm=clip_norm, clip_value=clip_value)
        self.rho, self.epsilon, self.weight_decay = rho, epsilon, weight_decay

    def apply(self, param_name: str | None, param_value: Tensor, param_grad: Tensor) -> None:
        entry = self._entry(param_value, param_grad)
        buffers = self._buffers_of(entry, param_name)
        self._run(_rules.rmsprop, (), entry, param_grad, buffers, "rho", "epsilon")


class AdaGrad(Optimizer):
    """`h += g*g` and `w -= lr*g / sqrt(h + epsilon)`."""

    epsilon = Scheduled(NOT_NEGATIVE)
    weight_decay = Scheduled(NOT_NEGATIVE)
    epsilon_value, decay_value = Present("epsilon"), Present("weight_decay")
    history = ByName()

    _buffer_kinds = ("history",)

    def __init__(
        self,
        lr: Number = 0.1,
        epsilon: Number = 1e-8,
        weight_decay: Number = 0,
        *,
        only: Parameters | None = None,
        clip_norm: Number | None = None,
        clip_value: Number | None = None,
    ) -> None:
        super().__init__(lr, only=only, clip_norm=clip_norm, clip_value=clip_value)
        self.epsilon, self.weight_decay = epsilon, weight_decay

    def apply(self, param_name: str | None, param_value: Tensor, param_grad: Tensor) -> None:
        entry = self._entry(param_value, param_grad)
        buffers = self._buffers_of(entry, param_name)
        self._run(_rules.adagrad, (), entry, param_grad, buffers, "epsilon")


class Adam(Optimizer):
    """`w -= lr*m / (sqrt(v) + epsilon)`, for bias-corrected moving averages of `g` and `g*g`.

    Each parameter is corrected by its own count of updates.
    """

    beta_1 = Scheduled(BELOW_ONE)
    beta_2 = Scheduled(BELOW_ONE)
    epsilon = Scheduled(NOT_NEGATIVE)
    weight_decay = Scheduled(NOT_NEGATIVE)
    beta_1_value, beta_2_value = Present("beta_1"), Present("beta_2")
    epsilon_value, decay_value = Present("epsilon"), Present("weight_decay")
    m, v = ByName(), ByName()

    _buffer_kinds: ClassVar[tuple[str, ...]] = ("m", "v", STEPS)
    _decoupled: ClassVar[bool] = False

    def __init__(
        self,
        lr: Number = 0.1,
        beta_1: Number = 0.9,
        beta_2: Number = 0.999,
        epsilon: Number = 1e-8,
        weight_decay: Number = 0,
        *,
        only: Parameters | None = None,
        clip_norm: Number | None = None,
        clip_value: Number | None = None,
    ) -> None:
        super().__init__(lr, only=only, clip_norm=clip_norm, clip_value=clip_value)
        self.beta_1, self.beta_2 = beta_1, beta_2
        self.epsilon, self.weight_decay = epsilon, weight_decay

    def apply(self, param_name: str | None, param_value: Tensor, param_grad: Tensor) -> None:
        entry = self._entry(param_value, param_grad)
        self._run_rule(entry, param_grad, self._buffers_of(entry, param_name))

    def _run_rule(self, entry: Entry, gradient: Tensor, buffers: list[Value]) -> None:
        names = "beta_1", "beta_2", "epsilon"
        self._run(_rules.counting_adam, (self._decoupled,), entry, gradient, buffers, *names)

    def _buffers_of(self, entry: Entry, name: str | None) -> list[Value]:
        name, counts = self._buffers.name(entry, name), self._buffers.by_name(STEPS)
        if name not in self.m:
            counts.pop(name, None)
        elif name not in counts:  # averages that came without a count are as old as the optimizer
            counts[name] = self._counter
        return self._buffers.values(entry, name, Adam._buffer_kinds)


class AdamW(Adam):
    """Adam whose weight decay, `w -= lr*weight_decay*w`, stays out of the moving averages."""

    _decoupled = True

    def __init__(
        self,
        lr: Number = 0.001,
        beta_1: Number = 0.9,
        beta_2: Number = 0.999,
        epsilon: Number = 1e-8,
        weight_decay: Number = 0.01,
        *,
        only: Parameters | None = None,
        clip_norm: Number | None = None,
        clip_value: Number | None = None,
    ) -> None:
        super().__init__(
            lr,
            beta_1,
            beta_2,
            epsilon,
            weight_decay,
            only=only,
            clip_norm=clip_norm,
            clip_value=clip_value,
        )
