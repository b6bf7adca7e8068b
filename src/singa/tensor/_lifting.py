"""From a function of values to the same function of tensors, by reading its annotations."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import update_wrapper
from inspect import Parameter, Signature, formatannotation, signature
from operator import index
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

import numpy as np

from singa._core.dtypes import FLOAT64, INT64, UINT8
from singa._functional.arguments import ranked
from singa._ops import Value
from singa._runtime.block import device_of
from singa._tape import Node, Variable, record
from singa._tape.calls import Described
from singa._tape.segment import listed
from singa.tensor._dtypes import as_dtype
from singa.tensor._masks import countable, fits_a_mask, is_mask
from singa.tensor._taping import compute, value_of
from singa.tensor._transfer import as_array, as_number, default_dtype, is_number, uploaded

_RENAMED = {"dim": "axis", "dims": "axes", "input": "x", "keepdims": "keepdim", "src": "source"}
_SELECTORS = {"condition", "index", "mask"}  # parameters whose elements never reach a result


class _Input(Described):
    """Stands for one of a call's tensors among its arguments."""

    def __init__(self, tensors: list[Any], name: str, given: Any) -> None:
        self.place = len(tensors)
        tensors.append((name, given))

    def _settings(self) -> Any:
        return (self.place,)


class LiftedCall(Described):
    """A function with all its arguments but the tensors."""

    def __init__(self, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]):
        self.function, self.args, self.kwargs = function, args, kwargs

    def _settings(self) -> Any:
        return self.function, self.args, self.kwargs

    def __call__(self, *values: Value) -> list[Value]:
        kwargs = {name: _filled(x, values) for name, x in self.kwargs.items()}
        return list(map(ranked, listed(self.function(*_filled(self.args, values), **kwargs))))


def _filled(x: Any, values: Sequence[Value]) -> Any:
    """Not a closure: one that calls itself would keep `values` until the next collection."""
    if type(x) is list:
        return [_filled(item, values) for item in x]
    return values[x.place] if type(x) is _Input else x


class _Slot:
    """What one parameter takes."""

    def __init__(self, who: str, parameter: Parameter) -> None:
        kind = parameter.annotation
        self.who, self.name = who, parameter.name
        self.kinds = set(get_args(kind) if get_origin(kind) in (Union, UnionType) else [kind])
        self.choices = [x for k in self.kinds if get_origin(k) is Literal for x in get_args(k)]
        self.lists = [get_args(k)[0] for k in self.kinds if get_origin(k) is Sequence]

    def take(self, x: Any, tensors: list[Any]) -> Any:
        """`x` as the function wants it. Tensors and arrays go to `tensors`, by name."""
        kinds = self.kinds
        if Value in kinds and isinstance(x, Variable):
            return _Input(tensors, self.name, x)
        if type(x) in kinds or (type(x) is str and x in self.choices):
            return x
        if self.name == "dtype" and x is not None:
            return as_dtype(self.who, x)
        with suppress(TypeError):
            if float in kinds and is_number(x):
                return as_number(self.who, x)
            if int in kinds:
                return index(x)
            if bool in kinds and is_number(x) and x in (0, 1):
                return bool(x)
        if isinstance(x, list | tuple | range | np.ndarray):
            if Value in kinds:
                return _Input(tensors, self.name, x)
            if Value in self.lists:
                return [_Input(tensors, self.name, item) for item in x]
            if self.name == "axis" and not np.size(x):  # NumPy would take none, and PyTorch all
                raise ValueError(f"{self.who} needs at least one axis. For all, leave `axis` out.")
            with suppress(TypeError):
                if self.lists:
                    return _plain(x, whole=float not in self.lists)
        shown = type(x).__name__ if isinstance(x, Variable | np.ndarray) else repr(x)[:60]
        error = ValueError if self.choices and isinstance(x, str) else TypeError
        raise error(f"{self.who} needs {self._wanted()} for `{self.name}`, but got {shown}.")

    def _wanted(self) -> str:
        words = {Value: "a Tensor", int: "a whole number", float: "a number", bool: "True or False"}
        plurals = {Value: "Tensors", int: "whole numbers", float: "numbers"}
        options = [
            word for kind, word in (words | {NoneType: "None"}).items() if kind in self.kinds
        ]
        options += [f"a list of {plurals.get(kind, 'lists')}" for kind in self.lists]
        return " or ".join([*map(repr, self.choices), *options]) or "something else"


def _plain(x: Any, *, whole: bool) -> Any:
    if is_number(x):
        return index(x) if whole else as_number("", x)
    if isinstance(x, str | Variable):
        raise TypeError
    return tuple(_plain(item, whole=whole) for item in x)


def as_operand(who: str, data: Any, beside: Variable) -> Any:
    """A tensor, or an array as one on the device of `beside`. It stays float64 only beside that."""
    if isinstance(data, Variable):
        value_of(who, data)
        return data
    array, like = as_array(who, data), beside._value
    keeps = array.dtype == INT64 or array.dtype == like.dtype == FLOAT64
    dtype = UINT8 if array.dtype == bool else default_dtype(array.dtype)
    t: Any = beside._wrap(uploaded(who, array, array.dtype if keeps else dtype, device_of(like)))
    t._is_truth = array.dtype == bool
    return t


