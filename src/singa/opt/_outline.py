"""All that decides the ops of an optimizer's update, so that graph mode can skip its Python."""

from __future__ import annotations

from itertools import count
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from singa._core.dtypes import HALVES
from singa._ops import Buffer, Scalar
from singa._runtime.block import Saved
from singa._tape import Node
from singa._tape.backward import Walk
from singa.opt._settings import is_zero

if TYPE_CHECKING:
    from singa.opt._optimizer import Optimizer

_value, _own = attrgetter("_value"), attrgetter("name", "settings", "options")


class Outline:
    """Remembers the parameters' part until one of them, or of their buffers, is replaced."""

    _stamp: list[Any] | None = None

    def of(self, optimizer: Optimizer, walk: Walk, operands: list[Buffer]) -> list[Any] | None:
        """What tells this update from another, or None if code that is not ours would run.

        The buffers that it reads and writes are added to `operands`.
        """
        if not (tape := _of_tape(walk, operands)):
            return None
        key = [type(optimizer), optimizer.dtype, *map(vars(optimizer).get, optimizer._option_names)]
        for name, setting in optimizer._settings.items():
            setting.catch_up()
            operands.append(setting.tensor._value.buffer)
            key += name, is_zero(setting.scheduler)
        for setting in optimizer._groups.settings:
            setting.catch_up()
            key.append(is_zero(setting.scheduler))
        if self._stamp != self._stamped(optimizer, walk, key):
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
        self._key, self._operands = list[Any](), list[Buffer]()
        for parameter in walk.parameters:
            entry = optimizer._buffers.entry(parameter)
            self._key += (
                *entry.options.items(),
                *[(k, x.is_zero) for k, x in entry.settings.items()],
            )
            buffers = optimizer._buffers_of(entry, parameter.name)
            masters = [optimizer._master_of(entry)] if parameter._value.dtype in HALVES else []
            settings = [setting.value for setting in entry.settings.values()]
            for x in parameter._value, *buffers, *masters, *settings:
                self._operands.append(x.buffer)
                self._key.append(x.geometry)


def _of_tape(walk: Walk, operands: list[Buffer]) -> tuple[Any, ...] | None:
    place = dict(zip(map(id, (*walk.nodes, *walk.parameters)), count())).get
    key: list[Any] = []
    for node in walk.nodes:
        if node._segment is None or type(node).pull is not Node.pull:
            return None
        key += node._segment.form, len(node.sources)
        for saved in node._segment.saved:
            if type(saved) is not Saved and type(saved) is not Scalar:  # it is yet to be computed
                return None
            operands.append(saved.block)
    for behind, output, x, _, trains, _, _ in walk.sources:
        key.append(trains and (place(id(behind)), output, place(id(x))))
    return tuple(key)
