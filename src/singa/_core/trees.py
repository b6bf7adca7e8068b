"""Nested Python values as JSON, and back. Unlike a pickle, the result can name no code to run."""

from collections import deque
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from singa._core.walk import MOST_ITEMS

Tree: TypeAlias = Any  # None, a number, a string, or [tag, ...]

ABSENT: Any = object()
_UNSAVED = "unsaved"
_SEQUENCES = {"list": list, "tuple": tuple, "deque": deque}
_DEEPEST = 32


class Unsaved(Exception):
    """A tree lacks a part, and nothing is present in its place."""


def encode(value: Any, special: Callable[[Any], Tree], _depth: int = 0) -> Tree:
    """Numbers, strings and containers. `special` gives a tagged list for anything else, or None.

    What gets no tree, long containers included, is marked as unsaved.
    """
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.number | np.bool_) and value.dtype.kind in "biuf":
        return ["numpy", value.dtype.name, value.item()]
    if not isinstance(value, list | tuple | deque | dict):
        return special(value) or [_UNSAVED]
    if len(value) > MOST_ITEMS or _depth > _DEEPEST:
        return [_UNSAVED]
    if isinstance(value, dict):
        return ["dict", [[encode(x, special, _depth + 1) for x in pair] for pair in value.items()]]
    tag = next(tag for tag, kind in _SEQUENCES.items() if isinstance(value, kind))
    parts = [encode(x, special, _depth + 1) for x in value]
    return [tag, parts, getattr(value, "maxlen", None)]


def decode(tree: Tree, present: Any, special: Callable[[Tree, Any], Any]) -> Any:
    """A new value. `present`, or `ABSENT`, supplies the unsaved parts and containers' subclasses.

    `special` takes a tree of the encoder's `special`, and what is present in its place.
    """
    match tree:
        case None | bool() | int() | float() | str():
            return tree
        case [tag] if tag == _UNSAVED:
            if present is ABSENT:
                raise Unsaved
            return present
        case ["numpy", dtype, number]:
            return np.dtype(dtype).type(number)
        case ["dict", pairs]:
            old = present if isinstance(present, dict) else {}
            items = ((decode(key, ABSENT, special), part) for key, part in pairs)
            decoded = {key: decode(part, old.get(key, ABSENT), special) for key, part in items}
            (new := old.copy()).clear()
            new.update(decoded)
            return new
        case [tag, parts, most] if tag in _SEQUENCES:
            olds = iter(present if isinstance(present, _SEQUENCES[tag]) else ())
            values = [decode(part, next(olds, ABSENT), special) for part in parts]
            if len(getattr(present, "_fields", ())) == len(values) > 0:
                return present._make(values)
            return deque(values, most) if tag == "deque" else _SEQUENCES[tag](values)
    return special(tree, present)
