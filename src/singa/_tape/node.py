"""Variables, and the nodes that link each to those it was computed from.

Graph mode comes here at every call, so this keeps to plain loops and calls. A property, a
constructor or a `map` enters the interpreter anew, which takes several times as long.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple, Self, TypeVar
from weakref import ref

from singa._core.dtypes import FLOATS
from singa._ops import Executor, Spec, Value
from singa._ops.base import Gradients
from singa._ops.value import spec_of
from singa._tape import calls
from singa._tape.mode import mode
from singa._tape.segment import Function, Segment, listed

serials = count()


class Variable(calls.Described):
    """A value with a place on the tape: all that the layers below `Tensor` know of one."""

    _value: Value
    _output = 0  # which of its creator's outputs this is
    _untaped = False  # whether it was computed from others in a way that the tape did not see
    _watched = False  # whether it is taped as a parameter is, though it is none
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
        """Whether a gradient arriving here would reach a parameter, or a watched tensor."""
        return source_of(self).trains

    def _settings(self) -> Value:
        return self._value


V = TypeVar("V", bound=Variable)


class Source(NamedTuple):
    """One input of a node. Only leaves and parameters are held, so that the rest can be freed."""

    node: Node | None
    output: int
    variable: Variable | None
    spec: Spec
    trains: bool
    is_open: bool = False  # whether a gradient may pass
    rests: bool = False  # whether it is a parameter that a model in evaluation mode has read


def source_of(x: Variable) -> Source:
    node, value, held, rests = x.creator, x._value, None, False
    block: Any = value.buffer
    is_open = x.requires_grad and value.dtype in FLOATS
    if node is not None and node.trains and not (x.stores_grad and node.refusal):
        trains, is_stale = is_open, 0 <= node.serial < block.rewritten
    else:
        trains = is_open and (x.stores_grad or x._watched)
        is_stale = block.writer is not None and (writer := block.writer()) and writer.trains
        if node is None or node.refusal:
            node, held = None, x
    if is_stale and is_open and not x.stores_grad:
        raise RuntimeError(
            "This tensor was overwritten through another view of its memory, so its gradient "
            "would be wrong. Write `y = y + z` for `y += z`, or make the view after the write."
        )
    if x.stores_grad:
        arguments = mode.local.evaluating
        held, rests = x, arguments is not None and id(x) not in arguments
    spec = spec_of(value.dtype, value.shape, value.strides)
    return tuple.__new__(Source, (node, x._output, held, spec, trains, is_open, rests))


class Node(calls.Described):
    """One call of a public function: SINGA's view of a segment of the tape."""

    name = ""
    sources: Sequence[Source] = ()
    results: Sequence[Spec] = ()
    owner: Executor
    serial: float = -1  # rises with each call, so a node's is above all its sources'
    trains = False  # whether there is a parameter behind it
    differentiable = False  # whether training was on
    of_gradients = False  # whether there is a gradient behind it
    refusal = ""  # why no gradient can pass, if none can
    _segment: Segment | None = None

    def pull(self, dys: Mapping[int, Value], wanted: Sequence[bool]) -> Gradients:
        """As `Segment.pull`. A subclass with a gradient of its own overrides this."""
        return calls.pull(self.segment(), dys, wanted)

    def segment(self) -> Segment:
        if self._segment is None:
            raise RuntimeError(
                f"{self.name} kept nothing for a gradient, because it ran while "
                "`autograd.training` was off. Set it, or call `model.train()`, before forward."
            )
        return self._segment

    def unfold(self) -> Sequence[Source]:
        """Make `sources`, for a node that puts that off until a gradient goes through them."""
        return ()

    def release(self, refusal: str) -> None:
        """Leave the tape. From now on the results are plain data."""
        self.sources, self._segment, self.trains, self.refusal = (), None, False, refusal

    def _settings(self) -> Any:
        return vars(self)


