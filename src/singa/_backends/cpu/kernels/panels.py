"""Products whose right operand already lies in panels, as the `product` kernel would pack it."""

from dataclasses import dataclass, field
from math import prod

from singa._backends.cpu.kernels.product import Tile
from singa._compiler.graph import Preparation
from singa._compiler.plan import Plan
from singa._core.layout import ceil_div, dense_strides
from singa._ops import Spec, Value, scalar
from singa._ops.products import Contract


@dataclass(frozen=True, slots=True)
class PanelProduct(Contract):
    """Only the first column of each panel of `b` is where the strides say; the rest follow it."""

    tile: Tile = field(kw_only=True)

    @property
    def title(self) -> str:
        return "Contract"


@dataclass(frozen=True, slots=True)
class Panels(Preparation):
    """(*batch, *depth, columns) as (*batch, panel, *depth, `width`), ending in zeros."""

    batch: int
    width: int

    def infer(self, b: Value) -> tuple[Spec]:
        count = ceil_div(b.shape[-1], self.width)
        shape = *b.shape[: self.batch], count, *b.shape[self.batch : -1], self.width
        return (Spec(shape, b.dtype),)

    def operand(self, b: Value) -> Value:
        """`b` for a `PanelProduct`."""
        panels = self(b)
        strides = list(dense_strides(panels.shape)[:-1])
        del strides[self.batch]
        return panels.strided(b.shape, (*strides, prod(b.shape[self.batch : -1])))

    def add(self, plan: Plan, b: Value, panels: Value) -> None:
        last, (whole, rest) = b.ndim - 1, divmod(b.shape[-1], self.width)
        cut = panels.transpose(
            (*range(self.batch), *range(self.batch + 1, b.ndim), self.batch, b.ndim)
        )
        target = cut.along(last, slice(whole))
        plan.copy(target, b.along(last, slice(whole * self.width)).reshape(target.shape))
        if rest:
            ragged = cut.along(last, slice(whole, None)).reshape((*b.shape[:-1], self.width))
            plan.copy(ragged, scalar(0, b.dtype, ragged.shape))
            plan.copy(ragged.along(last, slice(rest)), b.along(last, slice(-rest, None)))
