"""Matrix products, and the contractions that come down to one."""

from collections.abc import Sequence

from singa._core.errors import ShapeError
from singa._functional import products
from singa._functional.arguments import Integers, as_integers, conformed, ranked
from singa._functional.einsum import einsum as summed
from singa._ops import Value
from singa.tensor._functions import blended, scaled
from singa.tensor._operators import matrix_product
from singa.tensor._taping import compute, overwrite
from singa.tensor._tensor import Tensor


def mult(
    A: Tensor, B: Tensor, C: Tensor | None = None, alpha: float = 1.0, beta: float = 0.0
) -> Tensor:
    """The matrix product `alpha * A @ B`. Given `C`, that plus `beta * C` is written to it."""
    if C is None:
        if beta:
            raise ValueError(f"mult needs C for beta to scale, but got only beta={beta}.")
        return compute("mult", lambda a, b: scaled("mult", alpha, matrix_product(a, b)), A, B)

    def accumulated(a: Value, b: Value, c: Value) -> Value:
        y = matrix_product(a, b)
        if (fitted := conformed(y, c.shape)) is None:
            raise ShapeError(f"mult needs C of shape {y.shape}, but got {c.shape}.")
        return blended("mult", alpha, fitted, beta, c)

    return overwrite("mult", C, accumulated, A, B, C)


def tensordot(A: Tensor, B: Tensor, axes: int | Sequence[Integers] = 2) -> Tensor:
    """`numpy.tensordot`, except that with no axis left the shape is (1, 1)."""

    def contracted(a: Value, b: Value) -> Value:
        sides = (
            axes if isinstance(axes, list | tuple) else as_integers("tensordot", "axes", [axes])[0]
        )
        y = products.tensordot(a, b, sides).arranged()
        return y if y.shape else y.reshape((1, 1))

    return compute("tensordot", contracted, A, B)


def einsum(ops: str, A: Tensor, B: Tensor) -> Tensor:
    """`numpy.einsum` of two tensors, as in "bij,bjk->bik". With no axis left the shape is (1,)."""
    return compute("einsum", lambda *xs: ranked(summed(str(ops), *xs)).arranged(), A, B)
