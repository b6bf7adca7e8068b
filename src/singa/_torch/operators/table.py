"""The table of rules, and what rules share.

A rule takes a `Site` and then every argument of the operator's schema, but those that only say the
result's dtype, device or layout. It raises `NotImplementedError` to leave a use to PyTorch. What it
refuses must not depend on a length of 2 or more, since such a length may be a symbol.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch.fx import Node

from singa._compiler.graph import Graph
from singa._core.dtypes import UINT8
from singa._core.layout import Shape
from singa._functional.elementwise import logical_not
from singa._ops import Value
from singa._ops.base import Gradients
from singa._tape.segment import Segment
from singa._torch.nodes import DTYPES, aten, example, tensors

Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[Any, Callable[..., Any]] = {}
VIEWS: set[Any] = set()  # the operators whose results share their first argument's memory


class Site(NamedTuple):
    """One use of an operator, and the graph that it is being added to."""

    graph: Graph
    node: Node

    @property
    def dtype(self) -> torch.dtype:
        """That of the first result."""
        return tensors(example(self.node))[0].dtype

    def full(self, shape: Sequence[int], number: Any, dtype: torch.dtype | None = None) -> Value:
        """One stored number, repeated."""
        dtype = dtype or self.dtype
        with np.errstate(over="ignore"):
            array = np.array(bool(number) if dtype == torch.bool else number, DTYPES[dtype])
        return self.graph.constant(array).broadcast(tuple(shape))


def overload(name: str) -> Any:
    return reduce(getattr, (name if "." in name else f"{name}.default").split("."), aten)


def rule(*names: str, is_view: bool = False) -> Callable[[Rule], Rule]:
    def enter(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(map(overload, names), function))
        VIEWS.update(map(overload, names if is_view else ()))
        return function

    return enter


def without_site(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of `_functional` that takes an operator's arguments as they come, as a rule."""
    return lambda _, *arguments: function(*arguments)


def only_if(condition: object) -> None:
    if not condition:
        raise NotImplementedError


def converted(x: Value, dtype: torch.dtype) -> Value:
    """Flags are taken to be 0 or 1 already."""
    if dtype == torch.bool and x.dtype != UINT8:
        return logical_not(logical_not(x))
    return x.cast(DTYPES[dtype])


def unrepeated(x: Value) -> Value:
    """`x` with length 1 along the axes on which it only repeats itself."""
    shape: Shape = tuple(n if s else min(n, 1) for n, s in zip(x.shape, x.strides, strict=True))
    return x.strided(shape, x.strides)


def lying_like(like: Value, x: Value) -> Value:
    """`x` in the layout of `like`, so that loops read both in order, unless one is broadcast."""
    return x.arranged(like.order) if x.stored_size == x.size == like.stored_size else x


def gradients(
    function: Callable[..., Value], dy: Value, *inputs: Value, wanted: Sequence[bool] = (True,)
) -> Gradients:
    """By the ops' own rules. Of `function` itself, only what those rules read is computed."""
    return Segment.of(function, inputs)[1].pull({0: dy}, wanted)
