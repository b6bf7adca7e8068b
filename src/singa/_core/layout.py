"""Arithmetic on shapes and strides. Strides count elements, not bytes."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import prod
from typing import TypeAlias

from singa._core.errors import ShapeError

Shape: TypeAlias = tuple[int, ...]
Strides: TypeAlias = tuple[int, ...]
Order: TypeAlias = tuple[int, ...]  # axes as they lie in memory, slowest first


def channels_last(rank: int) -> Order:
    """Of (N, C, ...) images or volumes."""
    return 0, *range(2, rank), 1


def filters_last(rank: int) -> Order:
    """Of (K, C, ...) convolution weights."""
    return *range(2, rank), 1, 0


CHANNELS_LAST, FILTERS_LAST = channels_last(4), filters_last(4)


def ceil_div(n: int, step: int) -> int:
    return -(-n // step)


def round_up(n: int, step: int) -> int:
    return ceil_div(n, step) * step


def reach(shape: Shape, strides: Strides) -> range:
    """The offsets from a view's lowest element to its highest, counted from its first."""
    ends = [(n - 1) * stride for n, stride in zip(shape, strides, strict=True)]
    low = sum(end for end in ends if end < 0)
    return range(0) if 0 in shape else range(low, sum(ends) - low + 1)


def inverse(order: Sequence[int]) -> Order:
    """The permutation that undoes `order`."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))


@lru_cache(maxsize=4096)
def dense_strides(shape: Shape, order: Order | None = None) -> Strides:
    """Strides that lay `shape` out with no gaps, row-major unless `order` is given."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


@lru_cache(maxsize=4096)
def stored_size(shape: Shape, strides: Strides) -> int:
    """The number of elements, not counting repeats along broadcast axes."""
    return prod(n for n, stride in zip(shape, strides, strict=True) if stride)


@lru_cache(maxsize=4096)
def steps(shape: Shape, strides: Strides) -> Strides:
    """`strides`, with 0 for the axes along which there is no step to take."""
    return tuple(stride if n > 1 else 0 for n, stride in zip(shape, strides, strict=True))


@lru_cache(maxsize=4096)
def byte_strides(strides: Strides, width: int) -> Strides:
    return tuple(stride * width for stride in strides)


@lru_cache(maxsize=4096)
def memory_order(shape: Shape, strides: Strides) -> Order:
    """Axes by falling stride. Broadcast axes and those of length 1 keep their places."""
    moving = [axis for axis, n in enumerate(shape) if n > 1 and strides[axis]]
    ranked = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return tuple(next(ranked) if axis in moving else axis for axis in range(len(shape)))


@lru_cache(maxsize=4096)
def lies_in(shape: Shape, strides: Strides, order: Order | None) -> bool:
    """Whether the elements lie in `order` with no gaps."""
    wanted = dense_strides(shape, order)
    return all(n == 1 or a == b for n, a, b in zip(shape, strides, wanted, strict=True))


@lru_cache(maxsize=4096)
def reshaped_strides(shape: Shape, strides: Strides, new: Shape) -> Strides | None:
    """Strides that show the same elements with shape `new`, or None if that takes a copy."""
    if 0 in shape:
        return dense_strides(new)
    runs = [(n, stride) for n, (stride,) in merge_axes(shape, [strides])]
    result, (left, stride) = [], runs.pop() if runs else (1, 1)
    for n in reversed(new):
        if left == 1 and runs:
            left, stride = runs.pop()
        if left % n:
            return None
        result.append(stride)
        left, stride = left // n, stride * n
    return tuple(reversed(result))


def merge_axes(
    shape: Sequence[int], operands: Sequence[Sequence[int]]
) -> list[tuple[int, Strides]]:
    """The fewest loops, as (length, each operand's stride), that visit `shape` row-major."""
    loops: list[tuple[int, Strides]] = []
    for axis, n in enumerate(shape):
        if n == 1:
            continue
        each = tuple(strides[axis] for strides in operands)
        if loops and loops[-1][1] == tuple(stride * n for stride in each):
            n *= loops.pop()[0]
        loops.append((n, each))
    return loops


def broadcast_shapes(name: str, shapes: Iterable[Shape]) -> Shape:
    """The shape that all of `shapes` broadcast to; `name` is who asks, for the error."""
    shapes = list(shapes)
    rank = max(map(len, shapes))
    result = []
    for lengths in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        longer = set(lengths) - {1}
        if len(longer) > 1:
            shown = " and ".join(str(shape) for shape in shapes if shape)
            raise ShapeError(
                f"{name} cannot broadcast shapes {shown} together. "
                "Counted from the last axis, lengths must be equal or 1."
            )
        result.append(longer.pop() if longer else 1)
    return tuple(result)


def resolve_axis(name: str, axis: int, shape: Shape) -> int:
    """`axis` counted from the front; `name` is who asks, for the error."""
    rank = len(shape)
    if not -rank <= axis < rank:
        raise ShapeError(
            f"{name} needs an axis from {-rank} to {rank - 1} for shape {shape}, but got {axis}."
        )
    return int(axis) % rank
