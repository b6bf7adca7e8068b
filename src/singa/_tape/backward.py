"""Walking the tape from a result back to the tensors behind it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from operator import add, attrgetter
from typing import Any, TypeAlias, cast

from singa._ops import Value
from singa._tape.mode import mode
from singa._tape.node import Node, Source, V, Variable, attach, barrier, record, serials, source_of

Address: TypeAlias = tuple[int, int]  # of an output, by its node's id; or of a tensor, by its own
Choice: TypeAlias = Callable[[Collection[Any]], list[Any]]
_UNFINISHED = (
    "This was computed while a loop over `backward` was unfinished, and operators keep no tape "
    "then. Take all its gradients first, as `list(autograd.backward(loss))` does."
)


class Walk:
    """The nodes between `y` and the tensors `xs`, latest first.

    By default `xs` are its parameters, or those of them that `choose` returns.
    """

    def __init__(
        self, y: Variable, xs: Collection[Variable] | None = None, choose: Choice = list
    ) -> None:
        if y.creator is not None and not y.creator.differentiable:
            raise RuntimeError(
                "backward needs a result that was computed while `autograd.training` was on. "
                "Set it, or call `model.train()`, before forward."
            )
        self.root, self._kind = source_of(y), type(y)
        self.nodes = _nodes_behind(self.root, everything=xs is not None)
        self.sources = [self.root]
        for node in self.nodes:
            self.sources += node.sources
        self.parameters = self._learning(choose) if xs is None else []
        self._xs = self.parameters if xs is None else xs

    def _learning(self, choose: Choice) -> list[Any]:
        """Those that only an evaluating model has read are left out, unless there are no others."""
        learning: dict[int, Any] = {}
        resting: dict[int, Any] = {}
        for _, _, x, _, trains, _, rests in self.sources:
            if x is not None and trains and x.stores_grad:
                found = resting if rests else learning
                found[id(x)] = found.pop(id(x), x)  # in the order of their last readers
        return choose(learning.values()) or choose(resting.values())

    def gradients(
        self,
        dy: Any,
        pull: Callable[[Node, Any, list[bool]], Sequence[Any]],
        plus: Callable[[Any, Any], Any],
    ) -> Iterator[tuple[Source, Any, Iterator[Any]]]:
        """Each goal once all its readers have run, its gradient, and those still under way."""
        goals = {address(source_of(x)) for x in self._xs}
        waiting: dict[int, dict[int, Any]] = {}  # only for the nodes that lead to a goal

        def is_goal(source: Source) -> bool:
            return source.is_open and address(source) in goals

        def is_wanted(source: Source) -> bool:
            return source.is_open and (id(source.node) in waiting or address(source) in goals)

        for node in reversed(self.nodes):
            if any(map(is_wanted, node.sources)):
                waiting[id(node)] = {}
        nodes = [node for node in self.nodes if id(node) in waiting]
        readers = Counter(map(address, filter(is_goal, self.sources)))
        totals: dict[Address, Any] = {}

        def give(to: dict[Any, Any], key: Hashable, gradient: Any) -> None:
            if gradient is not None:
                to[key] = plus(to[key], gradient) if key in to else gradient

        def others() -> Iterator[Any]:
            yield from (dy, *totals.values())
            for dys in filter(None, waiting.values()):
                yield from dys.values()

        def deliver(sources: Sequence[Source], gradients: Sequence[Any]) -> list[Source]:
            ready = []
            for source, gradient in zip(sources, gradients, strict=True):
                if is_goal(source):
                    give(totals, key := address(source), gradient)
                    readers[key] -= 1
                    ready += [] if readers[key] else [source]
                if source.is_open and id(source.node) in waiting:
                    give(waiting[id(source.node)], source.output, gradient)
            return ready

        for goal in deliver([self.root], [dy]):
            yield goal, totals.pop(address(goal), None), others()
        for node in nodes:
            dys = waiting.pop(id(node))
            wanted = list(map(is_wanted, node.sources))
            ready = deliver(node.sources, pull(node, dys, wanted) if dys else [None] * len(wanted))
            del dys
            for goal in ready:
                yield goal, totals.pop(address(goal), None), others()

    def to_parameters(self, dy: Value) -> Iterator[tuple[Any, Any]]:
        """(parameter, gradient), last layer first. Each gradient is a leaf in memory of its own."""
        mode.local.has_learnt = True
        loop = barrier(_UNFINISHED)  # what operators make of parameters is data once the loop ends
        loop.serial, loop.of_gradients = -1, False
        for goal, gradient, others in self.gradients(dy, lambda node, *x: node.pull(*x), add):
            parameter = cast("Variable", goal.variable)
            gradient = gradient or parameter._value.filled(0)
            if not gradient.fills_buffer() or any(x.buffer is gradient.buffer for x in others):
                gradient = gradient.copy()
            before, mode.local.between_gradients = mode.local.between_gradients, loop
            try:
                yield parameter, self._kind._wrap(gradient)
            finally:
                mode.local.between_gradients = before
        loop.release(_UNFINISHED)

    def on_tape(self, dy: V) -> dict[Address, V | None]:
        """The gradients of the goals that `y` depends on, as results that have gradients too."""
        found = self.gradients(dy, _pull_on_tape, lambda a, b: _step(Value.__add__, a, b)[0])
        return {address(goal): gradient for goal, gradient, _ in found}


def address(source: Source) -> Address:
    return (id(source.node), source.output) if source.variable is None else (id(source.variable), 0)


def _nodes_behind(root: Source, *, everything: bool) -> list[Node]:
    found: dict[int, Node] = {}
    stack = [root]
    for source in stack:
        node, passes = source.node, source.is_open if everything else source.trains
        if node is None or id(node) in found or not passes:
            continue
        if node.refusal:
            raise RuntimeError(node.refusal)
        if node.trains or everything:
            found[id(node)] = node
            stack += node.sources or node.unfold()
    return sorted(found.values(), key=attrgetter("serial"), reverse=True)


def own_gradient(gradient: V | None, x: V) -> V:
    """One of `on_tape`'s, in memory of its own. None stands for zeros."""
    return _step(Value.copy, gradient or x._wrap(x._value.filled(0)))[0]


