"""Where compiled graphs have spent their time and their arithmetic."""

from collections import defaultdict
from collections.abc import Callable
from math import prod
from time import perf_counter
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.node import map_aggregate
from torch.utils.flop_counter import flop_registry

from singa._torch import nodes
from singa._torch.nodes import aten, example

LIONET = ""  # the account of all stretches
_accounts: defaultdict[str, list[Any]] = defaultdict(lambda: [0, 0.0, 0])
_ALLOCATIONS = (aten.empty, aten.empty_permuted, aten.empty_strided, aten.new_empty_strided)
_ATTENTION = {  # products of queries and keys, and where the queries are among the arguments
    aten._scaled_dot_product_flash_attention_for_cpu: (2, 0),
    aten._scaled_dot_product_flash_attention_for_cpu_backward: (5, 1),
}


class Fallback(NamedTuple):
    """An operator that PyTorch ran. Shares, from 0 to 1, are of all that compiled graphs did."""

    operator: str
    calls: int
    time_share: float
    arithmetic_share: float

    def __repr__(self) -> str:
        return (
            f"{self.operator}: {self.calls} calls, {self.time_share:.1%} of the time, "
            f"{self.arithmetic_share:.1%} of the arithmetic"
        )


def torch_fallbacks(*, reset: bool = False) -> list[Fallback]:
    """What PyTorch has run itself in graphs compiled with `backend="lionet"`, slowest first.

    With `reset`, the next call counts from now.
    """
    accounts = dict(_accounts)
    if reset:
        _accounts.clear()
    seconds, work = (sum(account[i] for account in accounts.values()) or 1 for i in (1, 2))
    rows = [
        Fallback(name, n, t / seconds, f / work) for name, (n, t, f) in accounts.items() if name
    ]
    return sorted(rows, key=lambda row: -row.time_share)


def record(name: str, start: float, work: int) -> None:
    account = _accounts[name]
    account[:] = account[0] + 1, account[1] + perf_counter() - start, account[2] + work


def is_work(node: Node) -> bool:
    """Whether `node` is an operator that does more than allocate, or ask for a size."""
    is_operator = isinstance(node.target, torch._ops.OperatorBase)
    packet = getattr(node.target, "overloadpacket", None)
    return is_operator and packet not in (*_ALLOCATIONS, aten.sym_size)


def timed(node: Node) -> Callable[..., Any]:
    """The node's operator, with an account named after it and any dtype that Lionet lacks."""
    assert callable(node.target)
    operands = nodes.tensors([example(x) for x in (node, *node.all_input_nodes)])
    lacking = sorted({str(x.dtype) for x in operands if x.dtype not in nodes.DTYPES})
    return timing(node.target, " in ".join([str(node.target), *lacking[:1]]), flops(node))


def timing(function: Callable[..., Any], name: str, work: int) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        start = perf_counter()
        result = function(*args, **kwargs)
        record(name, start, work)
        return result

    return run


def flops(node: Node) -> int:
    """At the traced sizes: by PyTorch's formulas, or else one for each element of the result."""

    def plain(x: Any) -> Any:
        x = example(x) if isinstance(x, Node) else x
        return torch.Size(nodes.geometry(x)[0]) if isinstance(x, torch.Tensor) else nodes.traced(x)

    packet = getattr(node.target, "overloadpacket", None)
    try:
        if packet in _ATTENTION:
            products, first = _ATTENTION[packet]
            q, k = map(plain, node.args[first : first + 2])
            return int(2 * products * prod(q) * k[2])
        if packet in flop_registry:
            args, result = map_aggregate((node.args, example(node)), plain)
            return int(flop_registry[packet](*args, out_val=result))
        results = [] if nodes.is_item(node) else nodes.tensors(example(node))
        return sum(prod(plain(y)) for y in results[:1])
    except NotImplementedError:  # a size depends on a tensor's contents
        return 0
