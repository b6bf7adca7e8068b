"""Variables, and the nodes that link each to those it was computed from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple, Self, TypeAlias, TypeVar

from singa._core.dtypes import FLOATS
from singa._ops import Executor, Spec, Value
from singa._ops.base import Gradients
from singa._tape.mode import mode
from singa._tape.trace import Trace

Function: TypeAlias = Callable[..., Value | Sequence[Value]]

serials = count()


class Variable:
    """A value with a place on the tape: all that the layers below `Tensor` know of one."""

    _value: Value
    _output = 0  # which of its creator's outputs this is
    _untaped = False  # whether it was computed from others in a way that the tape did not see
    creator: Node | None = None
    requires_grad = True
    stores_grad = False

    @classmethod
    def _wrap(cls, value: Value) -> Self:
        """A leaf on the same memory as `value`."""
        variable = cls.__new__(cls)
        variable._value = value
        return variable

    @property
    def _trains(self) -> bool:
        """Whether a gradient arriving here would reach a parameter."""
        if not self.requires_grad or self._value.dtype not in FLOATS:
            return False
        return self.stores_grad or (self.creator is not None and self.creator.trains)


V = TypeVar("V", bound=Variable)


class Source(NamedTuple):
    """One input of a node. Only leaves and parameters are held, so that the rest can be freed."""

    node: Node | None
    output: int
    variable: Variable | None
    spec: Spec
    trains: bool


class Node:
    """One call of a public function. A subclass with a gradient of its own overrides `pull`."""

    name = ""
    sources: tuple[Source, ...] = ()
    results: tuple[Spec, ...] = ()
    owner: Executor
    serial = -1  # rises with each call, so a node's is above all its sources'
    trains = False  # whether there is a parameter behind it
    differentiable = False  # whether training was on
    _trace: Trace | None = None

    def pull(self, dys: Gradients, wanted: Sequence[bool]) -> Gradients:
        """The gradients of the `wanted` inputs, from the outputs'. None stands for zeros."""
        if self._trace is None:
            raise RuntimeError(
                f"{self.name} kept nothing for a gradient, because it ran while "
                "`autograd.training` was off. Set it, or call `model.train()`, before forward."
            )
        return self._trace.pull(dys, wanted)


def link(node: Node, inputs: Sequence[V], outputs: Sequence[Value]) -> list[V]:
    """Variables for `outputs`, which `node` has just computed from `inputs`."""
    results = list(map(type(inputs[0])._wrap, outputs))
    if not mode.local.taping:
        for y in results:
            y._untaped = True
        return results
    sources, trains, requires_grad = [], False, False
    for x in inputs:
        held = x if x.creator is None or x.stores_grad else None
        sources.append(source := Source(x.creator, x._output, held, x._value.spec, x._trains))
        trains, requires_grad = trains or source.trains, requires_grad or bool(x.requires_grad)
    node.sources, node.results = tuple(sources), tuple([y.spec for y in outputs])
    node.owner, node.serial = inputs[0]._value.owner, next(serials)
    node.differentiable = mode.training
    node.trains = node.differentiable and trains
    for index, y in enumerate(results):
        y.creator, y._output, y.requires_grad = node, index, requires_grad
    return results


def record(node: Node, function: Function, *inputs: V) -> list[V]:
    """Call `function` on the values of `inputs`, as `node`. It may return one value or several."""
    values = [x._value for x in inputs]
    trace = node._trace = Trace() if mode.differentiating else None
    returned = function(*(map(trace.watch, values) if trace else values))
    outputs = [returned] if isinstance(returned, Value) else returned
    if trace:
        trace.outputs = [y.slot for y in outputs]
    return link(node, inputs, [y.detached() for y in outputs])


def apply(name: str, function: Function, *inputs: V) -> list[V]:
    """`record`, for Python's operators and array functions: only where a parameter can benefit.

    Not while `backward` hands out gradients, or a hand-written optimizer's state would drag the
    tape of every past step behind it.
    """
    taping = mode.differentiating and not mode.local.between_gradients
    if (taping and any(x._trains for x in inputs)) or mode.local.exporting:
        node = Node()
        vars(node).update(name=name, compute=function)
        return record(node, function, *inputs)
    returned = function(*(x._value for x in inputs))
    wrap = type(inputs[0])._wrap
    results = [wrap(y) for y in ([returned] if isinstance(returned, Value) else returned)]
    for y in results:
        y._untaped = True
    return results
