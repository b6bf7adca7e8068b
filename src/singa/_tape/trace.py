"""The primitives inside one public function, kept so that it can be differentiated."""

from collections.abc import Sequence
from itertools import compress, count
from operator import attrgetter
from typing import NamedTuple, TypeAlias

from singa._core.dtypes import FLOATS
from singa._ops import Buffer, Call, Op, Value
from singa._ops.base import Gradients, Values
from singa._runtime.block import Block, Saved

_NOWHERE = Buffer(None, 0)
_slot = attrgetter("slot")


# A value as forward saw it: its geometry and, if they are needed, its contents.
_Kept: TypeAlias = tuple[Value, Saved | None]


class _Step(NamedTuple):
    op: Op
    input_slots: list[int]
    output_slots: list[int]
    inputs: list[_Kept]
    outputs: list[_Kept]


class Trace:
    """A `Tracer`. Slots number the values that depend on an input; the inputs come first."""

    __slots__ = ("_count", "_steps", "outputs")

    def __init__(self) -> None:
        self._count = 0
        self._steps: list[_Step] = []
        self.outputs: list[int] = []

    def watch(self, x: Value) -> Value:
        """`x` in the next slot. Only floats carry gradients."""
        watched = x.detached()
        if x.dtype in FLOATS:
            watched.tracer, watched.slot = self, self._count
        self._count += 1
        return watched

    def record(self, op: Op, inputs: Values, outputs: Values) -> Values:
        outputs = tuple(map(self.watch, outputs))
        saves_inputs, saves_outputs = op.saves
        slots = list(map(_slot, inputs)), list(map(_slot, outputs))
        kept = _keep(inputs, saves_inputs), _keep(outputs, saves_outputs)
        self._steps.append(_Step(op, *slots, *kept))
        return outputs

    def pull(self, dys: Gradients, wanted: Sequence[bool]) -> Gradients:
        """The gradients of the `wanted` inputs, from those of the outputs."""
        live = set(compress(count(), wanted))
        for step in self._steps:
            if not live.isdisjoint(step.input_slots):
                live.update(step.output_slots)
                live.discard(-1)
        totals: dict[int, Value] = {}

        def add(slots: Sequence[int], gradients: Gradients) -> None:
            for slot, gradient in zip(slots, gradients, strict=True):
                if gradient is not None and slot in live:
                    totals[slot] = totals[slot] + gradient if slot in totals else gradient

        add(self.outputs, dys)
        for op, input_slots, output_slots, inputs, outputs in reversed(self._steps):
            arriving = [totals.pop(slot, None) for slot in output_slots]
            if any(arriving):
                needed = tuple(map(live.__contains__, input_slots))
                call = Call(_restored(inputs), _restored(outputs), needed)
                add(input_slots, op.gradient(call, *arriving))
        return list(map(totals.get, range(len(wanted))))


def _keep(values: Values, contents: bool) -> list[_Kept]:
    return [
        (x.on(_NOWHERE), x.buffer.saved() if contents else None)
        if isinstance(x.buffer, Block)
        else (x, None)
        for x in values
    ]


def _restored(kept: list[_Kept]) -> Values:
    return tuple([view.on(saved.block) if saved else view for view, saved in kept])
