"""The tensors that steps leave on a model, such as `self.h = h`, in files.

Another model may lack them, or hold other shapes, so they are not written in place. A table says
what each attribute held, and loading assigns the attribute anew.
"""

import json
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from singa._core.dtypes import UINT8, Array
from singa._core.trees import ABSENT, Tree, Unsaved, decode, encode
from singa._core.walk import Found
from singa.layer._base import Layer, is_state
from singa.tensor import Tensor, to_numpy

TABLE = "lionet.results"  # the names of the arrays that it refers to start with this too


def is_result(name: str) -> bool:
    """Whether a file's array is one that `saved` made."""
    return name.partition("/")[0] == TABLE


class Results:
    """Those of a model, from one walk of it."""

    def __init__(self, model: Layer, within: list[Found], states: Mapping[str, Tensor]) -> None:
        self._model, self._states = model, states
        self._holders = {"": model} | {x.path: x.item for x in within if not _is_tensor(x)}
        # An override of `get_states` may list a result, and then sees to it.
        theirs = {id(x) for x in states.values()} - {id(x.item) for x in within if is_state(x)}
        self._found = [
            x
            for x in within
            if _is_tensor(x) and x.item.shape and x.holder is not None
            if not (is_state(x) or id(x.item) in theirs)
        ]

    @property
    def paths(self) -> set[str]:
        """Where there is a result, or once was a state. An earlier file may have a state there."""
        layers = ((path, x) for path, x in self._holders.items() if isinstance(x, Layer))
        former = {
            _joined(path, name) for path, layer in layers for name in layer._settled_paths or ()
        }
        return former | {x.path for x in self._found}

    def saved(self) -> dict[str, Array]:
        names = {id(x.item): f"{TABLE}/{number}" for number, x in enumerate(self._found)}
        shared = {id(x): name for name, x in self._states.items() if id(x) in names}
        results = {id(x.item): x.item for x in self._found if id(x.item) not in shared}
        arrays = {names[key]: to_numpy(x) for key, x in results.items()}
        if table := self._table(names | shared):
            arrays[TABLE] = np.frombuffer(json.dumps(table).encode(), UINT8)
        return arrays

    def assignments(
        self, arrays: Mapping[str, Array]
    ) -> tuple[dict[str, Callable[[], None]], list[str]]:
        """By path, what puts back `arrays` that are no states; and where that cannot be done."""
        names = {id(x.item): x.path for x in self._found if x.path in arrays}
        table = self._table(names)
        for path in arrays.keys() - names.values():
            if not is_result(path):
                table.append([*path.rpartition(".")[::2], ["tensor", path]])
        table += json.loads(arrays[TABLE].tobytes()) if TABLE in arrays else []

        home = self._model._home_device()
        upload = cache(lambda name, device: Tensor._wrap(device.upload(arrays[name])))

        def tensor(tree: Tree, present: Any) -> Any:
            if tree[1] in self._states:
                return self._states[tree[1]]
            return upload(tree[1], present.device if isinstance(present, Tensor) else home)

        assignments: dict[str, Callable[[], None]] = {}
        lost = []
        for path, attribute, tree in table:
            holder = self._holders.get(path)
            present = getattr(holder, attribute, ABSENT)
            try:
                if holder is None or callable(present) or getattr(present, "stores_grad", False):
                    raise Unsaved
                value = decode(tree, present, tensor)
            except Unsaved:
                lost.append(_joined(path, attribute))
            else:
                assign = setattr if isinstance(holder, Layer) else object.__setattr__
                assignments[_joined(path, attribute)] = partial(assign, holder, attribute, value)
        return assignments, lost

    def _table(self, names: Mapping[int, str]) -> list[list[Any]]:
        """[holder's path, attribute, tree] for each attribute with a tensor of these ids in it."""

        def special(x: object) -> Tree:
            return ["tensor", names[id(x)]] if id(x) in names else None

        paths = {id(holder): path for path, holder in self._holders.items()}
        places = ((paths[id(x.holder)], x.attribute) for x in self._found if id(x.item) in names)
        return [
            [path, attribute, encode(getattr(self._holders[path], attribute), special)]
            for path, attribute in dict.fromkeys(places)
        ]


def _is_tensor(found: Found) -> bool:
    return isinstance(found.item, Tensor)


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
