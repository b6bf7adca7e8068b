"""Everything that a recorded step depends on, as a value that changes when any of it does."""

from enum import Enum
from types import SimpleNamespace
from typing import Any

import numpy as np

from singa._runtime.block import Block, block_of
from singa._tape.node import Variable

_PLAIN = frozenset({type(None), bool, int, float, str, bytes})
MOST_ITEMS = 4096  # in a list, dict or array; a longer one is data, and is known by identity


class Key:
    """Walks a model and then the arguments of a call.

    An object with a `_graph_settings()` method (layers, optimizers, schedulers) is seen through
    what that returns. So are containers, namespaces and dataclasses. Tensors in the model are
    known by their blocks; those in the arguments only by geometry and sharing.
    """

    def __init__(self, owner: object, arguments: object) -> None:
        self.arguments: dict[Block, int] = {}  # the blocks that a replay may be given others for
        self.replayable = True  # False if a gradient could leave the step
        self.held: list[object] = []  # keeps every id in the key from being reused
        self._parts: list[object] = []
        self._seen: dict[int, int] = {}
        self._walk(owner, in_arguments=False)
        self._walk(arguments, in_arguments=True)
        self.value = tuple(self._parts)

    def _walk(self, root: object, *, in_arguments: bool) -> None:
        parts, stack = self._parts, [root]
        while stack:
            item: Any = stack.pop()
            kind = type(item)
            if kind in _PLAIN:
                parts.append(item if kind is not float else item.hex())
            elif isinstance(item, Variable):
                parts.append(self._variable(item, in_arguments))
            elif isinstance(item, np.generic | Enum):
                parts.append(repr(item))
            elif isinstance(item, np.ndarray) and (in_arguments or item.size <= MOST_ITEMS):
                parts.append((item.dtype, item.shape, item.tobytes()))
            elif kind is not tuple and id(item) in self._seen:
                parts.append((id, self._seen[id(item)]))
            else:
                self._seen[id(item)] = len(self._seen)
                self.held.append(item)
                contents = _contents(item)
                if contents is None or (len(contents) > MOST_ITEMS and not in_arguments):
                    parts.append((kind, id(item), contents and len(contents)))
                elif isinstance(contents, dict):
                    parts.append((kind, *contents))
                    stack += contents.values()
                else:
                    parts.append((kind, len(contents)))
                    stack += contents

    def _variable(self, x: Variable, in_arguments: bool) -> object:
        value, block = x._value, block_of(x._value)
        if x.creator is not None and x.creator.trains and x.requires_grad and in_arguments:
            self.replayable = False
        identity: object
        if in_arguments and not x.stores_grad and id(block) not in self._seen:
            identity = (
                self.arguments.setdefault(block, len(self.arguments)),
                block.nbytes,
                block.owner,
            )
        else:
            identity = id(block)
            self._seen[id(block)] = -1
            self.held.append(block)
        return identity, value.geometry, x.requires_grad, x.stores_grad


def _contents(item: Any) -> Any:
    if isinstance(item, list | tuple | dict | set | frozenset):
        return item
    if isinstance(item, type):
        return None
    if hasattr(type(item), "_graph_settings"):
        return item._graph_settings()
    if isinstance(item, SimpleNamespace) or type(item).__name__ == "Namespace":
        return vars(item)
    if hasattr(item, "__dataclass_fields__"):
        return [getattr(item, name, None) for name in item.__dataclass_fields__]
    return None
