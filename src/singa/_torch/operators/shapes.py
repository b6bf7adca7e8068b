"""Views, copies, joins and tensors made from nothing."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from singa._functional import shapes
from singa._functional.elementwise import logical_not
from singa._ops import Value
from singa._ops.views import Paste
from singa._torch.nodes import DTYPES, example
from singa._torch.operators.table import Site, converted, gradients, only_if, rule, without_site


def _sliced(x: Value, axis: int, start: int | None, end: int | None, step: int) -> Value:
    return x.along(axis % x.ndim, slice(start, end, step))


_VIEWS: dict[str, Callable[..., Any]] = {
    "view": shapes.reshape,
    "_unsafe_view": shapes.reshape,
    "alias": Value.detached,
    "detach": Value.detached,
    "permute": shapes.permute,
    "transpose.int": shapes.transpose,
    "t": lambda x: x.mT if x.ndim == 2 else x,
    "expand": shapes.expand,
    "slice.Tensor": _sliced,
    "select.int": shapes.select,
    "squeeze.dim": shapes.squeeze,
    "squeeze.dims": shapes.squeeze,
    "unsqueeze": shapes.unsqueeze,
    "split.Tensor": shapes.split,
    "split_with_sizes": shapes.split,
    "unbind.int": shapes.unbind,
}
_COPIES: dict[str, Callable[..., Any]] = {
    "clone": Value.detached,  # a value never changes, and each result gets memory of its own
    "lift_fresh_copy": Value.detached,
    "flip": shapes.flip,
    "repeat": shapes.tile,
    "tril": shapes.tril,
    "triu": shapes.triu,
    "roll": lambda x, shifts, axes: shapes.roll(x, shifts, axes or None),
}
for _name, _function in (_VIEWS | _COPIES).items():
    rule(_name, is_view=_name in _VIEWS)(without_site(_function))


def _as_result(at: Site, x: Value) -> Value:
    """Unlike a rule's own flags, an argument's bytes may be other than 0 and 1."""
    return logical_not(logical_not(x)) if at.dtype == torch.bool else converted(x, at.dtype)


@rule("_to_copy")
def _to_copy(at: Site, x: Value) -> Value:
    return _as_result(at, x)


@rule("copy")
def _copy(at: Site, target: Value, source: Value) -> Value:
    return _as_result(at, source).broadcast(target.shape)


@rule("cat")
def _cat(at: Site, pieces: Sequence[Value], axis: int) -> Value:
    return shapes.cat([converted(x, at.dtype) for x in pieces if x.shape != (0,)], axis)


@rule("constant_pad_nd")
def _pad(at: Site, x: Value, widths: Sequence[int], number: float) -> Value:
    return shapes.pad(x, widths, value=bool(number) if at.dtype == torch.bool else number)


def _pad_with_elements(mode: Any, _: Site, x: Value, widths: Sequence[int]) -> Value:
    only_if(min(widths) >= 0)  # PyTorch crops after it pads
    return shapes.pad(x, widths, mode)


def _pad_backward(mode: Any, at: Site, dy: Value, x: Value, widths: Sequence[int]) -> Value | None:
    return gradients(lambda x: _pad_with_elements(mode, at, x, widths), dy, x)[0]


for _name, _mode in ("reflection", "reflect"), ("replication", "replicate"):
    rule(*(f"{_name}_pad{n}d" for n in (1, 2, 3)))(partial(_pad_with_elements, _mode))
    rule(*(f"{_name}_pad{n}d_backward" for n in (1, 2, 3)))(partial(_pad_backward, _mode))


def _pasted(at: Site, x: Value, part: Value, view: Callable[..., Value], *where: Any) -> Value:
    """`x`, with `part` in place of a view of it."""
    follows_part = x.stored_size < x.size and x.ndim == part.ndim
    spec = x.spec._replace(order=part.order) if follows_part else x.spec
    whole = Paste.frame(spec)
    region = view(whole, *where)
    return Paste.of(spec, whole, region)(x, _as_result(at, part).broadcast(region.shape))


@rule("slice_scatter")
def _slice_scatter(at: Site, x: Value, part: Value, *where: Any) -> Value:
    return _pasted(at, x, part, _sliced, *where)


@rule("select_scatter")
def _select_scatter(at: Site, x: Value, part: Value, *where: int) -> Value:
    return _pasted(at, x, part, shapes.select, *where)


@rule("full")
def _full(at: Site, shape: Sequence[int], number: float) -> Value:
    return at.full(shape, number)


@rule("full_like")
def _full_like(at: Site, x: Value, number: float) -> Value:
    return at.full(x.shape, number)


@rule("scalar_tensor")
def _scalar_tensor(at: Site, number: float) -> Value:
    return at.full((), number)


@rule("arange.start_step")
def _arange(at: Site, *bounds: float) -> Value:
    only_if(example(at.node).is_floating_point() or all(isinstance(n, int) for n in bounds))
    return at.graph.constant(np.arange(*bounds).astype(DTYPES[at.dtype]))


@rule("sym_size.int")
def _size(_: Site, x: Value, axis: int) -> int:
    return x.shape[axis]
