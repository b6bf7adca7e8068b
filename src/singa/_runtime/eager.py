"""Running one op at a time, each through a small program that is compiled once per geometry."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

from singa._compiler.graph import Graph, Slot
from singa._compiler.plan import Plan
from singa._core import settings
from singa._ops import Buffer, Op, Scalar, Value
from singa._ops.base import Values
from singa._ops.convolution import Convolution
from singa._runtime.block import Block, block_of
from singa._runtime.program import Program
from singa._runtime.recording import overwritten

if TYPE_CHECKING:
    from singa._runtime.engine import Engine

MOST_PROGRAMS = 2048
MOST_TABLE_BYTES = 1 << 27  # in all the programs; offset tables grow with the operands


class _Entry(NamedTuple):
    program: Program
    outputs: Values


class EagerPrograms:
    def __init__(self, device: Engine) -> None:
        self._device = device
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._table_bytes = 0

    def clear(self) -> None:
        self._entries.clear()
        self._table_bytes = 0

    def run(self, op: Op, inputs: Values, targets: Values = ()) -> Values:
        """Apply `op`. Its first outputs are written to `targets`, and the rest are returned."""
        blocks: dict[Block, int] = {}
        key = (
            op,
            len(inputs),
            isinstance(op, Convolution) and settings.winograd(),
            self._device.backend.switches,
            *(_describe(x, blocks) for x in inputs + targets),
        )
        with self._device.lock:
            if entry := self._entries.pop(key, None):
                self._entries[key] = entry
            else:
                entry = self._compile(op, inputs, targets, list(blocks))
                self._keep(key, entry)
        results = entry.program.new_results()
        entry.program.run(list(blocks), results)
        return tuple(y.on(block) for y, block in zip(entry.outputs, results, strict=True))

    def _keep(self, key: Hashable, entry: _Entry) -> None:
        """Add a program, in place of those used longest ago if there is no room."""
        self._table_bytes += entry.program.table_bytes
        while self._entries and (
            len(self._entries) >= MOST_PROGRAMS or self._table_bytes > MOST_TABLE_BYTES
        ):
            self._table_bytes -= self._entries.popitem(last=False)[1].program.table_bytes
        self._entries[key] = entry

    def _compile(self, op: Op, inputs: Values, targets: Values, blocks: list[Block]) -> _Entry:
        graph = Graph(self._device.backend.decompose)
        dtypes = {x.buffer: x.dtype for x in inputs + targets}
        slots: dict[Buffer, Buffer] = {b: Slot(graph, b.nbytes, dtypes[b]) for b in blocks}
        outputs = graph.apply(op, tuple(x.on(slots.get(x.buffer, x.buffer)) for x in inputs))
        writes: dict[Buffer, Buffer] = {}
        for target, y in zip(targets, outputs, strict=False):
            slot = slots[target.buffer]
            writes[slot] = overwritten(graph, target.on(writes.get(slot, slot)), y)
        outputs = outputs[len(targets) :]
        results = [y.buffer for y in outputs]
        plan = Plan(graph, self._device.backend, list(slots.values()), results, writes)
        return _Entry(Program(self._device, plan), outputs)


def _describe(x: Value, blocks: dict[Block, int]) -> Hashable:
    if isinstance(x.buffer, Scalar):
        return x.key
    return blocks.setdefault(block_of(x), len(blocks)), x.buffer.nbytes, x.geometry
