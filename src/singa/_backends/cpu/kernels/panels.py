"""Weights laid out once in panels of columns, so that a task reads its own from end to end."""

from dataclasses import dataclass

from singa._compiler.graph import Preparation
from singa._compiler.plan import Plan
from singa._core.layout import ceil_div
from singa._ops import Spec, Value


@dataclass(frozen=True, slots=True)
class Panels(Preparation):
    """(*depth, columns) as (panel, *depth, `width`). What follows the last column is not set."""

    width: int

    def infer(self, b: Value) -> tuple[Spec]:
        return (Spec((ceil_div(b.shape[-1], self.width), *b.shape[:-1], self.width), b.dtype),)

    def add(self, plan: Plan, b: Value, panels: Value) -> None:
        last, (whole, rest) = b.ndim - 1, divmod(b.shape[-1], self.width)
        target = panels[:whole].transpose((*range(1, b.ndim), 0, b.ndim))
        plan.copy(target, b.along(last, slice(whole * self.width)).reshape(target.shape))
        if rest:
            ragged = b.along(last, slice(-rest, None))
            plan.copy(panels[whole:].along(b.ndim, slice(rest)).reshape(ragged.shape), ragged)
