"""Recording: ops on blocks become a pure graph, by mapping each block to its latest value."""

from __future__ import annotations

import sys
import threading
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from singa._compiler.graph import Graph, Slot, flat
from singa._compiler.plan import Plan
from singa._core.dtypes import UINT8, Array, DType
from singa._ops import Buffer, Copy, Op, Scalar, Spec, Value
from singa._ops.base import Values
from singa._ops.views import Paste
from singa._runtime.block import Block, block_of
from singa._runtime.derived import Derived
from singa._runtime.program import Program

if TYPE_CHECKING:
    from singa._runtime.engine import Engine


class Line(NamedTuple):
    file: str
    number: int


_PACKAGE = str(Path(__file__).parents[1] / "_")[:-1]


def users_line() -> Line:
    """The innermost line on the stack that is not this library's."""
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)


class _Thread(threading.local):
    recording: Recording | None = None
    paused = False


current = _Thread()


@contextmanager
def unrecorded() -> Iterator[None]:
    """Do one-off set-up now, such as making parameters, even in the middle of a recording.

    Ops that depend on recorded ones are still recorded.
    """
    before, current.paused = current.paused, True
    try:
        yield
    finally:
        current.paused = before


@contextmanager
def aside_if_paused() -> Iterator[None]:
    """Within `unrecorded`, use blocks as they are now, whatever the recording will do to them."""
    if not current.paused:
        yield
        return
    recording, current.recording = current.recording, None
    try:
        yield
    finally:
        current.recording = recording


class Replay(NamedTuple):
    """A program, the blocks it was recorded on, and those it writes: (index, preserve)."""

    program: Program
    inputs: list[Block]
    writes: list[tuple[int, bool]]
    derived: list[Derived]  # whose blocks are the last inputs

    def run(self, inputs: Sequence[Block], results: Sequence[Block]) -> None:
        with self.program.device.lock:  # so that no program meets new versions with old contents
            for derived in self.derived:
                derived.refresh()
            for index, preserve in self.writes:
                if preserve:
                    inputs[index].before_write()
                else:
                    inputs[index].version += 1
            self.program.run(inputs, results)

    def run_as_recorded(self, results: Sequence[Block]) -> None:
        """The first run. Tapes that saved a written block had their copies during the recording."""
        writes = [(index, False) for index, _ in self.writes]
        self._replace(writes=writes).run(self.inputs, results)


class Pending(NamedTuple):
    """What a block that has no memory yet will hold. State is what was filled or written to."""

    buffer: Buffer
    line: Line
    is_state: bool


class Recording:
    """Given the blocks that are `varying`, it takes the others to be weights that seldom change."""

    def __init__(self, device: Engine, varying: Container[Block] | None = None) -> None:
        self.device, self._varying = device, varying
        self.graph = Graph(device.backend.decompose)
        self.pending: WeakKeyDictionary[Block, Pending] = WeakKeyDictionary()
        self.uploads: list[tuple[bytes, Line]] = []  # host data that the user's code brought in
        self.interruption: tuple[str, Line] | None = None
        self._inputs: dict[Block, Buffer] = {}
        self._written: dict[Block, Buffer] = {}
        self._preserved: set[Block] = set()

    def affects(self, block: Buffer) -> bool:
        """Whether the contents of `block` wait on this recording."""
        return block in self._written or block in self.pending

    def read(self, x: Value) -> Value:
        """`x` as the graph has it at this point."""
        if isinstance(x.buffer, Scalar):
            return x
        return x.on(self._latest(block_of(x), x.dtype))

    def apply(self, op: Op, inputs: Values) -> Values:
        outputs = self.graph.apply(op, tuple(map(self.read, inputs)))
        is_fill = all(isinstance(x.buffer, Scalar) for x in inputs)
        return tuple(self._lend(y, is_state=is_fill) for y in outputs)

    def upload(self, array: Array) -> Value:
        self.uploads.append((array.tobytes(), users_line()))
        return self._lend(self.graph.constant(array), is_state=True)

    def constant(self, array: Array) -> Value:
        return self._lend(self.graph.constant(array), is_state=False)

    def duplicate(self, block: Block) -> Block:
        return block_of(self._lend(flat(self._latest(block, UINT8)), is_state=True))

    def assign(self, target: Value, source: Value, *, preserve: bool) -> None:
        block = block_of(target)
        new = overwritten(self.graph, self.read(target), self.read(source))
        block.before_write(preserve=preserve)
        if block in self.pending:
            self.pending[block] = self.pending[block]._replace(buffer=new, is_state=True)
        else:
            self._written[block] = new
            if preserve:
                self._preserved.add(block)

    def input_index(self, x: Value) -> int:
        """The position of the block of `x` among the program's inputs."""
        self.read(x)
        return list(self._inputs).index(block_of(x))

    def compile(self, results: Sequence[Buffer], *, write: bool = True) -> Replay:
        """The program whose results are `results` and then every pending block still alive."""
        results = [*results, *(pending.buffer for pending in self.pending.values())]
        written = self._written if write else {}
        writes = {self._inputs[block]: buffer for block, buffer in written.items()}
        plan = Plan(self.graph, self.device.backend, list(self._inputs.values()), results, writes)
        inputs = list(self._inputs)
        changed = [(i, b in self._preserved) for i, b in enumerate(inputs) if b in written]
        blocks = {slot: block for block, slot in self._inputs.items()}
        derived = [
            Derived.shared(self.device, x, [blocks[s] for s in x.sources]) for x in plan.derivations
        ]
        inputs += [each.block for each in derived]
        return Replay(Program(self.device, plan), inputs, changed, derived)

    def finish(
        self, results: Sequence[Buffer] = (), *, write: bool = True
    ) -> tuple[Replay, list[Block]]:
        """Stop, and give the pending blocks memory. Returns the program and its results."""
        self.stop()
        alive = list(self.pending)
        replay = self.compile(results, write=write)
        blocks = [self.device.new_block(buffer.nbytes) for buffer in results]
        for block in alive:
            block.memory = self.device.allocate(block.nbytes)
            self.device.pool.watch(block)
        self.pending.clear()
        return replay, blocks + alive

    def interrupt(self, reason: str) -> None:
        """Run what is recorded, because the step does something that a graph cannot."""
        self.interruption = reason, users_line()
        replay, results = self.finish()
        replay.run_as_recorded(results)

    def stop(self) -> None:
        if current.recording is self:
            current.recording = None

    def _latest(self, block: Block, dtype: DType) -> Buffer:
        if block in self.pending:
            return self.pending[block].buffer
        if block not in self._inputs:
            self.device.memory_of(block)
            slot = self._inputs[block] = Slot(self.graph, block.nbytes, dtype)
            slot.steady = not (self._varying is None or block in self._varying or block.shared)
        return self._written.get(block) or self._inputs[block]

    def _lend(self, value: Value, *, is_state: bool) -> Value:
        block = Block(self.device, value.buffer.nbytes)
        self.pending[block] = Pending(value.buffer, users_line(), is_state)
        return value.on(block)


def overwritten(graph: Graph, target: Value, source: Value) -> Buffer:
    """The buffer that `target` looks at, as it is once `source` has been written there."""
    same = source.dtype == target.dtype and source.fills_buffer() and source.lies_in(target.order)
    if not (same and target.fills_buffer()):
        (source,) = graph.apply(Copy(target.dtype, target.order), (source,))
    if target.fills_buffer():
        return source.buffer
    spec = Spec((target.buffer.nbytes // target.dtype.itemsize,), target.dtype)
    whole = Value.dense(target.buffer, spec)
    return Paste.of(spec, whole, target)(whole, source).buffer
