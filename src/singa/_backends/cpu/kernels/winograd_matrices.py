"""Winograd's minimal filtering on six points, F(4, 3), F(3, 4) and F(2, 5), and its matrices.

A tile of outputs is Aᵀ [(G w Gᵀ) ⊙ (Bᵀ x B)] A: 36 products where the direct method takes 144
for a 3 x 3 window, or 100 for 5 x 5. The matrices are Toom and Cook's: A and G evaluate a
polynomial at the points, and B interpolates.
"""

from collections.abc import Sequence
from functools import cache
from typing import TypeAlias

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from singa._compiler.ir import Reg

Matrix: TypeAlias = tuple[tuple[float, ...], ...]

SIDE = 6
PLANES = SIDE * SIDE
# With infinity. Points near 1 in size keep the error several times below that of 0, ±1, ±2.
POINTS = (0.0, 0.625, -0.625, 1.5, -1.5)


@cache
def matrices(window: int) -> tuple[Matrix, Matrix, Matrix]:
    """Bᵀ for the input, G for the weights, and A for the output; each has six rows."""
    others = [[q for q in POINTS if q != p] for p in POINTS]
    interpolate = [np.append(polyfromroots(roots), 0) for roots in others] + [polyfromroots(POINTS)]
    scales = [np.prod(np.subtract(p, roots)) for p, roots in zip(POINTS, others, strict=True)]

    def evaluate(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])

    weights = evaluate(window) / np.array([*scales, 1])[:, None]
    b, g, a = (
        tuple(map(tuple, np.array(m).tolist()))
        for m in (interpolate, weights, evaluate(SIDE + 1 - window))
    )
    return b, g, a


def _dot(row: Sequence[float], values: Sequence[Reg]) -> Reg:
    terms = [(c, x) for c, x in zip(row, values, strict=True) if c]
    (c, x), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = x if c == 1 else x * c
    for c, x in rest:
        total = total + x if c == 1 else x.k.fma(x, c, total)
    return total


def expand(matrix: Matrix, values: Sequence[Reg]) -> list[Reg]:
    """`matrix` times `values`. The rows for p and -p share their even and odd halves."""
    result = [_dot(matrix[0], values)]
    for plus, minus in (matrix[1:3], matrix[3:5]):
        even = _dot([(p + m) / 2 for p, m in zip(plus, minus, strict=True)], values)
        odd = [(p - m) / 2 for p, m in zip(plus, minus, strict=True)]
        scale = next(c for c in reversed(odd) if c)
        rest = _dot([c / scale for c in odd], values)
        result += [even.k.fma(rest, scale, even), even.k.fma(rest, -scale, even)]
    return [*result, _dot(matrix[5], values)]


def collapse(matrix: Matrix, values: Sequence[Reg]) -> list[Reg]:
    """The transpose of `matrix` times `values`. Even powers see sums, and odd ones differences."""
    zero, p, minus_p, q, minus_q, infinity = values
    pairs = (p + minus_p, q + minus_q), (p - minus_p, q - minus_q)
    return [
        _dot([matrix[row][power] for row in (0, 1, 3, 5)], (zero, *pairs[power % 2], infinity))
        for power in range(len(matrix[0]))
    ]
