"""Running totals, and sorting."""

from dataclasses import dataclass

import numpy as np

from singa._core.dtypes import FLOAT64, FLOATS, INT32, Array
from singa._ops.base import Call, Gradients, Op, Spec
from singa._ops.indexing import pad
from singa._ops.value import Value


@dataclass(frozen=True, slots=True)
class Scan(Op):
    """`y[t] = y[t - 1] * factors[t] + terms[t]` along the middle of three axes, from `start`.

    Unless it is `scaled` it takes no factors, and is a running sum. Floats add up in float64.
    """

    scaled: bool = False
    start: int = 0

    def infer(self, terms: Value, *factors: Value) -> tuple[Spec]:
        return (Spec(terms.shape, terms.dtype),)

    def reference(self, terms: Array, *factors: Array) -> Array:
        y = terms.astype(FLOAT64 if terms.dtype in FLOATS else terms.dtype)
        for t in range(y.shape[1]):
            y[:, t] += (y[:, t - 1] if t else self.start) * (factors[0][:, t] if factors else 1)
        return y

    @property
    def saves(self) -> tuple[bool, bool]:
        return self.scaled, self.scaled

    def gradient(self, call: Call, dy: Value) -> Gradients:
        """A term feeds all later totals, so `dy` is scanned the other way. Nothing is divided."""
        factors = [_delayed(x[:, ::-1], 0) for x in call.inputs[1:]]
        d_terms = Scan(self.scaled)(dy[:, ::-1], *factors)[:, ::-1]
        return d_terms, *(d_terms * _delayed(call.outputs[0], self.start) for _ in factors)


def _delayed(x: Value, first: int) -> Value:
    return pad(x, [(0, 0), (1, -1), (0, 0)], first) if x.size else x


@dataclass(frozen=True, slots=True)
class ArgSort(Op):
    """The int32 places of the first `count` elements of each row of a matrix, once it is sorted.

    Equal elements keep their order, and NaN is greater than any number.
    """

    count: int
    descending: bool

    def infer(self, x: Value) -> tuple[Spec]:
        return (Spec((x.shape[0], self.count), INT32),)

    def reference(self, x: Array) -> Array:
        x = x.astype(FLOAT64) if x.dtype in FLOATS else x
        places = np.argsort(x[:, ::-1] if self.descending else x, kind="stable")
        return (x.shape[1] - 1 - places[:, ::-1] if self.descending else places)[:, : self.count]
