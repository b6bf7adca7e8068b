"""What an optimizer keeps for each parameter."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from singa._core.dtypes import Array, computed_as
from singa._core.errors import ShapeError
from singa._ops import Value, full
from singa._runtime import unrecorded
from singa._runtime.block import device_of
from singa.device import get_default_device
from singa.opt._settings import Setting
from singa.tensor import Tensor


@dataclass(eq=False)
class Entry:
    parameter: Tensor
    name: str | None = None  # unique within the optimizer; given at the first update
    buffers: dict[str, Tensor] = field(default_factory=dict)
    settings: dict[str, Setting] = field(default_factory=dict)  # in place of the optimizer's
    nesterov: bool | None = None


class Buffers:
    """An entry for each tensor, which is known by its identity or else by its memory."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._unclaimed: dict[str, dict[str, Tensor]] = {}  # set before their parameter came
        self._named: dict[str, Entry] = {}
        self._repeats: dict[str, int] = {}
        self._index: dict[Hashable, Entry] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_index": {}}

    def entry(self, parameter: Tensor) -> Entry:
        if not self._index:
            self._index = {id(entry.parameter): entry for entry in self.entries}
        if entry := self._index.get(id(parameter)):
            return entry
        value = parameter._value
        place = id(value.buffer), value.geometry
        entry = self._index.get(place)
        if entry is None or entry.parameter._value.buffer is not value.buffer:
            entry = self._index[place] = self._index[id(parameter)] = Entry(parameter)
            self.entries.append(entry)
        return entry

    def values(self, entry: Entry, name: str | None, kinds: Sequence[str]) -> list[Value]:
        """The buffers of these kinds, on the parameter's device and in its memory order."""
        if entry.name is None:
            entry.name = self._unique(name or "parameter")
            self._named[entry.name] = entry
        return [self._value(entry, entry.name, kind) for kind in kinds]

    def by_name(self, kind: str) -> dict[str, Tensor]:
        named = self._named.items()
        claimed = {name: entry.buffers[kind] for name, entry in named if kind in entry.buffers}
        return self._unclaimed.get(kind, {}) | claimed

    def check(self, kind: str, arrays: Mapping[str, Array]) -> None:
        for name, array in arrays.items():
            if name in self._named:
                _check_shape(kind, name, array.shape, self._named[name].parameter)

    def replace(self, kind: str, arrays: Mapping[str, Array]) -> None:
        """Set all buffers of one kind. Those that are not named start again from zero."""
        arrays = dict(arrays)
        for name, entry in self._named.items():
            if kind in entry.buffers:
                value = entry.buffers[kind]._value
                array = arrays.pop(name) if name in arrays else np.zeros(value.shape, value.dtype)
                device_of(value).write(value, array)
        host = get_default_device()
        self._unclaimed[kind] = {name: Tensor._wrap(host.upload(a)) for name, a in arrays.items()}

    def _unique(self, name: str) -> str:
        unique = name
        while unique in self._named:
            self._repeats[name] = self._repeats.get(name, 1) + 1
            unique = f"{name}#{self._repeats[name]}"
        return unique

    def _value(self, entry: Entry, name: str, kind: str) -> Value:
        w, dtype = entry.parameter._value, computed_as(entry.parameter._value.dtype)
        if buffer := entry.buffers.get(kind):
            value = buffer._value
            if value.owner is w.owner and (value.shape, value.dtype) == (w.shape, dtype):
                return value
        old = buffer or self._unclaimed.get(kind, {}).get(name)
        with unrecorded():
            value = full(w.owner, w.spec._replace(dtype=dtype), 0)
            if old:
                _check_shape(kind, name, old._value.shape, entry.parameter)
                device_of(value).write(value, device_of(old._value).read(old._value))
        self._unclaimed.get(kind, {}).pop(name, None)
        entry.buffers[kind] = Tensor._wrap(value)
        return value

    def _graph_settings(self) -> list[Any]:
        seen: list[Any] = []
        for entry in self.entries:
            seen.append(entry.parameter)
            seen += entry.buffers.values()
            if entry.settings or entry.nesterov is not None:
                seen += entry.settings, entry.nesterov
        return seen


def _check_shape(kind: str, name: str, shape: tuple[int, ...], parameter: Tensor) -> None:
    if shape != parameter._value.shape:
        raise ShapeError(
            f"The optimizer's `{kind}` for {name!r} has shape {shape}, but the parameter has "
            f"{parameter._value.shape}. Use the states of the same model, or a new optimizer."
        )
