"""Exact products and convolutions of bytes that count from zero points, as int32.

The kernels multiply uint8 by int8 and know no zero points. But over the depth,
Σ (a - p)(b - q) = Σ a b - p Σ b - q Σ (a - p), and the sums of weights are computed only once.
"""

from collections.abc import Sequence
from dataclasses import replace

from singa._compiler.kernels import direct
from singa._core.dtypes import INT8, INT32, UINT8, DType
from singa._core.layout import channels_last
from singa._ops import Conv, Spec, Value, matmul, pad, scalar
from singa._ops.products import Contract, IntegerProduct
from singa._ops.views import Paste
from singa.sonnx._operators.table import Zero, require

BYTES = INT8, UINT8


def _whole(zero: Zero) -> Zero:
    return zero.cast(INT32) if isinstance(zero, Value) else zero


def _shifted(x: Value, zero: Zero, dtype: DType) -> tuple[Value, Zero]:
    """The same distances, between levels of `dtype` and an int32 zero point."""
    require(x.dtype in BYTES, f"operands of int8 or uint8, but got {x.dtype}")
    if x.dtype == dtype:
        return x, _whole(zero)
    shift = 128 if dtype == UINT8 else -128
    return (x.cast(INT32) + shift).cast(dtype), _whole(zero) + shift


def _corrected(y: Value, a: Value, b: Value, a_zero: Zero, b_zero: Zero, depth: int) -> Value:
    """`y` is the product of `a` and `b` over `depth` axes."""
    if a_zero:
        y = y - b.cast(INT32).sum(range(b.ndim - 1 - depth, b.ndim - 1)) * a_zero
    if b_zero:
        rows = (a.cast(INT32) - a_zero).sum(range(a.ndim - depth, a.ndim))
        y = y - rows.reshape((*a.shape[:-depth], 1)) * b_zero
    return y


def product(a: Value, b: Value, a_zero: Zero, b_zero: Zero) -> Value:
    """`(a - a_zero) @ (b - b_zero)`, with a zero point for each row of `a` and column of `b`."""
    (a, a_zero), (b, b_zero) = _shifted(a, a_zero, UINT8), _shifted(b, b_zero, INT8)
    y = matmul(a, b)
    if a.ndim > 1 < b.ndim:
        return _corrected(y, a, b, a_zero, b_zero, 1)
    column = b if b.ndim > 1 else b.reshape((b.size, 1))
    matrix = y.reshape((*y.shape[:-1], 1, y.shape[-1]) if b.ndim > 1 else (*y.shape, 1))
    return _corrected(matrix, a, column, a_zero, b_zero, 1).reshape(y.shape)


def _padded(x: Value, margins: Sequence[tuple[int, int]], level: int) -> Value:
    """With its channels last. A few planes go one by one, so that vectors run along their rows."""
    order, count = channels_last(x.ndim), x.shape[1]
    if not 1 < count <= 4 or x.lies_in(order):
        return pad(x, margins, level, order)
    shape = tuple(before + n + after for n, (before, after) in zip(x.shape, margins, strict=True))
    spec = Spec(shape, x.dtype, order)
    whole = Paste.frame(spec)
    inner = whole[
        tuple(slice(first, first + n) for n, (first, _) in zip(x.shape, margins, strict=True))
    ]
    places, planes = ([y[:, c : c + 1] for c in range(count)] for y in (inner, x))
    return Paste.of(spec, whole, *places)(scalar(level, x.dtype, shape), *planes)


def convolution(op: Conv, x: Value, w: Value, x_zero: Zero, w_zero: Zero) -> Value:
    """`op` of `x - x_zero` and `w - w_zero`, with a zero point for each filter."""
    if direct.is_depthwise(op, x.shape[1], w.shape[0]):
        return direct.forward(op, x.cast(INT32) - _whole(x_zero), w.cast(INT32) - _whole(w_zero))
    (x, x_zero), (w, w_zero) = _shifted(x, x_zero, UINT8), _shifted(w, w_zero, INT8)
    if isinstance(w_zero, Value) and w_zero.ndim:
        w_zero = w_zero.reshape((op.groups, *[1] * (w.ndim - 1), w.shape[0] // op.groups))
    channels = (0, -x.shape[1] % 4 if op.groups == 1 else 0)  # the kernels take four at a time
    margins = ((0, 0), channels, *op.window.padding)
    if isinstance(x_zero, Value):  # bytes wrap, there and back
        x = _padded(x - x_zero.cast(UINT8), margins, 0) + x_zero.cast(UINT8)
    else:
        x = _padded(x, margins, x_zero)

    def multiply(contract: Contract, a: Value, b: Value) -> Value:
        return _corrected(IntegerProduct(contract)(a, b), a, b, x_zero, w_zero, contract.depth)

    unpadded = replace(op, window=replace(op.window, padding=()))
    return direct.forward(
        unpadded, x, pad(w, ((0, 0), channels, *[(0, 0)] * (w.ndim - 2))), multiply
    )
