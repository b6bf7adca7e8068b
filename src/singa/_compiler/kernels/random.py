"""The grid kernel for `Uniform`: one row, and a Philox counter for each column."""

from collections.abc import Iterable

from singa._compiler.ir import UINT32, UINT64, Builder, Reg
from singa._compiler.kernels.lanes import Lanes
from singa._core.dtypes import FLOAT32, INT32
from singa._ops.random import KEY_STEPS, MULTIPLIERS, ROUNDS, WORD


def _words(x: Reg) -> tuple[Reg, Reg]:
    """The low and the high 32 bits."""
    wide = x.cast(UINT64)
    return wide.cast(UINT32), (wide >> 32).cast(UINT32)


def uniform(
    k: Builder, row: Reg, columns: Iterable[Lanes], *, seed: Reg, draw: Reg, y: Reg, count: Reg
) -> None:
    key, turn_words = _words(seed[0]), _words(draw[0])
    for lanes in columns:
        a, b, c, d = k.alike(*_words(lanes.numbers()), *turn_words)
        for turn in range(ROUNDS):
            k0, k1 = (
                word + (turn * step & WORD) for word, step in zip(key, KEY_STEPS, strict=True)
            )
            a_low, a_high = _words(a.cast(UINT64) * MULTIPLIERS[0])
            c_low, c_high = _words(c.cast(UINT64) * MULTIPLIERS[1])
            a, b, c, d = c_high ^ b ^ k0, c_low, a_high ^ d ^ k1, a_low
        for line, word in enumerate((a, b, c, d)):
            lanes.store(y + count * line, (word >> 8).bitcast(INT32).cast(FLOAT32) * 2.0**-24)
