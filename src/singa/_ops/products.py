"""Products of matrices, and the general contraction that they and convolutions come down to."""

from dataclasses import dataclass
from math import prod

import numpy as np

from singa._core.dtypes import Array, computed_as
from singa._core.errors import DTypeError, ShapeError
from singa._core.layout import Order, broadcast_shapes
from singa._ops.base import Call, Gradients, Op, Spec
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


def matmul(a: Value, b: Value) -> Value:
    """NumPy's `matmul`: batch axes broadcast, and a vector gains and then loses an axis."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ShapeError(
            f"matmul needs as many columns on the left as rows on the right, but got shapes "
            f"{a.shape} and {b.shape}."
        )
    if a.dtype != b.dtype:
        raise DTypeError(f"matmul needs operands of one dtype, but got {a.dtype} and {b.dtype}.")
    if b.ndim == 1:
        return matmul(a, b.reshape((b.size, 1))).reshape(a.shape[:-1])
    if a.ndim != 2 and b.ndim == 2:  # one tall product beats many small ones
        tall = a.reshape((prod(a.shape[:-1]), a.shape[-1]))
        return Contract(0)(tall, b).reshape((*a.shape[:-1], b.shape[1]))
    if a.ndim == 1:
        return matmul(a.reshape((1, a.size)), b).reshape((*b.shape[:-2], b.shape[-1]))
    batch = broadcast_shapes("matmul's batch", (a.shape[:-2], b.shape[:-2]))
    return Contract(len(batch))(
        a.broadcast(batch + a.shape[-2:]), b.broadcast(batch + b.shape[-2:])
    )
