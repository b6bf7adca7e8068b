"""Graph mode: record a step once for each situation it meets, then replay it."""

from __future__ import annotations

import gc
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from singa._core import settings
from singa._core.errors import GraphWarning
from singa._ops import Buffer, Value
from singa._runtime import Block, Device
from singa._runtime.block import block_of
from singa._runtime.recording import Line, Pending, Recording, Replay, current, users_line
from singa._tape.keys import Key
from singa._tape.mode import mode
from singa._tape.node import Variable

T = TypeVar("T")

MOST_GRAPHS = 16
MOST_UNSETTLED = 3  # recordings in a row that may still be making state, before we give up
MOST_MISSES = 8  # new keys in a row; after that, only a key that comes back is recorded


@dataclass(frozen=True)
class _Output:
    """A tensor in a step's result: a view of the program's result, or input, at `index`."""

    kind: type[Variable]
    view: Value
    index: int
    is_new: bool


class _Graph(NamedTuple):
    replay: Replay
    sources: list[Block | int]  # for each input, a block or the position of an argument's
    captured: frozenset[Block]
    result: Any  # with an `_Output` in the place of each tensor
    held: list[object]

    def run(self, arguments: Sequence[Block]) -> Any:
        inputs = [arguments[s] if isinstance(s, int) else s for s in self.sources]
        results = self.replay.program.new_results()
        self.replay.run(inputs, results)
        return _build(self.result, inputs, results)


class Replayer:
    """The graphs of one method of one model. Copies and pickles of it start empty."""

    def __init__(self) -> None:
        self._graphs: OrderedDict[Hashable, _Graph] = OrderedDict()
        self._met: OrderedDict[int, None] = OrderedDict()
        self._uploads: dict[int, list[tuple[bytes, Line]]] = {}
        self._misses = self._unsettled = 0
        self._gave_up = False

    def __reduce__(self) -> tuple[type[Replayer], tuple[()]]:
        return Replayer, ()

    def __call__(
        self, device: Device, owner: object, step: Callable[..., T], *args: Any, **kwargs: Any
    ) -> T:
        """`step(*args, **kwargs)`, where `owner` holds all the other settings that it reads."""
        if current.recording is not None:
            return step(*args, **kwargs)
        with device.lock, device.timing_pass():
            key = None if self._gave_up else _key(owner, args, kwargs)
            if key is None or not key.replayable:
                return step(*args, **kwargs)
            graph = self._graphs.get(key.value)
            if graph is not None and graph.captured.isdisjoint(key.arguments):
                self._graphs.move_to_end(key.value)
                self._misses = 0
                return graph.run(list(key.arguments))  # type: ignore[no-any-return]
            if graph is not None or not self._worth_recording(key):
                return step(*args, **kwargs)
            return self._record(
                device, key, lambda: _key(owner, args, kwargs), lambda: step(*args, **kwargs)
            )

    def _worth_recording(self, key: Key) -> bool:
        self._misses += 1
        met = hash(key.value) in self._met
        self._met[hash(key.value)] = None
        if len(self._met) > MOST_GRAPHS:
            self._met.popitem(last=False)
        return met or self._misses <= MOST_MISSES

    def _record(
        self, device: Device, key: Key, key_now: Callable[[], Key], step: Callable[[], T]
    ) -> T:
        recording = current.recording = Recording(device)
        try:
            returned = step()
        finally:
            recording.stop()
        if recording.interruption:
            self._give_up(*recording.interruption)
            return returned
        template, buffers = _take_apart(returned, recording)
        del returned
        if recording.pending:
            gc.collect()
        kept = list(recording.pending.values())
        replay, results = recording.finish(buffers)
        replay.program.run(replay.inputs, results)
        if self._is_settled(key, key_now(), recording, kept):
            sources = [key.arguments.get(block, block) for block in replay.inputs]
            captured = frozenset(s for s in sources if isinstance(s, Block))
            replay_any = replay._replace(inputs=[])
            self._graphs[key.value] = _Graph(replay_any, sources, captured, template, key.held)
            if len(self._graphs) > MOST_GRAPHS:
                self._graphs.popitem(last=False)
        return _build(template, replay.inputs, results)  # type: ignore[no-any-return]

    def _is_settled(self, key: Key, after: Key, recording: Recording, kept: list[Pending]) -> bool:
        """Whether replaying the recording would do all that calling the step again would."""
        escaped = [pending.line for pending in kept if not pending.is_state]
        if escaped:
            self._give_up("keeps a new tensor outside its result", escaped[-1])
            return False
        if kept or after.value != key.value:
            self._unsettled += 1
            if self._unsettled > MOST_UNSETTLED:
                line = kept[-1].line if kept else users_line()
                self._give_up("makes new state or changes the model's attributes every time", line)
            return False
        self._unsettled = 0
        if recording.uploads:  # trusted once two recordings have brought in the same data
            before = self._uploads.pop(hash(key.value), None)
            if before is None:
                self._uploads[hash(key.value)] = recording.uploads
                return False
            for old, (data, line) in zip(before, recording.uploads, strict=False):
                if old[0] != data:
                    self._give_up("brings in different data from Python each time", line)
                    return False
        return True

    def _give_up(self, reason: str, line: Line) -> None:
        self._gave_up = True
        self._graphs.clear()
        message = (
            f"This step {reason} ({line.file}, line {line.number}), so it runs eagerly, which is "
            "slower. Move that out of the step, or pass `use_graph=False`."
        )
        warnings.warn_explicit(message, GraphWarning, line.file, line.number)


def dry_run(device: Device, step: Callable[[], object]) -> None:
    """Call `step` for what it sets up. Only tensors that it keeps are computed; none is changed."""
    if current.recording is not None:
        step()
        return
    recording = current.recording = Recording(device)
    try:
        step()
    finally:
        recording.stop()
    if recording.pending:
        gc.collect()
    if recording.pending:
        replay, results = recording.finish(write=False)
        replay.program.run(replay.inputs, results)


def _key(owner: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Key:
    switches = mode.training, mode.local.taping, mode.local.between_gradients, settings.winograd()
    return Key((owner, switches), (args, kwargs))


def _take_apart(returned: Any, recording: Recording) -> tuple[Any, list[Buffer]]:
    """`returned` with `_Output`s for its tensors, and the graph's buffers that are new in it."""
    results: dict[Block, int] = {}

    def describe(x: Variable) -> _Output:
        block, view = block_of(x._value), x._value.on(Buffer(None, 0))
        if block in recording.pending:
            return _Output(type(x), view, results.setdefault(block, len(results)), is_new=True)
        return _Output(type(x), view, recording.input_index(x._value), is_new=False)

    template = _map(returned, Variable, describe)
    return template, [recording.pending[block].buffer for block in results]


def _build(template: Any, inputs: Sequence[Block], results: Sequence[Block]) -> Any:
    def tensor(y: _Output) -> Variable:
        return y.kind._wrap(y.view.on((results if y.is_new else inputs)[y.index]))

    return _map(template, _Output, tensor)


def _map(tree: Any, kind: type[T], function: Callable[[T], Any]) -> Any:
    """`tree`, of tuples, lists and dicts, with `function` applied to the leaves of type `kind`."""
    if isinstance(tree, kind):
        return function(tree)
    if isinstance(tree, dict):
        mapped = copy(tree)
        mapped.update((name, _map(item, kind, function)) for name, item in tree.items())
        return mapped
    if isinstance(tree, list | tuple):
        items = [_map(item, kind, function) for item in tree]
        return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)
    return tree
