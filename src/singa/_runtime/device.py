"""`Device`: SINGA's methods, in their C++ spelling, over the engine."""

from __future__ import annotations

import operator
from abc import abstractmethod
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, Self

import numpy as np

from singa._core.dtypes import UINT8
from singa._core.errors import DeviceError
from singa._ops import Value, scalar
from singa._runtime.block import Block
from singa._runtime.engine import Engine
from singa._runtime.recording import Recording
from singa._runtime.trace import Trie
from singa._runtime.transaction import current

CPP, CUDA, OPENCL = range(3)  # what `lang` returns


class Device(Engine):
    """Owns memory and a stream of random numbers, and runs or records operations."""

    def __init__(self) -> None:
        super().__init__()
        self._graphs: list[Callable[[], None]] = []
        self._open_graph: Recording | None = None

    def __deepcopy__(self, _memo: object) -> Self:
        return self

    @abstractmethod
    def id(self) -> int:
        """-1 for the host; otherwise the index among the devices of this kind."""

    @abstractmethod
    def host(self) -> Device:
        """The CPU."""

    @abstractmethod
    def lang(self) -> int:
        """`kCpp`, `kCuda` or `kOpencl`."""

    def context(self, k: int = 0) -> Any:
        """The native handles of executor `k`. There is one executor; the CPU's has no handles."""
        if k != 0:
            raise DeviceError(f"{self} has only context 0, but was asked for {k}.")
        return self._context()

    def _context(self) -> Any:
        return None

    def get_id(self) -> int:
        return self.id()

    def get_host(self) -> Device:
        return self.host()

    def SetRandSeed(self, seed: int) -> None:
        """Restart the random stream. A seed gives the same numbers on every device."""
        wrapped = (operator.index(seed) + 2**63) % 2**64 - 2**63
        for target, number in zip(self.random_state, (wrapped, 0), strict=True):
            self.assign(target, scalar(number, target.dtype))

    def set_rand_seed(self, seed: int) -> None:
        self.SetRandSeed(seed)

    def Sync(self) -> None:
        """Wait for all submitted work."""
        self.wait()

    def Reset(self) -> None:
        """Forget recorded graphs and timings, and give back spare memory. Tensors stay."""
        self.ResetGraph()
        self.EnableGraph(False)
        self.profile.reset()
        self.release_memory()

    # Blocks

    def NewBlock(self, size: int) -> Block:
        """`size` bytes, not yet written."""
        if size < 0:
            raise ValueError(f"NewBlock needs a size of 0 bytes or more, but got {size}.")
        return self.new_block(operator.index(size))

    def FreeBlock(self, block: Block) -> None:
        """Free a block before its last reference goes. Tensors on it can no longer be used."""
        if block.device is not self:
            raise DeviceError(f"{self} cannot free a block of {block.device}.")
        self.settle(block)
        with self.lock:
            self.pool.release(block)

    def GetAllocatedMem(self) -> int:
        """The bytes in live blocks."""
        with self.lock:
            return self.pool.used()

    def CopyDataToFrom(
        self,
        dst: Block,
        src: Block,
        nbytes: int,
        direction: int | None = None,
        dst_offset: int = 0,
        src_offset: int = 0,
    ) -> None:
        """Copy bytes between blocks of any two devices. A `direction` must agree with them."""
        source, target = _bytes(src, src_offset, nbytes), _bytes(dst, dst_offset, nbytes)
        host = self.host()
        implied = 2 * (src.device is not host) + (dst.device is not host)
        if direction not in (None, implied):
            raise DeviceError(
                f"A copy from {src.device} to {dst.device} has direction {implied}, not "
                f"{direction}. Leave the direction out."
            )
        if src.device is dst.device:
            dst.device.assign(target, source)
        else:
            dst.device.write(target, src.device.read(source))

    def CopyDataFromHostPtr(self, dst: Block, src: Any, nbytes: int, dst_offset: int = 0) -> None:
        """Copy the first `nbytes` of any contiguous host buffer."""
        dst.device.write(_bytes(dst, dst_offset, nbytes), np.frombuffer(src, UINT8, nbytes))

    def Exec(
        self,
        fn: Callable[[Any], object],
        read_blocks: Sequence[Block],
        write_blocks: Sequence[Block],
        use_rand_generator: bool = False,
    ) -> None:
        """Call `fn(context)` once these blocks, and the random state if used, are up to date."""
        random = [x.buffer for x in self.random_state] if use_rand_generator else []
        for block in (*read_blocks, *write_blocks, *random):
            assert isinstance(block, Block)
            self.settle(block)
        for block in write_blocks:
            block.before_write()
        self.wait()
        fn(self.context())

    # Graphs by hand. Models record their own.

    def EnableGraph(self, enable: bool) -> None:
        """Start or stop recording this thread's operations, which then wait for `RunGraph`."""
        if enable and current.trace is None:
            current.trace = self._open_graph = Recording(self, Trie())
        elif not enable and self._open_graph is not None:
            recording, self._open_graph = self._open_graph, None
            if current.trace is recording:
                self._graphs.append(recording.finish())

    def graph_enabled(self) -> bool:
        return current.trace is not None and current.trace.device is self

    def RunGraph(self, serial: bool = False) -> None:
        """Run all that was recorded. Graphs always run in program order, as `serial` asks."""
        was_open = self._open_graph is not None
        self.EnableGraph(False)
        start = perf_counter()
        for run in self._graphs:
            run()
        self.count_pass(start)
        self.EnableGraph(was_open)

    def ResetGraph(self) -> None:
        """Forget what was recorded."""
        was_open = self._open_graph is not None
        self.EnableGraph(False)
        self._graphs.clear()
        self.EnableGraph(was_open)

    # Profiling

    def SetVerbosity(self, v: int) -> None:
        """Time nothing (0), whole passes (1), or each operation too (2 and 3)."""
        if v not in range(4):
            raise ValueError(f"SetVerbosity needs 0, 1, 2 or 3, but got {v!r}.")
        self.profile.verbosity = v

    def SetSkipIteration(self, n: int) -> None:
        """Leave the first `n` passes out of the timings."""
        self.profile.skip = operator.index(n)

    def PrintTimeProfiling(self) -> None:
        if self.profile.verbosity:
            print(self.profile.report())

    def count_pass(self, start: float) -> None:
        if self.profile.verbosity:
            self.wait()
            self.profile.add_pass(perf_counter() - start)


def _bytes(block: Block, offset: int, nbytes: int) -> Value:
    if not 0 <= offset <= offset + nbytes <= block.nbytes:
        raise ValueError(
            f"Cannot copy {nbytes} bytes at offset {offset} of a block of {block.nbytes} bytes."
        )
    return Value(block, UINT8, (nbytes,), (1,), offset)
