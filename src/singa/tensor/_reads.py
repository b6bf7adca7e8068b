"""Handing a tensor's elements to Python, which an exporter must know of."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from singa._core.dtypes import Array
from singa._ops import Buffer, Value
from singa._runtime.block import device_of

_log: ContextVar[set[Buffer] | None] = ContextVar("reads", default=None)


def note_read(x: Value) -> None:
    if (log := _log.get()) is not None:
        log.add(x.buffer)


def elements(x: Value) -> Array:
    note_read(x)
    return device_of(x).read(x)


@contextmanager
def logging_reads() -> Iterator[set[Buffer]]:
    """Gives the buffers that this thread reads until the block ends."""
    log: set[Buffer] = set()
    token = _log.set(log)
    try:
        yield log
    finally:
        _log.reset(token)
