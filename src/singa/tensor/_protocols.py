"""How Python, NumPy and other libraries convert, show and copy a tensor."""

from collections import deque
from collections.abc import ValuesView
from copy import deepcopy
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from singa._core.dtypes import FLOAT32, HALVES, Array
from singa._core.errors import ShapeError
from singa._core.layout import inverse
from singa._runtime.block import device_of
from singa._tape import Variable
from singa.device import default_device
from singa.tensor import _dlpack
from singa.tensor._reads import elements
from singa.tensor._shapes import count
from singa.tensor._taping import value_of

PICKLE_VERSION = 1


class Protocols(Variable):
    name: str | None = None
    _is_settled = False  # whether a layer held it when it was set up, so it is no step's result

    def __len__(self) -> int:
        return self._value.shape[0] if self._value.shape else 0

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("A tensor becomes an array by a copy. `numpy.from_dlpack` shares.")
        x = self._value
        array = elements(x) if x.shape else np.empty(0, x.dtype)
        return array if dtype is None else array.astype(dtype, copy=False)

    def __array_function__(self, function: Any, _types: Any, args: Any, kwargs: Any) -> Any:
        """NumPy's functions get arrays. They would otherwise call our methods of the same names."""
        return function(*_as_arrays(args), **{name: _as_arrays(x) for name, x in kwargs.items()})

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        x = value_of("DLPack", self)
        return _dlpack.export(x, dl_device, copy, stream=stream, max_version=max_version)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.describe(device_of(self._value))

    # Numbers and text

    def __float__(self) -> float:
        return float(self._item())

    def __int__(self) -> int:
        return int(self._item())

    def __format__(self, style: str) -> str:
        return format(self._item(), style) if style else str(self)

    def _item(self) -> float:
        if count(self._value) != 1:
            raise ShapeError(
                f"Only a tensor of one element is a number, but this has shape {self._value.shape}."
            )
        number: float = self.__array__().item()
        return number

    def __repr__(self) -> str:
        x, device = self._value, device_of(self._value)
        if not x.shape:
            return "Tensor()"
        array = self.__array__(FLOAT32 if x.dtype in HALVES else None)
        worth_showing = {
            f"shape={x.shape}": not 0 < x.size <= np.get_printoptions()["threshold"],
            f"dtype={x.dtype}": x.dtype != FLOAT32,
            f"device={device}": device is not default_device,
            f"name={self.name!r}": self.name is not None,
        }
        shown = np.array2string(array, separator=", ", prefix="Tensor(")
        notes = "".join(f", {note}" for note, worth in worth_showing.items() if worth)
        return f"Tensor({shown}{notes})"

    # Copies and pickles. They are leaves, with the original's name, flags and memory order.

    def _attributes(self) -> dict[str, Any]:
        public = {k: v for k, v in vars(self).items() if k != "creator" and not k.startswith("_")}
        return public | {k: True for k in ("_is_settled", "_is_truth") if getattr(self, k)}

    def __copy__(self) -> Self:
        twin = self._wrap(self._value)
        vars(twin).update(self._attributes())
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = self._wrap(self._value.copy())
        vars(twin).update(deepcopy(self._attributes(), memo))
        return twin

    def __getstate__(self) -> tuple[Any, ...]:
        x, device = self._value, device_of(self._value)
        stored = device.read(x.transpose(x.order))
        elsewhere = None if device is default_device else device
        return PICKLE_VERSION, stored, x.order, elsewhere, self._attributes()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if state[0] != PICKLE_VERSION:
            raise ValueError(
                f"This tensor was pickled in format {state[0]}, but only {PICKLE_VERSION} is "
                "known here. Upgrade Lionet."
            )
        _, stored, order, elsewhere, attributes = state
        self._value = (elsewhere or default_device).upload(stored).transpose(inverse(order))
        vars(self).update(attributes)


def _as_arrays(x: Any) -> Any:
    if isinstance(x, Protocols):
        return x.__array__()
    if isinstance(x, list | tuple | deque | ValuesView):
        return (tuple if isinstance(x, tuple) else list)(map(_as_arrays, x))
    return x
