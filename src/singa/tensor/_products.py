"""Matrix products, and the contractions that come down to one."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from math import prod
from typing import NamedTuple

from singa._core.errors import ShapeError
from singa._ops import Value, matmul
from singa.tensor._dtypes import promote
from singa.tensor._functions import blended, scaled
from singa.tensor._operators import matrix_product
from singa.tensor._shapes import Integers, as_axes, as_integers, conformed, ranked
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
        left, right = _paired_axes(axes, a, b)
        partners = dict(zip(right, left, strict=True))
        first, second = range(a.ndim), [partners.get(i, a.ndim + i) for i in range(b.ndim)]
        output = [label for label in (*first, *second) if label not in left]
        y = _contract(_Term(a, list(first)), _Term(b, list(second)), output)
        return y if y.shape else y.reshape((1, 1))

    return compute("tensordot", lambda a, b: contracted(*promote(a, b)), A, B)


def _paired_axes(axes: int | Sequence[Integers], a: Value, b: Value) -> list[tuple[int, ...]]:
    sides: Sequence[Integers]
    if isinstance(axes, list | tuple):
        sides = axes
    else:
        count, *_ = as_integers("tensordot", "axes", [axes])
        sides = (range(-count, 0), range(count)) if 0 <= count <= min(a.ndim, b.ndim) else ()
    if len(sides) == 2:
        left, right = (
            as_axes("tensordot", sides[0], a.shape),
            as_axes("tensordot", sides[1], b.shape),
        )
        if [a.shape[i] for i in left] == [b.shape[i] for i in right]:
            return [left, right]
    raise ShapeError(
        f"tensordot needs a count of axes, or two lists of them, whose lengths match in shapes "
        f"{a.shape} and {b.shape}, but got {axes!r}."
    )


def einsum(ops: str, A: Tensor, B: Tensor) -> Tensor:
    """`numpy.einsum` of two tensors, as in "bij,bjk->bik". With no axis left the shape is (1,)."""
    subscripts = r"([a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?)"
    parts = re.fullmatch(f"{subscripts},{subscripts}(?:->{subscripts})?", str(ops).replace(" ", ""))
    if parts is None:
        raise ShapeError(
            f'einsum needs two operands\' letters, as in "ij,jk->ik", but got {ops!r}.'
        )

    def contracted(a: Value, b: Value) -> Value:
        left, right = _labelled(parts[1], a), _labelled(parts[2], b)
        counts = Counter(left.labels + right.labels)
        dotted = sum(isinstance(label, int) for label in counts)
        once = sorted(label for label, n in counts.items() if n == 1 and isinstance(label, str))
        output = _labels("..." + "".join(once) if parts[3] is None else parts[3], dotted)
        unknown = len(set(output)) < len(output) or not set(output) <= set(counts)
        if unknown or (dotted and -1 not in output):
            raise ShapeError(
                f"einsum needs an output of distinct letters from its operands, and `...` if "
                f"they have it, but got {ops!r}."
            )
        return ranked(_contract(left.diagonal(), right.diagonal(), output))

    return compute("einsum", lambda a, b: contracted(*promote(a, b)), A, B)


class _Term(NamedTuple):
    """A value with a label for each axis."""

    value: Value
    labels: list[Hashable]

    @property
    def lengths(self) -> dict[Hashable, int]:
        return dict(zip(self.labels, self.value.shape, strict=True))

    def grouped(self, *groups: Sequence[Hashable]) -> Value:
        """The value with each group of axes merged into one."""
        axes = [self.labels.index(label) for group in groups for label in group]
        shape = [prod(self.lengths[label] for label in group) for group in groups]
        return self.value.transpose(axes).reshape(shape)

    def diagonal(self) -> "_Term":
        """Only the elements at which axes of one label have one index."""
        x, labels = self
        for label in dict.fromkeys(labels):
            same = [axis for axis, other in enumerate(labels) if other == label]
            if len(same) > 1:
                n, rest = x.shape[same[0]], [a for a in range(x.ndim) if a not in same]
                if any(x.shape[axis] != n for axis in same):
                    raise ShapeError(f"einsum needs one length for {label!r} in shape {x.shape}.")
                flat = x.transpose(same + rest).reshape(
                    (n ** len(same), *(x.shape[a] for a in rest))
                )
                x = flat[:: sum(n**power for power in range(len(same)))]
                labels = [label, *(labels[axis] for axis in rest)]
        return _Term(x, labels)

    def narrowed(self, other: "_Term", output: Sequence[Hashable]) -> "_Term":
        """Without the axes that broadcast against `other`, or that only this term has to sum."""
        theirs, dropped = other.lengths, []
        for axis, (label, n) in enumerate(self.lengths.items()):
            if (n == 1 != theirs[label]) if label in theirs else label not in output:
                dropped.append(axis)
        kept = [axis for axis in range(self.value.ndim) if axis not in dropped]
        x = self.value.sum(dropped) if dropped else self.value
        return _Term(x.reshape([x.shape[a] for a in kept]), [self.labels[a] for a in kept])


def _labels(letters: str, dotted: int) -> list[Hashable]:
    """The axes that `...` stands for are numbered back from -1, so that they line up."""
    before, dots, after = letters.partition("...")
    return [*before, *range(-dotted if dots else 0, 0), *after]


def _labelled(letters: str, x: Value) -> _Term:
    labels = _labels(letters, x.ndim - len(letters.replace("...", "")))
    if len(labels) != x.ndim:
        raise ShapeError(f"einsum needs a letter for each axis of {x.shape}, but got {letters!r}.")
    return _Term(x, labels)


def _contract(a: _Term, b: _Term, output: Sequence[Hashable]) -> Value:
    """The product of two terms, summed over the labels that `output` lacks, as one `matmul`."""
    shapes = f"{a.value.shape} and {b.value.shape}"
    a = a.narrowed(b, output)
    b = b.narrowed(a, output)
    a = a.narrowed(b, output)  # an axis that `b` has just lost may now be for `a` alone to sum
    shared = [label for label in a.labels if label in b.labels]
    for label in shared:
        if a.lengths[label] != b.lengths[label]:
            shown = label if isinstance(label, str) else "..."
            raise ShapeError(f"einsum needs one length for {shown!r}, but got shapes {shapes}.")
    batch = [label for label in shared if label in output]
    depth = [label for label in shared if label not in output]
    rows, columns = ([label for label in x.labels if label not in shared] for x in (a, b))
    left, right = a.grouped(batch, rows, depth), b.grouped(batch, depth, columns)
    y = matmul(left, right) if depth else left * right
    labels, lengths = batch + rows + columns, a.lengths | b.lengths
    y = y.reshape([lengths[label] for label in labels])
    return y.transpose([labels.index(label) for label in output]).arranged()
