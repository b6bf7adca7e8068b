"""Graph mode: record a step once for each situation it meets, then replay it."""

from __future__ import annotations

import gc
import os
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, TypeVar
from weakref import WeakSet

from singa._compiler.graph import only_for
from singa._core import settings
from singa._core.errors import GraphWarning
from singa._runtime import Block, Device
from singa._runtime.recording import Line, Pending, Recording, Replay, current, users_line
from singa._tape.keys import MOST_ITEMS, CallKey, Key, noted
from singa._tape.mode import mode
from singa._tape.results import build, take_apart
from singa._tape.surroundings import Surroundings

T = TypeVar("T")

MOST_GRAPHS = 16
MOST_UNSETTLED = 3  # recordings in a row that may still be making state, before we give up
MOST_MISSES = 8  # new keys in a row; after that, only a key that comes back is recorded

_clock = count()
_replayers: WeakSet[Replayer] = WeakSet()


@dataclass(slots=True)
class _Graph:
    replay: Replay
    inputs: list[Any]  # the program's blocks, with None for those of arguments
    gaps: list[tuple[int, int]]  # each None's index, and the position of its argument's block
    captured: frozenset[Block]
    result: Any  # a template
    phases: tuple[Hashable, ...]  # as the step leaves them
    held: list[object]
    last_used: int = field(default_factory=lambda: next(_clock))

    def run(self, key: CallKey) -> Any:
        self.last_used = next(_clock)
        arguments, inputs = list(key.arguments), self.inputs.copy()
        for index, position in self.gaps:
            inputs[index] = arguments[position]
        results = self.replay.program.new_results()
        self.replay.run(inputs, results)
        _set_phases(key, self.phases)
        return build(self.result, inputs, results)


@dataclass(slots=True)
class _Attempts:
    """What is known of a key that has no graph."""

    unsettled: int = 0
    uploads: list[int] | None = None  # hashes of the data that its last recording brought in


