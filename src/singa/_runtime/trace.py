"""Graph mode: a step's ops are only noted, and the notes are the key to the program that runs them.

Each op follows one edge of a trie, which holds the geometry of its outputs. A read, or the end of
the step, ends the stretch, whose program is kept at the point reached.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from contextlib import suppress
from itertools import takewhile
from operator import call
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast
from weakref import ref

import numpy as np

from singa._compiler.graph import only_for
from singa._core import settings
from singa._core.dtypes import Array
from singa._ops import Buffer, CheckIndices, Op, Scalar, Value
from singa._ops.base import Effect, Values
from singa._runtime.block import Block, block_of
from singa._runtime.stretch import Builder, Constant, Entry, Stretch
from singa._runtime.transaction import current, untraced

if TYPE_CHECKING:
    from singa._runtime.engine import Engine

T = TypeVar("T")

MOST_BYTES = 1 << 28  # in one trie and its programs; past that it starts afresh
POINT_BYTES, LAUNCH_BYTES = 1500, 4000  # about what Python takes for each
MOST_VARIANTS = 4  # of one op at one point, by its settings or by where its operands start


class Point:
    """Where a sequence of ops leads. `outputs` has the length and geometry of the last one's."""

    __slots__ = ("edges", "entry", "outputs", "shortcuts", "stretches", "variants")

    def __init__(self, entry: Any = None, outputs: Sequence[tuple[int, Any]] = ()) -> None:
        self.entry: Entry = entry
        self.outputs = outputs
        self.edges: dict[Hashable, Point] = {}
        self.variants: dict[Hashable, list[Any]] = {}  # the edges that differ only in details
        self.shortcuts: dict[Hashable, _Shortcut] = {}
        self.stretches: dict[Hashable, Stretch] = {}


class Trie:
    def __init__(self) -> None:
        self.root, self.nbytes = Point(), 0

    def grow(self, nbytes: int) -> None:
        self.nbytes += nbytes
        if self.nbytes > MOST_BYTES:
            self.root, self.nbytes = Point(), 0


class _Shortcut(NamedTuple):
    """All that one call of our own code did. Places count its operands, then `made`."""

    end: Point
    log: list[Point]
    lent: int  # the count of numbers at the end
    checks: list[tuple[Op, int, Any]]  # each with its operand's place and geometry
    writes: list[tuple[int, int]]  # each target's place, and the number of what it held
    made: list[tuple[int, int]]  # the number and length of each new block that was returned
    returned: list[Any]  # places, and plain numbers
    note: Any


