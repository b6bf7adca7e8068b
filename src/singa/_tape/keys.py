"""Everything that a recorded step depends on, as a value that changes when any of it does."""

from __future__ import annotations

import os
import random
import sys
import threading
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from datetime import date, timedelta
from enum import Enum
from functools import lru_cache, partial
from numbers import Number
from operator import attrgetter, methodcaller
from pathlib import PurePath
from types import (
    CellType,
    CodeType,
    EllipsisType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, Generic, TypeVar

import numpy as np

from singa._runtime import Block, Device
from singa._runtime.recording import _PACKAGE
from singa._tape.node import Variable

T = TypeVar("T", bound=Hashable)

MOST_ITEMS = 256  # in a model's list, dict or array; a longer one is data, known by identity

_PYTHON = os.path.dirname(os.__file__) + os.sep
_PLAIN = frozenset({type(None), int, str, bytes})
_VALUES = str, bytes, Number, range, PurePath, date, timedelta, np.dtype
_CONSTANTS = Device, ModuleType, Enum, EllipsisType
_CONTAINERS = list, tuple, dict, set, frozenset, deque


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


class Key:
    """Walks a model and then the arguments of a call.

    An object with a `_graph_settings()` method (layers, optimizers, schedulers) is seen through
    what that returns; `_reader` lists what else is seen through. Tensors in the model are known
    by their blocks; those in the arguments only by geometry and sharing.
    """

    def __init__(self, owner: object, arguments: object = (), most_items: int = MOST_ITEMS) -> None:
        self.arguments: dict[Block, int] = {}  # the blocks that a replay may be given others for
        self.blocks: set[Block] = set()  # all the others
        self.replayable = True  # False if a gradient could leave the step
        self.opaque: type | None = None  # of an argument that could change unseen
        self.phases: list[Phase[Any]] = []
        self.opened: list[object] = []  # all that was seen through
        self.held: list[object] = []  # all that is known by its id, which must not be reused
        self._most_items = most_items
        self._parts: list[object] = []
        self._seen: dict[int, int] = {}
        self._walk(owner, in_arguments=False)
        self._walk(arguments, in_arguments=True)
        self.settings = tuple(self._parts)
        self.value = self.settings, tuple(phase.value for phase in self.phases)

    def sees(self, item: object) -> bool:
        return id(item) in self._seen

    def _walk(self, root: object, *, in_arguments: bool) -> None:
        # This runs on every step, so the commonest cases come first.
        note, seen = self._parts.append, self._seen
        most = sys.maxsize if in_arguments else self._most_items
        queue: list[Any] = [root]
        for item in queue:  # which grows as we go
            kind: Any = type(item)
            if kind in _PLAIN:
                note(item)
            elif kind is bool or kind is float:
                note((kind, item or repr(item)) if item == item else "nan")  # -0.0 is not 0.0
            elif isinstance(item, Variable):
                note(self._variable(item, in_arguments))
            elif (read := _reader(kind)) is None:
                note(self._leaf(item, in_arguments))
            elif read is _itself and len(item) > most and _is_data(item):
                self.held.append(item)
                note((kind, id(item), len(item)))
            elif kind is tuple:
                note((kind, len(item)))
                queue += item
            elif id(item) in seen:
                note((id, seen[id(item)]))
            else:
                seen[id(item)] = len(seen)
                self.opened.append(item)
                contents = read(item)
                if isinstance(contents, dict):
                    note((kind, *contents))
                    queue += contents.values()
                else:
                    note((kind, len(contents)))
                    queue += contents

    def _variable(self, x: Variable, in_arguments: bool) -> object:
        value = x._value
        block: Block = value.buffer  # type: ignore[assignment]
        tape = x.creator.serial if x.creator and x.creator.trains and x.requires_grad else None
        if in_arguments:
            self.replayable &= tape is None
            if not x.stores_grad and block not in self.blocks:
                position = self.arguments.setdefault(block, len(self.arguments))
                return position, block.nbytes, block.owner, value.geometry, x.requires_grad, tape
        self.blocks.add(block)
        # A value never changes, so where it lasts from call to call it can stand for its geometry.
        view = (block, value.geometry) if in_arguments else value
        return view, x.requires_grad, x.stores_grad, tape

    def _leaf(self, item: Any, in_arguments: bool) -> object:
        kind: Any = type(item)
        if kind is Phase:
            self.phases.append(item)
        elif isinstance(item, np.ndarray | np.generic):
            if not item.dtype.hasobject and (in_arguments or item.size <= self._most_items):
                return kind, item.dtype, item.shape, item.tobytes()
        elif kind is slice or kind is bytearray:
            if in_arguments or kind is slice or len(item) <= self._most_items:
                return kind, repr(item)
        elif isinstance(item, _VALUES):
            return kind, item
        is_constant = kind in (Phase, object, CodeType) or isinstance(item, _CONSTANTS)
        if in_arguments and not (is_constant or callable(item)):
            self.opaque = kind
        self.held.append(item)
        return kind, id(item)


def _is_data(container: Any) -> bool:
    """Whether a long container need not be looked into."""
    first = next(iter(container.values() if isinstance(container, dict) else container))
    return not (hasattr(first, "_graph_settings") or getattr(first, "stores_grad", False))


@lru_cache(maxsize=1024)
def _reader(kind: Any) -> Callable[[Any], Any] | None:
    """What gives the contents of an object of this type, as a dict or a sequence, if anything."""
    if hasattr(kind, "_graph_settings"):
        return methodcaller("_graph_settings")
    if issubclass(kind, _CONTAINERS):
        return _itself
    if issubclass(kind, type | Enum | np.ndarray):
        return None
    if kind is FunctionType:
        return _function
    if kind is MethodType:
        return attrgetter("__func__", "__self__")
    if kind is partial:
        return attrgetter("func", "args", "keywords")
    if issubclass(kind, random.Random) or kind.__module__.startswith("numpy.random"):
        return random_state
    is_record = issubclass(kind, SimpleNamespace) or hasattr(kind, "__dataclass_fields__")
    if is_record or kind.__name__ == "Namespace" or is_users(kind):
        return _attributes
    return (lambda mapping: [dict(mapping)]) if issubclass(kind, Mapping) else None


def _itself(container: Any) -> Any:
    return container


def _attributes(item: object) -> object:
    state = object.__getstate__(item)  # the instance's dict, its slots, or both
    for plain in (int, float, str):
        if isinstance(item, plain):
            return [state, plain.__repr__(item)]
    return state if isinstance(state, dict) else [state]


def _function(function: FunctionType) -> list[object]:
    cells = map(contents_of, function.__closure__ or ())
    return [function.__code__, function.__defaults__, function.__kwdefaults__, *cells]


def contents_of(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has not been assigned yet
        return None


def random_state(generator: Any) -> list[object]:
    """What changes when one of Python's or NumPy's generators is drawn from."""
    if isinstance(generator, random.SystemRandom):
        return [generator.random()]
    if isinstance(generator, random.Random):
        return [hash(generator.getstate())]
    if hasattr(generator, "get_state"):
        _, words, *rest = generator.get_state()
        return [words.tobytes(), *rest]
    return [repr(getattr(getattr(generator, "bit_generator", generator), "state", None))]


def is_users(item: type | ModuleType) -> bool:
    """Whether a class or module belongs to the program, not to Python or an installed package."""
    module = item if isinstance(item, ModuleType) else sys.modules.get(item.__module__)
    file = getattr(module, "__file__", None)
    if file is None:  # built in, or else typed at a prompt or run by `exec`
        return module is None or module.__name__ == "__main__"
    return is_users_file(file)


def is_users_file(file: str) -> bool:
    is_installed = "site-packages" in file or "dist-packages" in file
    return not (is_installed or file.startswith((_PACKAGE, _PYTHON, "<frozen")))
