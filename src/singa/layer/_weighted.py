"""What the built-in layers with parameters share: making them, and SINGA 2.0's constructors."""

import weakref
from collections.abc import Callable
from functools import wraps
from math import sqrt
from typing import Any, ClassVar, NamedTuple, TypeAlias

from singa._core.dtypes import FLOAT32, DType, computed_as
from singa._core.errors import ShapeError
from singa._core.layout import Order, Shape
from singa._ops import Spec, full
from singa._ops.products import is_narrow
from singa._runtime import Device, unrecorded
from singa._runtime.block import Block, block_of
from singa._tape import mode
from singa.device import get_default_device
from singa.layer._base import Layer
from singa.layer._checks import title, whole
from singa.tensor import Tensor

Fill: TypeAlias = Callable[[Tensor], object]
Constructor: TypeAlias = Callable[..., None]

_made: weakref.WeakKeyDictionary[Block, int] = weakref.WeakKeyDictionary()  # their first versions


class Blueprint(NamedTuple):
    """A tensor that a layer will own. `start` is every element's value, or fills it."""

    shape: Shape
    start: float | Fill = 0
    order: Order | None = None


def glorot(fans: int) -> Fill:
    """Normal numbers whose variance is 2 over `fans`, the sum of both."""
    return lambda t: t.gaussian(0, sqrt(2 / fans))


def in_dtype(parameter: Tensor, dtype: DType) -> Tensor:
    """One that is being trained is converted for good, as in SINGA. Any other gives a copy."""
    if parameter._value.dtype == dtype:
        return parameter
    if not _is_being_trained(parameter):
        return parameter.as_type(dtype)
    with unrecorded():
        return parameter.to_type(dtype)


def _is_being_trained(parameter: Tensor) -> bool:
    return bool(mode.training and parameter.requires_grad and parameter.stores_grad)


def _is_as_made(x: Tensor) -> bool:
    block = block_of(x._value)
    return _made.get(block) == block.version


class Weighted(Layer):
    """A layer whose tensors follow from its settings and one size, which its input gives."""

    _size_name: ClassVar[str | None] = None  # the attribute that keeps that size, as in SINGA

    def __init__(self) -> None:
        super().__init__()

    def _input_size(self, x: Tensor) -> Any:
        """Check the rank and dtype of `x`, and return its size, such as the channel count."""
        raise NotImplementedError

    def _blueprints(self, size: Any) -> dict[str, Blueprint | None]:
        """The tensors for inputs of `size`, by attribute."""
        raise NotImplementedError

    def initialize(self, x: Tensor) -> None:
        """Make the tensors that `x` calls for. Those that have the right shape already stay."""
        self._build(self._input_size(x), x.device, x._value.dtype)

    def _build(self, size: Any, device: Device, dtype: DType) -> None:
        for name, blueprint in self._blueprints(size).items():
            present = getattr(self, name, None)
            if blueprint is None:
                setattr(self, name, None)
            elif not isinstance(present, Tensor):
                self._create(name, blueprint, device, dtype)
            elif present.shape != blueprint.shape:
                if not (self._initialized or _is_as_made(present)):
                    raise ShapeError(
                        f"{title(self)} was given {name} of shape {present.shape}, but its input "
                        f"needs {blueprint.shape}. Correct the input or the weights."
                    )
                self._create(name, blueprint, device, dtype)
        if self._size_name:
            setattr(self, self._size_name, size)

    def _create(self, name: str, blueprint: Blueprint, device: Device, dtype: DType) -> None:
        shape, start, order = blueprint
        is_statistic = name in self._statistic_names
        spec = Spec(shape, computed_as(dtype) if is_statistic else dtype, order)
        with unrecorded():
            created = Tensor._wrap(full(device, spec, 0 if callable(start) else start))
            if callable(start):
                start(created)
        present = getattr(self, name, None)
        if isinstance(present, Tensor) and not self._initialized:
            present.data, created = created.data, present  # it may be frozen, or held elsewhere
        else:
            created.requires_grad = created.stores_grad = not is_statistic
        _made[block_of(created._value)] = block_of(created._value).version
        setattr(self, name, created)

    def _parameters_for(self, x: Tensor, narrow: Tensor | None = None) -> list[Tensor]:
        """The parameters that exist, on the device of `x` and in its dtype.

        A product takes `narrow` in 16 bits as it is, unless it is being trained.
        """
        found, dtype, owner = [], x._value.dtype, x._value.buffer.owner
        for name in self._parameter_names:
            if (parameter := getattr(self, name)) is None:
                continue
            if parameter._value.dtype != dtype or parameter._value.buffer.owner is not owner:
                self.device_check(x, parameter)
                may_stay = is_narrow(x._value, parameter._value) and parameter is narrow
                if not may_stay or _is_being_trained(parameter):
                    parameter = in_dtype(parameter, dtype)
            found.append(parameter)
        return found


def old_form(required: str, optional: str = "") -> Callable[[Constructor], Constructor]:
    """Let a constructor also take SINGA 2.0's arguments, whose names are given in order.

    The first is the input size, so such a call makes the parameters at once. The other required
    ones are the constructor's positional arguments.
    """
    needed, names = required.split(), f"{required} {optional}".split()

    def widen(construct: Constructor) -> Constructor:
        @wraps(construct)
        def either(self: Any, *args: Any, **kwargs: Any) -> None:
            given = dict(zip(names, args, strict=False)) | kwargs
            if len(given) < len(args) + len(kwargs) or not given.keys() >= set(needed):
                construct(self, *args, **kwargs)
            else:
                size, *positional = map(given.pop, needed)
                construct(self, *positional, **given)
                self._build(whole(self, needed[0], size), get_default_device(), FLOAT32)

        return either

    return widen
