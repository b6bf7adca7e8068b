"""Join element-wise ops and reductions into loops, to make fewer passes over memory.

An element-wise result is *inlined* into its readers unless it has to be stored or is dear to
compute again. What is stored then joins an earlier loop over the same shape that touches the same
memory, if no dependence is in the way.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from singa._compiler.graph import LIGHT, Node, through
from singa._compiler.loop import MOST_STORES, Body, Loop, Store, Term, too_large
from singa._compiler.recompute import recompute
from singa._core.layout import Shape
from singa._ops import Buffer, Copy, Value
from singa._ops.pointwise import Elementwise
from singa._ops.reduction import Reduce
from singa._ops.views import Paste


class _Formula(NamedTuple):
    """`result` is term `term` of `body`."""

    body: Body
    term: int
    result: Value


@dataclass
class _Group:
    """A loop that can still grow. Steps run in the order of their `time`."""

    shape: Shape
    time: int
    axes: tuple[int, ...] | None = None
    body: Body = field(default_factory=Body)
    stores: list[tuple[Value, Store]] = field(default_factory=list)
    was_read: bool = False

    def stored_terms(self) -> dict[Hashable, int]:
        return {y.key: store.term for y, store in self.stores if not store.reduction}


def fuse(nodes: list[Node], kept: set[Buffer], fusable: Callable[[Node], bool]) -> list[Node]:
    """`nodes` with the light ones that `fusable` accepts replaced by loops."""
    light = [isinstance(node.op, LIGHT) and fusable(node) for node in nodes]
    must_store, readers = set(kept), defaultdict[Buffer, int](int)
    for node, is_light in zip(nodes, light, strict=True):
        for buffer in {x.buffer for x in node.inputs}:
            readers[buffer] += 1
        must_store.update(x.buffer for x in node.inputs if not is_light)
    fuser = _Fuser(must_store, readers)
    for node, is_light in zip(nodes, light, strict=True):
        if is_light:
            fuser.add_light(node)
        else:
            fuser.add_heavy(node)
    return _pruned(recompute(_pruned(fuser.finish(), kept)), kept)


class _Fuser:
    def __init__(self, must_store: set[Buffer], readers: dict[Buffer, int]) -> None:
        self.must_store, self.readers = must_store, readers
        self.inlined: dict[Buffer, _Formula] = {}
        self.groups: list[_Group] = []
        self.heavy: list[tuple[int, Node]] = []
        self.writer: dict[Buffer, _Group | int] = {}  # a group, or the time of a heavy node
        self.last_group: dict[Buffer, _Group] = {}  # the latest to stream through a buffer
        self.clock = 0

    def add_heavy(self, node: Node) -> None:
        self.note_reads(node.inputs, None)
        self.heavy.append((self.tick(), node))
        self.writer.update((y.buffer, self.clock) for y in node.outputs)

    def add_light(self, node: Node) -> None:
        op, inputs, (y,) = node
        if isinstance(op, Paste):
            for piece, place in zip(inputs, op.places(y, inputs), strict=True):
                if piece.size:
                    self.store(self.formula(None, (piece,), place), alone=True)
        elif isinstance(op, Reduce):
            self.store(self.formula(None, inputs, y), reduce=op)
        else:
            assert isinstance(op, Elementwise | Copy)
            converts = "cast" if y.dtype != inputs[0].dtype else None
            formula = self.formula(op.name if isinstance(op, Elementwise) else converts, inputs, y)
            shared = self.readers[y.buffer] > 1 and not formula.body.is_cheap
            transposes = (
                isinstance(op, Copy) and formula.body.streams and not y.lies_in(inputs[0].order)
            )
            if y.buffer in self.must_store or shared or transposes:
                self.store(formula, alone=bool(transposes))
            else:
                self.inlined[y.buffer] = formula

    def formula(self, name: str | None, inputs: tuple[Value, ...], result: Value) -> _Formula:
        body = Body()
        terms = tuple(self.read(body, x) for x in inputs)
        if too_large(body):
            for x in inputs:
                self.materialize(x.buffer)
            body = Body()
            terms = tuple(map(body.load, inputs))
        return _Formula(
            body, body.add(Term(name, result.dtype, terms)) if name else terms[0], result
        )

    def read(self, body: Body, x: Value) -> int:
        """The term of `body` that gives `x`: its formula if that can be seen through this view."""
        if formula := self.inlined.get(x.buffer):
            views = {id(leaf): through(x, formula.result, leaf) for leaf in formula.body.inputs}
            seen = {key: view for key, view in views.items() if view is not None}
            if len(seen) == len(views):
                return body.include(formula.body, formula.term, lambda v: body.load(seen[id(v)]))
            self.materialize(x.buffer)
        return body.load(x)

    def materialize(self, buffer: Buffer) -> None:
        if formula := self.inlined.pop(buffer, None):
            self.store(formula)

    def store(
        self, formula: _Formula, *, reduce: Reduce | None = None, alone: bool = False
    ) -> None:
        axes = reduce.axes if reduce else None
        group = None if alone else self.group_to_join(formula, axes)
        if group is None:
            group = _Group(formula.body.inputs[0].shape, self.tick())
            self.groups.append(group)
        made, body = group.stored_terms(), group.body
        term = body.include(
            formula.body, formula.term, lambda x: made[x.key] if x.key in made else body.load(x)
        )
        group.stores.append((formula.result, Store(term, reduce.kind if reduce else None)))
        group.axes = group.axes if axes is None else axes
        self.note_reads(tuple(formula.body.inputs), group)
        self.writer[formula.result.buffer] = group
        if not alone:
            streams = formula.body.streams + ([] if reduce else [formula.result])
            self.last_group.update((x.buffer, group) for x in streams)

    def group_to_join(self, formula: _Formula, axes: tuple[int, ...] | None) -> _Group | None:
        """A loop that `formula` can be part of, moved later if that is what it takes."""
        streams = formula.body.streams
        groups = (self.last_group[x.buffer] for x in streams if x.buffer in self.last_group)
        for group in sorted(groups, key=lambda group: -group.time):
            made = group.stored_terms()
            writers = [
                self.writer.get(x.buffer, 0) for x in formula.body.inputs if x.key not in made
            ]
            if (
                group.shape != streams[0].shape
                or (axes is not None and group.axes not in (None, axes))
                or any(writer is group for writer in writers)
                or too_large(group.body, formula.body)
                or len(group.stores) >= MOST_STORES
            ):
                continue
            if all((w if isinstance(w, int) else w.time) < group.time for w in writers):
                return group
            if not group.was_read:
                group.time = self.tick()
                return group
        return None

    def note_reads(self, inputs: tuple[Value, ...], reader: _Group | None) -> None:
        for x in inputs:
            writer = self.writer.get(x.buffer)
            if isinstance(writer, _Group) and writer is not reader:
                writer.was_read = True

    def tick(self) -> int:
        self.clock += 1
        return self.clock

    def finish(self) -> list[Node]:
        loops = [(g.time, g.body.as_loop(g.stores, g.axes or ())) for g in self.groups]
        return [node for _, node in sorted(self.heavy + loops, key=lambda pair: pair[0])]


def _pruned(nodes: list[Node], kept: set[Buffer]) -> list[Node]:
    """`nodes`, less the stores that only their own loop has a use for."""
    needed, live = set(kept), []
    for node in reversed(nodes):
        if isinstance(node.op, Loop):
            pairs = zip(node.outputs, node.op.stores, strict=True)
            stores = [pair for pair in pairs if pair[0].buffer in needed]
            if len(stores) < len(node.outputs):
                node = Body.of(node).as_loop(stores, node.op.axes)
        if node.outputs or not isinstance(node.op, Loop):
            needed.update(x.buffer for x in node.inputs)
            live.append(node)
    return live[::-1]
