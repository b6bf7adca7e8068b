"""Computing a block again in backward, in place of keeping what its gradients read.

The block's Python runs once. Its ops are logged, and it is the log that runs again, on the values
that forward saw. So random numbers are the same, and running statistics move once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar
from weakref import WeakSet, ref

from singa._compiler.graph import Forget
from singa._ops import Buffer, Op, Value
from singa._ops.base import Effect, Values
from singa._runtime.block import Saved
from singa._runtime.engine import Engine
from singa._runtime.transaction import current
from singa._tape import mode
from singa._tape.segment import Segment

P = ParamSpec("P")
T = TypeVar("T")


def recompute(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """`function(*args, **kwargs)`, keeping only its inputs for backward, which computes the rest.

    The gradients are the same. It costs one more forward pass of the block.
    """
    if current.log is not None or not mode.differentiating:
        return function(*args, **kwargs)
    current.log = log = _Log()
    try:
        result = function(*args, **kwargs)
    finally:
        current.log = None
    log.close()
    return result


class _Step(NamedTuple):
    """Each operand is a view of an earlier result, by its number, or of saved contents."""

    device: Engine
    op: Op
    operands: list[tuple[Any, Any]]
    first: int  # the number of its first output


class _Log:
    _latest: ref[_Log] | None = None  # only this one holds its results

    def __init__(self) -> None:
        self.segments: list[Segment] = []
        self._steps: list[_Step] = []
        self._made: dict[Saved, int] = {}  # a handle outlives no write, so it names the contents
        self._later: WeakSet[_Later] = WeakSet()
        self._results: dict[int, Saved] = {}

    def apply(self, device: Engine, op: Op, inputs: Values) -> Values:
        current.log = None
        try:
            outputs = device.apply(op, inputs)
            if outputs and not isinstance(op, Effect) and not current.paused:
                handles = zip(map(_saved, inputs), inputs, strict=True)
                operands = [(self._made.get(x, x), view.geometry) for x, view in handles]
                self._steps.append(_Step(device, op, operands, first := len(self._made)))
                self._made.update((_saved(y), n) for n, y in enumerate(outputs, first))
        finally:
            current.log = self
        return outputs

    def close(self) -> None:
        """Let go of all that was made here."""
        for segment in self.segments:
            for place, handle in enumerate(segment.saved):
                if handle in self._made:
                    segment.saved[place] = later = _Later(self, self._made[handle])
                    self._later.add(later)
        self.segments, self._made = [], {}

    def result(self, number: int) -> Buffer:
        results = self._results
        if number not in results:
            if previous := _Log._latest and _Log._latest():
                previous._results = {}
            _Log._latest = ref(self)
            results = self._results = self._replay({later.number for later in self._later})
        return results[number].block

    def _replay(self, wanted: set[int]) -> dict[int, Saved]:
        needed, steps, stop = set(wanted), list[_Step](), float("inf")
        for step in reversed(self._steps):
            if any(step.first <= number < stop for number in needed):
                needed.update(x for x, _ in step.operands if type(x) is int)
                steps.insert(0, step)
            stop = step.first
        if current.trace is not None:
            current.trace.device.apply(Forget(), ())
        made: dict[int, Value] = {}
        for device, op, operands, first in steps:
            buffers = ((made[x].buffer if type(x) is int else x.block, at) for x, at in operands)
            made.update(
                enumerate(device.apply(op, tuple(Value(b, *at) for b, at in buffers)), first)
            )
        return {number: _saved(made[number]) for number in wanted}


class _Later:
    """Takes the place of a `Saved`."""

    def __init__(self, log: _Log, number: int) -> None:
        self._log, self.number = log, number

    @property
    def block(self) -> Buffer:
        return self._log.result(self.number)


def _saved(x: Value) -> Any:
    buffer: Any = x.buffer
    return buffer.saved()
