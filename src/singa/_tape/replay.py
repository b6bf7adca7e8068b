"""Running a step: all of it or none, and in graph mode through a trace."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from time import perf_counter
from typing import Any, TypeVar
from weakref import ref

from singa._ops import Buffer
from singa._runtime import Device
from singa._runtime.trace import Trace, Trie
from singa._runtime.transaction import Transaction, current
from singa._tape.mode import mode
from singa._tape.node import Variable

T = TypeVar("T")


class Replayer:
    """The programs that some steps have compiled to. Copies and pickles of it start empty."""

    def __init__(self) -> None:
        self._tries: dict[Device, Trie] = {}

    def __reduce__(self) -> tuple[type[Replayer], tuple[()]]:
        return Replayer, ()

    def __call__(self, device: Device, step: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """`step(*args, **kwargs)` in graph mode."""
        trie = self._tries.get(device) or self._tries.setdefault(device, Trie())
        varying = None if mode.differentiating else set(_buffers_in((args, kwargs)))
        return _run(device, Trace(device, trie, varying), step, args, kwargs)


def run_eagerly(device: Device, step: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    return _run(device, None, step, args, kwargs)


def dry_run(device: Device, step: Callable[[], None]) -> None:
    """Call `step` for what it sets up. Only tensors that it keeps are computed; none is changed."""
    _run(device, Trace(device, Trie(), is_dry=True), step, (), {})


def _run(device: Device, trace: Trace | None, step: Callable[..., T], args: Any, kwargs: Any) -> T:
    if current.transaction is not None or current.trace is not None or current.paused:
        return step(*args, **kwargs)  # as a part of what is already running
    local, transaction = mode.local, Transaction()
    taped: list[ref[Variable]] = []
    is_done, start = False, perf_counter()
    try:
        current.transaction, current.trace = transaction, trace
        if trace is not None:
            trace.serial = transaction.serial
        local.taped, local.has_learnt = taped, False
        result = step(*args, **kwargs)
        if local.has_learnt or (trace is not None and not mode.differentiating):
            _end_tape(taped)
        if trace is None or not trace.is_dry:
            if trace is not None:
                trace.run(is_last=True)
            is_done = True
            device.count_pass(start)
        return result
    finally:
        try:
            if not is_done:
                _end_tape(taped)
                if trace is not None:
                    trace.abandon()
        finally:
            current.transaction = current.trace = local.taped = None
            if not is_done:
                transaction.roll_back()


def _end_tape(taped: list[ref[Variable]]) -> None:
    """What the step computed becomes plain data, and all that its gradients read is let go."""
    for reference in reversed(taped):
        if (x := reference()) is not None and x.creator is not None:
            x.creator, x._untaped = None, True


def _buffers_in(items: Iterable[Any]) -> Iterable[Buffer]:
    for item in items:
        if isinstance(item, Variable):
            yield item._value.buffer
        elif isinstance(item, list | tuple | dict):
            yield from _buffers_in(item.values() if isinstance(item, dict) else item)
