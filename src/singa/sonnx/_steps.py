"""What a file is read into: steps, some of which hold more steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from singa._core.dtypes import Array, DType
from singa.sonnx._operators import Entry

MEASURES = "Shape", "Size", "SequenceLength", "OptionalHasElement"  # they read no elements


class Node(NamedTuple):
    """A node of the file. Its `name` is unique, and has no dots.

    The last `captured` of its `inputs` are the outer values that its subgraphs read.
    """

    name: str
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: dict[str, Any]
    captured: int = 0

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.inputs[: len(self.inputs) - self.captured]


class Step(NamedTuple):
    """A node, its operator, and the keywords for that which are known before it runs."""

    node: Node
    entry: Entry
    keywords: dict[str, Any]

    @property
    def subgraphs(self) -> dict[str, Subgraph]:
        return {key: item for key, item in self.keywords.items() if isinstance(item, Subgraph)}

    def holding(self, subgraphs: dict[str, Subgraph]) -> Step:
        """The same with these subgraphs, and with all that they read among its inputs."""
        captured = dict.fromkeys(name for inner in subgraphs.values() for name in inner.outer())
        node = self.node._replace(inputs=(*self.node.arguments, *captured), captured=len(captured))
        return Step(node, self.entry, self.keywords | subgraphs)


class Input(NamedTuple):
    """`shape` has None for a free length, and is None if the rank is free."""

    name: str
    dtype: DType
    shape: tuple[int | None, ...] | None


class Subgraph(NamedTuple):
    """A branch, or the body of a loop. `declared` has those of its outputs that are tensors."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    steps: list[Step]
    declared: dict[str, Input]

    def outer(self) -> list[str]:
        """The names that it reads but does not define."""
        own = {"", *self.inputs, *(name for step in self.steps for name in step.node.outputs)}
        read = *(name for step in self.steps for name in step.node.inputs), *self.outputs
        return [name for name in read if name not in own]

    def can_stop(self) -> bool:
        """Whether the body of a loop computes its condition, and does not just hand one on."""
        name = self.outputs[0]
        for node, *_ in reversed(self.steps):
            if name in node.outputs:
                if node.op_type != "Identity":
                    return True
                name = node.inputs[0]
        return name in self.inputs[2:]


@dataclass
class Contents:
    """No two values have one name, and the constants of subgraphs are in the outermost."""

    inputs: list[Input]
    outputs: list[str]
    steps: list[Step]
    initializers: dict[str, Array]
    dtypes: dict[str, DType]
    labels: dict[str, bool]  # whether an initializer trains, where the file says


def every_step(steps: Iterable[Step]) -> Iterator[Step]:
    """At any depth, each after those that it holds."""
    for step in steps:
        for inner in step.subgraphs.values():
            yield from every_step(inner.steps)
        yield step


def rewritten(steps: Iterable[Step], change: Callable[[Step], Step | None]) -> list[Step]:
    """`steps`, with each at any depth replaced by its `change`, or left out if that is None."""

    def within(step: Step) -> Step:
        held = step.subgraphs.items()
        return step.holding({key: x._replace(steps=rewritten(x.steps, change)) for key, x in held})

    return list(filter(None, (change(within(step) if step.subgraphs else step) for step in steps)))


def data_flow(steps: Iterable[Step]) -> Iterator[Node]:
    """One flat list of nodes that shows what each value may depend on.

    A node comes before its subgraphs, to make their inputs, and again after, to read their outputs.
    """
    for step in steps:
        node, results = step.node, list[str]()
        for inner in step.subgraphs.values():
            counters = 2 if node.op_type == "Loop" else 0  # Python has the trip and the condition
            yield Node(node.name, node.op_type, (), inner.inputs[:counters], {})
            yield Node(node.name, node.op_type, node.inputs, inner.inputs[counters:], {})
            yield from data_flow(inner.steps)
            results += inner.outputs
        yield node._replace(inputs=(*node.arguments, *results), captured=0) if results else node
