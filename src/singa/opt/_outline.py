"""All that decides the ops of an optimizer's update, so that graph mode can skip its Python."""

from __future__ import annotations

from operator import attrgetter
from typing import TYPE_CHECKING, Any

from singa._ops import Buffer
from singa._tape.backward import Walk

if TYPE_CHECKING:
    from singa.opt._optimizer import Optimizer

_value, _own = attrgetter("_value"), attrgetter("name", "settings", "nesterov")


class Outline:
    """Remembers the parameters' part until one of them, or of their buffers, is replaced."""

    _stamp: list[Any] | None = None

    def of(self, optimizer: Optimizer, walk: Walk, operands: list[Buffer]) -> list[Any] | None:
        """As `Walk.outline`, for the backward pass and the update together."""
        if not (tape := walk.outline(operands)):
            return None
        key = [type(optimizer), optimizer.dtype, bool(getattr(optimizer, "nesterov", False))]
        for name, setting in optimizer._settings.items():
            operands.append(setting.value.buffer)
            key += name, setting.is_zero
        if self._stamp != self._stamped(optimizer, walk, key) or self._groups:
            self._describe(optimizer, walk)
            self._stamp = self._stamped(optimizer, walk, key)
        operands += self._operands
        return [tape, *key, *self._key]

    def _stamped(self, optimizer: Optimizer, walk: Walk, settings: list[Any]) -> list[Any]:
        buffers = optimizer._buffers
        stamp = [*settings, *map(_value, walk.parameters), *map(_own, buffers.entries)]
        for named in buffers._by_kind.values():
            stamp += named
            stamp += map(_value, named.values())
        return stamp

    def _describe(self, optimizer: Optimizer, walk: Walk) -> None:
        self._key, self._operands, self._groups = list[Any](), list[Buffer](), False
        for parameter in walk.parameters:
            entry = optimizer._buffers.entry(parameter)
            self._groups |= bool(entry.settings)  # whose numbers may have changed
            self._key += entry.nesterov, *[(k, x.is_zero) for k, x in entry.settings.items()]
            settings = [setting.value for setting in entry.settings.values()]
            for x in parameter._value, *optimizer._buffers_of(entry, parameter.name), *settings:
                self._operands.append(x.buffer)
                self._key.append(x.geometry)
