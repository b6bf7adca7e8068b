"""Device memory: blocks, and the pool that recycles them."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from singa._core.dtypes import UINT8
from singa._core.layout import round_up
from singa._ops import Buffer, Value
from singa._runtime.transaction import current

if TYPE_CHECKING:
    from singa._runtime.device import Device
    from singa._runtime.engine import Engine
    from singa._runtime.trace import Trace


class Block(Buffer):
    """A run of bytes on one device, shared by views and freed with its last user.

    `memory` is the device's own handle. One that a `trace` has made, under `number`, has none
    until that runs. One that is `shared` with another library never goes back to the pool.
    """

    version = 0  # rises with every write that this library makes
    made_in = 0  # the serial of the step that made it, if any
    rewritten: float = 0  # when a result on the tape was last overwritten here
    writer: weakref.ref[Any] | None = None  # the node whose result has overwritten a leaf here
    trace: Trace | None = None
    number: int
    _shared = False
    _saved: weakref.ref[Saved] | None = None

    def __init__(self, device: Engine, nbytes: int, memory: Any, *, shared: bool = False):
        self.owner = self.device = device
        self.nbytes, self.memory, self._shared = nbytes, memory, shared
        if current.transaction is not None and not current.paused:
            self.made_in = current.transaction.serial
        device.pool.watch(self)

    @property
    def shared(self) -> bool:
        return self._shared

    @shared.setter
    def shared(self, shared: bool) -> None:
        self._shared = shared
        self.device.pool.watch(self)

    def size(self) -> int:
        """The length in bytes."""
        return self.nbytes

    def offset(self) -> int:
        """Where the block starts in its allocation, in bytes. Each block here has its own."""
        return 0

    def initialized(self) -> bool:
        """Whether the block has been written."""
        return self.version > 0

    def data(self) -> int:
        """The address of the first byte, on the block's device. It is shared from now on."""
        address, self.shared = self.device.address(self), True
        return address

    def mutable_data(self) -> int:
        """The address, for a caller that will write there, now or later."""
        address = self.data()
        self.before_write()
        return address

    def whole(self) -> Value:
        return Value(self, UINT8, (self.nbytes,), (1,))

    def saved(self) -> Saved:
        """A handle on the present contents, whatever is written here later."""
        if self._shared:  # another library may write with no notice
            return self.device.duplicate(self).saved()
        if (saved := self.saver()) is None:
            saved = Saved()
            saved.block, self._saved = self, weakref.ref(saved)
        return saved

    def before_write(self) -> None:
        """Count a write that is made now. Whoever saved the contents first gets a copy."""
        if current.transaction is not None:
            current.transaction.protect(self)
        if saved := self.saver():
            saved.block = self.device.duplicate(self)
        self._saved, self.version = None, self.version + 1

    def saver(self) -> Saved | None:
        return self._saved() if self._saved else None

    def take_over(self, other: Block) -> None:
        """A write with no copy: swap memory with `other`, which goes to whoever saved this."""
        self.memory, other.memory = other.memory, self.memory
        for block in self, other:
            self.device.pool.watch(block)
        if saved := self.saver():
            saved.block = other
        self._saved, self.version = None, self.version + 1


class Saved:
    """Where the contents that a block once had can be found."""

    __slots__ = ("__weakref__", "block")
    block: Block


def block_of(value: Value) -> Block:
    assert isinstance(value.buffer, Block)
    return value.buffer


def device_of(value: Value) -> Device:
    return value.buffer.owner  # type: ignore[return-value]


class Pool:
    """Keeps freed memory for the next request of about its size.

    It starts afresh when it holds more than was ever in use at once. A block may die in any thread
    at any time, even inside `take`, so that only appends to a list. No Python code runs then,
    because a Ctrl-C that arrives in a finalizer is lost.
    """

    def __init__(self, allocate: Callable[[int], Any]) -> None:
        self._allocate = allocate
        self._free: defaultdict[int, list[Any]] = defaultdict(list)
        self._watched: dict[weakref.ref[Block], tuple[Any, int]] = {}
        self._dead: list[weakref.ref[Block]] = []
        self._used = self._spare = self._peak = 0

    def take(self, nbytes: int) -> Any:
        if self._dead:
            self._collect()
        size = _capacity(nbytes)
        if spares := self._free[size]:
            memory = spares.pop()
            self._spare -= size
        else:
            if self._spare > max(self._peak, _ALWAYS_KEPT):
                self.clear()
            memory = self._fresh(size)
        self.adopt(nbytes)
        return memory

    def adopt(self, nbytes: int) -> None:
        """Count memory as in use."""
        self._used += nbytes
        self._peak = max(self._peak, self._used)

    def watch(self, block: Block) -> None:
        """Take back the memory that `block` has now, if any, when the block dies."""
        if block.memory is not None:
            kept = None if block._shared or block.nbytes >= _LARGEST_KEPT else block.memory
            self._watched[weakref.ref(block, self._dead.append)] = kept, block.nbytes

    def release(self, block: Block) -> None:
        """Take back the memory of a live block."""
        block.memory = None
        self._reclaim(weakref.ref(block))

    def used(self) -> int:
        """The bytes in live blocks."""
        self._collect()
        return self._used

    def clear(self) -> None:
        """Give all spare memory back."""
        self._collect()
        self._free.clear()
        self._spare = 0

    def _fresh(self, size: int) -> Any:
        try:
            return self._allocate(size)
        except MemoryError:
            self.clear()
        return self._allocate(size)

    def _collect(self) -> None:
        while self._dead:
            self._reclaim(self._dead.pop())

    def _reclaim(self, block: weakref.ref[Block]) -> None:
        memory, nbytes = self._watched.pop(block, (None, 0))
        self._used -= nbytes
        if memory is not None:
            size = _capacity(nbytes)
            self._free[size].append(memory)
            self._spare += size


_ALWAYS_KEPT, _LARGEST_KEPT = 1 << 24, 1 << 30  # bytes


@lru_cache(maxsize=4096)
def _capacity(nbytes: int) -> int:
    """Sizes step by an eighth at most, so that similar requests share memory."""
    step = max(64, 1 << max(nbytes.bit_length() - 4, 0))
    return round_up(max(nbytes, 1), step)
