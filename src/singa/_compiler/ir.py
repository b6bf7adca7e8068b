"""The kernel IR: typed registers and structured control flow, built by running Python.

A kernel is a function of a `Builder`. Its arithmetic on `Reg`s adds instructions, and so do
`for i in k.range(...)` and `with k.when(...)`, whose bodies Python runs once. Plain Python loops
unroll. Each back end renders the instructions in its own language:

| op | arguments | |
|---|---|---|
| add sub mul div rem and or xor shl shr | a, b | one type; integers wrap and divide towards zero |
| lt le eq ne | a, b | gives bool; only `ne` holds for a NaN |
| neg, cast, bitcast, splat | a | to the result's type |
| select | condition, a, b | |
| math | arguments | `detail` is the function's name in C, or "fma" |
| shuffle | a, b | `detail` lists lanes of a and then b; one lane gives a scalar |
| offset | pointer, elements | a vector of elements gives a pointer for each lane |
| load; store | pointer[, mask]; pointer, value[, mask] | only elements need be aligned |
| array | | a pointer to `detail` elements, private to the thread |
| variable; get; set | none; variable; variable, value | |
| loop; break; if | none; none; condition | with a `body`, and for `if` an `orelse` |
| native | any | `detail` is text in the back end's language |
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from singa._core.dtypes import INT64, DType

BOOL: DType = np.dtype(np.bool_)
UINT16: DType = np.dtype(np.uint16)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)

Number: TypeAlias = "Reg | float"
Index: TypeAlias = "Reg | int"


class Type(NamedTuple):
    """A number, a vector of `lanes` numbers, or a pointer to numbers."""

    dtype: DType
    lanes: int = 1
    pointer: bool = False


@dataclass(slots=True)
class Instruction:
    op: str
    result: Reg | None
    arguments: tuple[Reg, ...]
    detail: Any = None
    body: list[Instruction] = field(default_factory=list)
    orelse: list[Instruction] = field(default_factory=list)


class Reg:
    """A value that never changes: a result, or `constant`, a number or one for each lane.

    `//` and `%` round towards zero, as in C. A pointer plus a number is a pointer.
    """

    __slots__ = ("constant", "k", "number", "type")
    __array_ufunc__ = None

    def __init__(self, k: Builder, type: Type, constant: Any = None) -> None:
        self.k, self.type, self.constant = k, type, constant
        self.number = k.registers
        k.registers += 1

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def lanes(self) -> int:
        return self.type.lanes

    def __bool__(self) -> bool:
        raise TypeError("A register has no value while a kernel is built; use `k.when`.")

    def __add__(self, other: Number) -> Reg:
        if isinstance(other, int) and other == 0:
            return self
        if self.type.pointer:
            step = self.k.index(other)
            return self.k.emit("offset", self.type._replace(lanes=step.lanes), self, step)
        return self.k.binary("add", self, other)

    def __mul__(self, other: Number) -> Reg:
        return self if isinstance(other, int) and other == 1 else self.k.binary("mul", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Number) -> Reg:
        return self.k.binary("sub", self, other)

    def __rsub__(self, other: float) -> Reg:
        return self.k.binary("sub", other, self)

    def __truediv__(self, other: Number) -> Reg:
        return self.k.binary("div", self, other)

    def __rtruediv__(self, other: float) -> Reg:
        return self.k.binary("div", other, self)

    __floordiv__ = __truediv__

    def __mod__(self, other: Number) -> Reg:
        return self.k.binary("rem", self, other)

    def __divmod__(self, other: Number) -> tuple[Reg, Reg]:
        quotient = self // other
        return quotient, self - quotient * other

    def __and__(self, other: Number) -> Reg:
        return self.k.binary("and", self, other)

    def __or__(self, other: Number) -> Reg:
        return self.k.binary("or", self, other)

    def __xor__(self, other: Number) -> Reg:
        return self.k.binary("xor", self, other)

    def __lshift__(self, other: Number) -> Reg:
        return self.k.binary("shl", self, other)

    def __rshift__(self, other: Number) -> Reg:
        return self.k.binary("shr", self, other)

    def __neg__(self) -> Reg:
        return self.k.emit("neg", self.type, self)

    def __invert__(self) -> Reg:
        """Logical not."""
        return self ^ True

    def __lt__(self, other: Number) -> Reg:
        return self.k.compare("lt", self, other)

    def __le__(self, other: Number) -> Reg:
        return self.k.compare("le", self, other)

    def __gt__(self, other: Number) -> Reg:
        return self.k.compare("lt", other, self)

    def __ge__(self, other: Number) -> Reg:
        return self.k.compare("le", other, self)

    def eq(self, other: Number) -> Reg:
        return self.k.compare("eq", self, other)

    def ne(self, other: Number) -> Reg:
        return self.k.compare("ne", self, other)

    def cast(self, dtype: DType) -> Reg:
        return self if dtype == self.dtype else self.k.emit("cast", Type(dtype, self.lanes), self)

    def bitcast(self, dtype: DType) -> Reg:
        """The same bits, or the same address, as another type."""
        return self.k.emit("bitcast", self.type._replace(dtype=dtype), self)

    def splat(self, lanes: int) -> Reg:
        if lanes == self.lanes:
            return self
        if self.constant is not None:
            return self.k.constant(self.constant, self.dtype, lanes)
        return self.k.emit("splat", Type(self.dtype, lanes), self)

    # Pointers. Lanes that `mask` leaves out touch no memory, and load as zeros.

    def load(self, lanes: int = 1, mask: Reg | None = None) -> Reg:
        masks = () if mask is None else (mask,)
        return self.k.emit("load", Type(self.dtype, lanes), self, *masks)

    def store(self, value: Number, mask: Reg | None = None) -> None:
        value = value if isinstance(value, Reg) else self.k.constant(value, self.dtype)
        assert value.dtype == self.dtype, (value.dtype, self.dtype)
        self.k.store(self, value, mask)

    def __getitem__(self, index: Index) -> Reg:
        return (self + index).load()

    def __setitem__(self, index: Index, value: Number) -> None:
        (self + index).store(value)

    __iter__ = None  # or Python would iterate by `__getitem__`, for ever


class Variable:
    """A register that can be assigned, for what changes from one turn of a loop to the next."""

    def __init__(self, initial: Reg) -> None:
        self._k, self._type = initial.k, initial.type
        self._home = self._k.emit("variable", initial.type)
        self.set(initial)

    def get(self) -> Reg:
        return self._k.emit("get", self._type, self._home)

    def set(self, value: Number) -> None:
        value = value if isinstance(value, Reg) else self._k.constant(value, self._type.dtype)
        self._k.do("set", self._home, value.splat(self._type.lanes))


class Builder:
    """Collects the instructions of one kernel. A back end's subclass adds what is its own."""

    index_dtype = INT64

    def __init__(self) -> None:
        self.registers = 0
        self.body: list[Instruction] = []
        self._block = self.body

    def emit(self, op: str, type: Type, *arguments: Reg, detail: Any = None) -> Reg:
        result = Reg(self, type)
        self._block.append(Instruction(op, result, arguments, detail))
        return result

    def do(self, op: str, *arguments: Reg, detail: Any = None) -> Instruction:
        self._block.append(Instruction(op, None, arguments, detail))
        return self._block[-1]

    # Values

    def constant(self, number: Any, dtype: DType, lanes: int = 1) -> Reg:
        return Reg(self, Type(dtype, lanes), number)

    def index(self, number: Number) -> Reg:
        return number if isinstance(number, Reg) else self.constant(number, self.index_dtype)

    def lane_numbers(self, lanes: int, dtype: DType) -> Reg:
        return self.constant(tuple(range(lanes)), dtype, lanes)

    def variable(self, initial: Number) -> Variable:
        return Variable(self.index(initial))

    def array(self, dtype: DType, length: int) -> Reg:
        return self.emit("array", Type(dtype, pointer=True), detail=length)

    def store(self, pointer: Reg, value: Reg, mask: Reg | None) -> None:
        self.do("store", pointer, value, *(() if mask is None else (mask,)))

    def prefetch(self, pointer: Reg) -> None:
        """Ask for a cache line, where the device has a way to. Any address will do."""

    # Arithmetic

    def alike(self, *operands: Number, lanes: int = 1) -> list[Reg]:
        """The operands as registers of one type, scalars repeated to match vectors."""
        types = [x.type for x in operands if isinstance(x, Reg)] or [Type(self.index_dtype)]
        assert len({t.dtype for t in types}) == 1, types
        lanes = max(lanes, *(t.lanes for t in types))
        return [
            x.splat(lanes) if isinstance(x, Reg) else self.constant(x, types[0].dtype, lanes)
            for x in operands
        ]

    def binary(self, op: str, a: Number, b: Number) -> Reg:
        a, b = self.alike(a, b)
        return self.emit(op, a.type, a, b)

    def compare(self, op: str, a: Number, b: Number) -> Reg:
        a, b = self.alike(a, b)
        return self.emit(op, Type(BOOL, a.lanes), a, b)

    def select(self, condition: Reg, a: Number, b: Number) -> Reg:
        a, b = self.alike(a, b, lanes=condition.lanes)
        return self.emit("select", a.type, condition, a, b)

    def min(self, a: Number, b: Number) -> Reg:
        """`a` if it is less than `b`, else `b`."""
        return self.select(self.compare("lt", a, b), a, b)

    def max(self, a: Number, b: Number) -> Reg:
        """`a` if it is greater than `b`, else `b`."""
        return self.select(self.compare("lt", b, a), a, b)

    def math(self, name: str, *arguments: Number) -> Reg:
        registers = self.alike(*arguments)
        return self.emit("math", registers[0].type, *registers, detail=name)

    def fma(self, a: Number, b: Number, c: Number) -> Reg:
        """`a * b + c`, with one rounding where the hardware can."""
        return self.math("fma", a, b, c)

    def shuffle(self, a: Reg, b: Reg, lanes: Sequence[int]) -> Reg:
        return self.emit("shuffle", Type(a.dtype, len(lanes)), a, b, detail=tuple(lanes))

    # Control

    @contextmanager
    def loop(self) -> Iterator[None]:
        """Repeat the block until it calls `break_if`."""
        with self._inside(self.do("loop").body):
            yield

    def break_if(self, condition: Reg) -> None:
        with self.when(condition):
            self.do("break")

    def range(self, start: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Reg]:
        """Python's `range`, for positive steps."""
        start, stop = (0, start) if stop is None else (start, stop)
        counter = self.variable(start)
        with self.loop():
            value = counter.get()
            self.break_if(value >= stop)
            yield value
            counter.set(value + step)

    @contextmanager
    def when(self, condition: Reg) -> Iterator[None]:
        with self._inside(self.do("if", condition).body):
            yield

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other branch of the `when` just before."""
        assert self._block[-1].op == "if"
        with self._inside(self._block[-1].orelse):
            yield

    def branches(self, condition: Reg) -> Iterator[bool]:
        """Build a loop's body twice: with True where `condition` holds, with False elsewhere."""
        with self.when(condition):
            yield True
        with self.otherwise():
            yield False

    @contextmanager
    def _inside(self, block: list[Instruction]) -> Iterator[None]:
        outer, self._block = self._block, block
        yield
        self._block = outer
