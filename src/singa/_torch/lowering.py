"""From one node of an FX graph to ops on values, and whether that can be done."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from singa._compiler.graph import Graph, Slot
from singa._core.layout import Shape, Strides, reach
from singa._ops import Value
from singa._torch import nodes
from singa._torch.nodes import DTYPES, example
from singa._torch.operators import RULES, VIEWS, Site
from singa._torch.operators.table import converted

# Arguments that the traced result already answers for
_SETTLED = frozenset(
    {"dtype", "input_dtype", "half_to_float", "bias_sizes", "implicit"}
    | {"device", "layout", "memory_format", "non_blocking", "pin_memory"}
)
_VERDICT = "lionet_supports"  # in a node's `meta`


def as_input(graph: Graph, dtype: torch.dtype, shape: Shape, strides: Strides) -> Value:
    """A tensor, on a slot that runs from its first element to its last."""
    kind = DTYPES[dtype]
    return Value(
        Slot(graph, len(reach(shape, strides)) * kind.itemsize, kind), kind, shape, strides
    )


def lowered(graph: Graph, node: Node, value_of: Callable[[Node], Any]) -> Any:
    """What `node` gives, with values in place of tensors."""
    target: Any = node.target
    args, kwargs = map_arg(node.args, value_of), map_arg(node.kwargs, value_of)
    if target not in RULES:  # an item, or arithmetic on sizes
        return target(*args, **kwargs)
    if isinstance(target, torch._ops.OpOverload):
        args = tuple(
            args[i] if i < len(args) else kwargs.get(formal.name, formal.default_value)
            for i, formal in enumerate(target._schema.arguments)
            if formal.name not in _SETTLED
        )
    return _like(RULES[target](Site(graph, node), *args), example(node))


def _like(found: Any, expected: Any) -> Any:
    if isinstance(expected, list | tuple):
        return [_like(x, like) for x, like in zip(found, expected, strict=False)]
    return (
        converted(found, expected.dtype)
        if isinstance(found, Value) and expected is not None
        else found
    )


def is_supported(node: Node) -> bool:
    """Whether there is a rule for `node` that accepts it, as it was traced."""
    node = nodes.maker(node)
    if _VERDICT not in node.meta:
        node.meta[_VERDICT] = node.target in RULES and _passes_a_trial(node)
    return bool(node.meta[_VERDICT])


def is_view(node: Node) -> bool:
    return nodes.maker(node).target in VIEWS and is_supported(node)


def _passes_a_trial(node: Node) -> bool:
    graph = Graph(lambda *_: None)

    def stand_in(source: Node) -> Any:
        x = example(source)
        if isinstance(x, torch.Tensor):
            return as_input(graph, x.dtype, *nodes.geometry(x))
        return nodes.traced(x)

    examples = [example(x) for x in (node, *node.all_input_nodes)]
    if any(x is None for x in examples) or not all(map(nodes.is_plain, nodes.tensors(examples))):
        return False
    try:
        return _has_shape(lowered(graph, node, stand_in), example(node))
    except (NotImplementedError, ValueError, IndexError, ArithmeticError):  # its rank or numbers
        return False


def _has_shape(found: Any, expected: Any) -> bool:
    if isinstance(expected, list | tuple):
        return len(found) == len(expected) and all(map(_has_shape, found, expected))
    if isinstance(expected, torch.Tensor) and found is not None:
        return bool(found.shape == nodes.geometry(expected)[0])
    return True
