"""Checks of layers' settings and inputs, with errors that name the layer."""

from numbers import Integral, Real
from typing import NoReturn

from singa._core.dtypes import FLOATS
from singa._core.errors import DTypeError, ShapeError
from singa._core.layout import Shape
from singa.layer._base import Layer
from singa.tensor import Tensor


def title(layer: Layer) -> str:
    """The layer's class, and its path if it has one: `Conv2d "block.conv"`."""
    path = layer._place.prefix[:-1]
    return f'{type(layer).__name__} "{path}"' if path else type(layer).__name__


def refuse(layer: Layer, needs: str, x: Tensor, remedy: str) -> NoReturn:
    raise ShapeError(f"{title(layer)} needs {needs}, but got shape {x.shape}. {remedy}")


def whole(layer: Layer, name: str, number: object, least: int = 1) -> int:
    """`number`, the setting `name`, as an int."""
    if isinstance(number, bool) or not isinstance(number, Integral) or int(number) < least:
        raise ShapeError(
            f"{title(layer)} needs {name} to be a whole number, {least} or more, "
            f"but got {number!r}."
        )
    return int(number)


def share(layer: Layer, name: str, number: object) -> float:
    """`number`, the setting `name`, as a float from 0 to 1."""
    if not isinstance(number, Real) or not 0 <= float(number) <= 1:
        raise ValueError(f"{title(layer)} needs {name} to be from 0 to 1, but got {number!r}.")
    return float(number)


def positive(layer: Layer, name: str, number: object) -> float:
    if not isinstance(number, Real) or not float(number) > 0:
        raise ValueError(f"{title(layer)} needs {name} to be above 0, but got {number!r}.")
    return float(number)


def choice(layer: Layer, name: str, word: str, words: tuple[str, ...]) -> str:
    if word not in words:
        listed = ", ".join(map(repr, words))
        raise ValueError(f"{title(layer)} needs {name} to be one of {listed}, but got {word!r}.")
    return word


def tensor_shape(layer: Layer, x: object) -> Shape:
    if not isinstance(x, Tensor):
        raise TypeError(
            f"{title(layer)} needs a Tensor, but got {type(x).__name__}. "
            "Convert an array with `tensor.from_numpy`."
        )
    return x.shape


def float_shape(layer: Layer, x: Tensor, axes: str, ranks: range | tuple[int, ...]) -> Shape:
    """The shape of `x`, which must hold floats and have one of `ranks`; `axes` describes those."""
    shape = tensor_shape(layer, x)
    if x._value.dtype not in FLOATS:
        raise DTypeError(
            f"{title(layer)} needs floats, but got {x._value.dtype}. "
            "Convert with `as_type(tensor.float32)`."
        )
    if len(shape) not in ranks:
        refuse(layer, f"an {axes} input", x, "Reshape it; one sample needs a batch axis too.")
    return shape


def check_channels(layer: Layer, x: Tensor, channels: int) -> None:
    if x.shape[1] == channels:
        return
    if x.shape[-1] == channels:
        axes = (0, x.ndim() - 1, *range(1, x.ndim() - 1))
        remedy = f"The input looks channels-last; transpose it with axes {axes}."
    else:
        remedy = f"Convert the input, or build a new layer for {x.shape[1]} channels."
    refuse(layer, f"{channels} channels on axis 1", x, remedy)
