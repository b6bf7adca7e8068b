"""A job's ranks over MPI. Importing this module initialises MPI."""

import atexit
import os
import sys
import time
import traceback
from collections.abc import Callable
from functools import cache, partial
from types import TracebackType
from typing import Any

import numpy as np
from mpi4py import MPI

from singa import device
from singa._backends.cpu.resources import usable_cores
from singa._core import settings
from singa._core.dtypes import FLOAT16, INT64, UINT8, Array
from singa._ops import Value
from singa._runtime import Device
from singa._runtime.block import device_of
from singa._runtime.device import CUDA
from singa.dist import _nccl
from singa.dist._communicator import Communicator, Finish, cut
from singa.dist._job import fail

_SPIN_SECONDS = 1e-3  # how long a waiting rank keeps its core to itself
_LONGEST_NAP = 1e-3  # seconds; data moves only between naps
_FLUSH_SECONDS = 0.1  # for the launcher to pass on the last output before an abort


class MpiCommunicator(Communicator):
    """Also divides a machine's cores among its ranks, and ends the job when one rank fails."""

    def __init__(self, expected_size: int) -> None:
        super().__init__()
        self._comm = MPI.COMM_WORLD.Dup()  # the program's own messages never mix with ours
        self.rank, self.size = self._comm.rank, self._comm.size
        if self.size != expected_size:
            raise RuntimeError(
                f"The launcher started {expected_size} ranks, but MPI sees {self.size}. Use the "
                "`mpiexec` of the MPI that mpi4py has loaded, or give `srun` its `--mpi` option."
            )
        machine: Any = self._comm.Split_type(MPI.COMM_TYPE_SHARED, key=self.rank)
        self.local_rank, self.local_size = machine.rank, machine.size
        _divide_cores(machine)
        self._cards: dict[Device, _nccl.Card] = {}
        self._requests: dict[int, tuple[MPI.Request, object]] = {}  # with the memory that each uses
        self._started = 0
        self._neighbours_count: int | None = None
        sys.excepthook = self._on_exception
        atexit.register(self._leave, os.getpid())

    def start_sum(self, numbers: Array) -> Callable[[], Array]:
        is_half = numbers.dtype == FLOAT16
        data, add = (numbers.view(np.uint16), _half_sum()) if is_half else (numbers, MPI.SUM)
        wait = self._track(self._comm.Iallreduce(MPI.IN_PLACE, data, add), data)
        return lambda: wait() or numbers

    def start_gather(self, data: Array) -> Callable[[], list[Array]]:
        lengths = np.zeros(self.size, INT64)
        lengths[self.rank] = len(data)
        counts = self.start_sum(lengths)().tolist()
        whole = np.empty(sum(counts), UINT8)
        wait = self._track(self._comm.Iallgatherv(data, (whole, counts)), (data, whole))
        return lambda: wait() or cut(whole, counts)

    def start_sum_of(self, x: Value) -> Finish:
        if (home := device_of(x)).lang() != CUDA:
            return super().start_sum_of(x)
        if home not in self._cards:
            name = self.all_gather(None if self.rank else _nccl.library().get_unique_id())[0]
            self._cards[home] = _nccl.Card(home, name, self.rank, self.size)
        return self._cards[home].start_sum_of(x)

    def advance(self) -> None:
        for request, _ in self._requests.values():
            request.Test()

    def abort(self, status: int) -> None:
        time.sleep(_FLUSH_SECONDS)
        MPI.COMM_WORLD.Abort(status)

    def _track(self, request: MPI.Request, memory: object) -> Callable[[], Any]:
        """What waits for `request`. Unlike MPI's own wait, it sees Ctrl-C and ranks that leave."""
        number = self._started = self._started + 1
        self._requests[number] = request, memory

        def wait() -> None:
            start = time.perf_counter()
            while not request.Test():
                if (waited := time.perf_counter() - start) > _SPIN_SECONDS:
                    self._check_neighbour(number)
                    time.sleep(min(waited / 50, _LONGEST_NAP))
            self._requests.pop(number, None)

        return wait

    # A rank that exits tells the next how many collectives it has joined. If those numbers differ
    # anywhere around the ring, then some rank learns that it waits in vain.

    def _leave(self, process: int) -> None:
        if process == os.getpid() and not MPI.Is_finalized():
            farewell = self._comm.isend(self._started, (self.rank + 1) % self.size)
            while self._neighbours_count is None:
                self._check_neighbour(0)
                self.advance()
                time.sleep(_LONGEST_NAP)
            farewell.wait()

    def _check_neighbour(self, number: int) -> None:
        neighbour = (self.rank - 1) % self.size
        if self._comm.Iprobe(neighbour):
            self._neighbours_count = self._comm.recv(source=neighbour)
        if self._neighbours_count is not None and self._neighbours_count < number:
            raise RuntimeError(
                f"Rank {neighbour} has exited while rank {self.rank} waits for it. All ranks must "
                "take the same number of steps; `data.Loader` with `world_size` sees to that."
            )

    def _on_exception(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        message = "".join(traceback.format_exception(kind, error, trace)).rstrip()
        status = 130 if isinstance(error, KeyboardInterrupt) else 1
        fail(self, message, status, partial(print, file=sys.stderr, flush=True))


def _divide_cores(machine: Any) -> None:
    """Among the ranks that may use the same ones, unless the user has chosen a thread count."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    rivals = sum(not cores.isdisjoint(theirs) for theirs in machine.allgather(cores))
    if settings.thread_count() is None and device.get_num_threads() == usable_cores():
        device.set_num_threads(max(usable_cores() // rivals, 1))


@cache
def _half_sum() -> MPI.Op:
    """The MPI standard has no 16-bit floats."""

    def add(terms: Any, totals: Any, _datatype: object) -> None:
        total = np.frombuffer(totals, FLOAT16)
        with np.errstate(all="ignore"):
            total += np.frombuffer(terms, FLOAT16)

    return MPI.Op.Create(add, commute=True)
