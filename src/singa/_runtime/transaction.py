"""What a thread is in the middle of, and how a step that raises is undone."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from singa._runtime.block import Block, Saved
    from singa._runtime.trace import Trace

T = TypeVar("T")

_serials = count(1)


class Transaction:
    """What one step has overwritten, as it was before. Blocks made in the step are not covered."""

    def __init__(self) -> None:
        self.serial = next(_serials)
        self.contents: dict[Block, Saved] = {}
        self.values: list[tuple[Undoable[Any], Any]] = []
        self.has_updated = False  # whether an optimizer has changed a parameter

    def covers(self, block: Block) -> bool:
        return block.made_in != self.serial and block not in self.contents

    def protect(self, block: Block) -> None:
        """Call before `block` is written. Set-up is never undone."""
        if current.paused:
            self.contents.pop(block, None)
        elif self.covers(block):
            self.contents[block] = block.saved()

    def copy(self, blocks: list[Block]) -> None:
        """`protect`, for blocks that a program is about to write."""
        for block in filter(self.covers, blocks):
            self.contents[block] = block.device.duplicate(block).saved()

    def commit_updates(self) -> None:
        """An update stands once Python has looked at a tensor, so no step holds two of each."""
        if self.has_updated:
            self.contents, self.values, self.has_updated = {}, [], False

    def roll_back(self) -> None:
        for state, value in reversed(self.values):
            state.value = value
        for block, saved in self.contents.items():
            if saved.block is not block and block.memory is not None:
                block.device.assign(block.whole(), saved.block.whole())


class _Thread(threading.local):
    def __init__(self) -> None:
        self.transaction: Transaction | None = None
        self.trace: Trace | None = None
        self.paused = False
        self.log: Any = None  # of a block that is to be computed again, which hears of each op


current = _Thread()


class Undoable(Generic[T]):
    """Python state that has to stay in step with tensors, so that a failed step puts it back."""

    def __init__(self, value: T) -> None:
        self.value = value

    def set(self, value: T) -> None:
        if current.transaction is not None and not current.paused:
            current.transaction.values.append((self, self.value))
        self.value = value


@contextmanager
def unrecorded() -> Iterator[None]:
    """Do one-off set-up now, such as making parameters, even in the middle of a step.

    Ops that depend on traced ones are still traced.
    """
    before, current.paused = current.paused, True
    try:
        yield
    finally:
        current.paused = before


class untraced:
    """Within this, blocks are used as they are now, whatever the step has still to do to them."""

    def __enter__(self) -> None:
        self._before = current.trace, current.transaction
        current.trace = current.transaction = None

    def __exit__(self, *_error: object) -> None:
        current.trace, current.transaction = self._before
