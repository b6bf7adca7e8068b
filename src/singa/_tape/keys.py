"""Everything that a recorded step depends on, as a value that changes when any of it does."""

from __future__ import annotations

import sys
import threading
from collections.abc import Hashable, Iterable, Sequence
from datetime import date, timedelta
from enum import Enum
from numbers import Number
from pathlib import PurePath
from types import CodeType, EllipsisType, ModuleType
from typing import Any, Generic, TypeVar

import numpy as np

from singa._ops import Value
from singa._runtime import Block, Device
from singa._runtime.block import block_of
from singa._tape.contents import CONTAINERS, Reader, reader
from singa._tape.node import Node, Variable

T = TypeVar("T", bound=Hashable)

MOST_ITEMS = 256  # in a model's list, dict or array; a longer one is data, known by identity

_PLAIN = frozenset({type(None), int, str, bytes})
_VALUES = str, bytes, Number, range, PurePath, date, timedelta, np.dtype
_CONSTANTS = Device, ModuleType, Enum, EllipsisType
_DATA = np.ndarray, np.generic, bytearray, slice, *CONTAINERS


class Phase(Generic[T]):
    """Python state that steps move along. Each value has its own graph, which sets the next."""

    def __init__(self, value: T) -> None:
        self.value = value


class _Thread(threading.local):
    dependencies: dict[int, object] | None = None


noted = _Thread()


def depend_on(item: object) -> None:
    """Have the step that is being recorded, if any, keyed on `item`, wherever that is kept."""
    if noted.dependencies is not None:
        noted.dependencies[id(item)] = item


class _Walk:
    """Describes all that can be reached from a root. Subclasses say how tensors are known."""

    def __init__(self, most_items: int, seen: dict[int, int]) -> None:
        self.blocks: set[Block] = set()  # of the tensors that are known by their memory
        self.phases: list[Phase[Any]] = []
        self.opened: list[object] = []  # all that was looked into
        self.held: list[object] = []  # all that is known by its id, which must not be reused
        self._most_items = most_items
        self._seen_before = seen  # the number of each opened object by its id, from another walk
        self._seen: dict[int, int] = {}

    def sees(self, item: object) -> bool:
        return id(item) in self._seen or id(item) in self._seen_before

    def _walk(self, *roots: object) -> tuple[object, ...]:
        parts: list[object] = []
        note, seen, before = parts.append, self._seen, self._seen_before
        queue: list[Any] = [*roots]
        for item in queue:  # which grows as we go
            kind: Any = type(item)
            if kind in _PLAIN:
                note(item)
            elif kind is bool or kind is float:
                note((kind, item or repr(item)) if item == item else "nan")  # -0.0 is not 0.0
            elif isinstance(item, Variable):
                note(self._tensor(item))
            elif (read := reader(kind)) is None or self._is_long_data(item):
                note(self._leaf(item))
            elif kind is tuple:
                note((kind, len(item)))
                queue += item
            elif number := seen.get(id(item)) or before.get(id(item)):
                note((id, number))
            else:
                seen[id(item)] = len(before) + len(seen) + 1
                self.opened.append(item)
                contents = self._open(item, read)
                if isinstance(contents, dict):
                    note((kind, *contents))
                    queue += contents.values()
                else:
                    note((kind, len(contents)))
                    queue += contents
        return tuple(parts)

    def _tensor(self, x: Variable) -> object:
        raise NotImplementedError

    def _open(self, item: object, read: Reader) -> Any:
        return read(item)

    def _leaf(self, item: Any) -> object:
        if (value := self._by_value(item)) is not None:
            return value
        if type(item) is Phase:
            self.phases.append(item)
        self.held.append(item)
        return type(item), id(item)

    def _by_value(self, item: Any) -> object:
        """What stands for an object that is not looked into; None if only its identity can."""
        kind = type(item)
        if isinstance(item, np.ndarray | np.generic):
            is_short = not item.dtype.hasobject and item.size <= self._most_items
            return (kind, item.dtype, item.shape, item.tobytes()) if is_short else None
        if kind is slice or (kind is bytearray and len(item) <= self._most_items):
            return kind, repr(item)
        return (kind, item) if isinstance(item, _VALUES) else None

    def _is_long_data(self, item: Any) -> bool:
        """Whether this is a container that need not be looked into."""
        if not isinstance(item, CONTAINERS) or len(item) <= self._most_items:
            return False
        first = next(iter(item.values() if isinstance(item, dict) else item))
        has_settings = hasattr(item, "_graph_settings") or hasattr(first, "_graph_settings")
        return not (has_settings or getattr(first, "stores_grad", False))


