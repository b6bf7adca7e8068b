"""Writing the tape between some inputs and some outputs as a graph."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from copy import copy
from functools import partial
from typing import Any, cast

from singa._ops import Value
from singa._tape import Node, Source, Variable, mode
from singa.autograd._losses import _Loss
from singa.autograd._operator import Builtin, Operator
from singa.layer._v2.base import Barrier
from singa.sonnx._exporting.primitives import translate
from singa.sonnx._exporting.sampling import spelled
from singa.sonnx._exporting.spellings import SPELLINGS
from singa.sonnx._exporting.writer import Symbol, Writer
from singa.sonnx._refusals import UnsupportedError
from singa.tensor import Tensor


class Transcript:
    """The tape, run again in evaluation mode. `inputs` and `outputs` are symbols of `writer`."""

    def __init__(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self.writer = Writer(translate)
        self.untaped = False  # whether a constant was computed where the tape could not see
        self.inputs = [
            self.writer.symbol(self.writer.claim(x.name or _numbered("input", i, inputs)), x._value)
            for i, x in enumerate(inputs)
        ]
        self._values: dict[Hashable, Value] = {
            _key(_source(x)): symbol for x, symbol in zip(inputs, self.inputs, strict=True)
        }
        nodes = self._nodes_behind([_source(y) for y in outputs])
        if problems := [problem for node in nodes if (problem := _problem(node))]:
            listed = "\n  ".join(["This cannot be exported:", *dict.fromkeys(problems)])
            raise UnsupportedError(
                f"{listed}\nExport the outputs from before these, or replace them."
            )
        with mode.overriding(training=False), mode.untaped():
            for node in nodes:
                self._values |= {(id(node), i): y for i, y in enumerate(self._rerun(node))}
        results = [self._value(_source(y)) for y in outputs]
        self.outputs = [
            self.writer.symbol(self.writer.rename(y, _numbered("output", i, outputs)), y)
            for i, y in enumerate(results)
        ]
        self._values.clear()

    def _nodes_behind(self, stack: list[Source]) -> list[Node]:
        found: dict[int, Node] = {}
        while stack:
            source = stack.pop()
            node, is_inner = (
                source.node,
                source.variable is None and _key(source) not in self._values,
            )
            if node is not None and is_inner and id(node) not in found:
                found[id(node)] = node
                stack += (*node.sources, *(_source(x) for _, x in _tensors(node)))
        return sorted(found.values(), key=lambda node: node.serial)

    def _value(self, source: Source) -> Value:
        key, x = _key(source), cast(Tensor, source.variable)
        if key not in self._values:
            if x.stores_grad:
                name = str(x.name or "parameter")
                self._values[key] = self.writer.parameter(name, x._value, x.requires_grad)
            else:
                self._values[key] = x._value
                self.untaped |= x._untaped
        return self._values[key]

    def _rerun(self, original: Node) -> Sequence[Value]:
        count = len(original.sources) - len(getattr(original, "carried", ()))
        xs = [self._value(source) for source in original.sources[:count]]
        node: Any = copy(original)
        for name, x in _tensors(original):
            setattr(
                node, name, Tensor(data=Tensor._wrap(self._value(_source(x))).data, name=x.name)
            )
        function, settings = _unwrapped(node.compute)
        function = spelled(self.writer, function)
        if "training" in settings:
            settings["training"] = False
        spelling = SPELLINGS.get(function) or SPELLINGS.get(type(node).__name__)
        y = spelling(self.writer, node, *xs, **settings) if spelling else None
        if isinstance(y, str):
            plain = (x.on(x.buffer) if isinstance(x, Symbol) else x for x in xs)
            y = self.writer.symbol(y, function(*plain, **settings))
        elif y is None:
            try:
                y = function(*xs, **settings)
            except NotImplementedError as error:
                raise UnsupportedError(f"{node.name} cannot be exported: {error}.") from None
        return [y] if isinstance(y, Value) else y


def _numbered(word: str, position: int, among: Sequence[object]) -> str:
    return word if len(among) == 1 else f"{word}_{position}"


def _source(x: Variable) -> Source:
    is_leaf = x.creator is None or x.stores_grad
    return Source(x.creator, x._output, x if is_leaf else None, x._value.spec, False)


def _key(source: Source) -> Hashable:
    return (id(source.node), source.output) if source.variable is None else id(source.variable)


def _tensors(node: Node) -> Iterator[tuple[str, Tensor]]:
    """The settings that are tensors: inputs that get no gradient, such as masks and indices."""
    return ((name, x) for name, x in vars(node).items() if isinstance(x, Tensor))


def _unwrapped(function: Callable[..., Any]) -> tuple[Callable[..., Any], dict[str, Any]]:
    if isinstance(function, partial) and not function.args:
        return function.func, dict(function.keywords)
    return function, {}


def _problem(node: Node) -> str | None:
    if isinstance(node, _Loss):
        return f"{node.name} is a loss"
    if isinstance(node, Barrier):
        return f"{node.name} is a layer of the 2.0 API"
    if isinstance(node, Operator) and type(node).forward is not Builtin.forward:
        return f"{node.name} has a `forward` of its own, on raw tensors"
    return None
