"""Walking the tape from a result back to the parameters."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import cast

from singa._ops import Gradients, Value
from singa._tape.mode import mode
from singa._tape.node import Node, Source, V, Variable


def backward(y: V, dy: Value) -> Iterator[tuple[V, V]]:
    """Yield (parameter, gradient) for each parameter behind `y`, last layer first.

    A parameter comes only once every node that reads it has run, so it may be updated at once.
    Each gradient has memory of its own.
    """
    if y.creator is not None and not y.creator.differentiable:
        raise RuntimeError(
            "backward needs a result that was computed while `autograd.training` was on. "
            "Set it, or call `model.train()`, before forward."
        )
    root = _root(y)
    nodes = _nodes_behind(root)
    sources = [root, *(source for node in nodes for source in node.sources)]
    readers = Counter([id(source.variable) for source in sources if source.trains])
    waiting: dict[tuple[int, int], Value] = {}  # by (node, output), or (parameter, -1)

    def add(key: tuple[int, int], gradient: Value | None) -> None:
        if gradient is not None:
            waiting[key] = waiting[key] + gradient if key in waiting else gradient

    def deliver(sources: Sequence[Source], gradients: Gradients) -> list[Variable]:
        """Returns the parameters that have now heard from all their readers."""
        ready = []
        for (node, output, variable, _, trains), gradient in zip(sources, gradients, strict=True):
            if trains and variable is not None and variable.stores_grad:
                add((id(variable), -1), gradient)
                readers[id(variable)] -= 1
                if not readers[id(variable)]:
                    ready.append(variable)
            if trains and node is not None and node.trains:
                add((id(node), output), gradient)
        return ready

    def hand_out(parameters: list[Variable]) -> Iterator[tuple[V, V]]:
        for parameter in parameters:
            gradient = waiting.pop((id(parameter), -1), None) or parameter._value.filled(0)
            taken = [x.buffer for x in (dy, *waiting.values())]
            if not gradient.fills_buffer() or gradient.buffer in taken:
                gradient = gradient.copy()
            before, mode.local.between_gradients = mode.local.between_gradients, True
            try:
                yield cast(V, parameter), type(y)._wrap(gradient)
            finally:
                mode.local.between_gradients = before

    yield from hand_out(deliver([root], [dy]))
    for node in nodes:
        dys = [waiting.pop((id(node), index), None) for index in range(len(node.results))]
        wanted = [source.trains for source in node.sources]
        ready = deliver(node.sources, node.pull(dys, wanted) if any(dys) else [None] * len(wanted))
        del dys
        if ready:
            yield from hand_out(ready)


def parameters_behind(y: V) -> list[V]:
    """Those that `backward` would yield, with nothing computed."""
    root = _root(y)
    sources = (root, *(source for node in _nodes_behind(root) for source in node.sources))
    found = {id(s.variable): s.variable for s in sources if s.trains}
    return [cast(V, x) for x in found.values() if x is not None and x.stores_grad]


def _root(y: Variable) -> Source:
    return Source(y.creator, y._output, y, y._value.spec, y._trains)


def _nodes_behind(root: Source) -> list[Node]:
    """The nodes between `root` and a parameter, latest first."""
    found: dict[int, Node] = {}
    stack = [root]
    while stack:
        node, _, _, _, trains = stack.pop()
        if trains and isinstance(node, Node) and node.trains and id(node) not in found:
            found[id(node)] = node
            stack += node.sources
    return sorted(found.values(), key=lambda node: -node.serial)
