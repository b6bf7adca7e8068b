"""Pair each product with the loop that reads it, so a back end can run both while data is hot.

Bias, activation, residual, batch statistics and an optimizer's update are all such loops.
"""

from dataclasses import dataclass
from itertools import pairwise

from singa._compiler.graph import Node
from singa._compiler.loop import Loop
from singa._ops import Buffer, Op
from singa._ops.base import Effect, Values
from singa._ops.products import Contract


@dataclass(frozen=True, slots=True)
class WithEpilogue(Op):
    """`product` and then `loop`, which writes nothing that the product reads."""

    product: Node
    loop: Node

    @property
    def title(self) -> str:
        return f"{self.product.op.title} + {self.loop.op.title}"


def bring_together(nodes: list[Node], writes: dict[Buffer, Buffer]) -> list[Node]:
    """Pure `nodes`, with each product next to its first reader if that is a loop.

    The loop moves up or the product down, but nothing that reads a key of `writes` goes after
    what will overwrite it. The pieces of a `Paste` may overlap, so they keep their order too.
    """
    nodes, old_of = list(nodes), {new: old for old, new in writes.items()}

    def may_swap(early: Node, late: Node) -> bool:
        overwritten = {old_of.get(y.buffer) for y in late.outputs}
        is_fixed = any(isinstance(n.op, Effect) or not n.outputs for n in (early, late))
        depends = _buffers(early.outputs) & _buffers(late.inputs + late.outputs)
        return not (is_fixed or depends or overwritten & _buffers(early.inputs))

    first_reader = {x.buffer: node for node in reversed(nodes) for x in node.inputs}
    for start in range(len(nodes)):
        product = nodes[start]
        loop = first_reader.get(product.outputs[0].buffer) if _is_product(product) else None
        if loop is None or not isinstance(loop.op, Loop):
            continue
        stop = next(i for i in range(start, len(nodes)) if nodes[i] is loop)
        between = nodes[start + 1 : stop]
        if any(_is_product(node) and _feeds(node, loop) for node in between):
            continue  # the last of them gets the loop
        if all(may_swap(node, loop) for node in between):
            nodes[start : stop + 1] = [product, loop, *between]
        elif all(may_swap(product, node) and not _is_product(node) for node in between):
            nodes[start : stop + 1] = [*between, product, loop]
    return nodes


def attach(nodes: list[Node]) -> list[Node]:
    """`nodes`, after their buffers have been reused, with each such pair as one."""
    paired = nodes[:1]
    for first, then in pairwise(nodes):
        is_pair = _is_product(first) and isinstance(then.op, Loop) and _feeds(first, then)
        if is_pair and not _feeds(then, first):
            paired[-1] = Node(WithEpilogue(first, then), first.inputs, then.outputs)
        else:
            paired.append(then)
    return paired


def _is_product(node: Node) -> bool:
    return isinstance(node.op, Contract)


def _feeds(writer: Node, reader: Node) -> bool:
    return not _buffers(writer.outputs).isdisjoint(_buffers(reader.inputs))


def _buffers(values: Values) -> set[Buffer]:
    return {x.buffer for x in values}
