"""The part of a back end that all devices share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from math import prod
from typing import Any

from singa._compiler.graph import Node
from singa._compiler.kernels import ctc, direct, indexing, ordering, pooling, random, recurrent
from singa._compiler.kernels.lanes import stride_class
from singa._compiler.plan import Backend, HostStep, Plan
from singa._core.dtypes import FLOAT32, HALVES
from singa._core.layout import channels_last
from singa._ops import CheckIndices, Conv, ConvInputGrad, ConvWeightGrad, Gather, Op, Scatter, Value
from singa._ops.base import Values
from singa._ops.convolution import Convolution
from singa._ops.ctc import Arrivals
from singa._ops.indexing import around
from singa._ops.ordering import ArgSort, Scan
from singa._ops.pooling import MaxPool
from singa._ops.products import Contract
from singa._ops.random import Uniform
from singa._ops.recurrent import Recurrence, Sweep
from singa._ops.windows import Fold


class GridBackend(Backend):
    """Serves every op but `Loop` and `Contract`, by rewriting it or with a grid kernel."""

    widened = HALVES  # the dtypes whose products are made from float32 copies

    @property
    def recurrent_block(self) -> int | None:
        """The columns in each block that a recurrent sweep copies its weights to, if it does."""
        return None

    @abstractmethod
    def grid(
        self,
        plan: Plan,
        function: Callable[..., None],
        structure: Sequence[Hashable],
        size: tuple[int, int],
        work: int,
        **parameters: Any,
    ) -> None:
        """Run a grid kernel on (rows, columns). A point costs about as much as `work` loads."""

    def decompose(self, op: Op, inputs: Values) -> Values | None:
        match op, inputs:
            case Contract() | Convolution(), (a, b) if a.dtype in self.widened:
                return (op(a.cast(FLOAT32), b.cast(FLOAT32)),)
            case Conv() as conv, (x, w):
                return (direct.forward(conv, x, w),)
            case ConvWeightGrad() as conv, (x, dy):
                return (direct.weight_gradient(conv, x, dy),)
            case ConvInputGrad() as conv, (dy, w) if self.convolves_back(conv, dy, w):
                return (direct.input_gradient_by_convolving(conv, dy, w),)
            case ConvInputGrad() as conv, (dy, w):
                return (direct.input_gradient_by_folding(conv, dy, w),)
            case MaxPool(), (x,) if not x.lies_in(channels_last(x.ndim)):
                return op.outputs(x.arranged(channels_last(x.ndim)))
            case Gather(axis), (x, indices) if (x.ndim, axis) != (3, 1):
                return (Gather(1)(around(x, axis), around(indices, axis)).reshape(indices.shape),)
            case Scatter(axis, how), (x, *_) if (x.ndim, axis) != (3, 1):
                return (Scatter(1, how)(*(around(v, axis) for v in inputs)).reshape(x.shape),)
            case Sweep(), _ if (ready := recurrent.readable(op, inputs)) != inputs:
                return op.outputs(*ready)
        return None

    def convolves_back(self, op: ConvInputGrad, dy: Value, w: Value) -> bool:
        """Whether an input gradient is better made by a convolution than by folding."""
        return op.window.has_unit_stride

    def lower(self, plan: Plan, node: Node) -> None:
        match node:
            case CheckIndices(), _, _:
                plan.steps.append(HostStep(node))
            case Uniform(count), (seed, draw), (y,):
                self.grid(
                    plan, random.uniform, (), (1, count), 40, seed=seed, draw=draw, y=y, count=count
                )
            case MaxPool(window), (x,), (y, chosen):
                lines, c, w = _lines(y)
                self.grid(
                    plan, pooling.max_pool, (window,), (lines, c), w * prod(window.size),
                    x=x, best=y, chosen=chosen, image=x.shape[2:], positions=y.shape[2:],
                    channels=c,
                )  # fmt: skip
            case Fold(window, image), (windows, *chosen), (y,):
                lines, c, w = _lines(y)
                structure = window, stride_class(windows.strides[1] if c > 1 else 1)
                self.grid(
                    plan, pooling.fold, structure, (lines, c), w + windows.size // (lines * c),
                    windows=windows, strides=windows.strides, chosen=chosen, y=y, image=image,
                    positions=windows.shape[2 : y.ndim], channels=c,
                )  # fmt: skip
            case Gather(), (x, indices), (y,):
                before, count, after = indices.shape
                self.grid(
                    plan, indexing.gather, (_whole_rows(indices, x),), (before * count, after), 2,
                    x=x, x_strides=x.strides, indices=indices, index_strides=indices.strides,
                    y=y, shape=indices.shape, length=x.shape[1],
                )  # fmt: skip
            case Scatter(_, reduction), (x, indices, updates), (y,):
                plan.copy(y, x)
                before, count, after = indices.shape
                flags = reduction, _whole_rows(indices, updates)
                self.grid(
                    plan, indexing.scatter, flags, (before, after), 2 * count,
                    updates=updates, update_strides=updates.strides, indices=indices,
                    index_strides=indices.strides, y=y, shape=indices.shape, length=y.shape[1],
                )  # fmt: skip
            case Scan() as scan, inputs, (y,):
                ordering.add_scan(plan, self.grid, scan, list(inputs), y)
            case ArgSort() as sort, (x,), (y,):
                ordering.add_sort(plan, self.grid, sort, x, y)
            case Arrivals(), (emissions, skips), (y,):
                ctc.add_arrivals(plan, self.grid, emissions, skips, y)
            case Sweep() as sweep, inputs, outputs:
                sweeper = recurrent.Sweeper(plan, self.grid, self.recurrent_block, sweep)
                add_sweep = sweeper.forward if isinstance(sweep, Recurrence) else sweeper.backward
                add_sweep(inputs, outputs)
            case _:
                raise NotImplementedError(
                    f"{type(self).__name__} has no kernel for {node.op.title}."
                )


def _lines(images: Value) -> tuple[int, int, int]:
    """The number of lines in all the images, their channels and their width."""
    n, channels, *outer, width = images.shape
    return n * prod(outer), channels, width


def _whole_rows(indices: Value, x: Value) -> bool:
    return indices.shape[2] == 1 or (indices.strides[2], x.strides[2]) == (0, 1)
