"""How a vector is sent to the other ranks: whole, in half precision, or in part."""

import math
from typing import NamedTuple

import numpy as np

from singa._core.dtypes import FLOAT16, Array
from singa._ops import Value, maximum, minimum


class Sparsity(NamedTuple):
    """Which elements to send: those of magnitude `amount` or more, or that share of the largest."""

    amount: float
    largest: bool

    def choose(self, x: Array) -> Array:
        if not self.largest:
            return np.flatnonzero(~(np.abs(x) < self.amount))  # a NaN is sent, and so is noticed
        first = len(x) - math.ceil(round(self.amount * len(x), 6))  # 0.07 * 100 is above 7
        return np.argpartition(np.abs(x), min(first, len(x) - 1))[first:]


class Encoding(NamedTuple):
    """With `carries_over`, what `sparsity` keeps back is added to the next vector."""

    half: bool = False
    limit: float | None = None
    sparsity: Sparsity | None = None
    carries_over: bool = False

    def narrowed(self, vector: Value) -> Value:
        if self.limit is not None:
            vector = minimum(maximum(vector, -self.limit), self.limit)
        return vector.cast(FLOAT16) if self.half else vector

    def __str__(self) -> str:
        if sparsity := self.sparsity:
            return f"spars={sparsity.amount}, topK={sparsity.largest}, corr={self.carries_over}"
        clipping = "" if self.limit is None else f", clipped at {self.limit}"
        return f"half precision{clipping}" if self.half else "full precision"
