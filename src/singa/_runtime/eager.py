"""Running one op at a time, each as a stretch of its own that is compiled once per geometry."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

from singa._core import settings
from singa._ops import Op, Scalar, Value
from singa._ops.base import Values
from singa._ops.convolution import Convolution
from singa._runtime.program import Program
from singa._runtime.stretch import Builder, Operand, Stretch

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
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()  # the one used last is last
        self._table_bytes = 0

    def clear(self) -> None:
        self._entries.clear()
        self._table_bytes = 0

    def run(self, op: Op, inputs: Values, targets: Values = ()) -> Values:
        """Apply `op`. Its outputs are written to `targets`, if there are any, or else returned."""
        numbers: dict[Any, int] = {}

        def describe(x: Value) -> Operand:
            buffer = x.buffer
            if type(buffer) is Scalar:
                return buffer.number.tobytes(), buffer.nbytes, x.dtype, x.shape, x.strides, x.offset
            number = numbers.setdefault(buffer, ~len(numbers))
            return number, buffer.nbytes, x.dtype, x.shape, x.strides, x.offset

        noted = op, tuple(map(describe, inputs)), tuple(map(describe, targets))
        winograd = isinstance(op, Convolution) and settings.winograd()
        key = noted, winograd, self._device.backend.switches
        with self._device.lock:
            if entry := self._entries.get(key):
                self._entries.move_to_end(key)
            else:
                builder = Builder(self._device)
                outputs = builder.add(noted)[len(targets) :]
                program = Stretch(self._device, builder, range(len(outputs))).program
                self._keep(key, entry := _Entry(program, outputs))
        results = entry.program.new_results()
        entry.program.run(list(numbers), results)
        return tuple(map(Value.on, entry.outputs, results))

    def _keep(self, key: Hashable, entry: _Entry) -> None:
        """Add a program, in place of those used longest ago if there is no room."""
        self._table_bytes += entry.program.table_bytes
        entries = self._entries
        while entries and (len(entries) >= MOST_PROGRAMS or self._table_bytes > MOST_TABLE_BYTES):
            self._table_bytes -= entries.popitem(last=False)[1].program.table_bytes
        entries[key] = entry
