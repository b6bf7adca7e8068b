"""The `Tensor` class."""

from __future__ import annotations

import sys
from functools import partial
from math import prod
from typing import Any, Self

from numpy.typing import ArrayLike

from singa._core.dtypes import FLOAT32
from singa._core.errors import DTypeError, ShapeError
from singa._core.layout import Order, Shape
from singa._functional import random
from singa._functional.arguments import (
    Integers,
    as_axes,
    as_axis,
    as_integers,
    as_shape,
    inferred,
    ranked,
)
from singa._functional.arithmetic import combined
from singa._functional.promotion import converted
from singa._functional.shapes import repeat_interleave, swapped
from singa._ops import Copy, Spec, Value, full, scalar
from singa._runtime import Device
from singa._runtime.block import block_of, device_of
from singa._tape.node import Node, attach, spend
from singa.tensor import _norms, _transfer
from singa.tensor._binary import spread
from singa.tensor._dtypes import CODES, AnyDType, as_dtype, float32
from singa.tensor._indexing import TEMPORARY, Region, check_named
from singa.tensor._masks import fits_a_mask, is_mask
from singa.tensor._methods import Methods
from singa.tensor._picking import Picking, is_plain
from singa.tensor._raw import RawTensor
from singa.tensor._shapes import count
from singa.tensor._taping import (
    compute,
    is_taped,
    overwrite,
    rewritten,
    successor,
    value_of,
)
from singa.tensor._transfer import as_array, as_device, as_number, moved, uploaded


