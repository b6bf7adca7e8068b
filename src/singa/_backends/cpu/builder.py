"""The `Builder` of CPU kernels: tasks, scratch memory and vectors."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from singa._backends.cpu.polynomials import POLYNOMIALS
from singa._backends.cpu.trigonometry import TRIGONOMETRY
from singa._compiler.ir import Builder, Index, Number, Reg, Type
from singa._compiler.kernels.lanes import Lanes
from singa._compiler.launch import Kernel
from singa._core.dtypes import FLOAT32, INT32, INT64, DType

LINE = 16  # floats in a cache line
SCRATCH_FLOATS = 1 << 17  # what most tasks keep to; an epilogue has as much again
MOST_SCRATCH = 1 << 21  # floats that each thread has; only what is used takes memory


class Vectors(NamedTuple):
    """The float32 lanes in a vector register, and the number of those registers."""

    lanes: int
    registers: int


class CpuBuilder(Builder):
    """A kernel runs once for each `task`, on any thread, with that thread's `scratch`."""

    def __init__(self, kernel: Kernel, vectors: Vectors) -> None:
        super().__init__()
        self.lanes = vectors.lanes
        slots = Reg(self, Type(INT64, pointer=True))
        self.task = Reg(self, Type(INT64))
        self.scratch = Reg(self, Type(FLOAT32, pointer=True))
        self._counts: dict[Reg, Reg] = {}  # of the masks that `first_lanes` made
        self.masks_stores = vectors.lanes >= 16  # fast only with AVX-512; a kernel may decline
        self.parameters = slots, self.task, self.scratch
        kernel.build(self, [self._argument(slots + i, t) for i, t in enumerate(kernel.types)])

    def _argument(self, slot: Reg, type: Type) -> Reg:
        return (
            self.address(slot.load(), type.dtype) if type.pointer else slot.bitcast(type.dtype)[0]
        )

    def native(self, type: Type, text: str, *arguments: Number, declare: str = "") -> Reg:
        """One LLVM instruction, with `{0}`, `{1}`... for the arguments."""
        return self.emit("native", type, *map(self.index, arguments), detail=(text, declare))

    def native_effect(self, text: str, *arguments: Number, declare: str = "") -> None:
        self.do("native", *map(self.index, arguments), detail=(text, declare))

    def address(self, number: Reg, dtype: DType) -> Reg:
        return self.native(Type(dtype, pointer=True), "inttoptr i64 {0} to ptr", number)

    def number(self, pointer: Reg) -> Reg:
        return self.native(Type(INT64), "ptrtoint ptr {0} to i64", pointer)

    def distance(self, start: Reg, end: Reg) -> Reg:
        """The elements from one pointer to another."""
        return (self.number(end) - self.number(start)) // start.dtype.itemsize

    def prefetch(self, pointer: Reg, *, to_write: bool = False) -> None:
        """A line that is fetched `to_write` is taken from the other cores' caches as well."""
        self.native_effect(
            f"call void @llvm.prefetch.p0(ptr {{0}}, i32 {int(to_write)}, i32 3, i32 1)",
            pointer,
            declare="declare void @llvm.prefetch.p0(ptr, i32, i32, i32)",
        )

    def math(self, name: str, *arguments: Number) -> Reg:
        if function := POLYNOMIALS.get(name) or TRIGONOMETRY.get(name):
            return function(self, *self.alike(*arguments))
        return super().math(name, *arguments)

    def first_lanes(self, count: Reg, lanes: int | None = None) -> Reg:
        """A mask of the first `count` lanes."""
        lanes = lanes or self.lanes
        count = self.min(count, lanes)
        mask = self.lane_numbers(lanes, INT32) < count.cast(INT32)
        self._counts[mask] = count
        return mask

    def each_true(self, truth: Reg) -> Iterator[Reg]:
        """Loop over the lanes in which `truth` holds."""
        word, lanes = Type(INT64), truth.lanes
        bits = self.native(word, f"bitcast <{lanes} x i1> {{0}} to i{lanes}", truth)
        left = self.variable(self.native(word, f"zext i{lanes} {{0}} to i64", bits))
        with self.loop():
            self.break_if(left.get().eq(0))
            yield self.native(
                word,
                "call i64 @llvm.cttz.i64(i64 {0}, i1 true)",
                left.get(),
                declare="declare i64 @llvm.cttz.i64(i64, i1)",
            )
            left.set(left.get() & (left.get() - 1))

    def store(self, pointer: Reg, value: Reg, mask: Reg | None) -> None:
        """Unless it `masks_stores`, the first lanes go out in halves, quarters and so on."""
        if mask not in self._counts or pointer.lanes > 1 or self.masks_stores:
            super().store(pointer, value, mask)
            return
        count, place, rest = self.max(self._counts[mask], 0), self.variable(pointer), value
        with self.when(count.eq(value.lanes)):
            pointer.store(value)
        while rest.lanes > 1:
            half = rest.lanes // 2
            low = self.variable(self.shuffle(rest, rest, range(half)))
            with self.when((count & half).ne(0)):
                place.get().store(low.get())
                place.set(place.get() + half)
                low.set(self.shuffle(rest, rest, range(half, 2 * half)))
            rest = low.get()

    def call(self, function: Reg, arguments: Reg, task: Number, scratch: Reg) -> None:
        """Run one task of another kernel, given its address and that of its arguments."""
        pointers = (self.address(word, INT64) for word in (function, arguments))
        self.native_effect("call void {0}(ptr {1}, i64 {2}, ptr {3})", *pointers, task, scratch)

    def vectors(self, start: Index, stop: Reg) -> Iterator[Lanes]:
        """Loop over a range a vector at a time. The body is built again for the ragged end."""
        whole = stop - ((stop - start) & (self.lanes - 1))
        for first in self.range(start, whole, self.lanes):
            yield Lanes(first, self.lanes)
        with self.when(whole < stop):
            yield Lanes(whole, self.lanes, self.first_lanes(stop - whole))

    def share(self, index: Reg, each: Reg, total: Reg) -> tuple[Reg, Reg]:
        """The start and stop of part `index`, when `total` is cut into parts of `each`."""
        return index * each, self.min(index * each + each, total)

    def transposed(self, rows: Sequence[Reg]) -> list[Reg]:
        """The columns of a square of vectors, by swapping ever smaller blocks."""
        rows, n = list(rows), len(rows)
        for size in (n >> shift for shift in range(1, n.bit_length())):
            low = [lane + n - size if lane & size else lane for lane in range(n)]
            high = [lane + n if lane & size else lane + size for lane in range(n)]
            for i in (i for i in range(n) if not i & size):
                a, b = rows[i], rows[i + size]
                rows[i], rows[i + size] = self.shuffle(a, b, low), self.shuffle(a, b, high)
        return rows
