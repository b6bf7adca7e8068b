"""The thread pool, and tables of launches for it to run.

Threads and locks come from CPython's stable C API, so there is no code for each system.
"""

import ctypes
import os
from collections.abc import Callable, Sequence
from functools import cache
from time import perf_counter

import numpy as np

from singa._backends.cpu.builder import MOST_SCRATCH
from singa._backends.cpu.jit import Jit, host_jit
from singa._backends.cpu.kernels import scheduler as native
from singa._compiler.launch import Launch, launch
from singa._compiler.plan import Plan
from singa._core.dtypes import FLOAT32, INT64, Array, DType
from singa._ops import Value

MOST_THREADS = 1024
SPIN_SECONDS = 500e-6  # how long an idle worker waits for more before it sleeps
SLICE_SECONDS = 0.05  # how long native code runs before Python may see a signal

_KernelCall = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
_pointer, _int = ctypes.c_void_p, ctypes.c_int
_new_lock = ctypes.PYFUNCTYPE(_pointer)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(_int, _pointer, _int)(("PyThread_acquire_lock", ctypes.pythonapi))
_release = ctypes.PYFUNCTYPE(None, _pointer)(("PyThread_release_lock", ctypes.pythonapi))
_start = ctypes.PYFUNCTYPE(ctypes.c_long, _pointer, _pointer)(
    ("PyThread_start_new_thread", ctypes.pythonapi)
)


