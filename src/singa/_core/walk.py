"""The one answer to "what does this object hold": in attributes, containers and wrappers."""

from __future__ import annotations

import sys
from collections import UserDict, UserList, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain, islice
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

MOST_ITEMS = 1000  # a longer container is data
_ENDS = 100  # the items at each end of data that are looked at, so that its length costs no time
_DEEPEST_TABLE = 3

T = TypeVar("T")
Contents: TypeAlias = Iterable[tuple[str, Any]]
Reader: TypeAlias = Callable[[Any], Contents]

_CONTAINERS = list, tuple, deque, dict
_RECORDS = SimpleNamespace, UserDict, UserList
_FUNCTIONS = FunctionType, MethodType, partial


def _for_each_class(function: Callable[[type], T]) -> Callable[[type], T]:
    return lru_cache(maxsize=1024)(function)


class Found(NamedTuple):
    """An item, and the way to it."""

    item: Any
    path: str  # from the root: "blocks.0.W"
    owner: Any  # the nearest object around it that is the root or of a wanted kind
    name: str  # the end of the path, from the owner
    holder: Any  # the owner, or a wrapper within it; None inside a function
    attribute: str  # of the holder: the item itself, or containers around it
    is_direct: bool  # whether the path is made of the attributes of wanted objects alone


def walk(
    root: object,
    kinds: tuple[type, ...],
    leaves: tuple[type, ...] = (),
    *,
    enters: Callable[[Found], bool] = lambda _: True,
    skips: Callable[[Any, str], bool] = lambda _owner, _name: False,
) -> Iterator[Found]:
    """The objects of `kinds` and the wrappers within `root`, once each, and `leaves` at each place.

    Direct paths come first, depth first, so an item's first path is direct if any is. The walk
    stays out of the wanted objects that `enters` refuses, and out of attributes that it `skips`.

    A wrapper is a namespace, or an object whose class is neither Python's nor derived from one of
    Lionet's. Functions hold what they capture, but no wrappers. Of data, only wanted objects and
    leaves with `stores_grad` count, if there is one near either end; all of it counts if its
    first item holds such a thing further in.
    """
    seen = {id(root): root}
    waiting = deque([Found(root, "", root, "", root, "", True)])
    while waiting:
        first = waiting.popleft()
        stack = [(first, iter(_contents(first.item, first.item is root, kinds, leaves)))]
        while stack:
            outer, contents = stack[-1]
            is_owner = outer.item is root or isinstance(outer.item, kinds)
            for name, item in contents:
                is_leaf, is_wanted = isinstance(item, leaves), isinstance(item, kinds)
                read = None if is_leaf or is_wanted else _reader(type(item))
                if not (is_leaf or is_wanted or read) or id(item) in seen:
                    continue
                if is_owner and skips(outer.item, name):
                    continue
                found = _inside(outer, is_owner, name, item)
                if is_leaf:
                    yield found
                elif is_wanted:
                    seen[id(item)] = item
                    yield found
                    if enters(found):
                        stack.append((found, iter(attributes(item))))
                        break
                elif read is not attributes or found.holder is not None:
                    seen[id(item)] = item
                    waiting.append(found._replace(is_direct=False))
                    if read is attributes:
                        yield found
            else:
                stack.pop()


def attributes(item: object) -> Contents:
    """Those in the instance's dict, and those in slots that Lionet did not declare."""
    found = list(getattr(item, "__dict__", {}).items())
    for name in _slots(type(item)):
        with suppress(AttributeError):
            found.append((name, getattr(item, name)))
    return found


def _inside(outer: Found, is_owner: bool, name: str, item: object) -> Found:
    path, around = f"{outer.path}.{name}" if outer.path else name, outer.item
    if is_owner:
        return Found(item, path, around, name, around, name, outer.is_direct)
    owned = outer.owner, f"{outer.name}.{name}"
    if isinstance(around, _CONTAINERS):
        return Found(item, path, *owned, outer.holder, outer.attribute, False)
    return Found(
        item, path, *owned, None if isinstance(around, _FUNCTIONS) else around, name, False
    )


def _contents(
    item: Any, is_root: bool, kinds: tuple[type, ...], leaves: tuple[type, ...]
) -> Contents:
    read = _reader(type(item)) or attributes
    if is_root or read is not _items:
        return attributes(item) if is_root else read(item)
    values = item.values() if isinstance(item, dict) else item
    if len(item) <= MOST_ITEMS:
        types = set(map(type, values))
        matters = any(issubclass(kind, kinds + leaves) or _reader(kind) for kind in types)
        return _items(item) if matters and not _is_table(values) else ()

    def lasts(x: Any) -> bool:
        return isinstance(x, kinds) or (isinstance(x, leaves) and cast(Any, x).stores_grad)

    first = next(iter(values))
    if _reader(type(first)) and first is not item:
        within = walk(SimpleNamespace(first=first), kinds, leaves, enters=lambda _: False)
        if any(lasts(found.item) for found in within):
            return _items(item)
    if any(map(lasts, chain(islice(values, _ENDS), islice(reversed(values), _ENDS)))):
        return [(name, x) for name, x in _items(item) if lasts(x)]
    return ()


def _is_table(values: Any) -> bool:
    """Whether these are many rows of plain numbers, going by the first and the last."""
    if len(values) <= _ENDS or not set(map(type, values)) <= {list, tuple}:
        return False
    parts = [next(iter(values)), next(reversed(values))]
    for _ in range(_DEEPEST_TABLE):
        if not all(type(part) in (list, tuple) and part for part in parts):
            break
        parts = [x for part in parts for x in part[:_ENDS]]
    return all(type(part) in (int, float) for part in parts)


def _items(container: Any) -> Contents:
    """A key that is no string or whole number may print an address, so its position stands in."""
    pairs = container.items() if isinstance(container, dict) else enumerate(container)
    return [(str(k if isinstance(k, str | int) else n), x) for n, (k, x) in enumerate(pairs)]


def _captured(function: Any) -> Contents:
    if isinstance(function, MethodType):
        return [("self", function.__self__)]
    if isinstance(function, partial):
        return [("func", function.func), *_items(function.args), *function.keywords.items()]
    found = [*_items(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).items()]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable has not been assigned yet
            found.append((name, cell.cell_contents))
    return found


@_for_each_class
def _reader(kind: type) -> Reader | None:
    if issubclass(kind, _CONTAINERS):
        return _items
    if issubclass(kind, _FUNCTIONS):
        return _captured
    if issubclass(kind, _RECORDS):
        return attributes
    if issubclass(kind, type | ModuleType) or any(map(_is_ours, kind.__mro__)):
        return None
    # A class that `exec` defines counts as built in.
    is_pythons = kind.__module__.partition(".")[0] in sys.stdlib_module_names - {"builtins"}
    return attributes if (kind.__dictoffset__ or _slots(kind)) and not is_pythons else None


@_for_each_class
def _slots(kind: type) -> tuple[str, ...]:
    declaring = (base for base in kind.__mro__ if "__slots__" in vars(base) and not _is_ours(base))
    return tuple(
        name
        for base in declaring
        for name, member in vars(base).items()
        if type(member).__name__ == "member_descriptor"
    )


def _is_ours(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] == "singa"
