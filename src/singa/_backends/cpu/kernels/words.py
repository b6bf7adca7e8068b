"""Products in bfloat16 and int8, as products of 32-bit words that hold two or four numbers.

Words are typed float32 and are only ever moved, so the `product` kernel packs and reads them as it
does floats. Only its instruction differs.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from singa._backends.cpu.builder import CpuBuilder
from singa._compiler.ir import Reg
from singa._compiler.kernels.lanes import Lanes, bfloat16_bits
from singa._core.dtypes import FLOAT32, INT8, INT32, DType
from singa._core.layout import dense_strides
from singa._ops import Copy, Op, Spec, Value
from singa._ops.base import Values
from singa._ops.products import Contract

FEWEST_USES = 48  # multiply-adds for each number that has to be rounded; with fewer, nothing is won


@dataclass(frozen=True, slots=True)
class WordProduct(Contract):
    dot: str = "fma"
    dtype: DType = FLOAT32

    @property
    def title(self) -> str:
        return f"Contract by {self.dot}"

    def infer(self, a: Value, b: Value) -> tuple[Spec]:
        return (Contract.infer(self, a, b)[0]._replace(dtype=self.dtype),)


@dataclass(frozen=True, slots=True)
class Pairs(Op):
    """(rows, 2, neighbouring columns) floats as (rows, columns) words of bfloat16."""

    def infer(self, x: Value) -> tuple[Spec]:
        return (Spec(x.shape[::2], FLOAT32),)


def pairs(
    k: CpuBuilder,
    row: Reg,
    columns: Iterable[Lanes],
    *,
    x: Reg,
    strides: list[Reg],
    y: Reg,
    width: Reg,
) -> None:
    first = x + row * strides[0]
    for lanes in columns:
        low, high = (
            bfloat16_bits(lanes.load(line).cast(FLOAT32)) for line in (first, first + strides[1])
        )
        lanes.store(y + row * width, (low | (high << 16)).bitcast(FLOAT32))


def in_bfloat16(op: Contract, dot: str, a: Value, b: Value) -> Values | None:
    """Each depth shares a word with that half an axis on, so any layout pairs by whole vectors."""
    first = a.ndim - op.depth
    even = [i for i in range(op.depth) if a.shape[first + i] % 2 == 0]
    rounded = sum(min(x.stored_size, len(x.reach)) for x in (a, b))
    if not even or min(*a.strides, *b.strides) < 0 or a.size * b.shape[-1] < FEWEST_USES * rounded:
        return None
    axis = max(even, key=lambda i: a.shape[first + i])
    words = _paired(a, first + axis), _paired(b, op.batch + axis)
    return WordProduct(op.batch, op.depth, op.order, dot).outputs(*words)


def _paired(x: Value, axis: int) -> Value:
    if x.stored_size < len(x.reach):  # it has gaps
        x = x.arranged(x.order)
    half = x.along(axis, slice(x.shape[axis] // 2))
    gap = half.shape[axis] * x.strides[axis]
    if x.lies_in(x.order):
        words = Pairs()(x.strided((x.size // (2 * gap), 2, gap), (2 * gap, gap, 1)))
        return words.strided(half.shape, dense_strides(half.shape, x.order))
    # Windows overlap and batches may repeat, so pair the memory under them.
    return Pairs()(x.strided((1, 2, len(half.reach)), (0, gap, 1))).strided(
        half.shape, half.strides
    )


def in_int8(op: Contract, dot: str, a: Value, b: Value) -> Values | None:
    """Four neighbours on the last axis of depth share a word."""
    last = b.ndim - 2
    if a.shape[-1] % 4:
        return None
    if a.strides[-1] != 1 or any(n % 4 for n in (a.offset, *a.strides[:-1])):
        a = Copy(a.dtype, None)(a)
    left = a if dot != "sdot" else (a.cast(INT32) - 128).cast(INT8).arranged()
    fours = b.reshape((*b.shape[:last], b.shape[last] // 4, 4, b.shape[-1])).mT
    right = _as_words(Copy(INT8, None)(fours))
    y = WordProduct(op.batch, op.depth, op.order, dot, INT32)(
        _as_words(left), right.reshape(right.shape[:-1])
    )
    if dot == "sdot":
        totals = b.cast(INT32).sum(range(op.batch, b.ndim - 1))
        spread = (*b.shape[: op.batch], *[1] * (y.ndim - op.batch - 1), b.shape[-1])
        y = (y + totals.reshape(spread) * 128).arranged(op.order)
    return (y,)


def _as_words(x: Value) -> Value:
    shape, strides = (*x.shape[:-1], x.shape[-1] // 4), (*(n // 4 for n in x.strides[:-1]), 1)
    return Value(x.buffer, FLOAT32, shape, strides, x.offset // 4)
