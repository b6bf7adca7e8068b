"""What forward keeps for backward, and in which layout.

Backward is one program, so it frees nothing until it ends, and holds all the gradients by then. To
stay below eager PyTorch's memory, it computes again what is cheap and follows from what it keeps.
That is free within a loop. What a convolution or product reads takes a pass of its own, so it is
kept after all if memory allows.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from math import prod
from typing import Any

import torch
from torch._functorch.partitioners import default_partition
from torch.fx import Graph, GraphModule, Node

from singa._torch import nodes
from singa._torch.lowering import is_supported, is_view
from singa._torch.nodes import aten, example
from singa._torch.operators.layers import renormalized
from singa._torch.operators.windows import PLACES
from singa._torch.schedule import ANY_LAYOUT, Division, root

MOST_STEPS = 12  # that are repeated for one tensor
OVERHEAD = 128 << 20  # bytes that LLVM and tracing take, and eager mode does not
WORKING = 3  # times the largest activation, that backward's temporaries come to
_PRODUCTS = aten.convolution_backward.default, aten.mm.default, aten.bmm.default
# Each norm, and where its weight and bias are among its arguments
_NORMS = {
    aten._native_batch_norm_legit_functional.default: slice(1, 3),
    aten._native_batch_norm_legit.no_stats: slice(1, 3),
    aten.native_layer_norm.default: slice(2, 4),
}


def partition(
    joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any
) -> tuple[GraphModule, GraphModule]:
    """The forward and backward graphs."""
    joint.graph.eliminate_dead_code()
    for node in list(joint.graph.nodes):
        if node.target in _NORMS and is_supported(node):
            _split_norm(node)
        elif node.target is aten.max_pool2d_with_indices.default and is_supported(node):
            _keep_places(node)
    results = _outputs(joint)
    _recompute(joint.graph, results[:num_fwd_outputs], results[num_fwd_outputs:])
    forward, backward = default_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **options)

    exact, outputs = Division(backward.graph).exact, _outputs(forward)
    free = {x.name for x in backward.graph.find_nodes(op="placeholder") if x not in exact}
    for node in outputs[num_fwd_outputs:]:
        is_private = node not in outputs[:num_fwd_outputs] and not is_view(node)
        node.meta[ANY_LAYOUT] = is_private and node.name in free
    return forward, backward


def _outputs(module: GraphModule) -> list[Any]:
    return list(torch.utils._pytree.tree_leaves(module.graph.output_node().args))


def _split_norm(norm: Node) -> None:
    """Make the result a node of its own, which can be repeated with the same statistics."""
    results = [next(nodes.items(norm, index), None) for index in range(3)]
    y, mean, inverse = results
    if y and mean and inverse:
        with norm.graph.inserting_after(max(y, mean, inverse)):
            operands = norm.args[0], mean, inverse, *norm.args[_NORMS[norm.target]]
            split = norm.graph.call_function(renormalized, operands)
        split.meta = dict(y.meta)
        y.replace_all_uses_with(split)
        norm.graph.erase_node(y)


def _keep_places(pool: Node) -> None:
    """Where only the gradient reads a pooling's indices, they stay as the kernel gives them."""
    for indices in nodes.items(pool, 1):
        backward = aten.max_pool2d_with_indices_backward.default
        if all(user.target is backward and user.args[1] is pool.args[0] for user in indices.users):
            y, places = example(pool)
            with places.fake_mode:
                places = torch.empty_like(places, dtype=torch.int32)
            pool.meta["val"], indices.meta["val"] = (y, places), places
            for node in (pool, *indices.users):
                node.meta[PLACES] = True


def _recompute(graph: Graph, visible: Sequence[Any], gradients: Sequence[Any]) -> None:
    """Give backward its own copies of the cheap nodes that it reads."""
    in_order = list(graph.nodes)[:-1]
    tags = [node.meta.get("partitioner_tag") for node in in_order]
    count = max((i + 1 for i, tag in enumerate(tags) if tag == "is_forward"), default=0)
    forward, backward = set(in_order[:count]), in_order[count:]
    read = {root(x) for node in backward for x in node.all_input_nodes if x in forward}
    exposed = {root(x) for x in visible if isinstance(x, Node)}  # the caller may write to these

    @cache
    def recipe(node: Node) -> tuple[frozenset[Node], int] | None:
        """The kept tensors that `node` follows from, and in how many steps. None if it is kept."""
        if node.op != "call_function" or "recompute" in node.meta or root(node) in exposed:
            return None
        if not (is_view(node) or _is_cheap(node)):
            return None
        kept, steps = set[Node](), int(not is_view(node))
        operands = node.all_input_nodes[: 3 if node.target is renormalized else None]
        for x in (x for x in operands if nodes.tensors(example(x))):
            more, further = recipe(x) or (frozenset([x]), 0)
            kept, steps = kept | more, steps + further
        if is_view(node):
            return frozenset(kept), steps
        is_free = all(root(x) in read for x in kept) and steps <= MOST_STEPS
        return (frozenset(kept), steps) if is_free and _bytes(*kept) < 2 * _bytes(node) else None

    @cache
    def in_backward(node: Node, is_whole: bool) -> Node:
        if node not in forward or recipe(node) is None or (is_whole and node in afforded):
            return node
        copy = graph.node_copy(node, lambda x: in_backward(x, is_whole and is_view(node)))
        copy.meta["partitioner_tag"] = "is_backward"
        return copy

    for node in in_order[:count]:  # in order, so that the recursion stays shallow
        recipe(node)
    spared = [node for node in in_order[:count] if node in read and recipe(node)]
    whole = {root(x) for node in filter(_reads_whole, backward) for x in node.all_input_nodes}
    afforded = _afforded(spared, whole, [x for x in gradients if isinstance(x, Node)])
    for node in backward:
        if not isinstance(example(node), nodes.SYMBOLS):
            with graph.inserting_before(node):
                for x in node.all_input_nodes:
                    node.replace_input_with(x, in_backward(x, _reads_whole(node)))


def _afforded(spared: Sequence[Node], whole: set[Node], gradients: Iterable[Node]) -> set[Node]:
    """Those of `whole` that can be kept, in the memory that is `spared` of eager mode's."""
    largest = max(map(_bytes, spared), default=0)
    left, found = _bytes(*spared) - _bytes(*gradients) - WORKING * largest - OVERHEAD, set()
    for node in sorted(spared, key=_bytes, reverse=True):
        if node in whole and _bytes(node) <= left:
            left -= _bytes(node)
            found.add(node)
    return found


def _reads_whole(node: Node) -> bool:
    """Whether `node` needs its operands in memory, where a loop would compute them as it goes."""
    return any(map(_reads_whole, node.users)) if is_view(node) else node.target in _PRODUCTS


def _is_cheap(node: Node) -> bool:
    tags = getattr(node.target, "tags", ())
    is_light = torch.Tag.pointwise in tags or node.target in (renormalized, aten._to_copy.default)
    return is_light and is_supported(node)


def _bytes(*some: Node) -> int:
    found = nodes.tensors([example(node) for node in some])
    return sum(prod(nodes.geometry(x)[0]) * x.itemsize for x in found)
