"""The kernel IR as LLVM's. Every kernel is `void(i64* arguments, i64 task, i8* scratch)`."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from singa._compiler.ir import BOOL, Instruction, Reg, Type
from singa._core.dtypes import FLOAT32, FLOAT64, DType

# For floats, signed and unsigned integers
_OPS = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}
_FLOAT, _SIGNED, _UNSIGNED = range(3)


def _kind(dtype: DType) -> int:
    return {"f": _FLOAT, "i": _SIGNED}.get(dtype.kind, _UNSIGNED)


def _element(dtype: DType) -> str:
    names = {FLOAT32: "float", FLOAT64: "double", BOOL: "i1"}
    return names.get(dtype, f"i{8 * dtype.itemsize}")


def _type(type: Type) -> str:
    element = "ptr" if type.pointer else _element(type.dtype)
    return element if type.lanes == 1 else f"<{type.lanes} x {element}>"


def _suffix(type: Type) -> str:
    """A type as the names of intrinsics spell it."""
    element = f"{'f' if type.dtype.kind == 'f' else 'i'}{8 * type.dtype.itemsize}"
    return ("" if type.lanes == 1 else f"v{type.lanes}") + ("p0" if type.pointer else element)


def _literal(number: Any, dtype: DType) -> str:
    if dtype.kind == "f":
        return "0x" + struct.pack(">d", dtype.type(number)).hex()
    return str(bool(number)).lower() if dtype == BOOL else str(int(number))


def _name(x: Reg) -> str:
    if x.constant is None:
        return f"%r{x.number}"
    if x.lanes == 1:
        return _literal(x.constant, x.dtype)
    numbers = np.broadcast_to(x.constant, x.lanes).tolist()
    return f"<{', '.join(f'{_element(x.dtype)} {_literal(n, x.dtype)}' for n in numbers)}>"


def _typed(*registers: Reg) -> str:
    return ", ".join(f"{_type(x.type)} {_name(x)}" for x in registers)


def render(name: str, parameters: Sequence[Reg], body: list[Instruction], attributes: str) -> str:
    """A module with one function, whose three `parameters` are as this module's title says."""
    writer = _Writer()
    writer.block(body)
    lines = [
        f"define void @{name}({_typed(*parameters)}) nounwind {attributes} {{",
        *writer.frame,
        *writer.lines,
        "ret void\n}",
        *writer.declarations,
    ]
    return "\n".join(lines)


