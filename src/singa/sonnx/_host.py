"""Shape arithmetic, done in Python so that no traced step has to wait for a device."""

from typing import TypeAlias, TypeVar, cast

import numpy as np

from singa._core.dtypes import Array
from singa._ops import Buffer, Composite, Executor, Op, Scalar, Spec, Value
from singa._ops.base import Values
from singa._ops.views import as_array
from singa._runtime.block import device_of
from singa.sonnx._types import stored

Item: TypeAlias = Value | tuple[Value, ...] | None  # a tensor, a sequence, or a missing optional
T = TypeVar("T", bound=Item)


class _Memory(Buffer):
    __slots__ = ("elements",)

    def __init__(self, elements: Array) -> None:
        super().__init__(HOST, elements.nbytes)
        self.elements = elements


class _Host:
    """An `Executor` for values that follow from shapes and constants alone."""

    def __reduce__(self) -> str:
        return "HOST"

    def constant(self, array: Array) -> Value:
        return _holding(array, Spec(array.shape, stored(array.dtype)))

    def apply(self, op: Op, inputs: Values) -> Values:
        if isinstance(op, Composite):
            return op.expand(*inputs)
        specs = op.infer(*inputs)
        with np.errstate(all="ignore"):
            results = op.reference(*map(read, inputs))
        return tuple(map(_holding, results if isinstance(results, tuple) else (results,), specs))


HOST = _Host()


def _holding(array: Array, spec: Spec) -> Value:
    in_order = np.asarray(array, spec.dtype).transpose(spec.order or range(len(spec.shape)))
    return Value.dense(_Memory(in_order.ravel()), spec)


def read(x: Value) -> Array:
    """The elements of `x`, wherever it is. Not to be written to."""
    if isinstance(x.buffer, Scalar):
        return np.broadcast_to(x.buffer.number, x.shape)
    if isinstance(x.buffer, _Memory):
        return as_array(x.buffer.elements, x)
    return device_of(x).read(x)


def is_on_host(item: Item) -> bool:
    """The tensors of a sequence are all in one place."""
    return item.owner is HOST if isinstance(item, Value) else not item or is_on_host(item[0])


def is_uniform(array: Array) -> bool:
    return bool(array.size and (array == array.flat[0]).all())


def moved(item: T, owner: Executor) -> T:
    """`item` as one of `owner`'s, if it is the host's."""
    if item is None or owner is HOST or not is_on_host(item):
        return item
    if isinstance(item, Value):
        return cast(T, owner.constant(read(item)))
    return cast(T, tuple(moved(x, owner) for x in item))
