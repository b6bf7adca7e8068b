"""A matrix product and a bias."""

from dataclasses import dataclass
from math import prod

from singa._ops import Call, Composite, Gradients, Value, fused, matmul
from singa._ops.base import Values
from singa._ops.products import product_of
from singa._ops.views import Broadcast


def affine(x: Value, w: Value, b: Value | None = None) -> Value:
    if b is None:
        return matmul(x, w)
    if (w.ndim, b.ndim) != (2, 1):
        return matmul(x, w) + b
    if x.ndim == 2:
        return _Affine()(x, w, b)
    rows = x.reshape((prod(x.shape[:-1]), x.shape[-1]))
    return _Affine()(rows, w, b).reshape((*x.shape[:-1], w.shape[1]))


@dataclass(frozen=True, slots=True)
class _Affine(Composite):
    """`x @ w + b` for matrices and a vector: in eager mode, one program each way."""

    def expand(self, x: Value, w: Value, b: Value) -> Values:
        return (matmul(x, w) + b,)

    @property
    def title(self) -> str:
        return "linear"

    @property
    def saves(self) -> tuple[bool, bool]:
        return True, False

    def gradient(self, call: Call, dy: Value) -> Gradients:
        found = iter(fused(_linear_gradient, call.wanted).outputs(*call.inputs, dy))
        return [next(found) if wanted else None for wanted in call.wanted]


def _linear_gradient(wanted: tuple[bool, ...], x: Value, w: Value, b: Value, dy: Value) -> Values:
    """The gradients that are `wanted`, and no others."""
    of_bias = Broadcast(dy.shape).gradient(Call((b,), (), (True,)), dy) if wanted[2] else ()
    of_product = product_of(x, w, 0).gradient(Call((x, w), (), wanted[:2]), dy)
    return tuple(gradient for gradient in (*of_product, *of_bias) if gradient is not None)
