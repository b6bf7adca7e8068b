"""Cutting a value into pieces whose gradients are joined in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from singa._ops.base import Call, Gradients, Op, Values
from singa._ops.indexing import concatenate
from singa._ops.value import Value, scalar


@dataclass(frozen=True, slots=True)
class Split(Op):
    """Views of consecutive parts of `axis`, which `lengths` cover. No executor ever sees it."""

    axis: int
    lengths: tuple[int, ...]

    def run(self, inputs: Values) -> Values:
        x, edges = inputs[0].detached(), accumulate(self.lengths, initial=0)
        return tuple(x.along(self.axis, slice(*pair)) for pair in pairwise(edges))

    def gradient(self, call: Call, *dys: Value | None) -> Gradients:
        pieces = zip(dys, call.outputs, strict=True)
        return (concatenate([dy or scalar(0, y.dtype, y.shape) for dy, y in pieces], self.axis),)


def split(x: Value, axis: int, lengths: Sequence[int]) -> Values:
    """The inverse of `concatenate`. Separate slices would each get a gradient as large as `x`."""
    return Split(axis, tuple(lengths)).outputs(x)
