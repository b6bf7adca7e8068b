"""The abstract value: a strided view of a buffer, with NumPy-like ways to apply ops to it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from math import prod
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from singa._core import layout
from singa._core.dtypes import FLOATS, DType, computed_as
from singa._core.layout import Order, Shape, Strides
from singa._ops.base import Buffer, Executor, Scalar, Spec, Tracer, executor_of

Operand: TypeAlias = "Value | float"


class Value:
    """Elements of `buffer`, at `offset + sum(index * strides)`. Never changed once made.

    Operands of one op have one dtype; a plain number takes the other operand's. Comparisons give
    0 and 1 in that dtype. Rank 0 exists here, though not in the public API.
    """

    __slots__ = ("buffer", "dtype", "offset", "shape", "slot", "strides", "tracer")
    __array_ufunc__ = None  # a NumPy number on the left defers to our operators

    def __init__(
        self, buffer: Buffer, dtype: DType, shape: Shape, strides: Strides, offset: int = 0
    ) -> None:
        self.buffer = buffer
        self.dtype = dtype
        self.shape = shape
        self.strides = strides
        self.offset = offset
        self.tracer: Tracer | None = None
        self.slot = -1  # the tracer's name for this value

    @staticmethod
    def dense(buffer: Buffer, spec: Spec) -> Value:
        return Value(buffer, spec.dtype, spec.shape, layout.dense_strides(spec.shape, spec.order))

    def __repr__(self) -> str:
        return f"Value({self.dtype}, {self.shape}, strides={self.strides}, offset={self.offset})"

    # Geometry. None of this is seen by the tape.

    @property
    def owner(self) -> Executor:
        return self.buffer.owner or executor_of((self,))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def stored_size(self) -> int:
        return layout.stored_size(self.shape, self.strides)

    @property
    def reach(self) -> range:
        return layout.reach(self.shape, self.strides)

    @property
    def order(self) -> Order:
        return layout.memory_order(self.shape, self.strides)

    @property
    def spec(self) -> Spec:
        return spec_of(self.dtype, self.shape, self.strides)

    geometry: Any = property(attrgetter("dtype", "shape", "strides", "offset"))

    @property
    def key(self) -> Hashable:
        """Equal for values that show the same elements in the same places."""
        buffer = self.buffer
        source = buffer.number.tobytes() if isinstance(buffer, Scalar) else buffer
        return source, self.dtype, self.shape, layout.steps(self.shape, self.strides), self.offset

    def lies_in(self, order: Order | None = None) -> bool:
        """Whether the elements lie in `order`, by default row-major, with no gaps."""
        return layout.lies_in(self.shape, self.strides, order)

    def fills_buffer(self) -> bool:
        """Whether this shows every element of its buffer exactly once."""
        return self.size * self.dtype.itemsize == self.buffer.nbytes and self.lies_in(self.order)

    def on(self, buffer: Buffer) -> Value:
        """The same view of another buffer."""
        return Value(buffer, self.dtype, self.shape, self.strides, self.offset)

    def detached(self) -> Value:
        """The same elements, through which no gradient flows."""
        return Value(self.buffer, self.dtype, self.shape, self.strides, self.offset)

    def strided(self, shape: Iterable[int], strides: Iterable[int], shift: int = 0) -> Value:
        """Any view of the same buffer, starting `shift` elements after this one."""
        return Value(self.buffer, self.dtype, tuple(shape), tuple(strides), self.offset + shift)

    # Views and copies

    def reshape(self, shape: Sequence[int]) -> Value:
        """A view if the strides allow it, else a copy."""
        shape = tuple(shape)
        fits = prod(shape) == self.size
        if fits and layout.reshaped_strides(self.shape, self.strides, shape) is None:
            return views.Reshape(shape)(self.arranged())
        return views.Reshape(shape)(self)

    def transpose(self, axes: Sequence[int]) -> Value:
        return views.Transpose(tuple(axes))(self)

    @property
    def mT(self) -> Value:
        """The last two axes swapped."""
        return self.transpose((*range(self.ndim - 2), self.ndim - 1, self.ndim - 2))

    def broadcast(self, shape: Shape) -> Value:
        return self if shape == self.shape else views.Broadcast(shape)(self)

    def __getitem__(self, slices: slice | tuple[slice, ...]) -> Value:
        slices = slices if isinstance(slices, tuple) else (slices,)
        slices += (slice(None),) * (self.ndim - len(slices))
        return views.Slice(tuple(range(n)[s] for n, s in zip(self.shape, slices, strict=True)))(
            self
        )

    def along(self, axis: int, part: slice) -> Value:
        """A slice of one axis."""
        return self[(*[slice(None)] * axis, part)]

    def copy(self) -> Value:
        return pointwise.Copy(self.dtype, self.order)(self)

    def cast(self, dtype: DType) -> Value:
        return self if dtype == self.dtype else pointwise.Copy(dtype, self.order)(self)

    def widened(self) -> Value:
        """16-bit floats as float32, in which to do several steps with one rounding."""
        return self.cast(computed_as(self.dtype))

    def arranged(self, order: Order | None = None) -> Value:
        """These elements lying in `order`, by default row-major; a copy only if they do not."""
        if self.lies_in(order) and not isinstance(self.buffer, Scalar):
            return self
        return pointwise.Copy(self.dtype, order)(self)

    def filled(self, number: float) -> Value:
        """A new value like this one, all `number`."""
        return full(self.owner, self.spec, number)

    # Reductions. They keep the reduced axes, with length 1.

    def sum(self, axes: Iterable[int] | None = None) -> Value:
        return reduction.reduce("sum", self, axes)

    def max(self, axes: Iterable[int] | None = None) -> Value:
        return reduction.reduce("max", self, axes)

    def min(self, axes: Iterable[int] | None = None) -> Value:
        return reduction.reduce("min", self, axes)

    def mean(self, axes: Iterable[int] | None = None) -> Value:
        total = self.widened().sum(axes)
        return (total / (self.size // max(total.size, 1))).cast(self.dtype)

    # Element-wise functions

    def map(self, name: str) -> Value:
        """A function of one argument from `pointwise.FUNCTIONS`."""
        return pointwise.elementwise(name, self)

    def equals(self, other: Operand) -> Value:
        return pointwise.elementwise("equal", self, other)

    def __neg__(self) -> Value:
        return self.map("negative")

    def __add__(self, other: Operand) -> Value:
        return pointwise.elementwise("add", self, other)

    def __radd__(self, other: float) -> Value:
        return pointwise.elementwise("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return pointwise.elementwise("subtract", self, other)

    def __rsub__(self, other: float) -> Value:
        return pointwise.elementwise("subtract", other, self)

    def __mul__(self, other: Operand) -> Value:
        return pointwise.elementwise("multiply", self, other)

    def __rmul__(self, other: float) -> Value:
        return pointwise.elementwise("multiply", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return pointwise.elementwise("divide", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return pointwise.elementwise("divide", other, self)

    def __pow__(self, other: Operand) -> Value:
        if not isinstance(other, Value) and other in (2, 3):
            return self * self if other == 2 else self * self * self
        return pointwise.elementwise("power", self, other)

    def __rpow__(self, other: float) -> Value:
        return pointwise.elementwise("power", other, self)

    def __lt__(self, other: Operand) -> Value:
        return pointwise.elementwise("less", self, other)

    def __le__(self, other: Operand) -> Value:
        return pointwise.elementwise("less_equal", self, other)

    def __gt__(self, other: Operand) -> Value:
        return pointwise.elementwise("less", other, self)

    def __ge__(self, other: Operand) -> Value:
        return pointwise.elementwise("less_equal", other, self)


@lru_cache(maxsize=4096)
def spec_of(dtype: DType, shape: Shape, strides: Strides) -> Spec:
    return Spec(shape, dtype, layout.memory_order(shape, strides))


def scalar(number: float, dtype: DType, shape: Shape = ()) -> Value:
    """`number`, rounded to `dtype` and repeated over `shape`, taking no memory."""
    if dtype in FLOATS and abs(number) > 6e4:  # may round to infinity, of which NumPy warns
        with np.errstate(over="ignore"):
            return Value(Scalar(dtype.type(number)), dtype, shape, (0,) * len(shape))
    return Value(Scalar(dtype.type(number)), dtype, shape, (0,) * len(shape))


def full(owner: Executor, spec: Spec, number: float) -> Value:
    """A new value of `owner`'s, all `number`."""
    copy = pointwise.Copy(spec.dtype, spec.order)
    return owner.apply(copy, (scalar(number, spec.dtype, spec.shape),))[0]


# Values apply ops and ops make values, so one of the two imports has to come last.
import singa._ops.pointwise as pointwise  # noqa: E402
import singa._ops.reduction as reduction  # noqa: E402
import singa._ops.views as views  # noqa: E402