class Key(_Walk):
    """The key of a model, or of anything else that lasts. Its tensors are known by their blocks.

    A walk costs several times more than seeing that each place still holds the same object, so
    the key remembers what it found, for `is_current`.
    """

    def __init__(self, *roots: object, most_items: int = MOST_ITEMS) -> None:
        super().__init__(most_items, {})
        self._roots = roots
        self._places: list[tuple[object, type, Reader]] = []
        self._names: list[object] = []  # the length and keys of each place's contents, in a row
        self._items: list[object] = []  # and their items
        self._tensors: list[tuple[Variable, Value, bool, bool, Node | None]] = []
        self._data: list[tuple[object, object]] = []
        self.settings = frozenset([self._walk(*roots)])  # unlike a tuple, it remembers its hash
        self._names_hash = hash(tuple(self._names))

    def is_current(self, *roots: object, most_items: int = MOST_ITEMS) -> bool:
        """Whether this key still describes these roots. False may also mean that it cannot tell."""
        if most_items != self._most_items or not _are_same(roots, self._roots):
            return False
        for x, value, requires_grad, stores_grad, creator in self._tensors:
            if not (
                x._value is value
                and x.requires_grad is requires_grad
                and x.stores_grad is stores_grad
                and x.creator is creator
            ):
                return False
        for data, state in self._data:
            if self._data_state(data) != state:
                return False
        names: list[object] = []
        items: list[object] = []
        _spread([read(x) for x, kind, read in self._places if type(x) is kind], names, items)
        # The hash comes first, as in a dict: `==` on keys such as tensors says nothing of identity.
        has_names = hash(tuple(names)) == self._names_hash and names == self._names
        return has_names and _are_same(items, self._items)

    def _tensor(self, x: Variable) -> object:
        value, flags = x._value, (x.requires_grad, x.stores_grad)
        self._tensors.append((x, value, *flags, x.creator))
        self.blocks.add(block_of(value))
        # A value never changes, so where it lasts from call to call it can stand for its geometry.
        return value, flags, _place_on_tape(x)

    def _open(self, item: object, read: Reader) -> Any:
        contents = read(item)
        self._places.append((item, type(item), read))
        _spread([contents], self._names, self._items)
        return contents

    def _leaf(self, item: Any) -> object:
        if isinstance(item, _DATA):
            self._data.append((item, state := self._data_state(item)))
            return super()._leaf(item), state
        return super()._leaf(item)

    def _data_state(self, item: Any) -> object:
        """What a key sees of data that can change in place."""
        if isinstance(item, CONTAINERS):
            return len(item), self._is_long_data(item)
        return self._by_value(item)


class CallKey(_Walk):
    """The key of a call: a model's key, and arguments, whose tensors are known by geometry."""

    def __init__(
        self, model: Key, switches: object, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        super().__init__(sys.maxsize, model._seen)
        self.model = model
        self.arguments: dict[Block, int] = {}  # the blocks that a replay may be given others for
        self.replayable = True  # False if a gradient could leave the step
        self.opaque: type | None = None  # of an argument that could change unseen
        self.phases += model.phases
        given = len(args), tuple(kwargs), self._walk(*args, *kwargs.values())
        self.settings = model.settings, switches, given
        self.phase_values = tuple([phase.value for phase in self.phases])
        self.value = self.settings, self.phase_values

    def _tensor(self, x: Variable) -> object:
        value, block, tape = x._value, block_of(x._value), _place_on_tape(x)
        self.replayable &= tape is None
        if x.stores_grad or block in self.model.blocks or block in self.blocks:
            self.blocks.add(block)
            return block, value.geometry, x.requires_grad, x.stores_grad, tape
        position = self.arguments.setdefault(block, len(self.arguments))
        return position, block.nbytes, block.owner, value.geometry, x.requires_grad, tape

    def _leaf(self, item: Any) -> object:
        count, description = len(self.held), super()._leaf(item)
        is_constant = type(item) in (Phase, object, CodeType) or isinstance(item, _CONSTANTS)
        if len(self.held) > count and not (is_constant or callable(item)):
            self.opaque = type(item)
        return description


def _place_on_tape(x: Variable) -> int | None:
    return x.creator.serial if x.creator and x.creator.trains and x.requires_grad else None


def _spread(contents: Iterable[Any], names: list[object], items: list[object]) -> None:
    """Add the lengths and keys of some dicts and sequences to `names`, and the rest to `items`."""
    for part in contents:
        names.append(len(part))
        if isinstance(part, dict):
            names += part
            items += part.values()
        else:
            items += part


def _are_same(these: Sequence[object], those: Sequence[object]) -> bool:
    if len(these) != len(those):
        return False
    for this, that in zip(these, those, strict=True):
        if this is not that and not _is_equal(this, that):
            return False
    return True


def _is_equal(this: Any, that: Any) -> bool:
    """Integers, strings and tuples may be made anew at each look, so identity is too strict."""
    if type(this) is not type(that):
        return False
    return _are_same(this, that) if type(this) is tuple else type(this) in _PLAIN and this == that
