"""Matrix products."""

from singa._core.dtypes import FLOATS, INT32
from singa._ops import Value, matmul
from singa.autograd._products import Gemm
from singa.sonnx._operators.table import Limit, operator

operator("MatMul", family=__name__)(matmul)


@operator("Gemm", Limit("integers", lambda use: use.result not in FLOATS))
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
    return Gemm(alpha, beta, transA, transB).compute(a, b, c if beta else None)


@operator("MatMulInteger")
def integer_product(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    a, b = a.cast(INT32), b.cast(INT32)
    if a_zero is not None:  # one for all, or one for each row
        a -= a_zero.cast(INT32).reshape((*a_zero.shape, 1) if a_zero.ndim == 1 else a_zero.shape)
    return matmul(a, b if b_zero is None else b - b_zero.cast(INT32))
