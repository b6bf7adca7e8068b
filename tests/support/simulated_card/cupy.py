"""The part of CuPy that Lionet calls. Work is done as it is submitted, unless it is captured."""

import ctypes
from types import ModuleType, SimpleNamespace

import numpy as np

from support.simulated_card import kernels
from support.simulated_card.driver import ATTRIBUTES, MEMORY_BYTES, state
from support.simulated_card.native import array_at


class Stream:
    def __init__(self, non_blocking=False):
        self.ptr, self._card = id(self), state.thread.card

    def synchronize(self):
        assert self.ptr not in state.captures

    def record(self):
        assert self._card == state.thread.card  # where the event is made

    def wait_event(self, event):
        pass

    def begin_capture(self):
        state.captures[self.ptr] = []

    def end_capture(self):
        captured = state.captures.pop(self.ptr)
        return SimpleNamespace(launch=lambda stream: [work() for work in captured])


class Memory:
    """A `MemoryPointer`. It starts full of NaNs."""

    def __init__(self, nbytes):
        self._bytes = np.full(nbytes + 512, 255, np.uint8)
        self.ptr = self._bytes.ctypes.data + -self._bytes.ctypes.data % 512


class MemoryPool:
    def malloc(self, nbytes):
        if nbytes >= MEMORY_BYTES:
            raise MemoryError
        return Memory(nbytes)

    def free_all_blocks(self):
        pass


class NcclCommunicator:
    """Sums over MPI."""

    def __init__(self, size, name, rank):
        assert type(name) is bytes and rank in range(size)
        self._size, self._card = size, state.thread.card

    def allReduce(self, source, target, count, dtype, how, stream):
        assert (source, how, self._card) == (target, "sum", state.thread.card)
        if self._size > 1:
            from mpi4py import MPI

            x = array_at(target, dtype, (count,), (1,))
            x[...] = sum(MPI.COMM_WORLD.allgather(x.copy()))


def _properties(card):
    return {
        "name": b"Simulated card",
        "major": ATTRIBUTES[75],
        "minor": ATTRIBUTES[76],
        "totalGlobalMem": MEMORY_BYTES,
        "sharedMemPerBlock": 48 << 10,
        "maxThreadsPerBlock": 1024,
        "maxThreadsDim": (1024, 1024, 64),
        "maxGridSize": (2**31 - 1, 65535, 65535),
        "warpSize": 32,
        "multiProcessorCount": 132,
    }


def _copy(target, source, nbytes, kind, stream):
    state.submit(stream, lambda: ctypes.memmove(target, source, nbytes))


def modules():
    runtime = SimpleNamespace(
        getDeviceCount=lambda: state.cards,
        getDevice=lambda: state.thread.card,
        setDevice=state.select,
        getDeviceProperties=_properties,
        deviceGetAttribute=lambda attribute, card: 132,
        deviceGetPCIBusId=lambda card: f"0000:0{card}:00.0",
        memGetInfo=lambda: (MEMORY_BYTES, MEMORY_BYTES),
        memcpyAsync=_copy,
        memcpyDeviceToDevice=3,
        memcpyDefault=4,
        cudaDevAttrClockRate=13,
        CUDARuntimeError=type("CUDARuntimeError", (RuntimeError,), {}),
    )
    cupy, cuda, nccl = map(ModuleType, ("cupy", "cupy.cuda", "cupy.cuda.nccl"))
    cupy.cuda, cuda.runtime, cuda.driver = (
        cuda,
        runtime,
        SimpleNamespace(launchKernel=kernels.launch),
    )
    cuda.Stream, cuda.MemoryPool, cuda.Module = Stream, MemoryPool, kernels.Module
    nccl.available, nccl.NCCL_SUM, nccl.NcclCommunicator = True, "sum", NcclCommunicator
    nccl.get_unique_id = lambda: bytes(128)
    for dtype in ("uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"):
        setattr(nccl, f"NCCL_{dtype.upper()}", dtype)
    return {module.__name__: module for module in (cupy, cuda, nccl)}
