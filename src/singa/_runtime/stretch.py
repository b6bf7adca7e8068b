"""A stretch of ops on numbered blocks, and the program that it compiles to.

Inputs count down from -1. From 0 up, each output gets a number, and so does what a write replaces.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from operator import is_
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from singa._compiler.graph import Graph, Slot
from singa._compiler.plan import Plan
from singa._core.dtypes import DType
from singa._core.layout import Shape, Strides
from singa._ops import Buffer, Copy, Op, Scalar, Spec, Value
from singa._ops.base import Values
from singa._ops.views import Paste
from singa._runtime.block import Block
from singa._runtime.derived import Derived
from singa._runtime.program import Program

if TYPE_CHECKING:
    from singa._runtime.engine import Engine


class Constant(NamedTuple):
    """In place of an op: data that is built into the program."""

    dtype: DType
    shape: Shape
    data: bytes


# A view of a block, by its number and length; or of a plain number, by its bytes.
Operand: TypeAlias = tuple[int | bytes, int, DType, Shape, Strides, int]
# An op, its inputs, and the targets of its outputs if it writes.
Entry: TypeAlias = tuple[Op | Constant, tuple[Operand, ...], tuple[Operand, ...]]


class Builder:
    """Turns entries into a pure graph, by mapping each number to its latest value."""

    def __init__(self, device: Engine, steady: Container[int] = ()) -> None:
        self.graph = Graph(device.backend.decompose)
        self.inputs: dict[int, Buffer] = {}
        self.latest: dict[int, Buffer] = {}
        self._steady, self._count = steady, 0

    def add(self, entry: Entry, kept: Container[int] = ()) -> Values:
        """The outputs of the entry's op. `kept` are the numbers that will be results."""
        op, inputs, targets = entry
        if isinstance(op, Constant):
            array = np.frombuffer(op.data, op.dtype).reshape(op.shape)
            outputs: Values = (self.graph.constant(array),)
        else:
            outputs = self.graph.apply(op, tuple(map(self._value, inputs)))
        for index, y in enumerate(outputs):
            buffer = y.buffer
            if targets:
                target = self._value(targets[index])
                is_kept = self._count in kept  # if so it is copied first, to be written in place
                buffer = self.graph.duplicate(target.buffer) if is_kept else target.buffer
                self.latest[int(targets[index][0])] = self._overwritten(target, y)
            self.latest[self._count] = buffer
            self._count += 1
        return outputs

    def _value(self, operand: Operand) -> Value:
        number, nbytes, dtype, shape, strides, offset = operand
        if isinstance(number, bytes):
            return Value(Scalar(np.frombuffer(number, dtype)[0]), dtype, shape, strides, offset)
        if number not in self.latest:
            slot = self.latest[number] = self.inputs[number] = Slot(self.graph, nbytes, dtype)
            slot.steady = number in self._steady
        return Value(self.latest[number], dtype, shape, strides, offset)

    def _overwritten(self, target: Value, source: Value) -> Buffer:
        """The buffer that `target` looks at, as it is once `source` has been written there."""
        fits = source.dtype == target.dtype and source.fills_buffer()
        if not (fits and source.lies_in(target.order) and target.fills_buffer()):
            (source,) = self.graph.apply(Copy(target.dtype, target.order), (source,))
        if target.fills_buffer():
            return source.buffer
        spec = Spec((target.buffer.nbytes // target.dtype.itemsize,), target.dtype)
        whole = Value.dense(target.buffer, spec)
        return Paste.of(spec, whole, target)(whole, source).buffer


class Stretch:
    """A program that gives the `results` of what `builder` holds, and writes its inputs.

    Those that are `spared` stay as they were.
    """

    def __init__(
        self, device: Engine, builder: Builder, results: Iterable[int], spared: Container[int] = ()
    ) -> None:
        slots, latest = builder.inputs, builder.latest
        written = [n for n, slot in slots.items() if latest[n] is not slot and n not in spared]
        writes = {slots[n]: latest[n] for n in written}
        wanted = [latest[n] for n in results]
        plan = Plan(builder.graph, device.backend, list(slots.values()), wanted, writes)
        self.program = Program(device, plan)
        self.written = [~n for n in written]  # these and the others are places among the inputs
        self._used = [~n for n in slots]
        places = dict(zip(slots.values(), self._used, strict=True))
        self._derivations = plan.derivations
        self._sources = [places[slot] for x in plan.derivations for slot in x.sources]
        self._source_blocks: list[Block] = []
        self._derived: list[Derived] = []

    def run(self, inputs: Sequence[Block], results: Sequence[Block]) -> None:
        with self.program.device.lock:  # so that no program meets new versions with old contents
            blocks = list(map(inputs.__getitem__, self._used))
            if self._derivations:
                blocks += self._refreshed([inputs[place] for place in self._sources])
            for block in map(inputs.__getitem__, self.written):
                block.version += 1
            self.program.run(blocks, results)

    def _refreshed(self, sources: list[Block]) -> list[Block]:
        if not (self._derived and all(map(is_, sources, self._source_blocks))):
            rest, device = iter(sources), self.program.device
            self._derived = [
                Derived.shared(device, x, [next(rest) for _ in x.sources])
                for x in self._derivations
            ]
            self._source_blocks = sources
        for derived in self._derived:
            derived.refresh()
        return [derived.block for derived in self._derived]
