"""Just enough of CuPy and cuBLAS, on host memory, to run the CUDA device's Python without a card.

Products are computed as cuBLAS's manual defines them. Kernels are compiled, but only noted.
"""

import ctypes
import sys
from ctypes import c_int, c_longlong, c_void_p
from types import SimpleNamespace

import numpy as np

from singa._backends.cuda import cublas, platform
from singa._backends.cuda.device import CudaGPU
from singa._backends.gpu import device as gpu_device

MATRIX = c_void_p, c_int, c_int, c_longlong  # address, type, leading dimension, batch stride
GEMM = ctypes.CFUNCTYPE(
    *(c_int, c_void_p, *[c_int] * 5, c_void_p, *MATRIX, *MATRIX, c_void_p, *MATRIX, *[c_int] * 3)
)


def column_major(batch, rows, columns, transposed, address, type, leading, stride):
    dtype = np.dtype({0: np.float32, 1: np.float64}[type])
    assert leading >= (columns if transposed else rows)
    first = np.frombuffer((ctypes.c_char * dtype.itemsize).from_address(address), dtype)
    steps = np.array((stride, leading, 1) if transposed else (stride, 1, leading))
    return np.lib.stride_tricks.as_strided(first, (batch, rows, columns), steps * dtype.itemsize)


class Card:
    """`launches` has each kernel's (function, groups, address of its parameters)."""

    def __init__(self):
        self.captured, self.graphs, self.products, self.launches = None, 0, 0, []

    def submit(self, work):
        if self.captured is None:
            work()
        else:
            self.captured.append(work)

    def gemm(self, handle, flip_a, flip_b, m, n, k, alpha, *rest):
        batch = rest[13]
        a, b = (
            column_major(batch, m, k, flip_a, *rest[:4]),
            column_major(batch, k, n, flip_b, *rest[4:8]),
        )
        c = column_major(batch, m, n, False, *rest[9:13])
        self.products += 1
        self.submit(lambda: np.matmul(a, b, out=c))
        return 0

    def stream(self, non_blocking=False):
        def begin():
            self.captured = []

        def end():
            work, self.captured = self.captured, None
            self.graphs += 1
            return SimpleNamespace(launch=lambda stream: [each() for each in work])

        return SimpleNamespace(
            ptr=1 + non_blocking, synchronize=int, begin_capture=begin, end_capture=end
        )

    def malloc(self, nbytes):
        data = np.full(nbytes, 255, np.uint8)
        return SimpleNamespace(data=data, ptr=data.ctypes.data)

    def open(self, monkeypatch):
        """A `CudaGPU` on this card, until the test ends."""
        runtime = SimpleNamespace(
            getDevice=int,
            setDevice=int,
            memGetInfo=lambda: (1 << 30, 1 << 30),
            memcpyAsync=lambda target, source, size, *_: ctypes.memmove(target, source, size),
            getDeviceProperties=lambda id: {"major": 9, "minor": 0},
            memcpyDefault=4,
            memcpyDeviceToDevice=3,
        )
        cuda = SimpleNamespace(
            runtime=runtime,
            driver=SimpleNamespace(launchKernel=lambda *x: self.launches.append((*x[:2], x[9]))),
            Stream=self.stream,
            Device=lambda id: SimpleNamespace(compute_capability="90"),
            MemoryPool=lambda: SimpleNamespace(malloc=self.malloc),
            Module=lambda: SimpleNamespace(load=len, get_function=lambda x: SimpleNamespace(ptr=7)),
        )
        succeeding = ("Create_v2", "SetMathMode", "SetStream_v2", "SetWorkspace_v2")
        library = SimpleNamespace(
            cublasGemmStridedBatchedEx=GEMM(self.gemm),
            **{f"cublas{name}": lambda *_: 0 for name in succeeding},
        )
        monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
        monkeypatch.setattr(platform, "find", lambda: platform.Found(1, runtime))
        monkeypatch.setattr(cublas, "_load", lambda: library)
        monkeypatch.setattr(gpu_device, "_opened", {})
        device = CudaGPU(0)
        device.backend.cudnn = None
        return device
