"""`CudaGPU`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from singa._backends.cuda import platform
from singa._backends.cuda.backend import ALIGNMENT, CudaBackend
from singa._backends.cuda.replay import Replayer
from singa._backends.gpu.c import name_of
from singa._backends.gpu.device import Gpu
from singa._compiler.launch import Kernel, Launch
from singa._compiler.plan import Plan, Step
from singa._core.dtypes import UINT8, Array
from singa._ops import Value
from singa._runtime import Block
from singa._runtime.block import block_of
from singa._runtime.device import CUDA
from singa._runtime.program import Runner


class CudaContext(NamedTuple):
    """CuPy's stream, the address of cuBLAS's handle, and cuDNN's handle if it is installed."""

    stream: Any
    cublas: int | None
    cudnn: Any


class CudaGPU(Gpu):
    """CUDA card `id`. Its work is ordered with CUDA's default stream, which other libraries use."""

    backend: CudaBackend
    kind = "cuda"

    def _open(self) -> None:
        _, total = platform.memory(self._id)
        import cupy

        self.cupy: Any = cupy
        with platform.selecting(self._id):
            self.stream = cupy.cuda.Stream()
            self.capturing_stream = cupy.cuda.Stream(non_blocking=True)
        self._capability = platform.capability(self._id)
        self._memory = cupy.cuda.MemoryPool()
        self._functions: dict[Kernel, Any] = {}
        self.backend = CudaBackend(self._id, total, self._capability, self._allocate)

    def lang(self) -> int:
        return CUDA

    @property
    def tf32(self) -> bool:
        """Whether cuBLAS and cuDNN may round float32 operands to 10 bits. Off at first."""
        return self.backend.precision.tf32

    @tf32.setter
    def tf32(self, on: bool) -> None:
        self._switch("tf32", tf32=on)

    def wait(self) -> None:
        self.stream.synchronize()

    def link(self, steps: Sequence[Step], plan: Plan) -> Runner:
        with self.lock:
            self._load({step.kernel for step in steps if isinstance(step, Launch)})
        return Replayer(self, steps, plan)

    def entry(self, kernel: Kernel) -> int:
        """The `CUfunction` of a kernel that has been linked."""
        return int(self._functions[kernel].ptr)

    def _load(self, kernels: set[Kernel]) -> None:
        from concurrent.futures import ThreadPoolExecutor

        from singa._backends.cuda.nvrtc import cubin

        new = [kernel for kernel in kernels if kernel not in self._functions]
        with ThreadPoolExecutor() as threads, platform.selecting(self._id):
            codes = threads.map(cubin, new, [self._capability] * len(new))
            for kernel, code in zip(new, codes, strict=True):
                module = self.cupy.cuda.Module()
                module.load(code)
                self._functions[kernel] = module.get_function(name_of(kernel))

    def _context(self) -> CudaContext:
        cudnn = self.backend.cudnn
        return CudaContext(self.stream, self.backend.cublas.handle.value, cudnn and cudnn.handle)

    # Memory

    def reserve(self, nbytes: int) -> None:
        """Take memory from the driver now, in one piece, for later blocks to share."""
        self._allocate(nbytes)

    def release_memory(self) -> None:
        super().release_memory()
        with platform.selecting(self._id):
            self._memory.free_all_blocks()

    def _allocate(self, nbytes: int) -> Any:
        self.backend.check_room(nbytes)
        try:
            with platform.selecting(self._id):
                return self._memory.malloc(nbytes)
        except MemoryError:
            raise self.backend.out_of_memory(nbytes, self.pool.used()) from None

    def _address(self, memory: Any) -> int:
        return int(memory.ptr)

    def _copy_in(self, memory: Any, offset: int, data: Array) -> None:
        self._copy(memory.ptr + offset, data.ctypes.data, data.nbytes)

    def _copy_out(self, memory: Any, offset: int, nbytes: int) -> Array:
        data = np.empty(nbytes, UINT8)
        self._copy(data.ctypes.data, memory.ptr + offset, nbytes)
        return data

    def _copy(self, target: int, source: int, nbytes: int) -> None:
        """Waits, since host memory that another library has pinned would be read later."""
        with platform.selecting(self._id) as runtime:
            runtime.memcpyAsync(target, source, nbytes, runtime.memcpyDefault, self.stream.ptr)
            self.wait()

    # DLPack

    def view(self, x: Value) -> Any:
        """`x` as a CuPy array on the same memory, once it has been computed."""
        self.settle(block_of(x))
        self.wait()
        width = x.dtype.itemsize
        start = self.memory_of(block_of(x)) + x.offset * width
        return self.cupy.ndarray(x.shape, x.dtype, start, [s * width for s in x.strides])

    def borrow(self, x: Any) -> Value:
        """Another library's array on this card, as a value on a shared block."""
        with platform.selecting(self._id), self.stream:
            array = self.cupy.atleast_1d(self.cupy.from_dlpack(x))
        if not array.size:
            return self.upload(np.empty(array.shape, array.dtype))
        if array.data.ptr % ALIGNMENT or min(array.strides) < 0:
            raise BufferError(
                f"from_dlpack needs CUDA memory that starts at a multiple of {ALIGNMENT} bytes "
                "and has no negative strides. Share a copy."
            )
        strides = tuple(stride // array.itemsize for stride in array.strides)
        reach = 1 + sum((n - 1) * stride for n, stride in zip(array.shape, strides, strict=True))
        with self.lock:
            self.pool.adopt(reach * array.itemsize)
        block = Block(self, reach * array.itemsize, array.data, shared=True)
        block.version = 1
        return Value(block, array.dtype, array.shape, strides)