class Trace:
    """One thread's stretch so far. Given the blocks that are `varying`, the others are weights."""

    def __init__(self, device: Engine, trie: Trie, varying: Any = None, *, is_dry: bool = False):
        self.device, self._trie, self._varying = device, trie, varying
        self.serial, self.is_dry = -1, is_dry  # its step's, and whether that is to be abandoned
        self._random = list(map(block_of, device.random_state))
        self._checks: list[tuple[Op, Value]] | None = None  # those made within a shortcut
        self._failure: BaseException | None = None  # one that has made the step lose writes
        self._begin()

    def _begin(self) -> None:
        self._point, self._count = self._trie.root, 0
        self._log: list[Point] = []
        seed, draws = self._inputs = list(self._random)
        self._numbers = {seed: -1, draws: -2}
        self._lent: list[ref[Block]] = []
        self._written: set[Block] = set()
        self._meets_shared = False  # another library may use such memory, so it cannot wait
        self.is_repeatable = False  # whether the present shortcut has done nothing but add ops

    def affects(self, block: Buffer) -> bool:
        """Whether the contents of `block` wait on this stretch."""
        return isinstance(block, Block) and (block.trace is self or block in self._written)

    def settle(self, block: Buffer) -> None:
        """Leave nothing to be done with `block`."""
        if block in self._numbers or self.affects(block):
            self.run()

    def read(self, block: Buffer) -> None:
        """Make sure that `block` holds its value. What a step then does depends on that."""
        self.is_repeatable = False
        if self.affects(block) or (current.transaction and current.transaction.has_updated):
            self.run()

    # Ops

    def apply(self, op: Op, inputs: Values, targets: Values = ()) -> Values | None:
        """Note an op, or return None to have it run now."""
        if type(op) is CheckIndices and self._can_check(inputs[0]):
            if self._checks is not None:
                self._checks.append((op, inputs[0]))
            return None
        entry = op, self._describe(inputs), self._describe(targets) if targets else ()
        point = self._point.edges.get(entry)
        if point is None:
            outline = [x[1:4] if type(x[0]) is bytes else x[:4] for x in entry[1]]
            variants = self._point.variants.setdefault((op.title, len(targets), *outline), [])
            if variants and self._lift(inputs, entry, variants):
                return self.apply(op, inputs, targets)
            if len(variants) == MOST_VARIANTS:
                self.run()
                return None
            point = self._branch(entry)
            variants.append(entry)
        return self._follow(point, targets)

    def constant(self, array: Array) -> Value | None:
        """None if other data has been here, in which case it is better uploaded."""
        kind, data = (array.dtype, array.shape), array.tobytes()
        seen = self._point.variants.setdefault(kind, [data])
        if seen != [data]:
            seen.clear()
            return None
        entry = Constant(*kind, data), (), ()
        point = self._point.edges.get(entry) or self._branch(entry, len(data))
        return self._follow(point, ())[0]

    def _can_check(self, indices: Value) -> bool:
        return isinstance(indices.buffer, Block) and not self.affects(indices.buffer)

    def _describe(self, values: Values) -> tuple[Any, ...]:
        return tuple([(self._number(x.buffer), x.buffer.nbytes, *x.geometry) for x in values])

    def _number(self, buffer: Any) -> int | bytes:
        if buffer.trace is self:
            return buffer.number  # type: ignore[no-any-return]
        return self._numbers.get(buffer) or self._admit(buffer)

    def _admit(self, buffer: Any) -> int | bytes:
        if type(buffer) is Scalar:
            return self._number(buffer.lifted) if buffer.lifted else buffer.number.tobytes()
        if buffer._shared or buffer.memory is None:
            self.device.memory_of(buffer)
            self._meets_shared = True
        self._inputs.append(buffer)
        self._numbers[buffer] = number = -len(self._inputs)
        return number

    def _lift(self, inputs: Values, entry: Entry, variants: list[Entry]) -> bool:
        """Make inputs of the plain numbers that have ever changed at this point."""
        op, operands, targets = variants[0]
        changed = [i for i, x in enumerate(entry[1]) if x[0] != operands[i][0]]
        for scalar in (cast("Scalar", inputs[i].buffer) for i in changed):
            scalar.lifted = self.device.upload(np.array([scalar.number])).buffer
        if changed:
            self._point.edges.pop(variants[0], None)
            blanked = [(b"", *x[1:]) if i in changed else x for i, x in enumerate(operands)]
            variants[0] = op, tuple(blanked), targets
        return bool(changed)

    def _branch(self, entry: Entry, nbytes: int = 0) -> Point:
        outputs = Builder(self.device).add(entry)
        point = Point(entry, [(y.buffer.nbytes, y.geometry) for y in outputs])
        self._trie.grow(POINT_BYTES + nbytes)
        return self._point.edges.setdefault(entry, point)

    def _follow(self, point: Point, targets: Values) -> Values:
        self._point, first = point, self._count
        self._log.append(point)
        self._count += len(point.outputs)
        for number, target in enumerate(targets, first):
            self._write(block_of(target), number)
        made = enumerate(() if targets else point.outputs, first)
        outputs = tuple([Value(self._lend(n, nbytes), *view) for n, (nbytes, view) in made])
        if self._meets_shared and self._checks is None:
            self.run()
        return outputs

    def _lend(self, number: int, nbytes: int) -> Block:
        block = object.__new__(Block)
        block.owner = block.device = self.device
        block.nbytes, block.memory, block.trace, block.number = nbytes, None, self, number
        self._lent.append(ref(block))
        return block

    def _write(self, block: Block, replaced: int) -> None:
        if block._saved is not None:
            if saved := block._saved():
                saved.block = self._lend(replaced, block.nbytes)
            block._saved = None
        if block.trace is not self:
            self._written.add(block)

    # Skipping our own code

    def shortcut(
        self,
        key: list[Any],
        operands: list[Any],
        function: Callable[..., tuple[list[Buffer], T]],
        args: tuple[Any, ...],
    ) -> tuple[list[Any], T]:
        """`function(*args)`, which is not called again once it is known what it does from here.

        `key` must hold all that it depends on, but for the contents of the buffers `operands`; both
        lists are used up. It returns buffers, and a note that is the same each time. Its only other
        effects are ops.
        """
        if self._checks is not None or current.paused:
            return function(*args)
        facts: list[Any] = []
        for x in operands:
            facts.append(x.number if x.trace is self else self._numbers.get(x) or self._admit(x))
            facts.append(x.nbytes)
        start = self._point.edges.get(edge := tuple(facts))
        if start is None:
            start = self._point.edges.setdefault(edge, Point())
            self._trie.grow(POINT_BYTES)
        operands += self._random
        if (shortcut := start.shortcuts.get(tuple(key))) is None:
            self._point = start
            buffers, note = self._learn(tuple(key), (*edge[::2], -1, -2), operands, function, args)
        else:
            end, log, lent, checks, writes, made, returned, note = shortcut
            for op, place, view in checks:
                self.device.check(op, Value(operands[place], *view))
            self._point, self._count = end, lent
            self._log += log
            for place, replaced in writes:
                self._write(operands[place], replaced)
            for number, nbytes in made:
                operands.append(self._lend(number, nbytes))
            buffers = []
            for x in returned:
                buffers.append(operands[x] if type(x) is int else x)
        if self._meets_shared:
            self.run()
        return buffers, note

    def _learn(
        self,
        key: Hashable,
        numbers: tuple[int | bytes, ...],
        pool: list[Buffer],
        function: Callable[..., tuple[list[Buffer], T]],
        args: tuple[Any, ...],
    ) -> tuple[list[Buffer], T]:
        start, length, first, checks = self._point, len(self._log), self._count, list[Any]()
        self._checks, self.is_repeatable = checks, True
        try:
            buffers, note = function(*args)
        finally:
            self._checks = None
        places = {number: place for place, number in enumerate(numbers)}
        log, count, made, writes = self._log[length:], first, list[Any](), dict[int, int]()
        for point in log:
            _, inputs, targets = point.entry
            older = {x[0] for x in inputs + targets if isinstance(x[0], int) and x[0] < first}
            self.is_repeatable &= older <= places.keys()
            for replaced, target in enumerate(targets, count):
                if target[0] in places:
                    writes.setdefault(places[target[0]], replaced)
            count += len(point.outputs)

        def find(buffer: Any) -> int | Scalar:
            if type(buffer) is Scalar and not buffer.lifted:
                return buffer
            if buffer.trace is self and buffer.number >= first and buffer not in pool:
                pool.append(buffer)
                made.append((buffer.number, buffer.nbytes))
            self.is_repeatable &= buffer in pool
            return pool.index(buffer) if buffer in pool else -1

        returned = list(map(find, buffers))
        checks = [(op, find(x.buffer), x.geometry) for op, x in checks]
        if self.is_repeatable:
            effects = checks, list(writes.items()), made, returned
            start.shortcuts[key] = _Shortcut(self._point, log, count, *effects, note)
            self._trie.grow(POINT_BYTES)
        else:  # the others may lead to edges that a changing number has since replaced
            start.shortcuts.clear()
        return buffers, note

    # The end of a stretch

    def run(self, *, is_last: bool = False) -> None:
        """Do all that has been noted, and start a new stretch."""
        if is_last and self._failure:
            self._failure.add_note("The step caught this too late. Catch it outside the step.")
            raise self._failure
        if self._log:
            alive, transaction = self._alive(), None if is_last else current.transaction
            steady = () if self._varying is None else self._steady(self._varying)
            key = tuple(alive), steady, settings.winograd(), self.device.backend.switches
            try:
                with untraced():
                    stretch = self._point.stretches.get(key) or self._compile(key, alive, steady)
                    if transaction and not transaction.has_updated:
                        transaction.copy([self._inputs[place] for place in stretch.written])
                    stretch.run(self._inputs, self._placed(alive))
            except BaseException as error:
                if any(point.entry[2] for point in self._log):
                    self._failure = error
                self.abandon()
                raise
            if transaction:
                transaction.commit_updates()
        self._begin()

    def abandon(self) -> None:
        """Drop the writes, checks and effects. What Python holds is computed, if it can be."""
        log = list(takewhile(lambda point: not isinstance(point.entry[0], Effect), self._log))
        count, alive = sum(len(point.outputs) for point in log), self._alive()
        inputs = self._inputs
        spared = {n for block, n in self._numbers.items() if block.made_in != self.serial}
        written = [self._numbers[x] for x in self._written if self._numbers[x] not in spared]
        self._begin()
        for block in alive.values():
            block.trace = None
            self.device.pool.release(block)
        alive = {number: block for number, block in alive.items() if number < count}
        if alive or written:
            with untraced(), suppress(Exception):  # the step's own error is the one to raise
                builder = self._build(log, alive, ())
                kept = (builder.latest[n] for n in (*alive, *written) if n in builder.latest)
                builder.graph.nodes = only_for(builder.graph.nodes, kept)
                Stretch(self.device, builder, alive, spared).run(inputs, self._placed(alive))

    def _alive(self) -> dict[int, Block]:
        return dict(sorted({x.number: x for x in filter(None, map(call, self._lent))}.items()))

    def _steady(self, varying: Container[Buffer]) -> tuple[int, ...]:
        blocks = self._numbers.items()
        return tuple([n for x, n in blocks if not (x.made_in or x._shared or x in varying)])

    def _build(self, log: Iterable[Point], alive: Container[int], steady: Iterable[int]) -> Builder:
        builder = Builder(self.device, set(steady))
        for point in log:
            builder.add(point.entry, alive)
        return builder

    def _compile(self, key: Hashable, alive: dict[int, Block], steady: Iterable[int]) -> Stretch:
        builder = self._build(self._log, alive, steady)
        stretch = self._point.stretches[key] = Stretch(self.device, builder, alive)
        self._trie.grow(stretch.program.table_bytes + LAUNCH_BYTES * stretch.program.length)
        return stretch

    def _placed(self, alive: dict[int, Block]) -> list[Block]:
        for block in alive.values():
            block.trace, block.memory = None, self.device.allocate(block.nbytes)
            block.made_in = self.serial
            self.device.pool.watch(block)
        return list(alive.values())
