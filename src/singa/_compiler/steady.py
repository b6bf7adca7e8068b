"""Take out of a graph what follows from its weights alone, to be computed once and kept.

That is packed and transformed weights, and per-channel factors such as batch norm's.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from singa._compiler.graph import Node, flat, is_steady
from singa._core.dtypes import DType
from singa._core.layout import Shape, Strides
from singa._ops import Buffer, Composite, Op, Scalar, Value
from singa._ops.base import Values


class _Operand(NamedTuple):
    """A view of a recipe's `buffer`, counting sources and then results; or of `number`."""

    buffer: int | None
    number: bytes
    geometry: tuple[DType, Shape, Strides, int]


@dataclass(frozen=True, slots=True)
class Recipe(Composite):
    """Ops from whole buffers to the last one's result. Equal recipes come from equal layers."""

    steps: tuple[tuple[Op, tuple[_Operand, ...]], ...]

    def expand(self, *sources: Value) -> Values:
        buffers = [x.buffer for x in sources]

        def view(x: _Operand) -> Value:
            number = np.frombuffer(x.number, x.geometry[0])
            return Value(Scalar(number[0]) if x.buffer is None else buffers[x.buffer], *x.geometry)

        for op, operands in self.steps:
            buffers.append(op(*map(view, operands)).buffer)
        return (flat(buffers[-1]),)


class Derivation(NamedTuple):
    """How to make `result` from `sources`, which are inputs of the graph."""

    recipe: Recipe
    sources: list[Buffer]
    result: Buffer


def split(nodes: list[Node]) -> tuple[list[Node], list[Derivation]]:
    """The nodes that have to run every time, and the steady buffers that they need."""
    made = {node.outputs[0].buffer: node for node in nodes if any(map(is_steady, node.outputs))}
    varying = [node for node in nodes if not any(map(is_steady, node.outputs))]
    read = (x.buffer for node in varying for x in node.inputs)
    needed = [buffer for buffer in dict.fromkeys(read) if buffer in made]
    return varying, [_derivation(made, buffer) for buffer in needed]


def _derivation(made: dict[Buffer, Node], result: Buffer) -> Derivation:
    ancestry, wanted = {result: made[result]}, [result]
    while wanted:
        parents = {
            x.buffer for x in made[wanted.pop()].inputs if x.buffer in made
        } - ancestry.keys()
        ancestry.update((buffer, made[buffer]) for buffer in parents)
        wanted += parents
    nodes = [node for buffer, node in made.items() if buffer in ancestry]
    read = dict.fromkeys(x.buffer for node in nodes for x in node.inputs)
    sources = [b for b in read if b not in ancestry and not isinstance(b, Scalar)]
    indices = {b: i for i, b in enumerate((*sources, *(n.outputs[0].buffer for n in nodes)))}

    def operand(x: Value) -> _Operand:
        number = x.buffer.number.tobytes() if isinstance(x.buffer, Scalar) else b""
        return _Operand(indices.get(x.buffer), number, x.geometry)

    steps = tuple((node.op, tuple(map(operand, node.inputs))) for node in nodes)
    return Derivation(Recipe(steps), sources, result)
