"""Divide a graph into stretches for Lionet, and the nodes that PyTorch runs between them.

Views and arithmetic on sizes belong to neither side. Each side works out those that it needs.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.graph import _BoxedCodeGen

from singa._torch import ledger, nodes
from singa._torch.lowering import is_supported, is_view
from singa._torch.nodes import aten, example
from singa._torch.stretch import Stretch

ANY_LAYOUT = "lionet_any_layout"  # in the `meta` of an output that only a stretch will read


class Division:
    """`ours` are computed in stretches. The `exact` must lie in memory as they were traced."""

    def __init__(self, graph: Graph) -> None:
        self.ours: set[Node] = set()
        self.floating: set[Node] = set()
        self.exact: set[Node] = set()
        for node in reversed(graph.nodes):
            if node.op == "output":
                self.exact.update(x for x in node.all_input_nodes if not x.meta.get(ANY_LAYOUT))
            elif node.op == "call_function":
                self._place(node)

    def _place(self, node: Node) -> None:
        if is_view(node) or nodes.is_arithmetic_on_sizes(node):
            self.floating.add(node)
        elif nodes.is_item(node):
            pass  # it goes with its maker
        elif node.target is aten.sym_size.int and not is_supported(node.all_input_nodes[0]):
            return  # PyTorch has the tensor, and its layout does not matter
        elif is_supported(node) and (node not in self.exact or self._can_be_exact(node)):
            self.ours.update([node, *filter(nodes.is_item, node.users)])
            return
        else:
            self.exact.add(node)
        if node in self.exact:
            self.exact.update(node.all_input_nodes)

    @staticmethod
    def _can_be_exact(node: Node) -> bool:
        return all(map(nodes.is_dense, nodes.tensors(example(node))))

    def sources(self, node: Node) -> Iterator[Node]:
        """What `node` reads, seen through those that float."""
        for x in node.all_input_nodes:
            yield from self.sources(x) if x in self.floating else (x,)

    def steps(self, graph: Graph) -> list[Node | list[Node]]:
        """A node of PyTorch's goes before the open stretch if it can, as random draws do."""
        steps: list[Node | list[Node]] = []
        members: dict[Node, None] = {}
        for node in graph.nodes:
            if node in self.ours and not nodes.is_item(node):
                members.update(dict.fromkeys([node, *filter(nodes.is_item, node.users)]))
            elif node not in self.ours and node not in self.floating:
                must_wait = _may_write(node) or any(x in members for x in self.sources(node))
                if members and must_wait:
                    steps.append(list(members))
                    members.clear()
                steps.append(node)
        return steps


def root(node: Node) -> Node:
    """The tensor whose memory `node` is a view of."""
    return root(node.all_input_nodes[0]) if is_view(node) else node


def _may_write(node: Node) -> bool:
    if isinstance(node.target, torch._ops.OpOverload):
        return bool(node.target._schema.is_mutable)
    return node.op == "output" or isinstance(node.target, torch._ops.HigherOrderOperator)


def scheduled(module: GraphModule, _examples: object) -> Callable[[list[Any]], Any]:
    """A function that does what `module` does. It empties its list of arguments, to free them."""
    division, graph, copies = Division(module.graph), Graph(), dict[Node, Node]()
    steps = division.steps(module.graph)
    reads = [_reads(division, step if isinstance(step, list) else [step]) for step in steps]
    read = {x for some in reads for x in some}

    def copied(node: Node) -> Node:
        if node not in copies:
            copies[node] = graph.node_copy(node, copied)
        return copies[node]

    for step, inputs in zip(steps, reads, strict=True):
        if isinstance(step, Node):
            copied(step)
            if ledger.is_work(step):
                copies[step].target = ledger.timed(step)
            continue
        outputs = [node for node in step if node in read]
        stretch = Stretch(step, inputs, outputs, division.exact)
        results = graph.call_function(_as_function(stretch), tuple(map(copied, inputs)))
        for index, node in enumerate(outputs):
            copies[node] = graph.call_function(operator.getitem, (results, index))
    graph.set_codegen(_BoxedCodeGen())
    forward = GraphModule(module, graph).forward

    def run(arguments: list[Any]) -> Any:
        return forward(arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _reads(division: Division, members: list[Node]) -> list[Node]:
    own = set(members)
    return list(
        dict.fromkeys(x for node in members for x in division.sources(node) if x not in own)
    )


def _as_function(stretch: Stretch) -> Callable[..., Any]:
    """FX's generated code can call a function, but not a method."""

    def run(*arguments: Any) -> Any:
        return stretch.run(*arguments)

    return run
