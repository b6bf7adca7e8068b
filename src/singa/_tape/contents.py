"""Which Python objects a graph's key looks into, and how."""

from __future__ import annotations

import os
import random
import sys
from collections import deque
from collections.abc import Callable, Mapping
from enum import Enum
from functools import lru_cache, partial
from operator import attrgetter
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from singa._runtime.recording import _PACKAGE

Reader: TypeAlias = Callable[[Any], Any]  # gives an object's contents, as a dict or a sequence

CONTAINERS = list, tuple, dict, set, frozenset, deque

_PYTHON = os.path.dirname(os.__file__) + os.sep


@lru_cache(maxsize=1024)
def reader(kind: Any) -> Reader | None:
    """How to look into an object of this type, if that can be done.

    Layers, optimizers and schedulers say what matters in them, with `_graph_settings()`.
    """
    if hasattr(kind, "_graph_settings"):
        return kind._graph_settings  # type: ignore[no-any-return]
    if issubclass(kind, CONTAINERS):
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
    return dict if issubclass(kind, Mapping) else None


def _itself(container: Any) -> Any:
    return container


def _attributes(item: object) -> dict[object, object]:
    state: Any = object.__getstate__(item)  # the instance's dict, with its slots if it has any
    own, slots = state if isinstance(state, tuple) else (state, {})
    plain = {kind: kind.__repr__(item) for kind in (int, float, str) if isinstance(item, kind)}
    return {**(own or {}), **slots, **plain}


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
