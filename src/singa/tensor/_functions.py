"""Element-wise functions, reductions and rearrangements."""

from collections.abc import Callable, Iterable

from singa import _ops
from singa._core.dtypes import INT32
from singa._core.errors import ShapeError
from singa._functional import activations, elementwise
from singa._functional.arguments import Integers, as_axes, as_axis
from singa._functional.arithmetic import combined
from singa._functional.promotion import floating, promote
from singa._ops import Value
from singa.tensor import _norms
from singa.tensor._binary import combine, spread
from singa.tensor._creation import as_tensor
from singa.tensor._taping import compute, deliver, overwrite, value_of
from singa.tensor._tensor import Tensor
from singa.tensor._transfer import as_number

# Functions of one tensor. Integers become float32 unless the result is whole.


def abs(t: Tensor) -> Tensor:
    """Each element's absolute value."""
    return compute("abs", elementwise.abs, t)


def sign(t: Tensor) -> Tensor:
    """-1, 0 or 1 for each element."""
    return compute("sign", elementwise.sign, t)


def square(t: Tensor) -> Tensor:
    """`t * t`."""
    return compute("square", elementwise.square, t)


def ceil(t: Tensor) -> Tensor:
    """Each element, rounded up."""
    return compute("ceil", elementwise.ceil, t)


def exp(t: Tensor) -> Tensor:
    """e to the power of each element."""
    return compute("exp", elementwise.exp, t)


def log(t: Tensor) -> Tensor:
    """Each element's natural logarithm."""
    return compute("log", elementwise.log, t)


def sqrt(t: Tensor) -> Tensor:
    """Each element's square root."""
    return compute("sqrt", elementwise.sqrt, t)


def sigmoid(t: Tensor) -> Tensor:
    """`1 / (1 + exp(-t))`."""
    return compute("sigmoid", elementwise.sigmoid, t)


def tanh(t: Tensor) -> Tensor:
    """Each element's hyperbolic tangent."""
    return compute("tanh", elementwise.tanh, t)


def softmax(t: Tensor, out: Tensor | None = None) -> Tensor:
    """Over each row, which is the last axis."""
    return deliver("softmax", out, lambda x: activations.softmax(x, -1), t)


# Functions of two. `ret` or `out` is filled and returned.


def add(lhs: Tensor, rhs: Tensor | float, ret: Tensor | None = None) -> Tensor:
    """`lhs + rhs`, written to `ret` if given."""
    return combine("add", lhs, rhs, ret)


def sub(lhs: Tensor, rhs: Tensor | float, ret: Tensor | None = None) -> Tensor:
    """`lhs - rhs`, written to `ret` if given."""
    return combine("sub", lhs, rhs, ret)


def eltwise_mult(lhs: Tensor, rhs: Tensor | float, ret: Tensor | None = None) -> Tensor:
    """`lhs * rhs`, written to `ret` if given."""
    return combine("eltwise_mult", lhs, rhs, ret)


def div(lhs: Tensor, rhs: Tensor | float, ret: Tensor | None = None) -> Tensor:
    """`lhs / rhs`, written to `ret` if given."""
    return combine("div", lhs, rhs, ret)


def pow(t: Tensor, x: Tensor | float, out: Tensor | None = None) -> Tensor:
    """`t ** x`, written to `out` if given."""
    return combine("pow", t, x, out)


def lt(t: Tensor, x: Tensor | float) -> Tensor:
    """1 where `t < x`, and 0 elsewhere."""
    return combine("lt", t, x)


def le(t: Tensor, x: Tensor | float) -> Tensor:
    """1 where `t <= x`, and 0 elsewhere."""
    return combine("le", t, x)


def gt(t: Tensor, x: Tensor | float) -> Tensor:
    """1 where `t > x`, and 0 elsewhere."""
    return combine("gt", t, x)


def ge(t: Tensor, x: Tensor | float) -> Tensor:
    """1 where `t >= x`, and 0 elsewhere."""
    return combine("ge", t, x)


def eq(t: Tensor, x: Tensor | float) -> Tensor:
    """1 where `t == x`, and 0 elsewhere."""
    return combine("eq", t, x)


# Scaled sums, in place


def scaled(name: str, factor: float, x: Value) -> Value:
    """`factor * x`. A factor of 1 leaves integers as they are."""
    factor = as_number(name, factor)
    return x if factor == 1 else combined("eltwise_mult", x, factor)


