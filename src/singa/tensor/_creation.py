"""Making and filling tensors, and moving elements in and out of them."""

from collections.abc import Iterable
from typing import Any

from numpy.typing import ArrayLike

from singa._core.dtypes import Array
from singa._functional.arguments import Integers
from singa._runtime import Device
from singa.tensor import _dlpack
from singa.tensor._dtypes import AnyDType, as_dtype
from singa.tensor._raw import RawTensor
from singa.tensor._taping import rewritten, value_of
from singa.tensor._tensor import Tensor
from singa.tensor._transfer import (
    as_array,
    as_device,
    check_span,
    copy_elements,
    default_dtype,
    uploaded,
)


def as_tensor(name: str, t: Any) -> Tensor:
    """`t`, which must be a tensor, though it may be the empty one."""
    if not isinstance(t, Tensor):
        value_of(name, t)
    return t  # type: ignore[no-any-return]


def from_numpy(
    np_array: ArrayLike, dev: Device | None = None, *, dtype: AnyDType | None = None
) -> Tensor:
    """A copy of an array. Unless `dtype` is given, float64 becomes float32 and int64 int32."""
    array = as_array("from_numpy", np_array)
    kind = default_dtype(array.dtype) if dtype is None else as_dtype("from_numpy", dtype)
    t = Tensor._wrap(uploaded("from_numpy", array, kind, as_device("from_numpy", dev)))
    t._is_truth = array.dtype == bool
    return t


def to_numpy(t: Tensor) -> Array:
    """A fresh, writable, row-major array."""
    return as_tensor("to_numpy", t).__array__()


def to_host(t: Tensor) -> Tensor:
    """A copy on the CPU. `t` stays where it is."""
    copy = as_tensor("to_host", t).clone()
    copy.to_host()
    return copy


def from_dlpack(x: Any) -> Tensor:
    """A tensor on another library's memory, with its dtype and strides. Both see writes."""
    return x.copy() if isinstance(x, Tensor) else Tensor._wrap(_dlpack.borrow(x))


def from_raw_tensor(t: RawTensor) -> Tensor:
    """A leaf on the memory of a raw tensor."""
    if not isinstance(t, RawTensor):
        raise TypeError(
            f"from_raw_tensor needs a raw tensor, such as `t.data`, but got {type(t).__name__}."
        )
    return Tensor._wrap(t._value)


def from_raw_tensors(tt: Iterable[RawTensor]) -> list[Tensor]:
    """`from_raw_tensor` of each."""
    return [from_raw_tensor(t) for t in tt]


def zeros(shape: Integers, device: Device | None = None) -> Tensor:
    """A float32 tensor of zeros."""
    return Tensor(shape, device)


def ones(shape: Integers, device: Device | None = None) -> Tensor:
    """A float32 tensor of ones."""
    return Tensor(shape, device).set_value(1)


def random(shape: Integers, device: Device | None = None) -> Tensor:
    """Uniform on [0, 1)."""
    return Tensor(shape, device).uniform(0, 1)


def zeros_like(t: Tensor) -> Tensor:
    """Zeros, with the shape, dtype and device of `t`."""
    return Tensor._wrap(as_tensor("zeros_like", t)._value.filled(0))


def ones_like(t: Tensor) -> Tensor:
    """Ones, with the shape, dtype and device of `t`."""
    return Tensor._wrap(as_tensor("ones_like", t)._value.filled(1))


def uniform(low: float, high: float, t: Tensor) -> Tensor:
    """Fill `t` with uniform draws from `low` to `high`, and return it."""
    return as_tensor("uniform", t).uniform(low, high)


def gaussian(mean: float, std: float, t: Tensor) -> Tensor:
    """Fill `t` with normal draws, and return it."""
    return as_tensor("gaussian", t).gaussian(mean, std)


def bernoulli(p: float, t: Tensor) -> Tensor:
    """Fill `t` with 1 at the chance `p` and 0 otherwise, and return it."""
    return as_tensor("bernoulli", t).bernoulli(p)


def copy_data_to_from(
    dst: Tensor, src: Tensor, size: int, dst_offset: int = 0, src_offset: int = 0
) -> None:
    """Copy `size` elements, counted row-major in both tensors."""
    name = "copy_data_to_from"
    target, source = value_of(name, dst), value_of(name, src)
    check_span(name, target, size, dst_offset)
    check_span(name, source, size, src_offset)
    elements = source.reshape((source.size,))[src_offset : src_offset + size]
    copy_elements(target, elements, dst_offset)
    rewritten(dst)