def _step(function: Callable[..., Any], *inputs: V) -> list[V]:
    node = Node()
    results = record(node, function, *inputs)
    node.name, node.of_gradients, node.trains = "Gradient", True, node.differentiable
    return results


def _pull_on_tape(node: Node, dys: Mapping[int, V], wanted: Sequence[bool]) -> Sequence[V | None]:
    """A node's gradients, as one more node: a function of `dys` and of what the first one saved."""
    wrap, found = type(next(iter(dys.values())))._wrap, list[bool]()
    if isinstance(node, _Gradients):
        return node.pull(dys, wanted)
    if type(node).pull is not Node.pull:
        plain = node.pull({index: dy._value for index, dy in dys.items()}, wanted)
        results = [None if dx is None else wrap(dx) for dx in plain]
        creator = barrier(
            f"{node.name}.backward works on raw tensors, so it has no second derivative. Write "
            "the operation with `autograd`'s functions."
        )
        for result in filter(None, results):
            attach(result, creator)
        return results
    segment = node.segment()
    residuals = {slot: wrap(value) for slot, value in segment.residuals().items()}
    for slot, residual in residuals.items():
        residual.creator, residual._output = node, ~slot

    def gradient(*values: Value) -> list[Value]:
        saved = dict(zip(residuals, values[len(dys) :], strict=True))
        dxs = segment.pull(dict(zip(dys, values, strict=False)), wanted, saved)
        found.extend(dx is not None for dx in dxs)
        return list(filter(None, dxs))

    rest = iter(_step(gradient, *dys.values(), *residuals.values()))
    return [next(rest) if exists else None for exists in found]


class _Gradients(Node):
    """The creator of gradients that were computed with no tape, which it makes if one is needed."""

    name = "Gradient"
    trains = differentiable = of_gradients = True

    def __init__(self, walk: Walk, dy: Variable) -> None:
        self._walk, self._dy, self.serial = walk, dy, next(serials)

    def unfold(self) -> Sequence[Source]:
        start = next(serials)
        with mode.scope(training=True, taping=True):
            gradients = self._walk.on_tape(self._dy)
        sources = [gradients.get((id(x), 0)) or x._wrap(x._value) for x in self._walk.parameters]
        self.sources, span = tuple(map(source_of, sources)), next(serials) - start
        stack = [source.node for source in self.sources]
        while stack:  # the new nodes belong just before this one
            if (node := stack.pop()) is not None and node.serial > start:
                node.serial = self.serial - 1 + (node.serial - start) / span
                stack += [source.node for source in node.sources]
        return self.sources

    def release(self, refusal: str) -> None:
        super().release(refusal)
        del self._walk, self._dy

    def pull(self, dys: Mapping[int, Any], wanted: Sequence[bool]) -> Sequence[Any]:
        return [dys.get(index) for index in range(len(wanted))]


def backward(y: V, dy: V) -> Iterator[tuple[V, V]]:
    """`Walk.to_parameters`, with gradients that can be differentiated."""
    walk = Walk(y)
    creator = _Gradients(walk, dy) if mode.differentiating else None
    places = {id(x): place for place, x in enumerate(walk.parameters)}
    for parameter, gradient in walk.to_parameters(dy._value):
        attach(gradient, creator, places[id(parameter)])
        yield parameter, gradient