def blended(name: str, alpha: float, x: Value, beta: float, y: Value) -> Value:
    """`alpha * x + beta * y`. As in BLAS, a `beta` of 0 leaves `y` out, even if it holds NaN."""
    if as_number(name, beta) == 0:
        return scaled(name, alpha, x).broadcast(y.shape)
    return combined("add", scaled(name, alpha, x), scaled(name, beta, y))


def axpy(alpha: float, x: Tensor, y: Tensor) -> Tensor:
    """`y += alpha * x`. Returns `y`."""
    return overwrite("axpy", y, lambda x, y: blended("axpy", alpha, x, 1, y), x, y)


def add_row(alpha: float, v: Tensor, beta: float, M: Tensor) -> Tensor:
    """Set each row of `M` to `alpha * v + beta * row`. Returns `M`."""
    return _add_to_each("add_row", alpha, v, beta, M, axis=1)


def add_column(alpha: float, v: Tensor, beta: float, M: Tensor) -> Tensor:
    """Set each column of `M` to `alpha * v + beta * column`. Returns `M`."""
    return _add_to_each("add_column", alpha, v, beta, M, axis=0)


def _add_to_each(name: str, alpha: float, v: Tensor, beta: float, M: Tensor, axis: int) -> Tensor:
    shape = spread(name, v, M, axis)
    return overwrite(name, M, lambda v, m: blended(name, alpha, v.reshape(shape), beta, m), v, M)


# Reductions


def total_of(x: Value, axes: Iterable[int]) -> Value:
    """8-bit integers are summed as int32."""
    return (x.cast(INT32) if x.dtype.itemsize == 1 else x).sum(axes)


def _reduced(name: str, reduce: Callable[..., Value], x: Value, axis: Integers | None) -> Value:
    axes = range(x.ndim) if axis is None else as_axes(name, axis, x.shape)
    left = [n for a, n in enumerate(x.shape) if a not in axes]
    return reduce(x, axes).reshape(left or (1, 1))


def sum(t: Tensor, axis: Integers | None = None, out: Tensor | None = None) -> Tensor:
    """The sum over `axis`, or over all axes. With no axis left, the shape is (1, 1)."""
    return deliver("sum", out, lambda x: _reduced("sum", total_of, x, axis), t)


def average(t: Tensor, axis: Integers | None = None) -> Tensor | float:
    """The mean over `axis`: a Python float for a vector or with no axis, otherwise a tensor."""
    x = value_of("average", t)
    if axis is None or (as_axes("average", axis, x.shape) and x.ndim == 1):
        return _norms.mean(x)
    return compute("average", lambda x: _reduced("average", Value.mean, floating(x), axis), t)


def sum_rows(M: Tensor) -> Tensor:
    """The rows of an (m, n) matrix added together, with shape (1, n)."""
    return _sum_matrix("sum_rows", M, 0)


def sum_columns(M: Tensor) -> Tensor:
    """The columns of an (m, n) matrix added together, with shape (m, 1)."""
    return _sum_matrix("sum_columns", M, 1)


def _sum_matrix(name: str, M: Tensor, axis: int) -> Tensor:
    if value_of(name, M).ndim != 2:
        raise ShapeError(f"{name} needs a matrix, but got shape {M.shape}. Use `sum` with an axis.")
    return compute(name, lambda x: total_of(x, [axis]), M)


# Rearranging


def reshape(tensor: Tensor, shape: Integers) -> Tensor:
    """As `Tensor.reshape`."""
    return as_tensor("reshape", tensor).reshape(shape)


def transpose(t: Tensor, axes: Integers | None = None) -> Tensor:
    """As `Tensor.transpose`."""
    return as_tensor("transpose", t).transpose(axes)


def contiguous(tensor: Tensor) -> Tensor:
    """A row-major copy."""
    return as_tensor("contiguous", tensor).contiguous()


def repeat(t: Tensor, repeats: Integers, axis: int | None = None) -> Tensor:
    """As `numpy.repeat`."""
    return as_tensor("repeat", t).repeat(repeats, axis)


def concatenate(tensors: Iterable[Tensor], axis: int) -> Tensor:
    """The tensors, joined along `axis`."""
    if isinstance(tensors, Tensor) or not (tensors := list(tensors)):
        raise ValueError("concatenate needs a list of one or more tensors.")

    def joined(*pieces: Value) -> Value:
        return _ops.concatenate(promote(*pieces), as_axis("concatenate", axis, pieces[0].shape))

    return compute("concatenate", joined, *tensors)