def _immortal(length: int, dtype: DType) -> Array:
    """Zeros that start on a page and are never freed: a worker may still read them at exit."""
    raw = np.zeros(length + 4096 // dtype.itemsize, dtype)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(raw))
    return raw[-raw.ctypes.data % 4096 // dtype.itemsize :][:length]


def _address_of(function: Callable[..., object]) -> int:
    return ctypes.cast(function, _pointer).value or 0  # type: ignore[arg-type]


class ThreadPool:
    """Takes one caller at a time, which is also thread 0."""

    def __init__(self, jit: Jit) -> None:
        triple = jit.triple
        self._jit, self._architecture = (
            jit,
            (
                "x86"
                if triple.startswith("x86")
                else "arm"
                if triple.startswith(("aarch64", "arm64"))
                else ""
            ),
        )
        self._state = _immortal(native.FIRST_THREAD + MOST_THREADS * native.THREAD_WORDS, INT64)
        self.address: int = self._state.ctypes.data
        self._started = 0
        self._walk = _KernelCall(self._compiled(native.walk, "state", "table", "count"))
        self._work = self._compiled(native.work, "state", "me")
        clock = launch(native.clock, (), (), {"state": 0})
        rate = self._tick_rate(_KernelCall(jit.address(clock.kernel)))
        self._state[native.SPIN_TICKS] = rate * SPIN_SECONDS
        self._state[native.SLICE_TICKS] = rate * SLICE_SECONDS
        self._state[native.ACQUIRE] = _address_of(_acquire)
        self._state[native.RELEASE] = _address_of(_release)

    def run(self, header: int, count: int, threads: int) -> None:
        """Run a table, given the address of `walk`'s arguments."""
        state, done = self._state, 0
        while self._started < threads:
            self._add_thread()
        state[native.THREADS] = threads
        while done < count:
            self._run_slice(header, done, threads)
            done = state.item(native.PROGRESS)

    def _run_slice(self, header: int, first: int, threads: int) -> None:
        self._walk(header, first, None)

    def _compiled(self, function: Callable[..., None], *names: str) -> int:
        call = launch(function, [self._architecture], (), dict.fromkeys(names, 0))
        return self._jit.address(call.kernel)

    def _new_seat(self) -> Array:
        """The next thread's part of the state."""
        own = self._state[native.FIRST_THREAD + self._started * native.THREAD_WORDS :]
        own[native.SCRATCH] = _immortal(MOST_SCRATCH, FLOAT32).ctypes.data
        return own

    def _add_thread(self) -> None:
        me, own = self._started, self._new_seat()
        if me:
            own[native.LOCK] = lock = _new_lock()
            _acquire(lock, 1)
            arguments = _immortal(2, INT64)
            arguments[:] = self.address, me
        self._started += 1  # first, so that Ctrl-C here can never leave two workers with one seat
        if me and _start(self._work, arguments.ctypes.data) == -1:
            self._started -= 1
            raise RuntimeError(f"Cannot start thread {me + 1}. Set SINGA_NUM_THREADS to {me}.")

    def _tick_rate(self, clock: Callable[..., None]) -> float:
        arguments = np.array([self.address])

        def now() -> tuple[float, int]:
            clock(arguments.ctypes.data, 0, None)
            return perf_counter(), self._state.item(native.PROGRESS)

        start = end = now()
        while end[0] - start[0] < 1e-3:
            end = now()
        return (end[1] - start[1]) / (end[0] - start[0])


class OpenMpTeam(ThreadPool):
    """Starts no thread, but borrows those of an OpenMP library, given its `GOMP_parallel`."""

    def __init__(self, jit: Jit, parallel: Callable[..., object]) -> None:
        super().__init__(jit)
        signature = ctypes.CFUNCTYPE(None, _pointer, _pointer, ctypes.c_uint, ctypes.c_uint)
        self._parallel = signature(_address_of(parallel))
        self._join = self._compiled(native.join, "state", "walker", "header")
        self._arguments = (ctypes.c_int64 * 3)(self.address, _address_of(self._walk))

    def _run_slice(self, header: int, first: int, threads: int) -> None:
        if threads == 1:  # as in a forked child, where OpenMP may hang
            return super()._run_slice(header, first, threads)
        state, self._arguments[2] = self._state, header
        state[native.ARRIVED], state[native.DISMISSED], state[native.PROGRESS] = 0, 0, first
        self._parallel(self._join, self._arguments, threads, 0)

    def _add_thread(self) -> None:
        self._new_seat()
        self._started += 1


@cache
def thread_pool() -> ThreadPool:
    return ThreadPool(host_jit())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=thread_pool.cache_clear)


def _word(x: np.generic) -> int:
    return int.from_bytes(x.tobytes(), "little", signed=True)


class LaunchTable:
    """Launches as words for `walk`: its own arguments, the table, each kernel's arguments."""

    def __init__(self, launches: Sequence[Launch], plan: Plan, jit: Jit) -> None:
        for idle in (x for x in launches if not any(x.size)):
            for each in (idle, *idle.callees):
                jit.address(each.kernel)  # ready for the sizes that need it
        launches = [x for x in launches if any(x.size)]
        self._count = len(launches)
        table, slots = 3, 3 + native.LAUNCH_WORDS * len(launches)
        everything = launches + [callee for x in launches for callee in x.callees]
        words = self._words = np.zeros(slots + sum(len(x.arguments) for x in everything), INT64)
        self._address = base = words.ctypes.data
        head, body, pointers = [0, base + 8 * table, len(launches)], list[int](), []

        def add(launch: Launch) -> tuple[int, int]:
            """Lay out the arguments. Returns the kernel's address and theirs."""
            callees = [word for callee in launch.callees for word in add(callee)]
            start = slots + len(body)
            for slot, x in enumerate(launch.arguments, start):
                if isinstance(x, Value):
                    pointers.append((slot, *plan.place(x)))
                body.append(0 if isinstance(x, Value) else _word(x))
            body[len(body) - len(callees) :] = callees
            return jit.address(launch.kernel), base + 8 * start

        for x in launches:
            kernel, arguments = add(x)
            head += kernel, x.size[0], arguments
        words[:] = head + body
        self._slots, blocks, self._offsets = np.array(pointers, INT64).reshape(-1, 3).T.copy()
        used, self._blocks = np.unique(blocks, return_inverse=True)
        self.used: list[int] = used.tolist()  # the blocks whose addresses `run` needs
        self._bound: tuple[ThreadPool, list[int]] | None = None  # what the words point at

    def run(self, addresses: list[int], threads: int, pool: ThreadPool | None) -> None:
        pool = pool or thread_pool()
        if self._bound != (pool, addresses):
            self._bound = None  # until the words are whole again
            self._words[0] = pool.address
            self._words[self._slots] = np.array(addresses, INT64)[self._blocks] + self._offsets
            self._bound = pool, addresses
        pool.run(self._address, self._count, threads)