class Replayer:
    """The graphs of one method of one model. Copies and pickles of it start empty."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._graphs: dict[Hashable, _Graph] = {}
        self._met: OrderedDict[int, _Attempts] = OrderedDict()
        self._surroundings = Surroundings()
        self._most_items = MOST_ITEMS
        self._owners_key: Key | None = None  # as of the last call
        self._misses = self._unsettled = 0
        self._gave_up = self._warned = False
        _replayers.add(self)

    def __reduce__(self) -> tuple[type[Replayer], tuple[()]]:
        return Replayer, ()

    def __call__(
        self, device: Device, owner: object, step: Callable[..., T], /, *args: Any, **kwargs: Any
    ) -> T:
        """`step(*args, **kwargs)`, where `owner` holds the other settings that it reads."""
        if current.recording is not None or current.paused:
            return step(*args, **kwargs)

        with device.timing_pass():
            with self._lock:
                key = None if self._gave_up else self._key(device, owner, args, kwargs)
                if key is not None and self._can_replay(key):
                    graph = self._graphs.get(key.value)
                    if graph is None and self._worth_recording(key):
                        key_now = partial(self._key, device, owner, args, kwargs)
                        if self._surroundings.survey(step, key):
                            key = key_now()
                        return self._record(device, key, key_now, partial(step, *args, **kwargs))
                    if graph is not None and graph.captured.isdisjoint(key.arguments):
                        self._misses = self._unsettled = 0
                        return graph.run(key)  # type: ignore[no-any-return]
            del key
            return step(*args, **kwargs)

    def _key(
        self, device: Device, owner: object, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> CallKey:
        key, roots, most = self._owners_key, (owner, self._surroundings), self._most_items
        if key is None or not key.is_current(*roots, most_items=most):
            key = self._owners_key = Key(*roots, most_items=most)
        local = mode.local
        modes = mode.training, local.taping, local.between_gradients
        return CallKey(key, (modes, settings.winograd(), device.backend.switches), args, kwargs)

    def _can_replay(self, key: CallKey) -> bool:
        if key.opaque:
            reason = f"takes a {key.opaque.__name__}, whose changes a graph cannot see"
            self._warn(reason, users_line())
        return key.replayable and not key.opaque

    def _worth_recording(self, key: CallKey) -> bool:
        self._misses += 1
        is_new = hash(key.value) not in self._met
        attempts = self._attempts(key)
        return self._misses <= MOST_MISSES if is_new else attempts.unsettled <= MOST_UNSETTLED

    def _attempts(self, key: CallKey) -> _Attempts:
        attempts = self._met.setdefault(hash(key.value), _Attempts())
        if len(self._met) > MOST_GRAPHS:
            self._met.popitem(last=False)
        return attempts

    def _record(
        self, device: Device, key: CallKey, key_now: Callable[[], CallKey], step: Callable[[], T]
    ) -> T:
        surroundings = self._surroundings
        outside, random_states = surroundings.snapshot(), surroundings.random_states()
        recording = Recording(device, None if mode.training else key.arguments)
        try:
            with _recording_into(recording) as dependencies:
                returned = step()
            if recording.interruption is None:
                template, buffers = take_apart(returned, recording)
        except BaseException:
            if recording.interruption is None:
                _set_phases(key, key.phase_values)
                _salvage(device, recording, key_now())
            raise
        if recording.interruption:
            self._give_up(*recording.interruption)
            return returned
        del returned
        if recording.pending:
            gc.collect()
        kept, kept_blocks = list(recording.pending.values()), dict(recording.pending)
        try:
            replay, results = recording.finish(buffers)
            replay.run_as_recorded(results)
        except BaseException:
            _set_phases(key, key.phase_values)
            recording.pending.update(kept_blocks)
            _salvage(device, recording, key_now())
            raise
        if surroundings.random_line and surroundings.random_states() != random_states:
            self._unsettle(key, "draws random numbers in Python", surroundings.random_line)
        elif not self._widen(key, recording, dependencies, outside):
            after = key_now()
            if self._is_settled(key, after, kept) and self._trusts_uploads(key, recording):
                self._keep(key, replay, template, after.phase_values)
        return build(template, replay.inputs, results)  # type: ignore[no-any-return]

    def _widen(
        self,
        key: CallKey,
        recording: Recording,
        dependencies: dict[int, object],
        outside: dict[Hashable, Key],
    ) -> bool:
        """Learn from a recording what keys have to see. Returns whether that has changed."""
        unseen = {number: item for number, item in dependencies.items() if not key.sees(item)}
        self._surroundings.dependencies |= unseen
        # A list or array that is uploaded is a setting, however long it is.
        longest = max((len(data) for data, _ in recording.uploads), default=0)
        is_longer, self._most_items = longest > self._most_items, max(longest, self._most_items)
        changed = self._surroundings.drop_logs(outside) or bool(unseen) or is_longer
        if changed and unseen:
            self._unsettle(key, "makes a new optimizer every time", users_line())
        return changed

    def _is_settled(self, key: CallKey, after: CallKey, kept: list[Pending]) -> bool:
        """Whether replaying the recording would do all that calling the step again would."""
        if escaped := [pending.line for pending in kept if not pending.is_state]:
            self._give_up("keeps a new tensor outside its result", escaped[-1])
            return False
        if kept or after.settings != key.settings or after.arguments != key.arguments:
            reason = "makes new state, or changes the model's attributes or its arguments,"
            self._unsettle(key, f"{reason} every time", kept[-1].line if kept else users_line())
            return False
        self._unsettled = 0
        return True

    def _unsettle(self, key: CallKey, reason: str, line: Line) -> None:
        self._unsettled += 1
        self._attempts(key).unsettled += 1
        if self._unsettled > MOST_UNSETTLED:
            self._give_up(reason, line)

    def _trusts_uploads(self, key: CallKey, recording: Recording) -> bool:
        """Data from Python is taken as constant once two recordings have brought in the same."""
        if not recording.uploads:
            return True
        attempts, hashes = self._attempts(key), [hash(data) for data, _ in recording.uploads]
        before, attempts.uploads = attempts.uploads, hashes
        if before is not None and before != hashes:
            changed = (i for i, (a, b) in enumerate(zip(before, hashes, strict=False)) if a != b)
            _, line = recording.uploads[next(changed, -1)]
            self._give_up("brings in different data from Python each time", line)
        return before == hashes

    def _keep(
        self, key: CallKey, replay: Replay, template: Any, phases: tuple[Hashable, ...]
    ) -> None:
        positions = key.arguments
        inputs = [None if block in positions else block for block in replay.inputs]
        gaps = [(i, positions[b]) for i, b in enumerate(replay.inputs) if b in positions]
        captured, held = frozenset(filter(None, inputs)), key.model.held + key.held
        replay = replay._replace(inputs=[])
        self._graphs[key.value] = _Graph(replay, inputs, gaps, captured, template, phases, held)
        if len(self._graphs) > MOST_GRAPHS:
            del self._graphs[min(self._graphs.items(), key=lambda pair: pair[1].last_used)[0]]

    def _give_up(self, reason: str, line: Line) -> None:
        self._gave_up = True
        self._graphs.clear()
        self._surroundings, self._owners_key = Surroundings(), None
        self._warn(reason, line)

    def _warn(self, reason: str, line: Line) -> None:
        if not self._warned:
            self._warned = True
            message = (
                f"This step {reason} ({line.file}, line {line.number}), so it runs eagerly, which "
                "is slower. Move that out of the step, or pass `use_graph=False`."
            )
            warnings.warn_explicit(message, GraphWarning, line.file, line.number)


def dry_run(device: Device, step: Callable[[], object]) -> None:
    """Call `step` for what it sets up. Only tensors that it keeps are computed; none is changed."""
    if current.recording is not None:
        step()
        return
    recording = Recording(device)
    with _recording_into(recording):
        step()
    if recording.pending:
        gc.collect()
    _compute_pending(recording)


@contextmanager
def _recording_into(recording: Recording) -> Iterator[dict[int, object]]:
    """Yields the objects that the step passes to `depend_on`."""
    dependencies: dict[int, object] = {}
    current.recording, noted.dependencies = recording, dependencies
    try:
        yield dependencies
    finally:
        noted.dependencies = None
        recording.stop()


def _salvage(device: Device, recording: Recording, key: CallKey) -> None:
    """After a failed step, give values to the new tensors that the model has kept, and no other."""
    for block in list(recording.pending):
        device.FreeBlock(block)
        if block not in key.model.blocks and block not in key.blocks:
            del recording.pending[block]
    _compute_pending(recording)


def _compute_pending(recording: Recording) -> None:
    if recording.pending:
        kept = (pending.buffer for pending in recording.pending.values())
        recording.graph.nodes = only_for(recording.graph.nodes, kept)
        replay, results = recording.finish(write=False)
        replay.run_as_recorded(results)


def _set_phases(key: CallKey, values: Sequence[Hashable]) -> None:
    for phase, value in zip(key.phases, values, strict=True):
        phase.value = value


def _after_fork() -> None:
    for replayer in _replayers:
        replayer._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
