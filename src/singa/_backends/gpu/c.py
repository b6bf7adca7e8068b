"""The kernel IR as C. Each lane of a vector is a variable of its own."""

from collections.abc import Callable, Sequence
from hashlib import sha256
from math import isfinite
from typing import Any, NamedTuple

from singa._backends.gpu.builder import GpuBuilder
from singa._compiler.ir import BOOL, UINT32, UINT64, Instruction, Reg, Type
from singa._compiler.launch import Kernel
from singa._core.dtypes import FLOAT32, FLOAT64, DType


class Dialect(NamedTuple):
    """How CUDA's C and OpenCL's differ.

    `header` opens a function, given its name and its parameters as (type, spelling, name).
    `bitcast` is a template of the result's type, then the argument.
    """

    header: Callable[[str, Sequence[tuple[Type, str, str]]], str]
    long: str  # the integer of 64 bits
    group: str
    thread: str
    barrier: str
    local_array: str
    local_pointer: str
    global_pointer: str
    bitcast: str


_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "shl": "<<", "shr": ">>"}
_SYMBOLS |= {"and": "&", "or": "|", "xor": "^", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_WRAPPING = {"add", "sub", "mul", "shl"}  # C defines their overflow only if they are unsigned


def name_of(kernel: Kernel) -> str:
    digest = sha256(kernel.description().encode()).hexdigest()[:16]
    inner = next(iter(kernel.structure), None)  # a grid kernel is named after its function
    return f"{getattr(inner, '__name__', kernel.function.__name__).strip('_')}_{digest}"


def render(kernel: Kernel, dialect: Dialect) -> str:
    """One function, called `name_of(kernel)`."""
    k, writer = GpuBuilder(kernel), _Writer(dialect)
    writer.block(k.body)
    parameters = [(x.type, writer.type(x), writer.name(x)) for x in k.parameters]
    header = dialect.header(name_of(kernel), parameters)
    return "\n".join([header, *writer.frame, *writer.lines, "}\n"])


class _Writer:
    """A method `_<op>` writes whole statements; `_lane_<op>` returns one lane's expression."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.frame: list[str] = []
        self.lines: list[str] = []
        self._spaces: dict[int, str] = {}  # of the pointers that are not to global memory
        self._packs: set[str] = set()

    def block(self, body: list[Instruction]) -> None:
        for step in body:
            y = step.result
            if y is not None:
                self._declare(step, y)
            if write := getattr(self, f"_{step.op}", None):
                write(step, *step.arguments)
            else:
                assert y is not None
                expression = getattr(self, f"_lane_{'binary' if step.op in _SYMBOLS else step.op}")
                for lane in range(y.lanes):
                    text = expression(step, y, *(self.name(x, lane) for x in step.arguments))
                    self.lines.append(f"{self.name(y, lane)} = {text};")

    def _declare(self, step: Instruction, y: Reg) -> None:
        if step.op in ("array", "local"):
            self._spaces[y.number] = self.dialect.local_pointer if step.op == "local" else ""
            return
        if y.type.pointer:
            inherited = (self._spaces[x.number] for x in step.arguments if x.number in self._spaces)
            self._spaces[y.number] = next(inherited, self.dialect.global_pointer)
        self.frame += [f"{self.type(y)} {self.name(y, lane)};" for lane in range(y.lanes)]

    # Spelling

    def element(self, dtype: DType) -> str:
        if name := {FLOAT32: "float", FLOAT64: "double", BOOL: "bool"}.get(dtype):
            return name
        width = {1: "char", 2: "short", 4: "int", 8: self.dialect.long}[dtype.itemsize]
        return f"{'signed' if dtype.kind == 'i' else 'unsigned'} {width}"

    def type(self, x: Reg) -> str:
        return self.pointer(x, self.element(x.dtype)) if x.type.pointer else self.element(x.dtype)

    def pointer(self, like: Reg, target: str) -> str:
        return f"{self._spaces.get(like.number, self.dialect.global_pointer)} {target}*".lstrip()

    def name(self, x: Reg, lane: int = 0) -> str:
        if x.constant is not None:
            number = x.constant[lane] if isinstance(x.constant, tuple) else x.constant
            return self.literal(number, x.dtype)
        return f"r{x.number}" if x.lanes == 1 else f"r{x.number}_{lane}"

    def literal(self, number: Any, dtype: DType) -> str:
        if dtype.kind != "f":
            return f"(({self.element(dtype)}){int(number) % (1 << 8 * dtype.itemsize)}u)"
        exact = dtype.type(number)
        if isfinite(exact):
            return f"({float(exact).hex()}{'f' if dtype == FLOAT32 else ''})"
        word = UINT32 if dtype == FLOAT32 else UINT64
        return self.reinterpreted(self.literal(exact.view(word), word), dtype)

    def reinterpreted(self, text: str, dtype: DType) -> str:
        return self.dialect.bitcast.format(self.element(dtype), text, dtype.name)

    def unsigned(self, text: str, dtype: DType) -> str:
        return f"({self.element(UINT64 if dtype.itemsize == 8 else UINT32)}){text}"

    # Values

    def _lane_binary(self, step: Instruction, y: Reg, a: str, b: str) -> str:
        if step.op in _WRAPPING and y.dtype.kind != "f":
            a, b = self.unsigned(a, y.dtype), self.unsigned(b, y.dtype)
        return f"{a} {_SYMBOLS[step.op]} {b}"

    def _lane_neg(self, step: Instruction, y: Reg, x: str) -> str:
        return f"-{x if y.dtype.kind == 'f' else self.unsigned(x, y.dtype)}"

    def _lane_cast(self, step: Instruction, y: Reg, x: str) -> str:
        narrows = step.arguments[0].dtype.kind == "f" and y.dtype.itemsize < 4
        return f"({self.type(y)}){'(int)' if narrows else ''}{x}"  # through int32, as NumPy goes

    def _lane_bitcast(self, step: Instruction, y: Reg, x: str) -> str:
        return f"({self.type(y)}){x}" if y.type.pointer else self.reinterpreted(x, y.dtype)

    def _lane_splat(self, step: Instruction, y: Reg, x: str) -> str:
        return x

    _lane_get = _lane_splat

    def _lane_select(self, step: Instruction, y: Reg, condition: str, a: str, b: str) -> str:
        return f"{condition} ? {a} : {b}"

    def _lane_math(self, step: Instruction, y: Reg, *arguments: str) -> str:
        return f"{step.detail}({', '.join(arguments)})"

    def _lane_offset(self, step: Instruction, y: Reg, pointer: str, elements: str) -> str:
        return f"{pointer} + {elements}"

    def _lane_group(self, step: Instruction, y: Reg) -> str:
        return self.dialect.group

    def _lane_thread(self, step: Instruction, y: Reg) -> str:
        return self.dialect.thread

    def _shuffle(self, step: Instruction, a: Reg, b: Reg) -> None:
        for lane, pick in enumerate(step.detail):
            source = self.name((a, b)[pick // a.lanes], pick % a.lanes)
            self.lines.append(f"{self.name(_result(step), lane)} = {source};")

    # Memory

    def _load(self, step: Instruction, pointer: Reg, mask: Reg | None = None) -> None:
        y = _result(step)
        if pack := self.pack(pointer, y, mask):
            lanes = "".join(f" {self.name(y, i)} = p.x[{i}];" for i in range(y.lanes))
            whole = f"*({self.pointer(pointer, pack)}){self.name(pointer)}"
            self.lines.append(f"{{ {pack} p = {whole};{lanes} }}")
            return
        for lane in range(y.lanes):
            place = self.place(pointer, lane)
            text = place if mask is None else f"{self.name(mask, lane)} ? {place} : 0"
            self.lines.append(f"{self.name(y, lane)} = {text};")

    def _store(self, step: Instruction, pointer: Reg, x: Reg, mask: Reg | None = None) -> None:
        if pack := self.pack(pointer, x, mask):
            lanes = ", ".join(self.name(x, lane) for lane in range(x.lanes))
            whole = f"*({self.pointer(pointer, pack)}){self.name(pointer)}"
            self.lines.append(f"{{ {pack} p = {{{{{lanes}}}}}; {whole} = p; }}")
            return
        for lane in range(x.lanes):
            guard = "" if mask is None else f"if ({self.name(mask, lane)}) "
            self.lines.append(f"{guard}{self.place(pointer, lane)} = {self.name(x, lane)};")

    def pack(self, pointer: Reg, x: Reg, mask: Reg | None) -> str | None:
        """The aligned struct that moves all of `x` at once, if it is a whole vector."""
        if x.lanes == 1 or pointer.lanes > 1 or mask is not None:
            return None
        name, alignment = f"{x.dtype.name}x{x.lanes}", min(x.lanes * x.dtype.itemsize, 16)
        if name not in self._packs:
            self._packs.add(name)
            self.frame.append(
                f"typedef struct __align__({alignment}) "
                f"{{ {self.element(x.dtype)} x[{x.lanes}]; }} {name};"
            )
        return name

    def place(self, pointer: Reg, lane: int) -> str:
        return f"{self.name(pointer, lane)}[{lane if pointer.lanes == 1 else 0}]"

    def _array(self, step: Instruction, qualifier: str = "") -> None:
        y = _result(step)
        declaration = f"{self.element(y.dtype)} {self.name(y)}[{step.detail}]"
        self.frame.append(f"{qualifier} __align__(16) {declaration};".lstrip())

    def _local(self, step: Instruction) -> None:
        self._array(step, self.dialect.local_array)

    def _variable(self, step: Instruction) -> None:
        """Its declaration is all there is to it."""

    def _set(self, step: Instruction, variable: Reg, x: Reg) -> None:
        self.lines += [f"{self.name(variable, i)} = {self.name(x, i)};" for i in range(x.lanes)]

    # Control

    def _barrier(self, step: Instruction) -> None:
        self.lines.append(f"{self.dialect.barrier};")

    def _loop(self, step: Instruction) -> None:
        self._braces("for (;;)", step.body)

    def _break(self, step: Instruction) -> None:
        self.lines.append("break;")

    def _if(self, step: Instruction, condition: Reg) -> None:
        self._braces(f"if ({self.name(condition)})", step.body)
        if step.orelse:
            self._braces("else", step.orelse)

    def _braces(self, opening: str, body: list[Instruction]) -> None:
        self.lines.append(f"{opening} {{")
        self.block(body)
        self.lines.append("}")


def _result(step: Instruction) -> Reg:
    assert step.result is not None
    return step.result