def lifted(
    function: Callable[..., Any],
    *,
    flags: bool | None = False,
    of_masks: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """`function`, taking and giving tensors where it has values, as one node of the tape.

    If it gives `flags`, its results are masks. With None, they are if its operands are, and then
    `of_masks`, if there is one, takes its place.
    """
    who, expected = function.__name__, signature(function)
    parameters = expected.parameters.values()
    slots = {p.name: _Slot(who, p) for p in parameters}
    positional = [slots[p.name] for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    rest = next((slots[p.name] for p in parameters if p.kind is p.VAR_POSITIONAL), None)
    returns = expected.return_annotation
    several = next((k for k in (returns, *get_args(returns)) if hasattr(k, "_fields")), None)
    is_list = get_origin(returns) is list

    def public(*args: Any, **kwargs: Any) -> Any:
        tensors: list[Any] = []
        taken, named = [], {}
        for place, x in enumerate(args):
            slot = positional[place] if place < len(positional) else rest
            taken.append(slot.take(x, tensors) if slot else _refuse(function, args, kwargs))
        for name, x in kwargs.items():
            slot = slots.get(name)
            named[name] = slot.take(x, tensors) if slot else _refuse(function, args, kwargs)
        first = next((t for _, t in tensors if isinstance(t, Variable)), None)
        if first is None:
            _refuse(function, args, kwargs)
            raise TypeError(f"{who} needs a Tensor. Make one with `tensor.from_numpy`.")
        inputs = [as_operand(who, t, first) for _, t in tensors]
        gives_masks, chosen = flags, function
        counts_masks = all(t._is_truth for t in inputs)
        if not flags and any(t._is_truth for t in inputs):
            operands = [(name, t) for (name, _), t in zip(tensors, inputs, strict=True)]
            given = [
                *zip(positional, args, strict=False),
                *((slots[n], x) for n, x in kwargs.items()),
            ]
            gives_masks = flags is None and _are_masks(operands, given)
            chosen = of_masks if gives_masks and of_masks else function
            inputs = [_as_used(who, *pair, gives_masks, len(inputs) == 1) for pair in operands]
        vars(node := Node()).update(name=who, compute=(call := LiftedCall(chosen, taken, named)))
        results: list[Any] = record(node, call, *inputs)
        if gives_masks:
            for y in results[:1] if several else results:
                y._is_truth = True
        elif results and (results[0]._value.dtype == INT64 or counts_masks):
            results[0]._is_count = True
        if is_list or len(results) == 1:
            return results if is_list else results[0]
        return several(*results) if several else tuple(results)

    shown = [p.replace(annotation=_Shown(p.annotation)) for p in parameters]
    vars(public)["__signature__"] = Signature(shown, return_annotation=_Shown(returns))
    return update_wrapper(public, function)


def _are_masks(operands: list[tuple[str, Any]], given: list[tuple[_Slot, Any]]) -> bool:
    """Whether all that could end up in the result is a mask, or a number that one can hold."""
    data = [t._is_truth for name, t in operands if name not in _SELECTORS]
    numbers = (
        fits_a_mask(x) if slot.name in ("value", "source") else is_mask(x)
        for slot, x in given
        if is_number(x) and (slot.name == "value" or (Value in slot.kinds and slot.name != "axis"))
    )
    return any(data) and all(data) and all(numbers)


def _as_used(who: str, name: str, t: Any, stays_mask: bool, alone: bool) -> Any:
    """An operand, in the type that gives it the meaning of booleans if it is a mask."""
    if not t._is_truth:
        return t
    if name == "index":
        raise TypeError(
            f"{who} needs places for `index`, but got a mask. Use `nonzero`, or `long()`."
        )
    if name == "attn_mask":  # floats would be added to the scores
        return compute("cast", lambda flags: flags.cast(UINT8), t)
    return t if stays_mask or name in _SELECTORS else countable(t, alone=alone)


class _Shown(NamedTuple):
    """An annotation as `help` is to show it."""

    kind: Any

    def __repr__(self) -> str:
        return re.sub(r"\w+\.", "", formatannotation(self.kind)).replace("Value", "Tensor")


def moving(function: Callable[..., Any]) -> Callable[..., Any]:
    """`lifted`, for a function that only moves elements or picks among them."""
    return lifted(function, flags=None)


def _refuse(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Raise if these arguments do not fit, with the name that we have for one of PyTorch's."""
    expected = signature(function)
    try:
        expected.bind(*args, **kwargs)
    except TypeError as error:
        ours = {name: _RENAMED.get(name, name.replace("dim", "axis")) for name in kwargs}
        hints = [
            f" Write `{b}` for `{a}`."
            for a, b in ours.items()
            if a != b and b in expected.parameters
        ]
        names = ", ".join(expected.parameters)
        raise TypeError(f"{function.__name__}({names}): {error}.{''.join(hints)}") from None
