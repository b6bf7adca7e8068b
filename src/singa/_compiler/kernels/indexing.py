"""Grid kernels that index the middle axis of (before, axis, after). Columns run along the last."""

from collections.abc import Iterable

from singa._compiler.ir import Builder, Reg
from singa._compiler.kernels.lanes import Lanes, load, store
from singa._compiler.kernels.terms import apply
from singa._core.dtypes import INT64
from singa._ops.indexing import JOINS, Reduction


def _clamped(k: Builder, index: Reg, length: Reg) -> Reg:
    return k.max(k.min(index.cast(INT64), length.cast(INT64) - 1), 0).cast(k.index_dtype)


def _place(
    k: Builder, lanes: Lanes, indices: Reg, stride: Reg, shared: bool, length: Reg
) -> tuple[Reg, Reg]:
    """The lanes' indices and columns: scalars if the lanes have one `shared` index."""
    if shared:
        return _clamped(k, indices[0], length), lanes.first
    return _clamped(k, lanes.load(indices, stride), length), lanes.numbers()


def gather(
    k: Builder,
    row: Reg,
    columns: Iterable[Lanes],
    whole_rows: bool,
    *,
    x: Reg,
    x_strides: list[Reg],
    indices: Reg,
    index_strides: list[Reg],
    y: Reg,
    shape: list[Reg],
    length: Reg,
) -> None:
    """A row is (before, index). With `whole_rows`, it has one index and no gaps in `x`."""
    before, position = divmod(row, shape[1])
    own = indices + before * index_strides[0] + position * index_strides[1]
    for lanes in columns:
        index, column = _place(k, lanes, own, index_strides[2], whole_rows, length)
        source = x + (before * x_strides[0] + index * x_strides[1] + column * x_strides[2])
        lanes.store(y + row * shape[2], load(source, lanes.width, lanes.mask))


def scatter(
    k: Builder,
    row: Reg,
    columns: Iterable[Lanes],
    reduction: Reduction,
    whole_rows: bool,
    *,
    updates: Reg,
    update_strides: list[Reg],
    indices: Reg,
    index_strides: list[Reg],
    y: Reg,
    shape: list[Reg],
    length: Reg,
) -> None:
    """A row is one `before`. Its updates land in turn, so sums are the same on every run."""
    for position in k.range(shape[1]):
        own = indices + row * index_strides[0] + position * index_strides[1]
        source = updates + row * update_strides[0] + position * update_strides[1]
        for lanes in columns:
            index, column = _place(k, lanes, own, index_strides[2], whole_rows, length)
            target = y + ((row * length + index) * shape[2] + column)
            value = lanes.load(source, 1 if whole_rows else update_strides[2])
            if reduction != "replace":
                value = apply(JOINS[reduction], load(target, lanes.width, lanes.mask), value)
            store(target, value, lanes.mask)
