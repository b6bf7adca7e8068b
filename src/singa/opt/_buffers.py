"""What an optimizer keeps for each parameter."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, overload

from singa._core.dtypes import Array, computed_as
from singa._core.errors import ShapeError
from singa._ops import Spec, Value, full
from singa._runtime import Device, unrecorded
from singa._runtime.block import device_of
from singa.opt._outline import Outline
from singa.opt._settings import Setting
from singa.tensor import Tensor

if TYPE_CHECKING:
    from singa.opt._optimizer import Optimizer

STEPS = "steps"  # the one kind of buffer that has shape (1,): how often a parameter was updated
MASTERS = "masters"  # the kind that holds a 16-bit parameter in float32


@dataclass(eq=False)
class Entry:
    parameter: Tensor
    name: str | None = None  # unique within the optimizer; given at the first update
    buffers: dict[str, Tensor] = field(default_factory=dict)
    settings: dict[str, Setting] = field(default_factory=dict)  # in place of the optimizer's
    options: dict[str, Hashable] = field(default_factory=dict)  # likewise
    serial: int = 0  # of the last change to the groups that those two reflect

    def __setstate__(self, state: dict[str, Any]) -> None:
        nesterov = state.pop("nesterov", None)  # the one option in the pickles of release 0.2
        vars(self).update({"options": {} if nesterov is None else {"nesterov": nesterov}} | state)


class Buffers:
    """An entry for each tensor, which is known by its identity or else by its memory."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._by_kind: dict[str, dict[str, Tensor]] = {}  # some may come before their parameter
        self._named: dict[str, Entry] = {}
        self._repeats: dict[str, int] = {}
        self._index: dict[Hashable, Entry] = {}
        self.outline = Outline()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_index": {}, "outline": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, outline=Outline())
        if "_unclaimed" in state:  # pickled by release 0.2
            self._by_kind = vars(self).pop("_unclaimed")
            for name, entry in self._named.items():
                for kind, buffer in entry.buffers.items():
                    self.by_name(kind)[name] = buffer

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

    def name(self, entry: Entry, wanted: str | None) -> str:
        """The name of the entry's buffers, which the first call settles."""
        if entry.name is None:
            entry.name = self._unique(wanted or "parameter")
            self._named[entry.name] = entry
        return entry.name

    def rename(self, entry: Entry, name: str) -> None:
        """Have `entry` use the buffers of `name`, which any other entry gives up."""
        if entry.name == name:
            return
        for other in entry, self._named.get(name):
            if other is not None and other.name is not None:
                del self._named[other.name]
                other.name, other.buffers = None, {}
        entry.name, self._named[name] = name, entry

    def values(self, entry: Entry, name: str | None, kinds: Sequence[str]) -> list[Value]:
        """The buffers of these kinds, on the parameter's device and in its memory order."""
        name = self.name(entry, name)
        return [self._value(entry, name, kind) for kind in kinds]

    def by_name(self, kind: str) -> dict[str, Tensor]:
        """The live dict. A tensor that is put in it is copied at its parameter's next update."""
        return self._by_kind.setdefault(kind, {})

    def tensors(self) -> list[Tensor]:
        return [buffer for named in self._by_kind.values() for buffer in named.values()]

    def check(self, kind: str, arrays: Mapping[str, Array]) -> None:
        for name, array in arrays.items():
            if name in self._named:
                _check_shape(kind, name, array.shape, self._named[name].parameter)

    def replace(self, kind: str, arrays: Mapping[str, Array], device: Device) -> None:
        """Set all buffers of one kind. Those that are not named start again from zero."""
        buffers = self.by_name(kind)
        for name in buffers.keys() - arrays.keys():
            del buffers[name]
            if name in self._named:
                self._named[name].buffers.pop(kind, None)
        for name, array in arrays.items():
            if name in buffers and buffers[name].shape == array.shape:
                buffers[name].device.write(buffers[name]._value, array)
            else:
                buffers[name] = Tensor._wrap(device.upload(array))

    def _unique(self, name: str) -> str:
        unique = name
        while unique in self._named:
            self._repeats[name] = self._repeats.get(name, 1) + 1
            unique = f"{name}#{self._repeats[name]}"
        return unique

    def _value(self, entry: Entry, name: str, kind: str) -> Value:
        w, buffers = entry.parameter._value, self.by_name(kind)
        dtype, old = computed_as(w.dtype), buffers.get(name)
        shape = (1,) if kind == STEPS else w.shape
        if old is not None and old is entry.buffers.get(kind):
            value = old._value
            if (
                value.buffer.owner is w.buffer.owner
                and value.shape == shape
                and value.dtype == dtype
            ):
                return value
        with unrecorded():
            value = full(w.owner, Spec(shape, dtype, None if kind == STEPS else w.order), 0)
            if old is not None:
                _check_shape(kind, name, old._value.shape, entry.parameter)
                device_of(value).write(value, device_of(old._value).read(old._value))
        buffers[name] = entry.buffers[kind] = Tensor._wrap(value)
        return value


class ByName:
    """An optimizer's attribute: its buffers of that kind, as a dict by parameter name."""

    def __set_name__(self, _owner: type, name: str) -> None:
        self._kind = name

    @overload
    def __get__(self, optimizer: None, _owner: type) -> Self: ...

    @overload
    def __get__(self, optimizer: Optimizer, _owner: type) -> dict[str, Tensor]: ...

    def __get__(self, optimizer: Optimizer | None, _owner: type) -> Any:
        return self if optimizer is None else optimizer._buffers.by_name(self._kind)

    def __set__(self, optimizer: Optimizer, buffers: Mapping[str, Tensor]) -> None:
        optimizer._buffers._by_kind[self._kind] = dict(buffers)


def _check_shape(kind: str, name: str, shape: tuple[int, ...], parameter: Tensor) -> None:
    if shape != ((1,) if kind == STEPS else parameter._value.shape):
        raise ShapeError(
            f"The optimizer's `{kind}` for {name!r} has shape {shape}, but the parameter has "
            f"{parameter._value.shape}. Use the states of the same model, or a new optimizer."
        )
