"""Products of matrices, and the general contraction that they and convolutions come down to."""

from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import add

import numpy as np

from singa._core.dtypes import FLOAT32, HALVES, INT8, INT32, UINT8, Array, computed_as
from singa._core.errors import DTypeError, ShapeError
from singa._core.layout import Order, broadcast_shapes, ceil_div
from singa._core.settings import mixing
from singa._ops.base import Call, Composite, Gradients, Op, Spec, Values
from singa._ops.value import Value


@dataclass(frozen=True, slots=True)
class Contract(Op):
    """(*batch, *rows, *depth) times (*batch, *depth, columns) gives (*batch, *rows, columns).

    `batch` and `depth` count those axes. With one axis of each kind but batch, this is a plain
    matrix product, and only that has a gradient.
    """

    batch: int
    depth: int = 1
    order: Order | None = None  # of the result, whose columns must come last

    def infer(self, a: Value, b: Value) -> tuple[Spec]:
        return (Spec((*a.shape[: a.ndim - self.depth], b.shape[-1]), a.dtype, self.order),)

    def reference(self, a: Array, b: Array) -> Array:
        outer, wide = a.shape[: a.ndim - self.depth], computed_as(a.dtype)
        batch, depth = prod(outer[: self.batch]), prod(a.shape[len(outer) :])
        left = a.reshape(batch, prod(outer[self.batch :]), depth).astype(wide, copy=False)
        right = b.reshape(batch, depth, b.shape[-1]).astype(wide, copy=False)
        product: Array = np.matmul(left, right)
        return product.reshape(*outer, b.shape[-1])

    @property
    def saves(self) -> tuple[bool, bool]:
        return True, False

    def gradient(self, call: Call, dy: Value) -> Gradients:
        a, b = call.inputs
        return (
            self._product_like(a, dy, b.mT) if call.wanted[0] else None,
            self._product_like(b, a.mT, dy) if call.wanted[1] else None,
        )

    def _product_like(self, like: Value, a: Value, b: Value) -> Value:
        """`a @ b`, column-major if `like` is, so that an update walks both the same way."""
        if like.order[-1] == like.ndim - 2:
            return self(b.mT, a.mT).mT
        return self(a, b)


@dataclass(frozen=True, slots=True)
class NarrowProduct(Composite):
    """A matrix product of float32 with 16-bit floats or int8, which need no float32 copy."""

    batch: int

    def expand(self, a: Value, b: Value) -> Values:
        return Contract(self.batch).outputs(a, b.cast(a.dtype))

    @property
    def saves(self) -> tuple[bool, bool]:
        return True, False

    def gradient(self, call: Call, dy: Value) -> Gradients:
        b = call.inputs[1]
        db = Contract(self.batch).gradient(call._replace(wanted=(False, call.wanted[1])), dy)[1]
        return self(dy, b.mT) if call.wanted[0] else None, db and db.cast(b.dtype)


@dataclass(frozen=True, slots=True)
class IntegerProduct(Composite):
    """`product` of uint8 with int8, as int32."""

    product: Contract

    def expand(self, a: Value, b: Value) -> Values:
        """Float32 counts exactly up to 2²⁴, which is the most that 512 products can come to."""
        batch, outer = self.product.batch, a.shape[: a.ndim - self.product.depth]
        depth = prod(a.shape[len(outer) :])
        a, b = a.reshape((*outer, depth)), b.reshape((*b.shape[:batch], depth, b.shape[-1]))
        size = ceil_div(depth, ceil_div(depth, 512)) if depth else 1
        parts = (slice(start, start + size) for start in range(0, depth or 1, size))
        contract = Contract(batch, 1, self.product.order)
        factors = ((a.along(len(outer), part), b.along(batch, part)) for part in parts)
        sums = (contract(x.cast(FLOAT32), y.cast(FLOAT32)).cast(INT32) for x, y in factors)
        with mixing(False):
            return (reduce(add, sums),)


def is_narrow(a: Value, b: Value) -> bool:
    return a.dtype == FLOAT32 and (b.dtype in HALVES or b.dtype == INT8)


def product_of(a: Value, b: Value, batch: int) -> Op:
    """The op for matrices of these dtypes, behind `batch` axes."""
    if (a.dtype, b.dtype) == (UINT8, INT8):
        return IntegerProduct(Contract(batch))
    if a.dtype != b.dtype and not is_narrow(a, b):
        raise DTypeError(f"matmul needs operands of one dtype, but got {a.dtype} and {b.dtype}.")
    return Contract(batch) if a.dtype == b.dtype else NarrowProduct(batch)


def matmul(a: Value, b: Value) -> Value:
    """NumPy's `matmul`: batch axes broadcast, and a vector gains and then loses an axis."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ShapeError(
            f"matmul needs as many columns on the left as rows on the right, but got shapes "
            f"{a.shape} and {b.shape}."
        )
    if b.ndim == 1:
        return matmul(a, b.reshape((b.size, 1))).reshape(a.shape[:-1])
    if a.ndim != 2 and b.ndim == 2:  # one tall product beats many small ones
        tall = a.reshape((prod(a.shape[:-1]), a.shape[-1]))
        return product_of(a, b, 0)(tall, b).reshape((*a.shape[:-1], b.shape[1]))
    if a.ndim == 1:
        return matmul(a.reshape((1, a.size)), b).reshape((*b.shape[:-2], b.shape[-1]))
    batch = broadcast_shapes("matmul's batch", (a.shape[:-2], b.shape[:-2]))
    return product_of(a, b, len(batch))(
        a.broadcast(batch + a.shape[-2:]), b.broadcast(batch + b.shape[-2:])
    )
