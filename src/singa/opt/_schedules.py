"""Settings as functions of the step count. They are computed on the device, so graphs follow."""

from __future__ import annotations

import math
from collections.abc import Callable
from numbers import Real
from operator import add, mul, sub, truediv

from singa._core.dtypes import FLOAT32, FLOAT64
from singa._ops import Value, fused, minimum
from singa._ops.base import Values
from singa.tensor import Tensor


class DecayScheduler:
    """Maps the step count, a (1,) tensor, to a (1,) tensor. Subclasses define `call`."""

    def __init__(self, init_value: float) -> None:
        self.init_value = init_value

    def __call__(self, step: Tensor) -> Tensor:
        if not isinstance(step, Tensor):
            raise TypeError(
                f"{type(self).__name__} needs the step as a tensor of shape (1,), such as an "
                f"optimizer's `step_counter`, but got {type(step).__name__}."
            )
        return self.call(step)

    def call(self, step: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define `call(step)`.")

    def _combined(self, function: Callable[[float, float], float], number: object) -> Constant:
        """For `optimizer.lr *= 0.5` and the like, which only a constant can answer."""
        if type(self) is not Constant:
            raise TypeError(
                f"{type(self).__name__} is a schedule, not a number, so it takes no arithmetic. "
                "Change its `init_value`, or assign a number or another scheduler."
            )
        if not isinstance(number, Real):
            return NotImplemented  # type: ignore[no-any-return]
        return Constant(function(self.init_value, float(number)))

    def __mul__(self, number: float) -> Constant:
        return self._combined(mul, number)

    def __truediv__(self, number: float) -> Constant:
        return self._combined(truediv, number)

    def __add__(self, number: float) -> Constant:
        return self._combined(add, number)

    def __sub__(self, number: float) -> Constant:
        return self._combined(sub, number)

    __rmul__, __radd__ = __mul__, __add__

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"


class Constant(DecayScheduler):
    """`init_value` at every step."""

    def call(self, step: Tensor) -> Tensor:
        return Tensor._wrap(_steps(step).filled(self.init_value))


class ExponentialDecay(DecayScheduler):
    """`init_value * decay_rate ** (step / decay_steps)`; `staircase` rounds the exponent down."""

    def __init__(
        self, init_value: float, decay_steps: float, decay_rate: float, staircase: bool = False
    ) -> None:
        super().__init__(init_value)
        self.decay_steps = _checked(self, "decay_steps", decay_steps, zero=False)
        self.decay_rate = _checked(self, "decay_rate", decay_rate, zero=True)
        self.staircase = staircase

    def call(self, step: Tensor) -> Tensor:
        settings = self.init_value, self.decay_steps, self.decay_rate, bool(self.staircase)
        return Tensor._wrap(fused(_exponential, *settings)(_steps(step)))


class _Descent(DecayScheduler):
    def __init__(self, init_value: float, decay_steps: float, end_value: float = 0.0) -> None:
        super().__init__(init_value)
        self.decay_steps = _checked(self, "decay_steps", decay_steps, zero=False)
        self.end_value = end_value

    def _descend(self, step: Tensor, *, cosine: bool) -> Tensor:
        settings = self.init_value, self.decay_steps, self.end_value, cosine
        return Tensor._wrap(fused(_descent, *settings)(_steps(step)))


class LinearDecay(_Descent):
    """A straight line from `init_value` to `end_value` at `decay_steps`, where it stays."""

    def call(self, step: Tensor) -> Tensor:
        return self._descend(step, cosine=False)


class CosineDecay(_Descent):
    """Half a cosine wave from `init_value` to `end_value` at `decay_steps`, where it stays."""

    def call(self, step: Tensor) -> Tensor:
        return self._descend(step, cosine=True)


class WarmUp(DecayScheduler):
    """Rise to the first value of `schedule` in `warmup_steps` equal parts, then follow it.

    `schedule` is a number or a scheduler, whose steps count from the end of the warm-up.
    """

    def __init__(self, schedule: DecayScheduler | float, warmup_steps: float) -> None:
        self.schedule = schedule if isinstance(schedule, DecayScheduler) else Constant(schedule)
        self.warmup_steps = _checked(self, "warmup_steps", warmup_steps, zero=True)

    @property
    def init_value(self) -> float:
        """The value that the warm-up rises to."""
        return self.schedule.init_value

    @init_value.setter
    def init_value(self, value: float) -> None:
        self.schedule.init_value = value

    def call(self, step: Tensor) -> Tensor:
        since, share = fused(_warm_up, self.warmup_steps).outputs(_steps(step))
        value = self.schedule(Tensor._wrap(since))._value
        return Tensor._wrap(value * share.cast(value.dtype))


def _exponential(start: float, steps: float, rate: float, staircase: bool, step: Value) -> Values:
    periods = step / steps
    return (start * rate ** (periods.map("floor") if staircase else periods),)


def _descent(start: float, steps: float, end: float, cosine: bool, step: Value) -> Values:
    left = ((steps - step) / steps).map("relu")
    if cosine:  # (1 + cos(pi * done)) / 2, in a form that stays accurate near the end
        left = (left * (math.pi / 2)).map("sin") ** 2
    return (end + (start - end) * left,)


def _warm_up(steps: float, step: Value) -> Values:
    return (step - steps).map("relu"), minimum((step + 1) / max(steps, 1), 1)


def _steps(step: Tensor) -> Value:
    value = step._value.detached()
    return value if value.dtype == FLOAT64 else value.cast(FLOAT32)


def _checked(scheduler: DecayScheduler, name: str, number: float, *, zero: bool) -> float:
    if not (number > 0 or (zero and number == 0)):
        needs = "of 0 or more" if zero else "above 0"
        raise ValueError(f"{type(scheduler).__name__} needs `{name}` {needs}, but got {number!r}.")
    return number
