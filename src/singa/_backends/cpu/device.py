"""`CppCPU`, the host."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from operator import attrgetter
from time import perf_counter
from typing import Self, cast

import numpy as np

from singa._backends.cpu.backend import CpuBackend
from singa._backends.cpu.resources import check_room, usable_cores
from singa._backends.cpu.threads import MOST_THREADS, LaunchTable
from singa._compiler.graph import Node
from singa._compiler.launch import Launch
from singa._compiler.plan import Plan, Step
from singa._core import settings
from singa._core.dtypes import FLOAT32, UINT8, Array
from singa._ops import CheckIndices, Copy, Op, Scalar, Value
from singa._ops.base import Values
from singa._ops.views import as_array
from singa._runtime import Block, Device
from singa._runtime.block import block_of
from singa._runtime.device import CPP
from singa._runtime.program import Runner
from singa._runtime.transaction import current

ALIGNMENT = 64  # a cache line, and the widest vector
WIDE, HUGE = 1 << 8, 1 << 20  # elements in a row, and in all; see `_repays_a_loop`

_address = attrgetter("memory.address")


@dataclass(slots=True, eq=False)
class Memory:
    """A vector of bytes and its address."""

    data: Array
    address: int


class CppCPU(Device):
    """The host. There is one: calling the class again gives the same device."""

    backend: CpuBackend
    _instance: Self | None = None

    def __new__(cls) -> Self:
        if cls._instance is None:
            device = super().__new__(cls)
            Device.__init__(device)
            device.backend = CpuBackend(
                min(settings.thread_count() or usable_cores(), MOST_THREADS)
            )
            cls._instance = device
        return cls._instance

    def __init__(self) -> None:
        """All is done by `__new__`, once."""

    def __reduce__(self) -> tuple[type[CppCPU], tuple[()]]:
        return CppCPU, ()

    def __repr__(self) -> str:
        return "cpu"

    def id(self) -> int:
        return -1

    def host(self) -> Device:
        return self

    def lang(self) -> int:
        return CPP

    def wait(self) -> None:
        """Work on the host is done by the time the call that submits it returns."""

    def link(self, steps: Sequence[Step], plan: Plan) -> Runner:
        table = LaunchTable(cast("Sequence[Launch]", steps), plan, self.backend.jit)
        memory_of = self.memory_of

        def run(blocks: Sequence[Block]) -> None:
            try:
                addresses = list(map(_address, map(blocks.__getitem__, table.used)))
            except AttributeError:  # a block has no memory, and `memory_of` says why
                addresses = [memory_of(blocks[i]).address for i in table.used]
            table.run(addresses, self.backend.threads, self.backend.pool)

        return run

    def borrow(self, data: Array) -> Block:
        """A shared block on a vector of bytes that someone else owns."""
        with self.lock:
            self.pool.adopt(data.nbytes)
        return Block(self, data.nbytes, Memory(data, data.ctypes.data), shared=True)

    def view(self, x: Value) -> Array:
        """`x` as an array on the same memory. Mark the block `shared` if this may outlive it."""
        self.settle(block_of(x))
        return self._on_host(x)

    def _allocate(self, nbytes: int) -> Memory:
        check_room(nbytes, self.pool.used())
        raw = np.empty(nbytes + ALIGNMENT, UINT8)
        address = raw.ctypes.data
        skip = -address % ALIGNMENT
        return Memory(raw[skip : skip + nbytes], address + skip)

    def _address(self, memory: Memory) -> int:
        return memory.address

    def _copy_in(self, memory: Memory, offset: int, data: Array) -> None:
        memory.data[offset : offset + len(data)] = data

    def _copy_out(self, memory: Memory, offset: int, nbytes: int) -> Array:
        return memory.data[offset : offset + nbytes]

    def _store(self, target: Value, array: Array) -> None:
        self._on_host(target)[...] = array

    def _on_host(self, x: Value) -> Array:
        if isinstance(x.buffer, Scalar):
            return np.ndarray(x.shape, x.dtype, np.array(x.buffer.number), 0, x.strides)
        return as_array(self.memory_of(x.buffer).data, x)  # type: ignore[arg-type]

    def _execute(self, op: Op, inputs: Values, targets: Values) -> Values:
        if not self.backend.is_light(op, inputs) or (not targets and _repays_a_loop(op, inputs)):
            return self._eager.run(op, inputs, targets)
        start = perf_counter()
        outputs = targets or tuple(map(self.empty, op.infer(*inputs)))
        self.run_reference(op, inputs, outputs)
        for y in outputs[len(targets) :]:
            block_of(y).version = 1
        if self.profile.times_operations:
            self.profile.add_node(Node(op, inputs, outputs), start)
        return outputs[len(targets) :]


def _repays_a_loop(op: Op, inputs: Values) -> bool:
    """Whether a light op is better compiled: NumPy takes one thread, and a pass more to store.

    Short of a huge one, the length of the first axis has no say, since that is the batch size.
    """
    size, row = prod(inputs[0].shape), prod(inputs[0].shape[1:])
    if (row < WIDE and size < HUGE) or current.paused or isinstance(op, CheckIndices):
        return False
    if isinstance(op, Copy) and (inputs[0].lies_in(op.order) or inputs[0].stored_size == 1):
        return False  # one `memcpy` or fill
    # A program is planned anew for each value of a number, and those but 0 tend to change.
    has_number = any(isinstance(x.buffer, Scalar) and x.buffer.number for x in inputs)
    return all(x.dtype == FLOAT32 for x in inputs) and (size >= HUGE or not has_number)
