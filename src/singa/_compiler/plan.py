"""The compiler's result: a list of steps, and where every buffer that they touch lies."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from singa._compiler import arena, epilogues, steady
from singa._compiler.fusion import fuse
from singa._compiler.graph import Graph, Node, Slot, prune
from singa._compiler.loop import copy_node
from singa._compiler.reuse import reuse
from singa._core.dtypes import UINT8, Array
from singa._core.layout import round_up
from singa._ops import Buffer, Op, Scalar, Spec, Value
from singa._ops.base import Effect, Values


class Step(Protocol):
    """One thing for a device to do: a kernel launch, a library call, or a `HostStep`."""

    @property
    def values(self) -> Iterable[Value]:
        """Everything that the step reads or writes."""


class HostStep(NamedTuple):
    """Perform an effect or run a NumPy reference, between two runs of native steps."""

    node: Node

    @property
    def values(self) -> Values:
        return self.node.inputs + self.node.outputs


class Backend(ABC):
    """What the compiler asks of a device."""

    has_epilogues = False  # whether `lower` takes a product `WithEpilogue`

    @property
    def switches(self) -> Hashable:
        """The user's settings that change what is compiled."""
        return None

    @property
    def gains_by_mixing(self) -> bool:
        """Whether products are faster in bfloat16, and so follow `settings.mixed`."""
        return False

    def decompose(self, op: Op, inputs: Values) -> Values | None:
        """The results of `op` made by other ops, or None to keep it for `lower`."""
        return None

    def fuses(self, node: Node) -> bool:
        """Whether this light op can be part of a `Loop`."""
        return True

    @abstractmethod
    def lower(self, plan: Plan, node: Node) -> None:
        """Add the steps that compute a node's outputs."""


class Place(NamedTuple):
    """A byte offset into one of a run's blocks: inputs, results, the constants, the arena."""

    block: int
    offset: int


class Plan:
    """Compile `graph` so that it gives `results` and overwrites each key of `writes`.

    What follows from steady inputs alone is left to the caller, as `derivations`: more inputs.
    """

    def __init__(
        self,
        graph: Graph,
        backend: Backend,
        inputs: Sequence[Buffer],
        results: Sequence[Buffer],
        writes: dict[Buffer, Buffer],
    ) -> None:
        self.steps: list[Step] = []
        self.served: list[Node] = []  # for each step, the node that it serves
        self._backend = backend
        self._constants = dict(graph.constants)
        self._tables: dict[Hashable, Value] = {}

        wanted = (*results, *writes.values())
        taken = {
            *inputs,
            *graph.constants,
            *(b for b in wanted if isinstance(b, Slot) and b.steady),
        }
        results = [_own(graph, buffer, taken) for buffer in results]
        writes = {
            old: _own(graph, new, taken)
            for old, new in writes.items()
            if new is not old and old.nbytes
        }
        kept = {*results, *writes.values()}
        nodes, self.derivations = steady.split(prune(graph.nodes, kept))
        inputs = [*inputs, *(derivation.result for derivation in self.derivations)]
        nodes = fuse(nodes, kept, backend.fuses)
        if backend.has_epilogues:
            nodes = epilogues.bring_together(nodes, writes)
        nodes = reuse(nodes, writes, {*results})
        for node in epilogues.attach(nodes) if backend.has_epilogues else nodes:
            self.lower(node)
            self.served += [node] * (len(self.steps) - len(self.served))

        self.result_sizes = [buffer.nbytes for buffer in results]
        self._places = {buffer: Place(i, 0) for i, buffer in enumerate((*inputs, *results))}
        self.results = range(len(inputs), len(inputs) + len(results))  # these count blocks
        self.written = {*self.results, *(self._places[old].block for old in writes)}
        self.constants, self.arena_size = self._place_the_rest(len(inputs) + len(results))
        del self._constants, self._tables

    def lower(self, node: Node) -> None:
        if isinstance(node.op, Effect):
            self.steps.append(HostStep(node))
        else:
            self._backend.lower(self, node)

    def copy(self, target: Value, source: Value) -> None:
        if target.size:
            self.lower(copy_node(target, source))

    def temporary(self, spec: Spec) -> Value:
        """Arena space, from the first step that uses it to the last."""
        return Slot.value(None, spec)

    def table(self, make: Callable[..., Array], *arguments: Hashable) -> Value:
        """The constant `make(*arguments)`, stored once however often it is asked for."""
        key = (make, *arguments)
        if key not in self._tables:
            array = make(*arguments)
            value = self._tables[key] = Slot.value(None, Spec(array.shape, array.dtype))
            self._constants[value.buffer] = np.ascontiguousarray(array).reshape(-1).view(UINT8)
        return self._tables[key]

    def place(self, value: Value) -> Place:
        """Where the first element of `value` lies."""
        block, offset = self._places[value.buffer]
        return Place(block, offset + value.offset * value.dtype.itemsize)

    def _place_the_rest(self, first: int) -> tuple[Array, int]:
        uses = [
            [x.buffer for x in step.values if not isinstance(x.buffer, Scalar)]
            for step in self.steps
        ]
        used = [b for b in dict.fromkeys(b for row in uses for b in row) if b in self._constants]
        starts = np.cumsum([0, *(round_up(buffer.nbytes, arena.ALIGNMENT) for buffer in used)])
        constants = np.zeros(starts[-1], UINT8)
        for buffer, start in zip(used, starts.tolist(), strict=False):
            constants[start : start + buffer.nbytes] = self._constants[buffer]
            self._places[buffer] = Place(first, start)
        offsets, size = arena.place([[b for b in row if b not in self._places] for row in uses])
        self._places.update((buffer, Place(first + 1, at)) for buffer, at in offsets.items())
        return constants, size


def _own(graph: Graph, buffer: Buffer, taken: set[Buffer]) -> Buffer:
    """`buffer`, or a copy if it already has a home."""
    if buffer in taken and buffer.nbytes:
        buffer = graph.duplicate(buffer)
    taken.add(buffer)
    return buffer


def label(op: Op, inputs: Values) -> str:
    """What a profile calls this use of `op`."""
    return " ".join([op.title, *dict.fromkeys(str(x.shape) for x in inputs)])
