"""Reductions, softmax, and the loss of classes."""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import Any

import torch

from singa._functional import activations, losses, ordering, reductions
from singa._functional.arguments import as_axes
from singa._ops import Call, LogSoftmax, Softmax, Value, where
from singa._torch.operators.table import Site, converted, gradients, only_if, rule, without_site

Axes = Sequence[int] | None
_REDUCTIONS: Sequence[losses.Reduction] = ("none", "mean", "sum")  # by ATen's numbers


def _reduced(
    function: Callable[..., Value], at: Site, x: Value, axes: Axes = None, keepdim: bool = False
) -> Value:
    """To ATen, no axes mean all of them."""
    return function(converted(x, at.dtype), axes or None, keepdim)


rule("sum", "sum.dim_IntList")(partial(_reduced, reductions.sum))
rule("mean", "mean.dim")(partial(_reduced, reductions.mean))
rule("amax", "max")(partial(_reduced, reductions.amax))
rule("amin", "min")(partial(_reduced, reductions.amin))
rule("any", "any.dim", "any.dims")(without_site(reductions.any))
rule("argmax")(without_site(reductions.argmax))
rule("argmin")(without_site(reductions.argmin))
rule("max.dim")(without_site(reductions.max))
rule("min.dim")(without_site(reductions.min))


@rule("cumsum")
def _cumsum(at: Site, x: Value, axis: int) -> Value:
    return ordering.cumsum(converted(x, at.dtype), axis)


@rule("var.correction")
def _variance(_: Site, x: Value, axes: Axes, correction: float | None, keepdim: bool) -> Value:
    correction = 1 if correction is None else correction
    return reductions.var(x, axes or None, correction=correction, keepdim=keepdim)


@rule("linalg_vector_norm")
def _norm(_: Site, x: Value, p: float, axes: Axes, keepdim: bool) -> Value:
    return reductions.norm(x, p, axes or None, keepdim)


rule("_softmax")(without_site(activations.softmax))
rule("_log_softmax")(without_site(activations.log_softmax))


@rule("_safe_softmax")
def _safe_softmax(at: Site, x: Value, axis: int) -> Value:
    """Zeros for a row that is all -inf."""
    x = converted(x, at.dtype)
    return where(x.max((axis,)).equals(-inf), 0, activations.softmax(x, axis))


def _softmax_backward(op: Any, _: Site, dy: Value, y: Value, axis: int) -> Any:
    return op(as_axes("softmax", axis, y.shape)).gradient(Call((), (y,), (True,)), dy)[0]


rule("_softmax_backward_data")(partial(_softmax_backward, Softmax))
rule("_log_softmax_backward_data")(partial(_softmax_backward, LogSoftmax))


def _nll(x: Value, target: Value, weight: Value | None, reduction: int, ignored: int) -> Value:
    only_if(x.size)
    return losses.nll_loss(
        x, target, weight, ignore_index=ignored, reduction=_REDUCTIONS[reduction]
    )


@rule("nll_loss_forward", "nll_loss2d_forward")
def _nll_forward(
    at: Site, x: Value, target: Value, weight: Value | None, reduction: int, ignored: int
) -> tuple[Value, Value]:
    """The loss, and the sum of the labels' weights, which is the loss where all of `x` is -1."""
    total = at.full((), 0)
    if reduction or x.ndim == 1:
        total = _nll(at.full(x.shape, -1, torch.float32), target, weight, 2, ignored)
    return _nll(x, target, weight, reduction, ignored), total


@rule("nll_loss_backward", "nll_loss2d_backward")
def _nll_backward(_: Site, dy: Value, x: Value, *rest: Any) -> Value | None:
    target, weight, reduction, ignored, total = rest
    if _REDUCTIONS[reduction] == "mean":
        dy, reduction = dy / total, _REDUCTIONS.index("sum")
    return gradients(lambda x: _nll(x, target, weight, reduction, ignored), dy, x)[0]
