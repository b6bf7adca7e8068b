"""Matrix products, and distances between vectors."""

from collections.abc import Sequence

from singa import _ops
from singa._core.dtypes import FLOAT64, FLOATS
from singa._core.layout import broadcast_shapes
from singa._functional.affine import affine
from singa._functional.arguments import as_axes, require
from singa._functional.einsum import Term, contract
from singa._functional.elementwise import mul
from singa._functional.normalization import normalize
from singa._functional.promotion import floating, promote
from singa._functional.reductions import sum
from singa._ops import Value
from singa._ops.products import is_narrow


def matmul(a: Value, b: Value) -> Value:
    """The matrix product. Batch axes broadcast, and a vector gains and then loses an axis."""
    return _ops.matmul(a, b) if is_narrow(a, b) else _ops.matmul(*promote(a, b))


def bmm(a: Value, b: Value) -> Value:
    """`matmul` of two equally long batches of matrices."""
    needs = f"two equally long batches of matrices, but got shapes {a.shape} and {b.shape}"
    require("bmm", a.ndim == b.ndim == 3 and a.shape[0] == b.shape[0], needs)
    return matmul(a, b)


def dot(a: Value, b: Value) -> Value:
    """The sum of the products of two vectors' elements."""
    require("dot", a.ndim == b.ndim == 1, f"two vectors, but got shapes {a.shape} and {b.shape}")
    return matmul(a, b)


def outer(a: Value, b: Value) -> Value:
    """The matrix of all products of two vectors' elements."""
    require("outer", a.ndim == b.ndim == 1, f"two vectors, but got shapes {a.shape} and {b.shape}")
    return mul(a.reshape((a.size, 1)), b)


def linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    """`x @ weight.T + bias`. `weight` is (out, in), where a `layer.Linear` keeps (in, out)."""
    needs = f"an (out, in) weight for shape {x.shape}, but got shape {weight.shape}"
    require("linear", weight.ndim == 2 and weight.shape[1:] == x.shape[-1:], needs)
    if is_narrow(x, weight) and (bias is None or bias.dtype != FLOAT64):
        return affine(x, weight.mT, bias and bias.cast(x.dtype))
    return affine(*promote(x, weight.mT, *filter(None, [bias])))


def tensordot(a: Value, b: Value, axes: int | Sequence[Sequence[int]] = 2) -> Value:
    """The sum of products over pairs of axes: two lists, or a count of last and first ones."""
    sides = axes
    if isinstance(sides, int):
        sides = (range(-sides, 0), range(sides)) if 0 <= sides <= min(a.ndim, b.ndim) else ()
    needs = (
        f"a count of axes, or two lists of them, whose lengths match in shapes {a.shape} and "
        f"{b.shape}, but got {axes!r}"
    )
    require("tensordot", len(sides) == 2, needs)
    left, right = as_axes("tensordot", sides[0], a.shape), as_axes("tensordot", sides[1], b.shape)
    require("tensordot", [a.shape[i] for i in left] == [b.shape[i] for i in right], needs)
    partners = dict(zip(right, left, strict=True))
    first, second = range(a.ndim), [partners.get(i, a.ndim + i) for i in range(b.ndim)]
    a, b = promote(a, b)
    output = [label for label in (*first, *second) if label not in left]
    return contract([Term(a, list(first)), Term(b, list(second))], output)


def cosine_similarity(a: Value, b: Value, axis: int = 1, eps: float = 1e-8) -> Value:
    """The cosine of the angle between vectors along `axis`. No length counts as below `eps`."""
    shape = broadcast_shapes("cosine_similarity", (a.shape, b.shape))
    a, b = promote(a if b.dtype in FLOATS else floating(a), b)
    u, v = (normalize(x.widened().broadcast(shape), 2, axis, eps) for x in (a, b))
    return sum(u * v, axis).cast(a.dtype)
