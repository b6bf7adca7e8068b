"""Instructions that multiply the narrow numbers in two 32-bit words, and add all to one sum."""

from collections.abc import Callable, Container
from typing import NamedTuple

from singa._backends.cpu.builder import CpuBuilder
from singa._compiler.ir import Reg
from singa._core.dtypes import INT32


class Dots(NamedTuple):
    """A host's keys of `DOTS`, where it has an instruction that beats float32."""

    bfloat16: str | None = None
    int8: str | None = None

    @staticmethod
    def of(cpu: str, features: Container[str]) -> "Dots":
        """Intel's and Apple's cores issue bfloat16 dots too slowly to gain anything."""
        is_x86_fast = "+avx512bf16" in features and cpu.startswith("znver")
        is_arm_fast = "+bf16" in features and cpu.startswith("neoverse")
        vnni = "+avx512vnni" if "+avx512f" in features else "+avxvnni"
        integers = {vnni: "vpdpbusd", "+avx2": "vpmaddwd", "+dotprod": "sdot"}
        return Dots(
            "vdpbf16ps" if is_x86_fast else "bfdot" if is_arm_fast else None,
            next((name for feature, name in integers.items() if feature in features), None),
        )


def _call(k: CpuBuilder, name: str, element: str, total: Reg, a: Reg, b: Reg) -> Reg:
    """An intrinsic whose factors are vectors of `element`."""
    count = total.lanes * {"bfloat": 2, "i8": 4, "i32": 1}[element]
    sums = f"<{total.lanes} x {'i32' if total.dtype == INT32 else 'float'}>"
    factors, name = f"<{count} x {element}>", name.format(bits=32 * total.lanes)
    a, b = (k.native(x.type, f"bitcast <{x.lanes} x float> {{0}} to {factors}", x) for x in (a, b))
    return k.native(
        total.type,
        f"call {sums} @llvm.{name}({sums} {{0}}, {factors} {{1}}, {factors} {{2}})",
        *(total, a, b),
        declare=f"declare {sums} @llvm.{name}({sums}, {factors}, {factors})",
    )


def _by_halves(k: CpuBuilder, total: Reg, a: Reg, b: Reg) -> Reg:
    """The even bytes and then the odd, each widened to 16 bits, so that nothing saturates."""
    halves, sums = f"<{2 * total.lanes} x i16>", f"<{total.lanes} x i32>"
    name = "avx512.pmaddw.d.512" if total.lanes == 16 else "avx2.pmadd.wd"

    def shifted(how: str, x: Reg) -> Reg:
        return k.native(x.type, f"{how} {halves} {{0}}, splat (i16 8)", x)

    a, b = (k.native(x.type, f"bitcast <{x.lanes} x float> {{0}} to {halves}", x) for x in (a, b))
    for x, y in (shifted("shl", a), shifted("shl", b)), (a, b):
        total += k.native(
            total.type,
            f"call {sums} @llvm.x86.{name}({halves} {{0}}, {halves} {{1}})",
            *(shifted("lshr", x), shifted("ashr", y)),
            declare=f"declare {sums} @llvm.x86.{name}({halves}, {halves})",
        )
    return total


def _intrinsic(name: str, element: str) -> Callable[[CpuBuilder, Reg, Reg, Reg], Reg]:
    return lambda k, total, a, b: _call(k, name, element, total, a, b)


# Each takes sums, left words and right ones. Right bytes are signed; left ones only in `sdot`.
DOTS: dict[str, Callable[[CpuBuilder, Reg, Reg, Reg], Reg]] = {
    "fma": lambda k, total, a, b: k.fma(a, b, total),
    "vdpbf16ps": _intrinsic("x86.avx512bf16.dpbf16ps.{bits}", "bfloat"),
    "bfdot": _intrinsic("aarch64.neon.bfdot.v4f32.v8bf16", "bfloat"),
    "vpdpbusd": _intrinsic("x86.avx512.vpdpbusd.{bits}", "i32"),
    "vpmaddwd": _by_halves,
    "sdot": _intrinsic("aarch64.neon.sdot.v4i32.v16i8", "i8"),
}
