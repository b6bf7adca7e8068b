"""Lists of tensors, which are tuples, and optional values, of which a missing one is None."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from singa._core.dtypes import INT64, Array
from singa._ops import Value
from singa.sonnx._host import HOST, Item
from singa.sonnx._operators.shapes import concatenate, split, squeeze, unsqueeze
from singa.sonnx._operators.table import axis_of, operator, require

Values = tuple[Value, ...]


def stacked(parts: Sequence[Value], axis: int) -> Value:
    return concatenate(*(unsqueeze(x, [axis]) for x in parts), axis=axis)


def unstacked(x: Value, axis: int) -> Values:
    return split_to_sequence(x, axis=axis, keepdims=0)


def _place(position: int, length: int, *, past_end: bool = False) -> int:
    last = length - 1 + past_end
    require(-length <= position <= last, f"a position from {-length} to {last}, but got {position}")
    return position + length if position < 0 else position


@operator("SequenceEmpty")
def empty(*, dtype: int = 0) -> Values:
    """`dtype` is only for ONNX's inference of types."""
    return ()


@operator("SequenceConstruct")
def construct(*xs: Value) -> Values:
    return xs


@operator("SequenceInsert")
def insert(xs: Values, x: Value, position: int | None = None) -> Values:
    place = len(xs) if position is None else _place(position, len(xs), past_end=True)
    return (*xs[:place], x, *xs[place:])


@operator("SequenceErase")
def erase(xs: Values, position: int = -1) -> Values:
    place = _place(position, len(xs))
    return xs[:place] + xs[place + 1 :]


@operator("SequenceAt")
def element(xs: Values, position: int) -> Value:
    return xs[_place(position, len(xs))]


@operator("SequenceLength")
def length(xs: Values) -> Value:
    return HOST.constant(np.array(len(xs), INT64))


@operator("SplitToSequence")
def split_to_sequence(x: Value, sizes: Array | None = None, *, axis: int, keepdims: int) -> Values:
    """`sizes` has the length of each part, or one length for all but the last."""
    total = x.shape[axis_of(x, axis)]
    if sizes is None or not sizes.ndim:
        size = 1 if sizes is None else int(sizes)
        require(size > 0, f"parts of a positive length, but got {size}")
        lengths = [min(size, total - start) for start in range(0, total, size)]
    else:
        lengths = sizes.tolist()
    parts = split(x, lengths, axis=axis, outputs=len(lengths)) if lengths or total else []
    return tuple(part if keepdims or sizes is not None else squeeze(part, [axis]) for part in parts)


@operator("ConcatFromSequence")
def join(xs: Values, *, axis: int, new_axis: int) -> Value:
    require(xs, "one tensor or more, but the sequence is empty")
    return stacked(xs, axis) if new_axis else concatenate(*xs, axis=axis)


@operator("Optional")
def optional(x: Item = None, *, type: Any = None) -> Item:
    """`type` is only for ONNX's inference of types."""
    return x


@operator("OptionalHasElement")
def is_present(x: Item = None) -> Value:
    return HOST.constant(np.array(x is not None))


@operator("OptionalGetElement")
def present(x: Item) -> Item:
    require(x is not None, "a value, but the optional one is missing")
    return x
