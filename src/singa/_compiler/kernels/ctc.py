"""The grid kernel for one step of `Arrivals`: a row for each sample, a column for each state."""

from collections.abc import Callable, Iterable
from functools import reduce
from math import inf
from operator import add

from singa._compiler.ir import Builder, Reg
from singa._compiler.kernels.lanes import Lanes
from singa._compiler.plan import Plan
from singa._ops import Value, scalar


def add_arrivals(
    plan: Plan, grid: Callable[..., None], emissions: Value, skips: Value, y: Value
) -> None:
    """The operands are row-major."""
    plan.copy(y[:1], scalar(0, y.dtype, y[:1].shape))
    for t in range(1, y.shape[0]):
        grid(
            plan, arrive, (), skips.shape, 40,
            emissions=emissions[t - 1 : t], before=y[t - 1 : t], skips=skips, y=y[t : t + 1],
            states=y.shape[2],
        )  # fmt: skip


def arrive(
    k: Builder,
    row: Reg,
    columns: Iterable[Lanes],
    *,
    emissions: Reg,
    before: Reg,
    skips: Reg,
    y: Reg,
    states: Reg,
) -> None:
    first = row * states
    for lanes in columns:
        ways = []
        for back in range(3):
            exists = lanes.numbers() >= back
            origins = lanes._replace(mask=exists if lanes.mask is None else exists & lanes.mask)
            weight = origins.load(before + (first - back)) + origins.load(
                emissions + (first - back)
            )
            ways.append(k.select(exists, weight, -inf))
        ways[2] = ways[2] + lanes.load(skips + first)
        top = reduce(k.max, ways)
        top = k.select(top > -inf, top, 0)
        total = reduce(add, (k.math("exp", way - top) for way in ways))
        lanes.store(y + first, k.math("log", total) + top)
