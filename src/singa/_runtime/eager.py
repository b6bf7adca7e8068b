"""Running one op at a time, each through a small program that is compiled once per geometry."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

from singa._compiler.graph import Graph, Slot
from singa._compiler.plan import Plan
from singa._core import settings
from singa._ops import Buffer, Op, Scalar, Value
from singa._ops.base import Values
from singa._ops.convolution import Convolution
from singa._runtime.block import Block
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
        self._entries: dict[Hashable, _Entry] = {}
        self._keys: OrderedDict[Program, Hashable] = OrderedDict()  # the one used last is last
        self._table_bytes = 0

    def clear(self) -> None:
        self._entries.clear()
        self._keys.clear()
        self._table_bytes = 0

    def run(self, op: Op, inputs: Values, targets: Values = ()) -> Values:
        """Apply `op`. Its first outputs are written to `targets`, and the rest are returned."""
        blocks: dict[Any, int] = {}
        winograd = isinstance(op, Convolution) and settings.winograd()
        parts: list[Hashable] = [op, len(inputs), winograd, self._device.backend.switches]
        for x in inputs + targets:
            buffer = x.buffer
            if type(buffer) is Scalar:
                parts.append(x.key)
            else:
                position = blocks.setdefault(buffer, len(blocks))
                parts += position, buffer.nbytes, x.dtype, x.shape, x.strides, x.offset
        key = tuple(parts)
        with self._device.lock:
            if entry := self._entries.get(key):
                self._keys.move_to_end(entry.program)
            else:
                entry = self._compile(op, inputs, targets, list(blocks))
                self._keep(key, entry)
        results = entry.program.new_results()
        entry.program.run(list(blocks), results)
        return tuple(map(Value.on, entry.outputs, results))

    def _keep(self, key: Hashable, entry: _Entry) -> None:
        """Add a program, in place of those used longest ago if there is no room."""
        self._table_bytes += entry.program.table_bytes
        while self._keys and (
            len(self._keys) >= MOST_PROGRAMS or self._table_bytes > MOST_TABLE_BYTES
        ):
            program, its_key = next(iter(self._keys.items()))
            self._entries.pop(its_key, None)
            del self._keys[program]
            self._table_bytes -= program.table_bytes
        self._keys[entry.program] = key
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
