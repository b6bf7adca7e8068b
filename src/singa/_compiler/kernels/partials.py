"""The grid kernel that ends a reduction which was split among tasks."""

from collections.abc import Iterable

from singa._compiler.ir import Builder, Reg
from singa._compiler.kernels.lanes import Lanes
from singa._compiler.kernels.terms import reduce
from singa._core.dtypes import DType


def combine(
    k: Builder,
    row: Reg,
    columns: Iterable[Lanes],
    reduction: str,
    total_dtype: DType,
    *,
    partials: Reg,
    count: Reg,
    length: Reg,
    y: Reg,
) -> None:
    """Reduce the `count` rows of `partials` in order, so that the result never varies."""
    for lanes in columns:
        total = k.variable(lanes.load(partials).cast(total_dtype))
        for part in k.range(1, count):
            value = lanes.load(partials + part * length).cast(total_dtype)
            total.set(reduce(reduction, total.get(), value))
        lanes.store(y, total.get())
