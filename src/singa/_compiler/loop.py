"""`Loop`: light ops fused into one pass over memory, and the order in which to make that pass."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from singa._compiler.graph import Node
from singa._core.dtypes import DType
from singa._core.layout import Strides, dense_strides, merge_axes
from singa._ops import Op, Scalar, Value

# Past these, a loop runs out of registers and is slow to compile.
MOST_TERMS, MOST_INPUTS, MOST_STORES = 64, 24, 24
# What is worth computing once per reader: a few of these on one stream of memory.
CHEAP = frozenset(
    {"load", "cast", "add", "subtract", "multiply", "negative", "relu", "less", "equal"}
    | {"maximum", "minimum", "less_equal"}
)
MOST_CHEAP_TERMS = 12


class Term(NamedTuple):
    """A "load" of input `arguments[0]`; or a "cast" or element-wise function of earlier terms."""

    name: str
    dtype: DType
    arguments: tuple[int, ...]


class Store(NamedTuple):
    """The term that goes to one output, and the reduction it goes through, if any."""

    term: int
    reduction: str | None = None


@dataclass(frozen=True, slots=True)
class Loop(Op):
    """Evaluate `terms` at each point of the inputs' common shape.

    Outputs have that shape too, but for reductions, where `axes` have length 1. An output may be
    an input, so a kernel loads everything at a point before it stores anything there.
    """

    terms: tuple[Term, ...]
    stores: tuple[Store, ...]
    axes: tuple[int, ...] = ()

    @property
    def is_copy(self) -> bool:
        return len(self.terms) == 1 and self.stores == (Store(0),)

    @property
    def title(self) -> str:
        names = [term.name for term in self.terms if term.name != "load"]
        names += [store.reduction for store in self.stores if store.reduction]
        return " ".join(dict.fromkeys(names)) or "copy"


class Body:
    """Terms under construction, each kept once, and the inputs that they load."""

    def __init__(self) -> None:
        self.inputs: list[Value] = []
        self.terms: list[Term] = []
        self._known: dict[Hashable, int] = {}

    @staticmethod
    def of(loop: Node) -> Body:
        """One to take terms from, and not to add to."""
        assert isinstance(loop.op, Loop)
        body = Body()
        body.inputs, body.terms = list(loop.inputs), list(loop.op.terms)
        return body

    @property
    def streams(self) -> list[Value]:
        """The inputs that are not broadcast, even along a batch of one."""
        return [x for x in self.inputs if all(x.strides) and x.buffer.owner]

    @property
    def is_cheap(self) -> bool:
        few = len(self.streams) <= 1 and len(self.terms) <= MOST_CHEAP_TERMS
        return few and all(term.name in CHEAP for term in self.terms)

    def load(self, x: Value) -> int:
        # Numbers that only happen to be equal stay apart, or the kernel would depend on them.
        key = x.buffer if isinstance(x.buffer, Scalar) else x.key
        if key not in self._known:
            self._known[key] = self.add(Term("load", x.dtype, (len(self.inputs),)))
            self.inputs.append(x)
        return self._known[key]

    def add(self, term: Term) -> int:
        if term not in self._known:
            self._known[term] = len(self.terms)
            self.terms.append(term)
        return self._known[term]

    def include(self, other: Body, term: int, load: Callable[[Value], int] | None = None) -> int:
        """Add a term of `other` with all that it needs. `load` stands in for loading an input."""
        needed, moved = {term}, dict[int, int]()
        for index in range(term, -1, -1):
            if index in needed and other.terms[index].name != "load":
                needed.update(other.terms[index].arguments)
        for index in sorted(needed):
            name, dtype, arguments = other.terms[index]
            if name == "load":
                moved[index] = (load or self.load)(other.inputs[arguments[0]])
            else:
                moved[index] = self.add(Term(name, dtype, tuple(moved[a] for a in arguments)))
        return moved[term]

    def as_loop(self, stores: Sequence[tuple[Value, Store]], axes: tuple[int, ...]) -> Node:
        """The loop that makes these stores, with only the terms that they need."""
        body = Body()
        moved = tuple(Store(body.include(self, s.term), s.reduction) for _, s in stores)
        op = Loop(tuple(body.terms), moved, axes if any(s.reduction for s in moved) else ())
        return Node(op, tuple(body.inputs), tuple(y for y, _ in stores))


def too_large(*bodies: Body) -> bool:
    terms, inputs = sum(len(b.terms) for b in bodies), sum(len(b.inputs) for b in bodies)
    return terms > MOST_TERMS or inputs > MOST_INPUTS


def copy_node(target: Value, source: Value) -> Node:
    """A loop that copies between views of one shape and dtype."""
    return Node(Loop((Term("load", source.dtype, (0,)),), (Store(0),)), (source,), (target,))


class Axis(NamedTuple):
    """One loop of a nest: its length, and the stride of each input and then each output."""

    length: int
    strides: Strides


class Nest(NamedTuple):
    """A loop's axes in memory order, merged where every operand allows.

    `inner` is the fastest axis, and is a reduced one if `inner_reduced`. The others are `kept` or
    `reduced`, slowest first. A reduction's output has stride 0 along reduced axes.
    """

    kept: list[Axis]
    reduced: list[Axis]
    inner: Axis
    inner_reduced: bool

    @staticmethod
    def of(node: Node) -> Nest:
        assert isinstance(node.op, Loop)
        shape = node.inputs[0].shape
        operands = [*node.inputs, *(y.broadcast(shape) for y in node.outputs)]
        order = max(reversed(operands), key=lambda x: x.stored_size).order
        order = tuple(axis for axis in order if shape[axis] > 1)

        def merged(axes: Sequence[int]) -> list[Axis]:
            strides = [[x.strides[axis] for axis in axes] for x in operands]
            return [Axis(*loop) for loop in merge_axes([shape[axis] for axis in axes], strides)]

        kept = merged([axis for axis in order if axis not in node.op.axes])
        reduced = merged([axis for axis in order if axis in node.op.axes])
        if not order:
            # One point, described as a longer loop would be, so that the two share a kernel.
            steps = [int(not isinstance(x.buffer, Scalar)) for x in node.inputs]
            steps += [int(not store.reduction) for store in node.op.stores]
            return Nest([], [], Axis(1, tuple(steps)), inner_reduced=bool(node.op.axes))
        inner_reduced = order[-1] in node.op.axes
        inner = (reduced if inner_reduced else kept).pop()
        return Nest(kept, reduced, inner, inner_reduced)

    @property
    def totals(self) -> tuple[int, int, int]:
        """The points in the kept axes, the reduced ones and the inner one."""
        return points(self.kept), points(self.reduced), self.inner.length

    def along_rows(self, operands: Sequence[int], columns: int) -> Nest | None:
        """The nest as one that takes a row at a time of `operands`, dense and `columns` wide."""
        rows, ragged = divmod(self.inner.length, columns)
        if self.inner_reduced or ragged or (self.reduced and (self.kept or rows > 1)):
            return None
        outer = [Axis(rows, tuple(s * columns for s in self.inner.strides))] if rows > 1 else []
        nest = self._replace(kept=self.kept + outer, inner=Axis(columns, self.inner.strides))
        axes = [*nest.kept, *nest.reduced, nest.inner]
        dense = dense_strides(tuple(axis.length for axis in axes))
        is_dense = all(tuple(axis.strides[i] for axis in axes) == dense for i in operands)
        return nest if is_dense else None


def points(axes: Sequence[Axis]) -> int:
    return prod(axis.length for axis in axes)
