"""A step's result as a template, which each replay fills with fresh tensors."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from singa._ops import Buffer, Value
from singa._runtime.block import Block, block_of
from singa._runtime.recording import Recording
from singa._tape.node import Variable

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class _Output:
    """A tensor in a step's result: a view of the program's result, or input, at `index`."""

    kind: type[Variable]
    view: Value
    index: int
    is_new: bool
    requires_grad: bool
    stores_grad: bool


def take_apart(returned: Any, recording: Recording) -> tuple[Any, list[Buffer]]:
    """`returned` with `_Output`s for its tensors, and the graph's buffers that are new in it."""
    results: dict[Block, int] = {}

    def describe(x: Variable) -> _Output:
        block = block_of(x._value)
        is_new = block in recording.pending
        index = (
            results.setdefault(block, len(results)) if is_new else recording.input_index(x._value)
        )
        view = x._value.on(Buffer(None, 0))
        return _Output(type(x), view, index, is_new, x.requires_grad, x.stores_grad)

    template = _map(returned, Variable, describe)
    return template, [recording.pending[block].buffer for block in results]


def build(template: Any, inputs: Sequence[Block], results: Sequence[Block]) -> Any:
    def tensor(y: _Output) -> Variable:
        x = y.kind._wrap(y.view.on((results if y.is_new else inputs)[y.index]))
        x.requires_grad, x.stores_grad = y.requires_grad, y.stores_grad
        x._untaped = y.is_new
        return x

    return _map(template, _Output, tensor)


def _map(tree: Any, kind: type[T], function: Callable[[T], Any]) -> Any:
    """A copy of `tree`, with `function` applied to the leaves of type `kind`."""
    if isinstance(tree, kind):
        return function(tree)
    if isinstance(tree, list | tuple):
        items = [_map(item, kind, function) for item in tree]
        return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)
    if isinstance(tree, dict):
        mapped = copy(tree)
        for name, item in tree.items():
            mapped[name] = _map(item, kind, function)
        return mapped
    if hasattr(type(tree), "__dataclass_fields__"):
        record = copy(tree)
        for name in tree.__dataclass_fields__:
            object.__setattr__(record, name, _map(getattr(tree, name, None), kind, function))
        return record
    return tree.copy() if isinstance(tree, np.ndarray | set) else tree
