"""Checks of layers' settings and inputs, with errors that name the layer."""

from numbers import Integral, Real
from typing import Any, NoReturn

from singa._core.dtypes import FLOATS
from singa._core.errors import DTypeError, ShapeError
from singa._core.layout import Shape
from singa.autograd import _arguments
from singa.layer._base import Layer
from singa.tensor import Tensor

ANY_RANK = 65  # one more than NumPy allows


def title(layer: Layer) -> str:
    """The layer's class, and its path or name if it has one: `Conv2d "block.conv"`."""
    path = layer._place.prefix[:-1] or layer.name
    return f'{type(layer).__name__} "{path}"' if path else type(layer).__name__


def refuse(layer: Layer, needs: str, x: Tensor, remedy: str) -> NoReturn:
    raise ShapeError(f"{title(layer)} needs {needs}, but got shape {x.shape}. {remedy}")


def whole(layer: Layer, name: str, number: Any, least: int | None = 1) -> int:
    """`number`, the setting `name`, as an int."""
    is_whole = isinstance(number, Integral) and not isinstance(number, bool)
    if is_whole and (least is None or number >= least):
        return int(number)
    needs = "a whole number" if least is None else f"a whole number, {least} or more"
    raise ShapeError(f"{title(layer)} needs {name} to be {needs}, but got {number!r}.")


def share(layer: Layer, name: str, number: object) -> float:
    """`number`, the setting `name`, as a float from 0 to 1."""
    return float(_arguments.share(title(layer), name, number))


def positive(layer: Layer, name: str, number: object) -> float:
    if not isinstance(number, Real) or not float(number) > 0:
        raise ValueError(f"{title(layer)} needs {name} to be above 0, but got {number!r}.")
    return float(number)


def choice(layer: Layer, name: str, word: str, words: tuple[str, ...]) -> str:
    return _arguments.choice(title(layer), name, word, words)


def tensor_shape(layer: Layer, x: object) -> Shape:
    if not isinstance(x, Tensor):
        remedy = "Convert an array with `tensor.from_numpy`."
        if isinstance(x, tuple) and x and isinstance(x[0], Tensor):
            remedy = "Pick one with `[0]`: an `Operator` returns a tuple even for one result."
        raise TypeError(f"{title(layer)} needs a Tensor, but got {type(x).__name__}. {remedy}")
    return x._value.shape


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
    if x._value.shape[1] == channels:
        return
    if x.shape[-1] == channels:
        axes = (0, x.ndim() - 1, *range(1, x.ndim() - 1))
        remedy = f"The input looks channels-last; transpose it with axes {axes}."
    else:
        remedy = f"Convert the input, or build a new layer for {x.shape[1]} channels."
    refuse(layer, f"{channels} channels on axis 1", x, remedy)
