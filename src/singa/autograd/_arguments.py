"""What callers pass, checked and turned into values and plain numbers. `who` names the function."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from singa._core.dtypes import FLOATS, INT64, UINT8, Array
from singa._core.errors import ShapeError
from singa._core.layout import Shape
from singa._functional.arguments import as_axes
from singa._ops import Value
from singa._runtime.block import device_of
from singa._tape import mode
from singa.tensor import Tensor
from singa.tensor._raw import RawTensor
from singa.tensor._taping import value_of

Data: TypeAlias = Tensor | Array | Sequence[Any]
Wholes: TypeAlias = int | Sequence[int] | Array


def unwrapped(who: str, x: object) -> Value:
    """The value behind a raw tensor, or a Tensor."""
    if not isinstance(x, RawTensor | Tensor):
        raise TypeError(
            f"{who} works with raw tensors, but met {type(x).__name__}. Take the `data` of a "
            "Tensor, such as `tensor.from_numpy(array).data`."
        )
    return x._value


def operand(who: str, name: str, data: object, beside: Value) -> Value:
    """A setting that is a tensor, or an array or list to be brought to the device of `beside`."""
    if isinstance(data, Tensor):
        return value_of(who, data)
    if isinstance(data, RawTensor):
        return data._value
    return device_of(beside).upload(on_host(who, name, data))


def on_host(who: str, name: str, data: object) -> Array:
    """A setting as an array of a dtype that tensors can have."""
    if isinstance(data, Tensor) and mode.differentiating and data._trains:
        raise TypeError(
            f"{who} takes `{name}` as a constant, but got a tensor that is on the tape. Pass its "
            "`clone()`, or use a function that takes tensors there."
        )
    array = np.asarray(data)
    if array.dtype.kind in "biu":
        return array.astype(UINT8 if array.dtype == bool else INT64)
    if array.dtype not in FLOATS:
        raise TypeError(f"{who} needs numbers for `{name}`, but got {data!r:.60}.")
    return array


def number(who: str, name: str, given: object) -> float:
    if type(given) is float or type(given) is int:
        return given
    array = on_host(who, name, given)
    if array.size != 1:
        raise TypeError(f"{who} needs one number for `{name}`, but got shape {array.shape}.")
    return float(array.item())


def share(who: str, name: str, given: object) -> float:
    fraction = number(who, name, given)
    if not 0 <= fraction <= 1:
        raise ValueError(f"{who} needs `{name}` to be from 0 to 1, but got {given}.")
    return fraction


def wholes(who: str, name: str, given: Any, *, least: int | None = None) -> tuple[int, ...]:
    """One whole number or several. Floats such as 2.0 count, since ONNX stores some that way."""
    if type(given) is int:
        items = [given]
    elif type(given) in (list, tuple, range) and all(type(n) is int for n in given):
        items = list(given)
    else:
        items = on_host(who, name, given).ravel().tolist()
    if any(n % 1 or (least is not None and n < least) for n in items):
        bound = "" if least is None else f" from {least} up"
        raise ShapeError(f"{who} needs whole numbers{bound} for `{name}`, but got {items}.")
    return tuple(map(int, items))


def whole(who: str, name: str, given: object, *, least: int | None = None) -> int:
    if type(given) is int and least is None:
        return given
    items = wholes(who, name, given, least=least)
    if len(items) != 1:
        raise ShapeError(f"{who} needs one whole number for `{name}`, but got {items}.")
    return items[0]


def axes_of(who: str, given: Wholes | None, shape: Shape) -> tuple[int, ...]:
    """Distinct axes of `shape`, counted from the front. None gives none."""
    return () if given is None else as_axes(who, wholes(who, "axes", given), shape)


def choice(who: str, name: str, given: str | bytes, options: Sequence[str]) -> str:
    text = given.decode() if isinstance(given, bytes) else given  # ONNX's attributes are bytes
    if text not in options:
        listed = " or ".join(map(repr, options))
        raise ValueError(f"{who} needs {listed} for `{name}`, but got {given!r}.")
    return text
