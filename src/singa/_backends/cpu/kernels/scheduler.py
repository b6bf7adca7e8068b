"""The thread pool's native code: a caller that walks a table of launches, and its workers.

The caller waits for tasks, not for threads. Each thread claims tasks from its own range and then
from the others', so a worker that is asleep or descheduled holds nobody up.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from singa._backends.cpu.builder import CpuBuilder
from singa._compiler.ir import BOOL, Number, Reg, Type
from singa._core.dtypes import INT32, INT64

# The pool's state is an array of int64. Words that threads contend for have 128 bytes each.
EPOCH, UNFINISHED, FUNCTION, ARGUMENTS = 0, 16, 32, 33
ARRIVED, DISMISSED = 1, 2  # of a team that another library's threads make up
THREADS, SPIN_TICKS, SLICE_TICKS, ACQUIRE, RELEASE, PROGRESS = range(48, 54)
FIRST_THREAD, THREAD_WORDS = 64, 32
RANGE, ASLEEP, LOCK, SCRATCH = 0, 16, 17, 18  # of a thread; a range is stop << 32 | next
LAUNCH_WORDS = 3  # in the table: the kernel, its task count, its arguments

_WORD = Type(INT64)


def _read(k: CpuBuilder, word: Reg) -> Reg:
    return k.native(_WORD, "load atomic i64, ptr {0} seq_cst, align 8", word)


def _publish(k: CpuBuilder, word: Reg, value: Number) -> None:
    k.native_effect("store atomic i64 {1}, ptr {0} release, align 8", word, value)


def _update(k: CpuBuilder, how: str, word: Reg, value: Number) -> Reg:
    """Change a word atomically, and return what it held."""
    return k.native(_WORD, f"atomicrmw {how} ptr {{0}}, i64 {{1}} seq_cst", word, value)


def _ticks(k: CpuBuilder) -> Reg:
    return k.native(
        _WORD, "call i64 @llvm.readcyclecounter()", declare="declare i64 @llvm.readcyclecounter()"
    )


def _relax(k: CpuBuilder, x86: bool) -> None:
    if x86:
        k.native_effect(
            "call void @llvm.x86.sse2.pause()", declare="declare void @llvm.x86.sse2.pause()"
        )


def _scratch(k: CpuBuilder, state: Reg, index: Reg | int) -> Reg:
    return k.address(_thread(state, index)[SCRATCH], INT64)


@contextmanager
def _flushing_subnormals(k: CpuBuilder, architecture: str) -> Iterator[None]:
    """Subnormals are many times slower, and decaying optimizer state is full of them."""
    if architecture == "x86":
        before, during = k.array(INT32, 1), k.array(INT32, 1)

        def control(verb: str, word: Reg) -> None:
            name = f"@llvm.x86.sse.{verb}mxcsr"
            k.native_effect(
                f"call void {name}(ptr {{0}})", word, declare=f"declare void {name}(ptr)"
            )

        control("st", before)
        during[0] = before[0] | 0x8040  # flush to zero, denormals are zero
        control("ld", during)
        yield
        control("ld", before)
    elif architecture == "arm":
        get, put = "i64 @llvm.aarch64.get.fpcr()", "void @llvm.aarch64.set.fpcr"
        saved = k.native(_WORD, f"call {get}", declare=f"declare {get}")
        k.native_effect(f"call {put}(i64 {{0}})", saved | 1 << 24, declare=f"declare {put}(i64)")
        yield
        k.native_effect(f"call {put}(i64 {{0}})", saved)
    else:
        yield


def _thread(state: Reg, index: Reg | int) -> Reg:
    return state + (index * THREAD_WORDS + FIRST_THREAD)


def _drain(k: CpuBuilder, state: Reg, me: Reg) -> None:
    """Run tasks until none is left to claim.

    A launch cannot end while one of its tasks is claimed, so the kernel is read after the claim.
    """
    threads, done = state[THREADS], k.variable(0)
    for turn in k.range(k.select(me < threads, threads, 0)):
        word = _thread(state, k.select(me + turn < threads, me + turn, me + turn - threads)) + RANGE
        with k.loop():
            seen = _read(k, word)
            task = seen & 0xFFFFFFFF
            k.break_if(task >= seen >> 32)
            swap = k.native(
                _WORD, "cmpxchg ptr {0}, i64 {1}, i64 {2} seq_cst seq_cst", word, seen, seen + 1
            )
            with k.when(k.native(Type(BOOL), "extractvalue {{ i64, i1 }} {0}, 1", swap)):
                k.call(state[FUNCTION], state[ARGUMENTS], task, _scratch(k, state, me))
                done.set(done.get() + 1)
    with k.when(done.get() > 0):
        _update(k, "sub", state + UNFINISHED, done.get())


def walk(k: CpuBuilder, architecture: str, *, state: Reg, table: Reg, count: Reg) -> None:
    """Run launches from number `task` on. Stops after a time slice, so Python can see Ctrl-C."""
    state, table = k.address(state, INT64), k.address(table, INT64)
    threads, start = state[THREADS], _ticks(k)
    with _flushing_subnormals(k, architecture):
        for index in k.range(k.task, count):
            function, tasks, arguments = (table[index * LAUNCH_WORDS + i] for i in range(3))
            with k.when(tasks.eq(1) | threads.eq(1)):
                for task in k.range(tasks):
                    k.call(function, arguments, task, _scratch(k, state, 0))
            with k.otherwise():
                state[FUNCTION], state[ARGUMENTS] = function, arguments
                _publish(k, state + UNFINISHED, tasks)
                _share_out(k, state, tasks, threads)
                _drain(k, state, k.index(0))
                with k.loop():
                    k.break_if(_read(k, state + UNFINISHED).eq(0))
                    _relax(k, architecture == "x86")
            state[PROGRESS] = index + 1
            k.break_if(_ticks(k) - start > state[SLICE_TICKS])


def _share_out(k: CpuBuilder, state: Reg, tasks: Reg, threads: Reg) -> None:
    takers = k.min(tasks, threads)
    for i in k.range(takers):
        _publish(
            k, _thread(state, i) + RANGE, (tasks * (i + 1) // takers << 32) | tasks * i // takers
        )
    _update(k, "add", state + EPOCH, 1)
    for i in k.range(1, takers):
        own = _thread(state, i)
        with (
            k.when(_read(k, own + ASLEEP).ne(0)),
            k.when(_update(k, "xchg", own + ASLEEP, 0).ne(0)),
        ):
            release, lock = k.address(state[RELEASE], INT64), k.address(own[LOCK], INT64)
            k.native_effect("call void {0}(ptr {1})", release, lock)


def work(k: CpuBuilder, architecture: str, *, state: Reg, me: Reg) -> None:
    """A worker's whole life: drain, spin a short while for more, then sleep on its lock."""
    state = k.address(state, INT64)
    own = _thread(state, me)
    with _flushing_subnormals(k, architecture), k.loop():
        epoch = _read(k, state + EPOCH)
        _drain(k, state, me)
        idle_since = _ticks(k)
        with k.loop():
            k.break_if(
                _read(k, state + EPOCH).ne(epoch) | (_ticks(k) - idle_since > state[SPIN_TICKS])
            )
            _relax(k, architecture == "x86")
        spare = me >= state[THREADS]
        with k.when(_read(k, state + EPOCH).eq(epoch) | spare):
            _update(k, "xchg", own + ASLEEP, 1)
            # Work may have come just before the flag went up. Whoever takes the flag down decides:
            # if the caller has, it releases the lock, and that release must be consumed.
            sleeps = k.variable(k.constant(True, BOOL))
            with k.when(_read(k, state + EPOCH).ne(epoch) & ~spare):
                sleeps.set(_update(k, "xchg", own + ASLEEP, 0).eq(0))
            with k.when(sleeps.get()):
                acquire, lock = k.address(state[ACQUIRE], INT64), k.address(own[LOCK], INT64)
                k.native(Type(INT32), "call i32 {0}(ptr {1}, i32 1)", acquire, lock)


def join(k: CpuBuilder, architecture: str, *, state: Reg, walker: Reg, header: Reg) -> None:
    """Each thread of a team runs this. The first walks on from `PROGRESS`, and the others drain."""
    state = k.address(state, INT64)
    me = _update(k, "add", state + ARRIVED, 1)
    with k.when(me.eq(0)):
        k.call(walker, header, state[PROGRESS], state)
        _publish(k, state + DISMISSED, 1)
        _update(k, "add", state + EPOCH, 1)
    with k.otherwise(), _flushing_subnormals(k, architecture), k.loop():
        epoch = _read(k, state + EPOCH)
        k.break_if(_read(k, state + DISMISSED).ne(0))
        _drain(k, state, me)
        with k.loop():
            k.break_if(_read(k, state + EPOCH).ne(epoch))
            _relax(k, architecture == "x86")


def clock(k: CpuBuilder, *, state: Reg) -> None:
    """Leave the tick count in `PROGRESS`."""
    k.address(state, INT64)[PROGRESS] = _ticks(k)
