"""What a step reads besides its model and arguments: globals, closures and class attributes.

They are found in the program's bytecode, by following names from the step and from each `forward`.
"""

from __future__ import annotations

import dis
import random
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache, partial
from sys import modules
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from singa._runtime.recording import _PACKAGE, Line
from singa._tape.contents import contents_of, is_users, is_users_file, random_state
from singa._tape.keys import CallKey, Key

_CALLED_BY_US = "forward", "__call__", "__getitem__", "call", "apply", "step", "backward"


class Surroundings:
    """The variables that one step's code can read, and the objects that it was seen to use."""

    def __init__(self) -> None:
        self.dependencies: dict[int, object] = {}
        self.random_line: Line | None = None  # where the code mentions `random`
        self._readers: dict[Hashable, Callable[[], object]] = {}
        self._logs: set[Hashable] = set()

    def _graph_settings(self) -> list[object]:
        return [*self.dependencies.values(), *(read() for read in self._readers.values())]

    def survey(self, step: object, key: CallKey) -> bool:
        """Find what `step` and the objects in `key` can read. Returns whether any of it is new."""
        count = len(self._readers)
        _Survey(self).run(step, key)
        return len(self._readers) > count

    def watch(self, place: Hashable, read: Callable[[], object]) -> None:
        if place not in self._logs:
            self._readers.setdefault(place, read)

    def snapshot(self) -> dict[Hashable, Key]:
        return {place: Key(read()) for place, read in self._readers.items()}

    def drop_logs(self, before: dict[Hashable, Key]) -> bool:
        """Stop watching the counters and lists that the step itself has changed, if any."""
        logs = [
            place
            for place, now in self.snapshot().items()
            if now.settings != before.get(place, now).settings and _is_plain(now)
        ]
        self._logs.update(logs)
        for place in logs:
            del self._readers[place]
        return bool(logs)

    def random_states(self) -> list[object]:
        """The states of Python's and NumPy's global generators, if the code might use them."""
        if self.random_line is None:
            return []
        numpy = modules.get("numpy.random")
        return [random.getstate(), numpy and random_state(numpy)]


def _is_plain(key: Key) -> bool:
    """Whether `key` saw no tensor, generator, layer or optimizer."""
    return not (key.blocks or any(map(_is_state, key.opened)))


def _is_state(item: object) -> bool:
    is_generator = isinstance(item, random.Random) or "numpy.random" in type(item).__module__
    return is_generator or hasattr(type(item), "_graph_settings")


class _Survey:
    """Any name that reachable code mentions is looked up in every class and module in sight."""

    def __init__(self, surroundings: Surroundings) -> None:
        self._surroundings = surroundings
        self._names = dict.fromkeys(_CALLED_BY_US)
        self._holders: dict[type | ModuleType, None] = {}
        self._done: set[Hashable] = set()
        self._waiting: list[Key | CallKey] = []

    def run(self, step: object, key: CallKey) -> None:
        if isinstance(step, MethodType):
            self._method(step.__func__)
        self._waiting += key.model, key
        progress = -1
        while progress < len(self._done):
            progress = len(self._done)
            while self._waiting:
                self._visit(self._waiting.pop())
            for holder in list(self._holders):
                for name in [name for name in self._names if name in vars(holder)]:
                    self._attribute(holder, name)

    def _visit(self, key: Key | CallKey) -> None:
        for item in (*key.opened, *key.held):
            if isinstance(item, FunctionType):
                if is_users_file(item.__code__.co_filename):
                    self._function(item)
            elif isinstance(item, ModuleType):
                if is_users(item):
                    self._holders[item] = None
            elif self._is_new(kind := item if isinstance(item, type) else type(item)):
                # A layer's code is part of the step even if it was installed as a package.
                is_layer = hasattr(kind, "_graph_settings")
                for base in kind.__mro__[:-1]:
                    if is_users(base) or (is_layer and not base.__module__.startswith("singa.")):
                        self._holders[base] = None

    def _attribute(self, holder: type | ModuleType, name: str) -> None:
        if not self._is_new((holder, name)):
            return
        value = vars(holder)[name]
        if isinstance(holder, type) and hasattr(type(value), "__get__"):
            self._method(getattr(value, "fget", None) or getattr(value, "__func__", value))
        else:
            self._place(
                (id(vars(holder)) if isinstance(holder, ModuleType) else holder, name),
                partial(vars(holder).get, name),
            )

    def _method(self, function: Any) -> None:
        while isinstance(function, FunctionType):
            if not function.__code__.co_filename.startswith(_PACKAGE):
                self._function(function)
                for cell in function.__closure__ or ():
                    self._place(id(cell), partial(contents_of, cell))
            function = getattr(function, "__wrapped__", None)

    def _function(self, function: FunctionType) -> None:
        if not self._is_new(function):
            return
        space = function.__globals__
        for name, is_global, line in _mentions(function.__code__):
            self._names[name] = None
            if name == "random" or (
                is_global and space.get(name) is modules.get("numpy.random", 0)
            ):
                self._surroundings.random_line = self._surroundings.random_line or line
            if is_global and name in space:
                self._place((id(space), name), partial(space.get, name))

    def _place(self, place: Hashable, read: Callable[[], object]) -> None:
        if self._is_new(("place", place)):
            self._surroundings.watch(place, read)
            self._waiting.append(Key(read()))

    def _is_new(self, thing: Hashable) -> bool:
        is_new = thing not in self._done
        self._done.add(thing)
        return is_new


class _Mention(NamedTuple):
    name: str
    is_global: bool
    line: Line


@lru_cache(maxsize=1024)
def _mentions(code: CodeType) -> tuple[_Mention, ...]:
    """The globals and attributes that a function loads, in its inner functions too."""

    def found() -> Iterator[_Mention]:
        for step in dis.get_instructions(code):
            if step.opcode in dis.hasname and step.opname.startswith(("LOAD", "IMPORT")):
                number = (step.positions and step.positions.lineno) or code.co_firstlineno
                yield _Mention(
                    step.argval, step.opname == "LOAD_GLOBAL", Line(code.co_filename, number)
                )
            elif isinstance(step.argval, CodeType):
                yield from _mentions(step.argval)

    return tuple(found())
