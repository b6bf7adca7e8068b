"""What the nodes of an FX graph say about the tensors that they stand for."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from singa._core.dtypes import FLOAT32, INT8, INT32, INT64, UINT8
from singa._core.layout import Order, Shape, Strides, lies_in

aten: Any = torch.ops.aten

DTYPES = {
    torch.float32: FLOAT32,
    torch.int64: INT64,
    torch.int32: INT32,
    torch.int8: INT8,
    torch.uint8: UINT8,
    torch.bool: UINT8,  # 0 and 1
}
SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)


def example(node: Node) -> Any:
    """What tracing found here: a tensor with no data, a symbol, or a sequence of those."""
    return node.meta.get("val")


def tensors(tree: Any) -> list[torch.Tensor]:
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]


def traced(number: Any) -> Any:
    """The value that a symbol had when it was traced, with no guard on it."""
    if not isinstance(number, SYMBOLS):
        return number
    if number.node.hint is None:
        raise NotImplementedError("This number depends on a tensor's contents.")
    return number.node.hint


def geometry(x: torch.Tensor) -> tuple[Shape, Strides]:
    return tuple(map(traced, x.shape)), tuple(map(traced, x.stride()))


def order(x: torch.Tensor) -> Order:
    """The axes as they lie in memory, which holds for every value of the symbols."""
    shape, strides = geometry(x)
    return tuple(sorted(range(x.ndim), key=lambda axis: (-strides[axis], -shape[axis])))


def is_dense(x: torch.Tensor) -> bool:
    return lies_in(*geometry(x), order(x)) and not traced(x.storage_offset())


def is_plain(x: torch.Tensor) -> bool:
    """Whether kernels can read a tensor's memory as it is."""
    is_strided = x.layout == torch.strided and not x.is_nested and not x.is_neg()
    return is_strided and x.device.type == "cpu" and x.dtype in DTYPES


def is_item(node: Node) -> bool:
    """Whether `node` picks one of an operator's results."""
    return node.target is operator.getitem


def maker(node: Node) -> Node:
    """The node of the operator whose result this is."""
    return node.all_input_nodes[0] if is_item(node) else node


def items(node: Node, index: int) -> Iterator[Node]:
    return (user for user in list(node.users) if is_item(user) and user.args[1] == index)


def is_arithmetic_on_sizes(node: Node) -> bool:
    operands = map(example, (node, *node.all_input_nodes))
    return node.op == "call_function" and all(isinstance(x, SYMBOLS) for x in operands)
