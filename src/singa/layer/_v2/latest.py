"""A layer's own tape, which holds one call and owes nothing to `autograd.training`."""

from collections.abc import Sequence
from typing import Any

from singa._ops import Spec, Value, full
from singa._tape import calls
from singa._tape.segment import Function, Segment
from singa.autograd._operator import seed
from singa.tensor import Tensor


class Latest:
    """The latest training call of a function of values. A copy of it is blank."""

    _segment: Segment | None = None
    _inputs: list[Spec]
    _outputs: list[Spec]

    def __reduce__(self) -> tuple[Any, ...]:
        return Latest, ()

    def call(self, function: Function, inputs: Sequence[Value], training: bool) -> list[Value]:
        outputs, segment = calls.run(function, inputs, training)
        if training:
            self._segment, self._owner = segment, inputs[0].owner
            self._inputs, self._outputs = [x.spec for x in inputs], [y.spec for y in outputs]
        return list(outputs)

    def pull(self, who: str, dys: Sequence[Tensor]) -> list[Value]:
        """Each input's gradient, in memory of its own. An empty tensor stands for zeros."""
        if self._segment is None:
            raise RuntimeError(
                f"{who} has no training forward to differentiate. Call `forward(True, x)` first."
            )
        if len(dys) != len(self._outputs):
            raise ValueError(
                f"{who} needs a gradient for each of its {len(self._outputs)} outputs, but got "
                f"{len(dys)}."
            )
        pairs = zip(dys, self._outputs, strict=True)
        arriving = [None if dy.is_empty() else seed(who, dy, self._owner, y) for dy, y in pairs]
        dxs = self._segment.pull(
            {i: dy for i, dy in enumerate(arriving) if dy}, [True] * len(self._inputs)
        )
        taken, gradients = {dy.buffer for dy in arriving if dy}, []
        for dx, spec in zip(dxs, self._inputs, strict=True):
            dx = dx or full(self._owner, spec, 0)
            gradients.append(dx if dx.fills_buffer() and dx.buffer not in taken else dx.copy())
            taken.add(dx.buffer)
        return gradients
