"""Contractions over labelled axes, a pair of operands at a time."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations
from math import prod
from typing import NamedTuple

from singa._core.errors import ShapeError
from singa._functional.arguments import require
from singa._functional.promotion import promote
from singa._functional.reductions import summable
from singa._ops import Value, matmul

_SUBSCRIPTS = re.compile(r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?")


def einsum(equation: str, *operands: Value) -> Value:
    """The sum of products that `equation` spells, such as "bij,bjk->bik", for any operands."""
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    parts = inputs.split(",")
    is_spelt = len(parts) == len(operands) and all(map(_SUBSCRIPTS.fullmatch, (*parts, result)))
    needs = f'letters for each of {len(operands)} operands, as in "ij,jk->ik", but got {equation!r}'
    require("einsum", is_spelt, needs)
    terms = list(map(_labelled, parts, promote(*operands)))
    counts = Counter(label for term in terms for label in term.labels)
    dotted = sum(isinstance(label, int) for label in counts)
    once = sorted(label for label, n in counts.items() if n == 1 and isinstance(label, str))
    output = _labels(result if arrow else "..." + "".join(once), dotted)
    if len(set(output)) < len(output) or not set(output) <= set(counts):
        raise ShapeError(
            f"einsum needs an output of distinct letters from its operands, but got {equation!r}."
        )
    if len(terms) == 1 and len(output) < len(counts):
        terms = [terms[0]._replace(value=summable(terms[0].value))]
    return contract([term.diagonal() for term in terms], output)


def contract(terms: list["Term"], output: Sequence[Hashable]) -> Value:
    """The product of `terms`, summed over the labels that `output` lacks.

    The pair with the smallest result goes first.
    """

    def kept(pair: tuple[int, int]) -> list[Hashable]:
        others = (term for i, term in enumerate(terms) if i not in pair)
        return [*output, *(label for term in others for label in term.labels)]

    def size(pair: tuple[int, int]) -> int:
        lengths = terms[pair[0]].lengths | terms[pair[1]].lengths
        return prod(n for label, n in lengths.items() if label in kept(pair))

    while len(terms) > 1:
        pair = min(combinations(range(len(terms)), 2), key=size)
        product = _product(terms[pair[0]], terms[pair[1]], kept(pair))
        terms = [product, *(term for i, term in enumerate(terms) if i not in pair)]
    x, labels = terms[0].narrowed({}, output)
    return x.transpose([labels.index(label) for label in output])


class Term(NamedTuple):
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

    def diagonal(self) -> "Term":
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
        return Term(x, labels)

    def narrowed(self, theirs: Mapping[Hashable, int], output: Sequence[Hashable]) -> "Term":
        """Without the axes that broadcast against `theirs`, or that only this term has to sum."""
        dropped = []
        for axis, (label, n) in enumerate(self.lengths.items()):
            if (n == 1 != theirs[label]) if label in theirs else label not in output:
                dropped.append(axis)
        kept = [axis for axis in range(self.value.ndim) if axis not in dropped]
        x = self.value.sum(dropped) if dropped else self.value
        return Term(x.reshape([x.shape[a] for a in kept]), [self.labels[a] for a in kept])


def _labels(letters: str, dotted: int) -> list[Hashable]:
    """The axes that `...` stands for are numbered back from -1, so that they line up."""
    before, dots, after = letters.partition("...")
    return [*before, *range(-dotted if dots else 0, 0), *after]


def _labelled(letters: str, x: Value) -> Term:
    labels = _labels(letters, x.ndim - len(letters.replace("...", "")))
    if len(labels) != x.ndim:
        raise ShapeError(f"einsum needs a letter for each axis of {x.shape}, but got {letters!r}.")
    return Term(x, labels)


def _product(a: Term, b: Term, output: Sequence[Hashable]) -> Term:
    """The product of two terms, summed over the labels that `output` lacks, as one `matmul`."""
    shapes = f"{a.value.shape} and {b.value.shape}"
    a = a.narrowed(b.lengths, output)
    b = b.narrowed(a.lengths, output)
    a = a.narrowed(b.lengths, output)  # an axis that `b` has just lost may be for `a` to sum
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
    return Term(y.reshape([lengths[label] for label in labels]), labels)
