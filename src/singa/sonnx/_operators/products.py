"""Matrix products."""

from singa._functional.einsum import einsum
from singa._ops import Value, matmul
from singa.sonnx._operators.table import Limit, operator, require
from singa.tensor._functions import scaled

operator("MatMul", family=__name__)(matmul)


@operator("Einsum")
def contraction(*xs: Value, equation: str) -> Value:
    return einsum(equation, *xs).cast(xs[0].dtype)


@operator("Gemm", Limit("integers", lambda use: use.gives_integers))
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Value:
    """`a` may have any rank."""
    require(a.ndim and b.ndim == 2, f"a matrix on the right, but got {a.shape} and {b.shape}")
    y = scaled("Gemm", alpha, matmul(a.mT if transA and a.ndim > 1 else a, b.mT if transB else b))
    return y + scaled("Gemm", beta, c).broadcast(y.shape) if c and beta else y
