"""Random numbers from Philox4x32-10, which turns (seed, draw, position) into bits with no state."""

from dataclasses import dataclass

import numpy as np

from singa._core.dtypes import FLOAT32, Array
from singa._ops.base import Op, Spec, Values
from singa._ops.pointwise import where
from singa._ops.value import Value

MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
ROUNDS = 10
WORD = 0xFFFFFFFF


def philox(counter: list[Array], key: list[int]) -> list[Array]:
    """Four words of output for four of counter and two of key. Words are held in uint64."""
    a, b, c, d = counter
    for turn in range(ROUNDS):
        k0, k1 = ((word + turn * step) & WORD for word, step in zip(key, KEY_STEPS, strict=True))
        first, second = a * MULTIPLIERS[0], c * MULTIPLIERS[1]
        a, b, c, d = (second >> 32) ^ b ^ k0, second & WORD, (first >> 32) ^ d ^ k1, first & WORD
    return [a, b, c, d]


@dataclass(frozen=True, slots=True)
class Uniform(Op):
    """(4, `count`) multiples of 2**-24 in [0, 1), from an int64 seed and draw number.

    Column i holds the four words of counter (i, draw) under the key `seed`.
    """

    count: int

    def infer(self, seed: Value, draw: Value) -> tuple[Spec]:
        return (Spec((4, self.count), FLOAT32),)

    def reference(self, seed: Array, draw: Array) -> Array:
        index, turn = np.arange(self.count, dtype=np.uint64), draw.astype(np.uint64)
        key = [seed.item() & WORD, (seed.item() >> 32) & WORD]
        words = philox([index & WORD, index >> 32, turn & WORD, turn >> 32], key)
        return np.asarray((np.stack(words) >> 8) * 2.0**-24, FLOAT32)


# Abramowitz and Stegun 26.2.23 gives the normal quantile to within 0.00045.
_ABOVE, _BELOW = (2.515517, 0.802853, 0.010328), (1.0, 1.432788, 0.189269, 0.001308)


def normal_quantile(uniform: Value) -> Values:
    """Standard normal numbers from `Uniform`'s, by the inverse of the distribution function."""
    tail = where(uniform < 0.5, uniform + 2.0**-25, (1 - uniform) - 2.0**-25)
    t = (tail.map("log") * -2).map("sqrt")
    above = (t * _ABOVE[2] + _ABOVE[1]) * t + _ABOVE[0]
    below = ((t * _BELOW[3] + _BELOW[2]) * t + _BELOW[1]) * t + _BELOW[0]
    z = t - above / below
    return (where(uniform < 0.5, -z, z),)
