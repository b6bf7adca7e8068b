"""The Python state of a model that decides its next step: attributes, flags and generators."""

import random
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from singa import opt
from singa._core.trees import ABSENT, Tree, decode, encode
from singa._core.walk import MOST_ITEMS, attributes
from singa.dist._world import world
from singa.layer import Layer
from singa.layer._base import is_state
from singa.layer._paths import Told
from singa.tensor import Tensor

T = TypeVar("T")

_MOST_VALUES = 10 * MOST_ITEMS  # in one attribute; more are data
# The call that resumes sets these.
_MODES = "_Model__has_stepped", "_Model__mixes", "graph_mode", "sequential", "synchronized"
_GENERATORS = np.random.Generator, np.random.RandomState, random.Random


def held_by(net: Layer, kind: type[T]) -> dict[str, T]:
    """The optimizers or tensors of this kind, by their paths from the model."""
    within = net._walk(also=(opt.Optimizer, opt.DistOpt))
    return {found.path: found.item for found in within if isinstance(found.item, kind)}


def settings_of(net: Layer) -> dict[str, Tree]:
    """By path. Those of tensors, layers and generators end in " flags", " mode" and " state"."""
    settings: dict[str, Tree] = {}
    for path, item in _parts(net).items():
        if isinstance(item, Tensor):
            settings[f"{path} flags"] = [bool(item.requires_grad), bool(item.stores_grad)]
            continue
        if isinstance(item, Layer) and item is not net:
            settings[f"{path} mode"] = item._place.told.value
        for name, value in _own_attributes(item):
            key = f"{path}.{name}".removeprefix(".")
            if isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom):
                settings[f"{key} state"] = _state_of(value)
            elif _is_plain(value):
                settings[key] = encode(value, lambda _: None)
    settings.pop("_Model__training", None)
    return settings


def write_settings(net: Layer, settings: Mapping[str, Tree]) -> None:
    """Attributes that `net` lacks are made. What belongs to a part that it lacks is passed over."""
    parts = _parts(net)
    for key, tree in settings.items():
        path, _, name = key.removesuffix(" state").rpartition(".")
        if key.endswith(" flags"):
            if isinstance(x := parts.get(key.removesuffix(" flags")), Tensor):
                x.requires_grad, x.stores_grad = tree
        elif key.endswith(" mode"):
            if isinstance(layer := parts.get(key.removesuffix(" mode")), Layer):
                layer._place.told = Told(tree)
        elif key.endswith(" state"):
            # The other ranks would all draw what rank 0 does.
            generator = getattr(parts.get(path), name, None)
            if isinstance(generator, _GENERATORS) and not world().rank:
                _set_state(generator, tree)
        elif path in parts and not name.startswith("__"):
            _assign(parts[path], name, tree)


def _parts(net: Layer) -> dict[str, Any]:
    """Layers, wrappers and the tensors that are no results, by path."""
    lasting = (x for x in net._walk() if not isinstance(x.item, Tensor) or is_state(x))
    return {"": net} | {found.path: found.item for found in lasting}


def _assign(holder: object, name: str, tree: Tree) -> None:
    """Lists and dicts are refilled, since the program may hold them too."""
    present = getattr(holder, name, ABSENT)
    value = decode(tree, present, lambda _tree, present: present)
    if isinstance(present, list) and isinstance(value, list):
        present[:] = value
    elif isinstance(present, dict) and isinstance(value, dict):
        present.clear()
        present.update(value)
    else:
        (setattr if isinstance(holder, Layer) else object.__setattr__)(holder, name, value)


def _own_attributes(holder: object) -> Iterator[tuple[str, Any]]:
    is_layer, scratch = isinstance(holder, Layer), getattr(holder, "_scratch_names", ())
    for name, value in attributes(holder):
        if not (is_layer and (name in scratch or name in _MODES)):
            yield name, value


def _is_plain(value: object) -> bool:
    """Whether this is made of numbers and strings, and is small."""
    parts = [value]
    for part in parts:  # which grows as we go
        if isinstance(part, list | tuple | deque | dict):
            if len(part) > MOST_ITEMS or len(parts) > _MOST_VALUES:
                return False
            parts += [*part, *part.values()] if isinstance(part, dict) else part
        elif not (part is None or type(part) in (bool, int, float, str) or _is_numpy(part)):
            return False
    return True


def _is_numpy(part: object) -> bool:
    return isinstance(part, np.floating | np.integer | np.bool_)


def _state_of(generator: Any) -> Tree:
    if isinstance(generator, random.Random):
        version, words, spare = generator.getstate()
        return [version, list(words), spare]
    is_legacy = isinstance(generator, np.random.RandomState)
    return _listed(generator.get_state(False) if is_legacy else generator.bit_generator.state)


def _listed(state: Any) -> Tree:
    if isinstance(state, dict):
        return {key: _listed(part) for key, part in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def _set_state(generator: Any, state: Tree) -> None:
    if isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state