def attach(y: Variable, node: Node | None, output: int = 0) -> None:
    """Make `node` the creator of `y`, until the end of the step."""
    y.creator, y._output = node, output
    if (taped := mode.local.taped) is not None:
        taped.append(ref(y))


def link(node: Node, inputs: Sequence[V], outputs: Sequence[Value]) -> list[V]:
    """Variables for `outputs`, which `node` has just computed from `inputs`."""
    local, first, results = mode.local, inputs[0], []
    if not local.taping:
        for value in outputs:
            results.append(y := first._wrap(value))
            y._untaped = True
        return results
    sources, trains, requires_grad = [], False, False
    specs: list[Spec] = []
    for x in inputs:
        sources.append(source := source_of(x))
        requires_grad = requires_grad or x.requires_grad
        if source[4]:
            trains = True
            if source[0] is not None and source[0].of_gradients:
                node.of_gradients = True
    node.owner, node.serial = first._value.buffer.owner, next(serials)  # type: ignore[assignment]
    node.differentiable = differentiable = node._segment is not None or mode.differentiating
    node.sources, node.results, node.trains = sources, specs, trains and differentiable
    for value in outputs:
        y = object.__new__(type(first))
        y._value, y.creator, y._output, y.requires_grad = value, node, len(results), requires_grad
        results.append(y)
        specs.append(spec_of(value.dtype, value.shape, value.strides))
        if local.taped is not None:
            local.taped.append(ref(y))
    return results


def record(node: Node, function: Function, *inputs: V) -> list[V]:
    """Call `function` on the values of `inputs`, as `node`. It may return one value or several."""
    values = []
    for x in inputs:
        values.append(x._value)
    outputs, node._segment = calls.run(function, values, mode.is_differentiating())
    return link(node, inputs, outputs)


def is_taped(inputs: Iterable[Variable]) -> bool:
    """Whether Python's operators and array functions are recorded: if a parameter can benefit.

    Not while `backward` hands out gradients, or a sum of them, or a hand-written optimizer's state,
    would drag the tape of every past step behind it.
    """
    taping = mode.differentiating and mode.local.between_gradients is None
    return (taping and any(x._trains for x in inputs)) or mode.local.exporting


def apply(name: str, function: Function, *inputs: V) -> list[V]:
    """`record`, if this `is_taped`."""
    if is_taped(inputs):
        node = Node()
        vars(node).update(name=name, compute=function)
        return record(node, function, *inputs)
    results = list(map(type(inputs[0])._wrap, listed(function(*(x._value for x in inputs)))))
    creator = untaped_creator(inputs)
    for y in results:
        y._untaped = True
        if creator is not None:
            attach(y, creator)
    return results


def barrier(reason: str) -> Node:
    """A creator that refuses a gradient, where letting none pass would be wrong."""
    node = Node()
    node.name, node.refusal, node.serial = "Gradient", reason, next(serials)
    node.trains = node.differentiable = node.of_gradients = True
    return node


def untaped_creator(inputs: Iterable[Variable]) -> Node | None:
    """For what is computed from `inputs` with no tape."""
    loop: Node | None = mode.local.between_gradients
    if loop is None or not mode.differentiating or not any(x._trains for x in inputs):
        return None
    if not any(x.creator and x.creator.of_gradients and x._trains for x in inputs):
        return loop
    return barrier(
        "This was computed from a gradient inside a loop over `backward`, where operators keep no "
        "tape. To differentiate it, use `autograd.gradients`; if it is a constant, its `clone()`."
    )


def spend(inputs: Iterable[Variable]) -> None:
    """Let go of the tape of the gradients behind `inputs`, which are going into an update."""
    nodes = [x.creator for x in inputs]
    while nodes:
        if (node := nodes.pop()) is not None and node.of_gradients and node.trains:
            nodes += [source.node for source in node.sources]
            mode.local.has_learnt = True
            node.release(
                "This depends on a gradient that has since gone into an update, which ends its "
                "tape. Differentiate it before the update."
            )
