"""CPU memory in which each buffer touches a page that faults, at its end or at its start.

That goes for blocks, for each temporary in the arena, and at both ends for a thread's scratch. A
program's constant tables share one block, so only the outermost is guarded.
"""

import ctypes
import mmap

import numpy as np

from singa import device
from singa._backends.cpu import threads
from singa._backends.cpu.device import Memory
from singa._compiler import arena
from singa._core.layout import round_up

PAGE = mmap.PAGESIZE
# Each temporary gets a cell of the arena, so that the guards lie alike for every program.
CELL = 16411 * PAGE

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class _Cell:
    nbytes = CELL


class GuardPages:
    """Takes over the CPU's memory for the rest of the process."""

    def __init__(self):
        self._cpu, self._place, self._at_end = device.CppCPU(), arena.place, True
        self._cpu.allocate, arena.place, threads._immortal = self._block, self._cells, self._scratch
        arena.ALIGNMENT = 8

    def start_afresh(self, *, at_end):
        self._at_end = at_end
        self._cpu.release_memory()

    def _block(self, nbytes):
        self._cpu.pool.adopt(nbytes)
        if nbytes and nbytes % CELL == 0:
            data = _mapped(nbytes, [*range(0, nbytes, CELL), *range(CELL - PAGE, nbytes, CELL)])
        else:
            data = self._guarded(nbytes)
            data[:] = 0xFF  # NaN, which shows in a result that reads what was never written
        return Memory(data, data.ctypes.data)

    def _cells(self, uses):
        cells = {buffer: _Cell() for used in uses for buffer in used}
        assert all(buffer.nbytes <= CELL - 2 * PAGE for buffer in cells)
        starts, size = self._place([[cells[buffer] for buffer in used] for used in uses])
        return {b: starts[cell] + self._offset(b.nbytes, CELL) for b, cell in cells.items()}, size

    def _scratch(self, length, dtype):
        data = self._guarded(round_up(length * dtype.itemsize, PAGE))
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(data))  # workers outlive Python
        return data.view(dtype)[:length]

    def _guarded(self, nbytes):
        size = round_up(nbytes, PAGE) + 2 * PAGE
        return _mapped(size, [0, size - PAGE])[self._offset(nbytes, size) :][:nbytes]

    def _offset(self, nbytes, size):
        return size - PAGE - nbytes if self._at_end else PAGE


def _mapped(size, guards):
    data = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
    for start in guards:
        assert _mprotect(data.ctypes.data + start, PAGE, 0) == 0
    return data