class Tensor(Methods):
    """An array of numbers on a device, filled with zeros unless `data` is given.

    An array or tensor given as `data` is copied and converted to `dtype`; a raw tensor is shared,
    and keeps its own. A tensor with `stores_grad` is a parameter.
    """

    __module__ = "singa.tensor"  # the name that pickles keep

    _permutation: Order | None = None  # what `transpose` did to the axes, if anything
    _is_part = False  # whether indexing made it

    def __init__(
        self,
        shape: Integers = (),
        device: Device | None = None,
        dtype: AnyDType = float32,
        data: ArrayLike | RawTensor | None = None,
        requires_grad: bool = True,
        stores_grad: bool = False,
        creator: Node | None = None,
        name: str | None = None,
    ) -> None:
        owner, kind = as_device("Tensor", device), as_dtype("Tensor", dtype)
        if data is None:
            self._value = full(owner, Spec(as_shape("Tensor", shape), kind), 0)
        elif isinstance(data, RawTensor):
            if kind not in (FLOAT32, data._value.dtype):
                raise DTypeError(
                    f"Tensor shares a raw tensor's memory, so it cannot make {kind} of "
                    f"{data._value.dtype}. Convert with `as_type`."
                )
            self._value = data._value if device is None else moved(data._value, owner)
        elif isinstance(data, Tensor):
            self._value = Copy(kind, None)(moved(data._value, owner) if device else data._value)
        else:
            self._value = uploaded("Tensor", as_array("Tensor", data), kind, owner)
        self.requires_grad = requires_grad
        self.stores_grad = stores_grad
        self.creator = creator
        self.name = name

    # What it is

    @property
    def shape(self) -> Shape:
        return self._value.shape

    @property
    def device(self) -> Device:
        return self._value.buffer.owner  # type: ignore[return-value]

    @property
    def dtype(self) -> int:
        return CODES[self._value.dtype]

    @property
    def data(self) -> RawTensor:
        """The same memory, without tape or name."""
        return RawTensor(self._value)

    @data.setter
    def data(self, raw: RawTensor) -> None:
        if not isinstance(raw, RawTensor):
            raise TypeError(
                f"`data` needs a raw tensor, but got {type(raw).__name__}. Use `copy_from`."
            )
        self._value, self._permutation = raw._value, None

    def ndim(self) -> int:
        return self._value.ndim

    def size(self) -> int:
        return count(self._value)

    def memsize(self) -> int:
        return self.size() * self._value.dtype.itemsize

    def is_empty(self) -> bool:
        """Whether this is `Tensor()`, which has shape () and stands for "none"."""
        return not self.shape

    def is_transpose(self) -> bool:
        """Whether this is a view whose axes `transpose` has permuted."""
        return self._permutation is not None

    def is_dummy(self) -> bool:
        """Whether this has no name."""
        return self.name is None

    def is_contiguous(self) -> bool:
        """Whether the elements lie row-major with no gaps. A convolution's result does not."""
        return self._value.lies_in()

    def data_ptr(self) -> int:
        """The address of the first element, on the tensor's device.

        Whoever has it may write there, so the memory counts as shared from now on, as by DLPack.
        """
        block = block_of(self._value)
        start, block.shared = block.data(), True
        return start + self._value.offset * self._value.dtype.itemsize

    def l1(self) -> float:
        """`sum(abs(x)) / size`."""
        return _norms.l1(self._value)

    def l2(self) -> float:
        """`sqrt(sum(x * x)) / size`."""
        return _norms.l2(self._value)

    # Views

    def reshape(self, shape: Integers, *more: int) -> Self:
        """A view if the strides allow it, else a copy. One length may be -1."""
        lengths = as_integers("reshape", "a shape", (shape, *more) if more else shape)
        view = compute("reshape", lambda x: ranked(x.reshape(inferred(lengths, x.size))), self)
        return self._as_masked(view)

    def transpose(self, axes: Integers | None = None, other: int | None = None) -> Self:
        """A view with the axes in the order given, by default reversed; or with two swapped."""
        plain = tuple(range(self.ndim()))
        if other is None:
            order = plain[::-1] if axes is None else as_axes("transpose", axes, self.shape)
        else:
            order = swapped(self.shape, axes, other)
        view = self._as_masked(compute("transpose", lambda x: x.transpose(order), self))
        permutation = tuple((self._permutation or plain)[axis] for axis in order)
        view._permutation = None if permutation == plain else permutation
        return view

    def T(self) -> Self:
        return self.transpose()

    def copy(self) -> Self:
        """A leaf on the same memory. `clone` has memory of its own."""
        view = self._as_masked(self._wrap(self._value))
        view._permutation = self._permutation
        return view

    def flat_to_1d(self) -> Self:
        return self.flat_to_kd(1)

    def flat_to_2d(self) -> Self:
        return self.flat_to_kd(2)

    def flat_to_3d(
        self, axis: int | None = None, end: int | None = None, *, begin: int | None = None
    ) -> Self:
        """Reshape to the axes before `axis`, those from it to `end` inclusive, and the rest.

        `begin` is another name for `axis`.
        """
        starts = [start for start in (axis, begin) if start is not None]
        if len(starts) != 1:
            raise TypeError(f"flat_to_3d needs one of `axis` and `begin`, but got {len(starts)}.")
        shape = self.shape
        first = as_axis("flat_to_3d", starts[0], shape)
        last = first if end is None else as_axis("flat_to_3d", end, shape)
        if last < first:
            raise ShapeError(f"flat_to_3d needs axes in order, but got {first} and {last}.")
        return self.reshape(map(prod, (shape[:first], shape[first : last + 1], shape[last + 1 :])))

    def flat_to_kd(self, k: int) -> Self:
        """Reshape to rank `k`, by merging the leading axes or adding leading ones."""
        if k < 1:
            raise ShapeError(f"flat_to_kd needs a rank of 1 or more, but got {k}.")
        shape = (1,) * k + self.shape
        merged = len(shape) - k + 1
        return self.reshape((prod(shape[:merged]), *shape[merged:]))

    # Copies

    def clone(self) -> Self:
        """A leaf with the same elements in memory of its own."""
        return self._as_masked(self._wrap(self._value.copy()))

    deepcopy = clone

    def contiguous(self) -> Self:
        """A row-major copy."""
        return self._as_masked(compute("contiguous", Copy(self._value.dtype, None), self))

    def as_type(self, dtype: AnyDType) -> Self:
        """A converted copy. Floats become integers by truncation."""
        kind = as_dtype("as_type", dtype)
        return compute("as_type", lambda x: converted("as_type", x, kind), self)

    def repeat(self, repeats: Integers, axis: int | None) -> Self:
        counts = as_integers("repeat", "counts", repeats)
        return self._as_masked(
            compute("repeat", lambda x: repeat_interleave(x, counts, axis), self)
        )

    def __getitem__(self, key: Any) -> Self:
        """A copy of part. An integer index keeps its axis, with length 1."""
        if is_plain(key):
            part = compute("index", lambda x: x[Region.of(key, x.shape).slices].copy(), self)
        else:
            picking = Picking(key, self)
            part = compute("index", picking.read, self, *picking.arrays)
        part._is_part, part._is_truth = True, self._is_truth
        return part

    # Changing what it is

    def to_type(self, dtype: AnyDType) -> Self:
        """Convert in place. Views made earlier keep the old memory."""
        kind = as_dtype("to_type", dtype)
        if kind != self._value.dtype:
            convert = partial(converted, "to_type", dtype=kind)
            self._value, creator = successor("to_type", self, convert, self)
            attach(self, creator)
        self._is_truth = False
        return self

    def to_device(self, device: Device) -> None:
        self._value = moved(self._value, as_device("to_device", device))

    def to_host(self) -> None:
        self.to_device(self.device.host())

    def reset_like(self, t: Tensor) -> None:
        """Become zeros with the shape, dtype and device of `t`."""
        self._value = value_of("reset_like", t).filled(0)
        self.creator = self._permutation = None

    # Writes

    def set_value(self, x: float, inplace: bool = True) -> Self:
        dtype = self._value.dtype
        stays_mask = self._is_truth and fits_a_mask(x)
        target = self._fill(scalar(_transfer.storable("set_value", x, dtype), dtype), inplace)
        target._is_truth = stays_mask
        return target

    def uniform(self, low: float, high: float, inplace: bool = True) -> Self:
        low, high = as_number("uniform", low), as_number("uniform", high)
        return self._fill(random.uniform(self._value, low, high), inplace)

    def gaussian(self, mean: float, std: float, inplace: bool = True) -> Self:
        mean, std = as_number("gaussian", mean), as_number("gaussian", std)
        return self._fill(random.gaussian(self._value, mean, std), inplace)

    def bernoulli(self, p: float, inplace: bool = True) -> Self:
        """Fill with 1 at the chance `p`, and otherwise 0."""
        return self._fill(random.flips(self._value, as_number("bernoulli", p)), inplace)

    def _fill(self, source: Value, inplace: bool) -> Self:
        target = self if inplace else self.clone()
        self.device.assign(target._value, source)
        rewritten(target)
        target._is_truth = False
        return target

    def copy_from_numpy(self, np_array: ArrayLike, offset: int = 0) -> None:
        """Overwrite with as many elements of any shape, or with fewer from element `offset` on."""
        target, array = self._value, as_array("copy_from_numpy", np_array)
        if offset or array.shape != target.shape or array.dtype != target.dtype:
            _transfer.check_count("copy_from_numpy", target, array.size, offset)
            _transfer.check_fits("copy_from_numpy", array, target.dtype)
        if offset:
            source = self.device.upload(array.astype(target.dtype, copy=False))
            _transfer.copy_elements(target, source, offset)
        else:
            device_of(target).write(target, array.reshape(target.shape))
            self._is_truth = self._is_truth or array.dtype == bool
        rewritten(self)

    def copy_data(self, t: Tensor) -> None:
        """Overwrite with a tensor of as many elements, of any shape and dtype, on any device."""
        self._copy_tensor("copy_data", t, 0)

    def copy_from(self, t: Tensor | ArrayLike, offset: int = 0) -> None:
        """`copy_from_numpy`, from an array or a tensor."""
        if isinstance(t, Tensor):
            self._copy_tensor("copy_from", t, offset)
        else:
            self.copy_from_numpy(t, offset)

    def _copy_tensor(self, name: str, t: Tensor, offset: int) -> None:
        source = value_of(name, t)
        _transfer.check_count(name, self._value, source.size, offset)
        _transfer.copy_elements(self._value, source, offset)
        self._is_truth = self._is_truth or (is_mask(t) and source.size == self._value.size)
        spend([t] if self.stores_grad else [])
        rewritten(self)

    def __setitem__(self, key: Any, data: Tensor | ArrayLike) -> None:
        name = "Item assignment"
        if self._is_part and sys.getrefcount(self) <= TEMPORARY:
            check_named(self, sys._getframe(1))
        whole = value_of(name, self)
        if isinstance(data, Tensor):
            source = data
        elif _transfer.is_number(data):
            number = _transfer.storable(name, data, whole.dtype)
            source = self._wrap(full(self.device, Spec((1,), whole.dtype), number))
        else:
            source = self._wrap(uploaded(name, as_array(name, data), whole.dtype, self.device))
        picking = None if is_plain(key) else Picking(key, self)
        if self._is_truth and _transfer.is_number(data):
            self._is_truth = fits_a_mask(as_number(name, data))
        if picking:
            overwrite(name, self, picking.written, self, source, *picking.arrays)
            return
        region = Region.of(key, whole.shape)
        if is_taped(self, self, source):
            overwrite(name, self, region.replaced, self, source)
        else:
            part = whole[region.slices]
            self.device.assign(part, region.fit(value_of(name, source), part.shape))
            rewritten(self, inputs=(self, source) if source is data else (self,))

    def add_row(self, v: Tensor) -> None:
        self._each("add_row", "add", v, axis=1)

    def mult_row(self, v: Tensor) -> None:
        self._each("mult_row", "eltwise_mult", v, axis=1)

    def div_row(self, v: Tensor) -> None:
        self._each("div_row", "div", v, axis=1)

    def add_column(self, v: Tensor) -> None:
        self._each("add_column", "add", v, axis=0)

    def mult_column(self, v: Tensor) -> None:
        self._each("mult_column", "eltwise_mult", v, axis=0)

    def div_column(self, v: Tensor) -> None:
        self._each("div_column", "div", v, axis=0)

    def _each(self, name: str, function: str, v: Tensor, axis: int) -> None:
        shape = spread(name, v, self, axis)
        overwrite(name, self, lambda m, x: combined(function, m, x.reshape(shape)), self, v)


PlaceHolder = Tensor
