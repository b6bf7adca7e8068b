"""The primitives inside one public function, kept so that it can be differentiated."""

from collections.abc import Sequence
from typing import NamedTuple

from singa._core.dtypes import FLOATS
from singa._ops import Buffer, Call, Op, Value
from singa._ops.base import Gradients, Values
from singa._runtime.block import Block, Saved

_NOWHERE = Buffer(None, 0)


class _Kept(NamedTuple):
    """A value as forward saw it: its slot, its geometry and, if needed, its contents."""

    slot: int
    view: Value
    saved: Saved | None

    def restored(self) -> Value:
        return self.view.on(self.saved.block) if self.saved else self.view


class _Step(NamedTuple):
    op: Op
    inputs: tuple[_Kept, ...]
    outputs: tuple[_Kept, ...]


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
        self._steps.append(_Step(op, _keep(inputs, saves_inputs), _keep(outputs, saves_outputs)))
        return outputs

    def pull(self, dys: Gradients, wanted: Sequence[bool]) -> Gradients:
        """The gradients of the `wanted` inputs, from those of the outputs."""
        live = {slot for slot, needed in enumerate(wanted) if needed}
        for step in self._steps:
            if any(x.slot in live for x in step.inputs):
                live.update(y.slot for y in step.outputs if y.slot >= 0)
        totals: dict[int, Value] = {}

        def add(slots: Sequence[int], gradients: Gradients) -> None:
            for slot, gradient in zip(slots, gradients, strict=True):
                if gradient is not None and slot in live:
                    totals[slot] = totals[slot] + gradient if slot in totals else gradient

        add(self.outputs, dys)
        for op, inputs, outputs in reversed(self._steps):
            arriving = [totals.pop(y.slot, None) for y in outputs]
            if any(dy is not None for dy in arriving):
                call = Call(
                    tuple(x.restored() for x in inputs),
                    tuple(y.restored() for y in outputs),
                    tuple(x.slot in live for x in inputs),
                )
                add([x.slot for x in inputs], op.gradient(call, *arriving))
        return [totals.get(slot) for slot in range(len(wanted))]


def _keep(values: Values, contents: bool) -> tuple[_Kept, ...]:
    return tuple(
        _Kept(x.slot, x.on(_NOWHERE), x.buffer.saved() if contents else None)
        if isinstance(x.buffer, Block)
        else _Kept(x.slot, x, None)
        for x in values
    )
