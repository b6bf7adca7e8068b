"""The table of operators. An entry is a function of values, whose signature says what it takes.

Positional parameters are the node's inputs. One annotated as a number, a list or an array is
needed in Python; an older opset may give it as an attribute of the same name. Keyword parameters
are attributes, with the defaults of the model's opset, and a `Literal` lists the supported values.
These keywords are supplied on request:

    opset     the model's
    outputs   how many the node has
    result    the dtype of its first output
    owner     the executor to make values with
    training  whether `autograd.training` applies
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter, signature
from typing import Any, Literal, NamedTuple, TypeVar, cast, get_args, get_origin

from singa._core.dtypes import FLOATS, Array, DType
from singa._core.errors import ShapeError
from singa._core.layout import resolve_axis
from singa._ops import Value
from singa.autograd import _define

F = TypeVar("F", bound=Callable[..., Any])
Ints = list[int]
Scale = Value | float  # a number, if the file fixes it and it has no axes
Zero = Value | int  # a zero point: a number, if the file fixes it and it is the same throughout
NONE: Ints = []  # a list attribute that a node leaves out

_READERS: dict[Any, Callable[[Array], Any]] = {
    Ints: lambda array: [int(n) for n in array.ravel()],
    list[float]: lambda array: [float(n) for n in array.ravel()],
    int: lambda array: int(_number(array)),
    float: lambda array: float(_number(array)),
    Array: lambda array: array,
}
_READERS |= {kind | None: reader for kind, reader in _READERS.items()}


class Use(NamedTuple):
    """What is known of a node before it runs. `ranks` and `dtypes` are its inputs', or None."""

    attributes: Mapping[str, Any]
    inputs: Sequence[str]
    outputs: Sequence[str]
    ranks: Sequence[int | None]
    result: DType | None
    dtypes: Sequence[DType | None]
    opset: int

    @property
    def gives_integers(self) -> bool:
        return self.result is not None and self.result not in FLOATS


class Limit(NamedTuple):
    """Uses of an operator that are refused."""

    description: str
    applies: Callable[[Use], object]


@dataclass(frozen=True)
class Entry:
    function: Callable[..., Any]  # it returns one output, or a list of them
    family: str  # the module that defines it
    limits: tuple[Limit, ...]

    def __deepcopy__(self, _memo: object) -> "Entry":
        return self

    @cached_property
    def parameters(self) -> Mapping[str, Parameter]:
        return signature(self.function).parameters

    @cached_property
    def _positional(self) -> list[Parameter]:
        return [p for p in self.parameters.values() if p.kind is not p.KEYWORD_ONLY]

    def input(self, position: int) -> Parameter | None:
        if position < len(self._positional):
            return self._positional[position]
        return next((p for p in self._positional if p.kind is p.VAR_POSITIONAL), None)

    def reader(self, position: int) -> Callable[[Array], Any] | None:
        """What makes an argument of the input at `position`, if Python needs it."""
        parameter = self.input(position)
        return _READERS.get(parameter.annotation) if parameter else None

    def choices(self, attribute: str) -> tuple[Any, ...]:
        """The supported values, if not all are."""
        annotation = self.parameters[attribute].annotation
        return get_args(annotation) if get_origin(annotation) is Literal else ()


OPERATORS: dict[str, Entry] = {}


def operator(names: str, *limits: Limit, family: str = "") -> Callable[[F], F]:
    """Enter a function in the table, under each of `names`."""

    def enter(function: F) -> F:
        for name in names.split():
            OPERATORS[name] = Entry(function, family or function.__module__, limits)
        return function

    return enter


def computed(name: str, x: Value, *settings: Any) -> Value:
    """The mathematics of one of `autograd`'s operators."""
    return cast(Value, _define.CLASSES[name](*settings).compute(x))


def axis_of(x: Value, axis: int) -> int:
    return resolve_axis("it", axis, x.shape)


def axes_of(x: Value, axes: Sequence[int] | None) -> tuple[int, ...]:
    """Distinct axes counted from the front. None gives all."""
    found = tuple(range(x.ndim) if axes is None else (axis_of(x, axis) for axis in axes))
    require(len(set(found)) == len(found), f"distinct axes, but got {axes}")
    return found


def _number(array: Array) -> Any:
    require(array.size == 1, f"one number, but got shape {array.shape}")
    return array.item()


def require(condition: object, needs: str) -> None:
    if not condition:
        raise ShapeError(f"it needs {needs}.")
