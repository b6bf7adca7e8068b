"""Submitting a run of steps: one at a time, or all at once as a CUDA graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from singa._backends.cuda import platform
from singa._backends.cuda.call import LibraryCall
from singa._backends.gpu.arguments import Arguments
from singa._backends.gpu.builder import THREADS
from singa._compiler.launch import Launch
from singa._compiler.plan import HostStep, Plan, Step
from singa._core.dtypes import INT64
from singa._runtime import Block

if TYPE_CHECKING:
    from singa._backends.cuda.device import CudaGPU

LEAST_GRAPH_STEPS = 12
STAGED_BYTES_PER_STEP = 1 << 21  # copying this much takes less time than a launch


class Submitter:
    """Puts the steps on a stream, given the address of each block in `used`."""

    def __init__(self, device: CudaGPU, steps: Sequence[Step], plan: Plan) -> None:
        self._launch, entry = device.cupy.cuda.driver.launchKernel, device.entry
        self.used = sorted({plan.place(x).block for step in steps for x in step.values})
        position = {block: i for i, block in enumerate(self.used)}
        arguments = Arguments([step for step in steps if isinstance(step, Launch)], plan)
        pointers = [(word, position[block]) for row in arguments.pointers for word, block in row]
        self._pointers, self._blocks = np.array(pointers, INT64).reshape(-1, 2).T
        self._words = arguments.words.copy()
        self._offsets = self._words[self._pointers]
        self._parameters = self._words.ctypes.data + 8 * np.arange(len(self._words), dtype=INT64)
        starts, first = iter(arguments.starts), self._parameters.ctypes.data
        self._calls: list[tuple[Any, Any, int]] = []
        for step in steps:
            if isinstance(step, Launch):
                self._calls.append((entry(step.kernel), step.size[0], first + 8 * next(starts)))
            else:
                places = [(position[b], offset) for b, offset in map(plan.place, step.values)]
                self._calls.append((cast(LibraryCall, step).function, places, 0))

    def __call__(self, addresses: list[int], stream: int) -> None:
        self._words[self._pointers] = self._offsets + np.array(addresses, INT64)[self._blocks]
        for function, detail, parameters in self._calls:
            if parameters:
                self._launch(function, detail, 1, 1, THREADS, 1, 1, 0, stream, parameters, 0)
            else:
                function(stream, *(addresses[block] + offset for block, offset in detail))


class Replayer:
    """A `Runner` that captures a CUDA graph on its second run.

    A graph has its addresses built in. So a block that is ever found to have moved, as results and
    new batches do, gets a stand-in that stays put, and is copied there and back.
    """

    def __init__(self, device: CudaGPU, steps: Sequence[Step], plan: Plan) -> None:
        self._device = device
        self._submit = Submitter(device, steps, plan)
        self._wants_graph = len(steps) >= LEAST_GRAPH_STEPS
        self._most_staged = len(steps) * STAGED_BYTES_PER_STEP
        is_first = steps[0] is next(s for s in plan.steps if not isinstance(s, HostStep))
        used = list(enumerate(self._submit.used))
        self._movable = [i for i, block in used if block < plan.results.stop]
        self._written = {i for i, block in used if block in plan.written}
        self._unwritten = {i for i, block in used if is_first and block in plan.results}
        self._stand_ins: dict[int, Block] = {}
        self._last: list[int] | None = None  # the addresses that the last run worked on
        self._graph: Any = None

    def __call__(self, blocks: Sequence[Block]) -> None:
        device = self._device
        blocks = [blocks[i] for i in self._submit.used]
        addresses = [device.memory_of(block).ptr for block in blocks]
        with platform.selecting(device.id()):
            if self._wants_graph and self._last is not None and self._prepare(blocks, addresses):
                self._replay(addresses)
            else:
                self._submit(addresses, device.stream.ptr)
                self._last = addresses

    def _prepare(self, blocks: Sequence[Block], addresses: list[int]) -> bool:
        """Have a graph that serves these blocks, unless that takes too much copying."""
        assert self._last is not None
        if self._graph is not None and self._fixed(addresses) == self._last:
            return True
        self._graph = None
        moving = {*self._stand_ins, *(i for i in self._movable if addresses[i] != self._last[i])}
        if sum(blocks[i].nbytes for i in moving) > self._most_staged:
            self._wants_graph, self._stand_ins = False, {}
            return False
        for i in moving - self._stand_ins.keys():
            self._stand_ins[i] = self._device.new_block(blocks[i].nbytes)
        self._last = self._fixed(addresses)
        stream = self._device.capturing_stream
        stream.begin_capture()
        try:
            self._submit(self._last, stream.ptr)
        finally:
            graph = stream.end_capture()
        self._graph = graph
        return True

    def _fixed(self, addresses: list[int]) -> list[int]:
        fixed = addresses.copy()
        for i, block in self._stand_ins.items():
            fixed[i] = block.memory.ptr
        return fixed

    def _replay(self, addresses: list[int]) -> None:
        stream, runtime = self._device.stream, self._device.cupy.cuda.runtime
        how = runtime.memcpyDeviceToDevice, stream.ptr
        for i, block in self._stand_ins.items():
            if i not in self._unwritten:
                runtime.memcpyAsync(block.memory.ptr, addresses[i], block.nbytes, *how)
        self._graph.launch(stream)
        for i, block in self._stand_ins.items():
            if i in self._written:
                runtime.memcpyAsync(addresses[i], block.memory.ptr, block.nbytes, *how)
