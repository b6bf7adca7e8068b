"""Variables, and the nodes that link each to those it was computed from."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple, Self, TypeVar
from weakref import ref

from singa._core.dtypes import FLOATS
from singa._ops import Executor, Spec, Value
from singa._ops.base import Gradients
from singa._tape import calls
from singa._tape.mode import mode
from singa._tape.segment import Function, Segment, listed

serials = count()
_new = tuple.__new__  # a named tuple's own constructor is Python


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
        if not self.requires_grad or self._value.dtype not in FLOATS:
            return False
        node = self.creator
        if node is None or not node.trains:
            return self.stores_grad or self._watched
        if 0 <= node.serial < self._value.buffer.rewritten:  # type: ignore[attr-defined]
            raise RuntimeError(
                f"This result of {node.name} was overwritten through another view of its memory, "
                "so its gradient would be wrong. Write `y = y + z` for `y += z`, or make the view "
                "after the write."
            )
        return True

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

    @staticmethod
    def of(x: Variable) -> Source:
        node, trains, value, held, rests = x.creator, x._trains, x._value, None, False
        if node is not None and node.refusal and not node.trains:
            node = None
        if x.stores_grad:
            arguments = mode.local.evaluating
            held, rests = x, arguments is not None and id(x) not in arguments
        elif node is None:
            held = x
        is_open = trains or (x.requires_grad and value.dtype in FLOATS)
        return _new(Source, (node, x._output, held, value.spec, trains, is_open, rests))


class Node(calls.Described):
    """One call of a public function: SINGA's view of a segment of the tape."""

    name = ""
    sources: tuple[Source, ...] = ()
    results: tuple[Spec, ...] = ()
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
    local, first = mode.local, inputs[0]
    results = list(map(first._wrap, outputs))
    if not local.taping:
        for y in results:
            y._untaped = True
        return results
    node.sources = sources = tuple(map(Source.of, inputs))
    node.owner, node.serial = first._value.buffer.owner, next(serials)  # type: ignore[assignment]
    node.results = tuple([y.spec for y in outputs])
    node.differentiable = differentiable = node._segment is not None or mode.differentiating
    node.trains = False
    for source in sources:
        if source.trains and differentiable:
            node.trains = True
            if source.node is not None and source.node.of_gradients:
                node.of_gradients = True
    requires_grad = node.trains or any(x.requires_grad for x in inputs)
    for index, y in enumerate(results):
        y.creator, y._output, y.requires_grad = node, index, requires_grad
    if local.taped is not None:
        local.taped += map(ref, results)
    return results


def record(node: Node, function: Function, *inputs: V) -> list[V]:
    """Call `function` on the values of `inputs`, as `node`. It may return one value or several."""
    outputs, node._segment = calls.run(function, [x._value for x in inputs], mode.differentiating)
    return link(node, inputs, outputs)


def is_taped(inputs: Iterable[Variable]) -> bool:
    """Whether Python's operators and array functions are recorded: if a parameter can benefit.

    Not while `backward` hands out gradients, or a sum of them, or a hand-written optimizer's state,
    would drag the tape of every past step behind it.
    """
    taping = mode.differentiating and not mode.local.between_gradients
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
    is_lost = mode.local.between_gradients and mode.differentiating
    if is_lost and any(x.creator and x.creator.of_gradients and x._trains for x in inputs):
        return barrier(
            "This was computed from a gradient inside a loop over `backward`, where operators "
            "keep no tape. To differentiate it, use `autograd.gradients`; if it is a constant, "
            "use its `clone()`."
        )
    return None


def spend(inputs: Iterable[Variable]) -> None:
    """Let go of the tape of the gradients behind `inputs`, which are going into an update."""
    nodes = [x.creator for x in inputs]
    while nodes:
        if (node := nodes.pop()) is not None and node.of_gradients and node.trains:
            nodes += [source.node for source in node.sources]
            node.release(
                "This depends on a gradient that has since gone into an update, which ends its "
                "tape. Differentiate it before the update."
            )
