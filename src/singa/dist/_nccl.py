"""Sums of CUDA tensors over NCCL, through CuPy."""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np

from singa import device
from singa._backends.cuda import platform
from singa._core.dtypes import INT64, UINT8, Array
from singa._core.errors import DeviceError
from singa._core.extras import install
from singa._ops import Spec, Value
from singa._runtime.block import block_of
from singa.dist._communicator import Communicator, Finish, cut
from singa.dist._job import join


def library() -> Any:
    with suppress(ImportError):
        if (nccl := import_module("cupy.cuda.nccl")).available:
            return nccl
    raise ImportError(
        f"CUDA tensors travel between ranks over NCCL, which CuPy cannot load. {install('cuda')}"
    )


class Card:
    """One rank's GPU. Sums run on a stream of their own, beside the backward pass."""

    def __init__(self, gpu: Any, name: object, rank: int, size: int) -> None:
        self._nccl, self._cuda, self.gpu = library(), import_module("cupy.cuda"), gpu
        with platform.selecting(gpu.id()):
            self._stream = self._cuda.Stream(non_blocking=True)
            self._comm = self._nccl.NcclCommunicator(size, name, rank)

    def start_sum_of(self, x: Value) -> Finish:
        total = self.gpu.empty(Spec(x.shape, x.dtype))
        kind, address = getattr(self._nccl, f"NCCL_{x.dtype.name.upper()}"), self._address(total)
        with platform.selecting(self.gpu.id()):
            self._copy(total, x)
            self._stream.wait_event(self.gpu.stream.record())
            self._comm.allReduce(
                address, address, x.size, kind, self._nccl.NCCL_SUM, self._stream.ptr
            )
            done = self._stream.record()

        def finish(y: Value) -> None:
            with platform.selecting(self.gpu.id()):
                self.gpu.stream.wait_event(done)
                self._copy(y, total)

        return finish

    def _address(self, x: Value) -> int:
        return int(self.gpu.memory_of(block_of(x)).ptr) + x.offset * x.dtype.itemsize

    def _copy(self, target: Value, source: Value) -> None:
        runtime, nbytes = self._cuda.runtime, source.size * source.dtype.itemsize
        addresses = self._address(target), self._address(source)
        runtime.memcpyAsync(*addresses, nbytes, runtime.memcpyDeviceToDevice, self.gpu.stream.ptr)


class NcclCommunicator(Communicator):
    """Workers on one machine, one for each GPU, that have no MPI: all goes over NCCL."""

    def __init__(self, name: object, rank: int, size: int) -> None:
        super().__init__()
        if size > (count := device.get_num_gpus()):
            raise DeviceError(
                f"DistOpt with `nccl_id` needs a CUDA GPU for each of its {size} workers, but "
                f"this machine has {count}. Leave out `nccl_id`, `local_rank` and `world_size`, "
                f"and start the program with `singa launch -n {size} script.py`."
            )
        self.rank = self.local_rank = rank
        self.size = self.local_size = size
        self._card = Card(device.CudaGPU(rank), name, rank, size)
        join(self)  # for batch norm and `singa.dist`

    def start_sum_of(self, x: Value) -> Finish:
        on_card = x.owner is self._card.gpu
        return self._card.start_sum_of(x) if on_card else super().start_sum_of(x)

    def start_sum(self, numbers: Array) -> Callable[[], Array]:
        gpu = self._card.gpu
        x = gpu.empty(Spec(numbers.shape, numbers.dtype))
        gpu._store(x, numbers)
        self._card.start_sum_of(x)(x)
        return lambda: np.array(gpu._on_host(x))

    def start_gather(self, data: Array) -> Callable[[], list[Array]]:
        """As a sum, to which each rank adds its own part and zeros."""
        lengths = self.start_sum(np.eye(self.size, dtype=INT64)[self.rank] * len(data))()
        whole = np.zeros(lengths.sum() + 1, UINT8)  # never empty
        cut(whole[:-1], lengths)[self.rank][:] = data
        total = self.start_sum(whole)
        return lambda: cut(total()[:-1], lengths)
