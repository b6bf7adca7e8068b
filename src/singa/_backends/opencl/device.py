"""`OpenclDevice`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, cast

import numpy as np

from singa._backends.gpu.arguments import Arguments
from singa._backends.gpu.backend import GpuBackend
from singa._backends.gpu.builder import THREADS
from singa._backends.gpu.c import name_of
from singa._backends.gpu.device import Gpu
from singa._backends.opencl import platform
from singa._backends.opencl.source import source
from singa._compiler.launch import Kernel, Launch
from singa._compiler.plan import Plan, Step
from singa._core.dtypes import UINT8, Array
from singa._core.errors import DeviceError, DTypeError
from singa._runtime import Block
from singa._runtime.device import OPENCL
from singa._runtime.program import Runner


class OpenclContext(NamedTuple):
    """PyOpenCL's objects."""

    device: Any
    context: Any
    queue: Any


class OpenclDevice(Gpu):
    """OpenCL device `id`, counting devices of every type over all platforms."""

    kind = "opencl"

    def _open(self) -> None:
        _, devices, remedy = platform.find()
        if self._id not in range(len(devices)):
            remedy = remedy or f"Use an id from 0 to {len(devices) - 1}."
            raise DeviceError(f"There is no device {self}. {remedy}")
        import pyopencl

        self._cl: Any = pyopencl
        self._device = devices[self._id]
        if self._device.max_work_group_size < THREADS:
            raise DeviceError(
                f"{self} runs {self._device.max_work_group_size} threads in a group, but kernels "
                f"need {THREADS}. Use another device."
            )
        self._queue = self._cl.CommandQueue(self._cl.Context([self._device]))
        self._kernels: dict[Kernel, Any] = {}
        self.backend = GpuBackend(repr(self), self._device.global_mem_size)

    def lang(self) -> int:
        return OPENCL

    def wait(self) -> None:
        with self._reporting_memory():
            self._queue.finish()

    def link(self, steps: Sequence[Step], plan: Plan) -> Runner:
        launches = cast("Sequence[Launch]", steps)
        with self.lock:
            self._build(list(dict.fromkeys(launch.kernel for launch in launches)))
        arguments = Arguments(launches, plan)
        words = self.new_block(arguments.words.nbytes)
        self._copy_in(words.memory, 0, arguments.words.view(UINT8))
        calls = [
            (self._kernels[kernel], (groups * THREADS,), np.int32(start), [b for _, b in pointers])
            for (kernel, (groups,), *_), start, pointers in zip(
                launches, arguments.starts, arguments.pointers, strict=True
            )
        ]
        used = {block for *_, pointers in calls for block in pointers}

        def run(blocks: Sequence[Block]) -> None:
            memory = {i: self.memory_of(blocks[i]) for i in used}
            with self._reporting_memory():
                for kernel, size, start, pointers in calls:
                    kernel.set_arg(0, words.memory)
                    kernel.set_arg(1, start)
                    for position, block in enumerate(pointers, 2):
                        kernel.set_arg(position, memory[block])
                    self._cl.enqueue_nd_range_kernel(self._queue, kernel, size, (THREADS,))
                self._queue.flush()

        return run

    def _build(self, kernels: list[Kernel]) -> None:
        """The new kernels are one program, since most of a build's cost is fixed."""
        kernels = [kernel for kernel in kernels if kernel not in self._kernels]
        if not kernels:
            return
        # PoCL 3 spends most of a build on Clang's header of declarations, unless its guard is set.
        declare = " PoCL 3." in self._device.platform.version
        text, options = source(kernels, declare=declare), ["-w", *["-D_OPENCL_H_"] * declare]
        if not self._device.double_fp_config and re.search(r"double\*? r", text):
            raise DTypeError(f"{self} cannot compute in float64. Convert with `as_type`.")
        if self._device.single_fp_config & self._cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        program = self._cl.Program(self._queue.context, text).build(options)
        self._kernels |= {kernel: self._cl.Kernel(program, name_of(kernel)) for kernel in kernels}

    def _context(self) -> OpenclContext:
        return OpenclContext(self._device, self._queue.context, self._queue)

    def _allocate(self, nbytes: int) -> Any:
        self.backend.check_room(nbytes, self.pool.used())
        largest = self._device.max_mem_alloc_size
        if nbytes > largest:
            raise MemoryError(
                f"Cannot allocate {nbytes / 2**30:,.1f} GiB in one piece on {self}, whose limit is "
                f"{largest / 2**30:.1f} GiB. Use a smaller tensor or batch."
            )
        with self._reporting_memory():
            return self._cl.Buffer(self._queue.context, self._cl.mem_flags.READ_WRITE, nbytes)

    def _address(self, memory: Any) -> int:
        """OpenCL has no addresses; this is the `cl_mem`."""
        return int(memory.int_ptr)

    def _copy_in(self, memory: Any, offset: int, data: Array) -> None:
        with self._reporting_memory():
            self._cl.enqueue_copy(self._queue, memory, data, dst_offset=offset)

    def _copy_out(self, memory: Any, offset: int, nbytes: int) -> Array:
        data = np.empty(nbytes, UINT8)
        with self._reporting_memory():
            self._cl.enqueue_copy(self._queue, data, memory, src_offset=offset)
        return data

    @contextmanager
    def _reporting_memory(self) -> Iterator[None]:
        """A driver may find no room for a buffer only when it is first used."""
        try:
            yield
        except self._cl.MemoryError as error:
            raise MemoryError(f"{self} is out of memory. Use a smaller tensor or batch.") from error
