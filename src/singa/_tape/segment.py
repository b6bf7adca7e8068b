"""The tape's primitives. Those of one public function are a segment, in slots of its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import compress, count
from typing import Any, NamedTuple, TypeAlias, cast

from singa._core.dtypes import FLOATS
from singa._ops import Buffer, Call, Op, Scalar, Value
from singa._ops.base import Gradients, Values
from singa._runtime.block import Saved

Function: TypeAlias = Callable[..., Value | Sequence[Value]]

_NOWHERE = Buffer(None, 0)


# A value as forward saw it: its slot, or -1 for a constant; its place among those saved, or -1; and
# its geometry.
_Use: TypeAlias = tuple[int, int, Any]
_Primitive: TypeAlias = tuple[Op, tuple[_Use, ...], tuple[_Use, ...]]


class Form:
    """A segment apart from its contents. Slots number the values that depend on an input."""

    __slots__ = ("_hash", "outputs", "primitives")

    def __init__(self, primitives: tuple[_Primitive, ...], outputs: tuple[int, ...]) -> None:
        self.primitives, self.outputs, self._hash = primitives, outputs, 0

    def __hash__(self) -> int:
        self._hash = self._hash or hash((self.primitives, self.outputs))
        return self._hash

    def __eq__(self, other: Any) -> Any:
        return (self.primitives, self.outputs) == (other.primitives, other.outputs)


class _Tracer:
    def __init__(self) -> None:
        self.count, self.primitives, self.saved = 0, list[_Primitive](), list[Saved | Scalar]()

    def watch(self, x: Value) -> Value:
        """`x` in the next slot. Only floats carry gradients."""
        watched = x.detached()
        if x.dtype in FLOATS:
            watched.tracer, watched.slot = self, self.count
        self.count += 1
        return watched

    def record(self, op: Op, inputs: Values, outputs: Values) -> Values:
        outputs = tuple(map(self.watch, outputs))
        reads_inputs, reads_outputs = op.saves
        uses = self._uses(inputs, reads_inputs), self._uses(outputs, reads_outputs)
        self.primitives.append((op, *uses))
        return outputs

    def _uses(self, values: Values, are_read: bool) -> tuple[_Use, ...]:
        uses = []
        for x in values:
            uses.append((x.slot, len(self.saved) if are_read else -1, x.geometry))
            if are_read:
                self.saved.append(cast(Any, x.buffer).saved())
        return tuple(uses)


class Segment(NamedTuple):
    form: Form
    saved: list[Any]  # `Saved` contents, and plain numbers

    @staticmethod
    def of(function: Function, inputs: Sequence[Value]) -> tuple[list[Value], Segment]:
        """The outputs of `function`, and how it made them. The inputs take the first slots."""
        tracer = _Tracer()
        outputs = listed(function(*map(tracer.watch, inputs)))
        form = Form(tuple(tracer.primitives), tuple([y.slot for y in outputs]))
        return [y.detached() for y in outputs], Segment(form, tracer.saved)

    def buffers(self) -> list[Any]:
        """Where the saved contents are now."""
        return [x.block for x in self.saved]

    def residuals(self) -> dict[int, Value]:
        """The values that gradients read and that depend on an input, by slot."""
        buffers = self.buffers()
        uses = (use for _, inputs, outputs in self.form.primitives for use in inputs + outputs)
        return {slot: Value(buffers[at], *view) for slot, at, view in uses if min(slot, at) >= 0}

    def pull(
        self,
        dys: Mapping[int, Value],
        wanted: Sequence[bool],
        residuals: Mapping[int, Value] = {},
    ) -> Gradients:
        """The gradients of the `wanted` inputs. `dys` are by output, or by `~slot`.

        `residuals` are used in place of those saved, so that another segment can follow them.
        """
        live, buffers = set(compress(count(), wanted)), self.buffers()
        for _, inputs, outputs in self.form.primitives:
            if any(slot in live for slot, _, _ in inputs):
                live.update([slot for slot, _, _ in outputs if slot >= 0])
        totals: dict[int, Value] = {}

        def add(slot: int, gradient: Value | None) -> None:
            if gradient is not None and slot in live:
                totals[slot] = totals[slot] + gradient if slot in totals else gradient

        def restored(use: _Use) -> Value:
            slot, at, view = use
            return (
                Value(_NOWHERE, *view)
                if at < 0
                else residuals.get(slot) or Value(buffers[at], *view)
            )

        for index, dy in dys.items():
            add(self.form.outputs[index] if index >= 0 else ~index, dy)
        for op, inputs, outputs in reversed(self.form.primitives):
            arriving = [totals.pop(slot, None) for slot, _, _ in outputs]
            if any(arriving):
                needed = tuple([slot in live for slot, _, _ in inputs])
                call = Call(tuple(map(restored, inputs)), tuple(map(restored, outputs)), needed)
                for use, gradient in zip(inputs, op.gradient(call, *arriving), strict=True):
                    add(use[0], gradient)
        return list(map(totals.get, range(len(wanted))))


def listed(returned: Value | Sequence[Value]) -> Sequence[Value]:
    return [returned] if isinstance(returned, Value) else returned