class _Writer:
    """Each op that is not in `_OPS` has the method `_<op>`, which returns its last line."""

    def __init__(self) -> None:
        self.frame: list[str] = []
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self._exits: list[str] = []
        self._names = 0

    def block(self, body: list[Instruction]) -> None:
        for step in body:
            if step.op in _OPS:
                a, b = step.arguments
                text = f"{_OPS[step.op][_kind(a.dtype)]} {_typed(a)}, {_name(b)}"
            else:
                text = getattr(self, f"_{step.op}")(step, *step.arguments)
            if step.result is not None:
                text = f"{_name(step.result)} = {text}"
            (self.frame if step.op in ("variable", "array") else self.lines).append(text)

    def fresh(self) -> str:
        self._names += 1
        return f"t{self._names}"

    def temporary(self, text: str) -> str:
        name = "%" + self.fresh()
        self.lines.append(f"{name} = {text}")
        return name

    def intrinsic(self, returns: str, name: str, *arguments: str) -> str:
        """A call. Each argument is a type, a space and a value."""
        types = (a[: a.index(">") + 1] if a[0] == "<" else a.split()[0] for a in arguments)
        self.declarations[f"declare {returns} @llvm.{name}({', '.join(types)})"] = None
        return f"call {returns} @llvm.{name}({', '.join(arguments)})"

    # Values

    def _neg(self, step: Instruction, x: Reg) -> str:
        if _kind(x.dtype) == _FLOAT:
            return f"fneg {_typed(x)}"
        return f"sub {_type(x.type)} zeroinitializer, {_name(x)}"

    def _cast(self, step: Instruction, x: Reg) -> str:
        target = _result(step)
        old, new = _kind(x.dtype), _kind(target.dtype)
        growth = target.dtype.itemsize - (0 if x.dtype == BOOL else x.dtype.itemsize)
        if old == _FLOAT and new != _FLOAT:
            # Through int32 at least, as NumPy goes. Out of range, any number will do but poison.
            wide = _type(target._replace(dtype=np.dtype(f"i{max(target.dtype.itemsize, 4)}")))
            op = "fptoui" if new == _UNSIGNED and target.dtype.itemsize >= 4 else "fptosi"
            whole = self.temporary(f"freeze {wide} {self.temporary(f'{op} {_typed(x)} to {wide}')}")
            op = "trunc" if target.dtype.itemsize < 4 else "bitcast"
            return f"{op} {wide} {whole} to {_type(target)}"
        if new == _FLOAT:
            op = ("fpext" if growth > 0 else "fptrunc", "sitofp", "uitofp")[old]
        elif growth > 0:
            op = "sext" if old == _SIGNED else "zext"
        else:
            op = "trunc" if growth else "bitcast"
        return f"{op} {_typed(x)} to {_type(target)}"

    def _bitcast(self, step: Instruction, x: Reg) -> str:
        return f"bitcast {_typed(x)} to {_type(_result(step))}"

    def _splat(self, step: Instruction, x: Reg) -> str:
        vector, lanes = _type(_result(step)), _result(step).lanes
        first = self.temporary(f"insertelement {vector} poison, {_typed(x)}, i32 0")
        return f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer"

    def _select(self, step: Instruction, *arguments: Reg) -> str:
        return f"select {_typed(*arguments)}"

    def _math(self, step: Instruction, *arguments: Reg) -> str:
        type, name = _result(step), "fmuladd" if step.detail == "fma" else step.detail
        return self.intrinsic(_type(type), f"{name}.{_suffix(type)}", *map(_typed, arguments))

    def _shuffle(self, step: Instruction, a: Reg, b: Reg) -> str:
        lanes = step.detail
        if len(lanes) == 1:
            return f"extractelement {_typed((a, b)[lanes[0] // a.lanes])}, i32 {lanes[0] % a.lanes}"
        picks = ", ".join(f"i32 {lane}" for lane in lanes)
        return f"shufflevector {_typed(a, b)}, <{len(lanes)} x i32> <{picks}>"

    def _native(self, step: Instruction, *arguments: Reg) -> str:
        text, declaration = step.detail
        self.declarations[declaration] = None
        return str(text.format(*map(_name, arguments)))

    # Memory

    def _offset(self, step: Instruction, pointer: Reg, elements: Reg) -> str:
        return f"getelementptr {_element(pointer.dtype)}, {_typed(pointer, elements)}"

    def _load(self, step: Instruction, pointer: Reg, mask: Reg | None = None) -> str:
        type, align = _result(step), pointer.dtype.itemsize
        if mask is None and pointer.lanes == 1:
            return f"load {_type(type)}, {_typed(pointer)}, align {align}"
        name = f"masked.{'gather' if pointer.lanes > 1 else 'load'}"
        return self.intrinsic(
            _type(type),
            f"{name}.{_suffix(type)}.{_suffix(pointer.type)}",
            *(_typed(pointer), f"i32 {align}", _mask(pointer, mask)),
            f"{_type(type)} zeroinitializer",
        )

    def _store(self, step: Instruction, pointer: Reg, value: Reg, mask: Reg | None = None) -> str:
        align = pointer.dtype.itemsize
        if mask is None and pointer.lanes == 1:
            return f"store {_typed(value, pointer)}, align {align}"
        name = f"masked.{'scatter' if pointer.lanes > 1 else 'store'}"
        return self.intrinsic(
            "void",
            f"{name}.{_suffix(value.type)}.{_suffix(pointer.type)}",
            *(_typed(value), _typed(pointer), f"i32 {align}", _mask(pointer, mask)),
        )

    def _array(self, step: Instruction) -> str:
        return f"alloca {_element(_result(step).dtype)}, i32 {step.detail}, align 64"

    def _variable(self, step: Instruction) -> str:
        return f"alloca {_type(_result(step))}"

    def _get(self, step: Instruction, variable: Reg) -> str:
        return f"load {_type(variable.type)}, ptr {_name(variable)}"

    def _set(self, step: Instruction, variable: Reg, value: Reg) -> str:
        return f"store {_typed(value)}, ptr {_name(variable)}"

    # Control

    def _loop(self, step: Instruction) -> str:
        head = self.fresh()
        self._exits.append(self.fresh())
        self.lines.append(f"br label %{head}\n{head}:")
        self.block(step.body)
        return f"br label %{head}\n{self._exits.pop()}:"

    def _break(self, step: Instruction) -> str:
        return f"br label %{self._exits[-1]}\n{self.fresh()}:"

    def _if(self, step: Instruction, condition: Reg) -> str:
        then, orelse, end = self.fresh(), self.fresh(), self.fresh()
        self.lines.append(f"br {_typed(condition)}, label %{then}, label %{orelse}\n{then}:")
        self.block(step.body)
        self.lines.append(f"br label %{end}\n{orelse}:")
        self.block(step.orelse)
        return f"br label %{end}\n{end}:"


def _result(step: Instruction) -> Type:
    assert step.result is not None
    return step.result.type


def _mask(pointer: Reg, mask: Reg | None) -> str:
    return _typed(pointer.k.constant(True, BOOL, pointer.lanes) if mask is None else mask)
