"""Matrix products, and sums and means over axes."""

from singa import _ops
from singa._core.errors import ShapeError
from singa._functional import reductions
from singa._functional.arithmetic import combined
from singa._functional.promotion import floating, promote
from singa._functional.shapes import squeeze
from singa._ops import Value, where
from singa.autograd._arguments import Wholes, axes_of, number
from singa.autograd._define import operator, register
from singa.autograd._operator import Builtin
from singa.tensor import Tensor
from singa.tensor._functions import scaled, total_of
from singa.tensor._operators import matrix_product


@operator()
def matmul(x: Value, w: Value) -> Value:
    """The matrix product, as NumPy's: batch axes broadcast."""
    return matrix_product(x, w)


@register
class Gemm(Builtin):
    """`gemm` as an operator."""

    _who = "gemm"

    def __init__(
        self, alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0
    ) -> None:
        self.alpha, self.beta = number("gemm", "alpha", alpha), number("gemm", "beta", beta)
        self.transA, self.transB = transA, transB

    def compute(self, a: Value, b: Value, c: Value | None = None) -> Value:
        if a.ndim != 2 or b.ndim != 2:
            raise ShapeError(
                f"gemm needs two matrices, but got shapes {a.shape} and {b.shape}. "
                "Use matmul for other ranks."
            )
        a, b, *addend = promote(*(floating(x) for x in (a, b, c) if x))
        y = _ops.matmul(a.mT if self.transA else a, b.mT if self.transB else b)
        y = scaled("gemm", self.alpha, y)
        return y + scaled("gemm", self.beta, addend[0]).broadcast(y.shape) if addend else y


def gemm(
    A: Tensor,
    B: Tensor,
    C: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """`alpha * A @ B + beta * C`, with `A` or `B` transposed first if asked. `C` broadcasts."""
    absent = C is None or (isinstance(C, Tensor) and C.is_empty())
    return Gemm(alpha, beta, transA, transB)._one(*((A, B) if absent else (A, B, C)))


@operator()
def add_bias(x: Value, b: Value, axis: int = 0) -> Value:
    """The matrix `x` with the vector `b` added to every row (axis 0) or every column (axis 1)."""
    if axis not in (0, 1) or x.ndim < 2 or (axis and x.ndim > 2):
        raise ShapeError(
            f"add_bias needs a matrix and axis 0 or 1, but got shape {x.shape} and axis {axis}. "
            "Use add, which broadcasts."
        )
    length = x.shape[0 if axis else -1]
    if b.shape not in ((length,), (1, length), (length, 1)):
        raise ShapeError(
            f"add_bias on axis {axis} of shape {x.shape} needs a bias of shape ({length},), "
            f"but got {b.shape}."
        )
    return combined("add", x, b.reshape((length, 1) if axis else (length,)))


@operator("CosSim")
def cossim(a: Value, b: Value) -> Value:
    """The cosine of the angle between matching rows: two (N, D) tensors give (N,)."""
    if a.ndim != 2 or a.shape != b.shape:
        raise ShapeError(
            f"cossim needs two matrices of one shape, but got {a.shape} and {b.shape}."
        )
    a, b = promote(floating(a), floating(b))
    return (_unit_rows(a) * _unit_rows(b)).sum((1,)).cast(a.dtype).reshape(a.shape[:1])


def _unit_rows(x: Value) -> Value:
    """A row of zeros has no direction: it stays zero, and gets no gradient."""
    largest = x.detached().widened().map("abs").max((1,))
    x = x.widened() / where(largest, largest, 1)  # so that no square overflows
    return where(largest, x / where(largest, (x * x).sum((1,)), 1).map("sqrt"), 0)


@operator()
def reduce_sum(x: Value, axes: Wholes | None = None, keepdims: int = 1) -> Value:
    """The sum over `axes`, by default all. They stay, with length 1, if `keepdims`."""
    chosen = axes_of("reduce_sum", axes, x.shape) or range(x.ndim)
    total = total_of(x, chosen)
    return total if keepdims else squeeze(total, chosen)


@operator()
def reduce_mean(x: Value, axes: Wholes | None = None, keepdims: int = 1) -> Value:
    """The mean over `axes`, by default all. They stay, with length 1, if `keepdims`."""
    chosen = axes_of("reduce_mean", axes, x.shape) or range(x.ndim)
    return reductions.mean(x, chosen, bool(keepdims))


@operator("GlobalAveragePool")
def globalaveragepool(x: Value, data_format: str = "channels_first") -> Value:
    """The mean of each channel's map, keeping the rank. Any other format means channels last."""
    if x.ndim < 3:
        raise ShapeError(
            f"globalaveragepool needs batch, channel and map axes, but got shape {x.shape}."
        )
    first = data_format == "channels_first"
    return floating(x).mean(range(2, x.ndim) if first else range(1, x.ndim - 1))
