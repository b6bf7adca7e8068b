"""An optimizer's numeric settings: each a scheduler, and its present value on the device."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple, Self, overload

import numpy as np

from singa._core.dtypes import DType
from singa._core.errors import ShapeError
from singa._ops import Spec, Value
from singa._runtime.block import device_of
from singa._runtime.transaction import Undoable
from singa._tape import mode
from singa.opt._schedules import Constant, DecayScheduler
from singa.tensor import Tensor

if TYPE_CHECKING:
    from singa.opt._optimizer import Optimizer


class Range(NamedTuple):
    words: str
    allows: Callable[[float], bool]


FINITE = Range("that is finite", math.isfinite)
NOT_NEGATIVE = Range("of 0 or more", lambda number: 0 <= number < math.inf)
POSITIVE = Range("above 0", lambda number: 0 < number < math.inf)
SHARE = Range("from 0 to 1", lambda number: 0 <= number <= 1)
BELOW_ONE = Range("from 0 to below 1", lambda number: 0 <= number < 1)


def is_zero(scheduler: DecayScheduler) -> bool:
    return type(scheduler) is Constant and scheduler.init_value == 0


class Setting:
    """Programs read `tensor`, so they need not know the number in it, only whether it is zero."""

    def __init__(self, scheduler: DecayScheduler, step: Tensor, dtype: DType) -> None:
        self._step = step
        self.tensor = Tensor._wrap(device_of(step._value).empty(Spec((1,), dtype)))
        self.tensor.requires_grad = False
        self._written: Undoable[float | None] = Undoable(None)
        self.follow(scheduler)

    def __setstate__(self, state: dict[str, Any]) -> None:
        written = state["_written"]  # a plain number in the pickles of release 0.2
        vars(self).update(state, _written=Undoable(getattr(written, "value", written)))

    @property
    def value(self) -> Value:
        self.catch_up()
        return self.tensor._value

    @property
    def is_zero(self) -> bool:
        return is_zero(self.scheduler)

    def follow(self, scheduler: DecayScheduler) -> None:
        if type(scheduler) is not Constant:
            self._evaluate(scheduler)
        self.scheduler = scheduler
        self._written.set(None)
        self.catch_up()

    def advance(self) -> None:
        """Take the value for the present step count."""
        if type(self.scheduler) is Constant:
            self.catch_up()
        else:
            self._evaluate(self.scheduler)

    def catch_up(self) -> None:
        """Write a constant to the device if it has changed."""
        if type(self.scheduler) is not Constant or self.scheduler.init_value == self._written.value:
            return
        number = self.scheduler.init_value
        target = self.tensor._value
        device_of(target).write(target, np.full(1, number, target.dtype))
        self._written.set(number)

    def _evaluate(self, scheduler: DecayScheduler) -> None:
        with mode.untaped():
            result = scheduler(self._step)
        if not isinstance(result, Tensor) or result._value.size != 1:
            got = f"shape {result.shape}" if isinstance(result, Tensor) else type(result).__name__
            raise ShapeError(
                f"{type(scheduler).__name__}.call must return a tensor of shape (1,), but "
                f"returned {got}. Compute it from `step`."
            )
        target, value = self.tensor._value, result._value.reshape((1,))
        if value.owner is target.owner:
            device_of(target).assign(target, value)
        else:
            device_of(target).write(target, device_of(value).read(value))


class Scheduled:
    """An optimizer's attribute that reads as a scheduler, and takes one or a number."""

    def __init__(self, limits: Range, *, optional: bool = False) -> None:
        self._limits, self._optional = limits, optional

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, optimizer: None, _owner: type) -> Self: ...

    @overload
    def __get__(self, optimizer: Optimizer, _owner: type) -> Any: ...

    def __get__(self, optimizer: Optimizer | None, _owner: type) -> Any:
        if optimizer is None:
            return self
        setting = optimizer._settings.get(self._name)
        return setting and setting.scheduler

    def __set__(self, optimizer: Optimizer, given: DecayScheduler | float | None) -> None:
        if given is None and self._optional:
            optimizer._settings.pop(self._name, None)
        elif setting := optimizer._settings.get(self._name):
            setting.follow(self.scheduler(optimizer, given))
        else:
            optimizer._settings[self._name] = optimizer._setting(self.scheduler(optimizer, given))

    def scheduler(self, optimizer: Optimizer, given: object) -> DecayScheduler:
        """`given`, checked."""
        number = given.init_value if type(given) is Constant else given
        if isinstance(number, DecayScheduler):
            return number
        needs = f"{type(optimizer).__name__} needs `{self._name}` to be a scheduler, or a number"
        if not isinstance(number, Real):
            raise TypeError(f"{needs}, but got {type(number).__name__}.")
        if not self._limits.allows(float(number)):
            raise ValueError(f"{needs} {self._limits.words}, but got {number}.")
        return given if isinstance(given, Constant) else Constant(float(number))


class Option:
    """An optimizer's attribute that is no number, and so is built into its programs."""

    def __init__(
        self, words: str, allows: Callable[[Any], bool], convert: Callable[[Any], Hashable]
    ) -> None:
        self._words, self._allows, self._convert = words, allows, convert

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    if TYPE_CHECKING:  # with no `__get__`, Python reads the optimizer's own dict, at no cost

        def __get__(self, optimizer: Optimizer | None, _owner: type) -> Any: ...

    def __set__(self, optimizer: Optimizer, given: object) -> None:
        vars(optimizer)[self._name] = self.checked(optimizer, given)

    def checked(self, optimizer: Optimizer, given: object) -> Hashable:
        if not self._allows(given):
            raise ValueError(
                f"{type(optimizer).__name__} needs `{self._name}` to be {self._words}, but got "
                f"{given!r}."
            )
        return self._convert(given)


def switch() -> Option:
    return Option("True or False", lambda given: given in (None, False, True), bool)


class Present:
    """An optimizer's attribute: a setting's value for the next update, a tensor of shape (1,).

    Within `apply`, it is the value for that parameter.
    """

    def __init__(self, setting: str) -> None:
        self._setting = setting

    @overload
    def __get__(self, optimizer: None, _owner: type) -> Self: ...

    @overload
    def __get__(self, optimizer: Optimizer, _owner: type) -> Tensor: ...

    def __get__(self, optimizer: Optimizer | None, _owner: type) -> Any:
        if optimizer is None:
            return self
        setting = optimizer._setting_of(optimizer._applying, self._setting)
        setting.catch_up()
        return setting.tensor

    def __set__(self, optimizer: Optimizer, number: Tensor) -> None:
        if optimizer._settings[self._setting].is_zero:  # so the rule does not read the tensor
            setattr(optimizer, self._setting, float(number))
        else:
            self.__get__(optimizer, type(optimizer)).copy_data(number)
