"""Which kernel serves which op on the CPU. What has none runs as its NumPy reference."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from math import prod
from typing import Any

from singa._backends.cpu.jit import Jit, host_jit
from singa._backends.cpu.kernels import winograd
from singa._backends.cpu.kernels.blocking import add_product
from singa._backends.cpu.kernels.loop import add_loop
from singa._backends.cpu.kernels.tasks import add_grid
from singa._backends.cpu.kernels.transpose import add_transpose
from singa._backends.cpu.resources import check_room
from singa._compiler.graph import LIGHT, Node
from singa._compiler.kernels.backend import GridBackend
from singa._compiler.kernels.direct import reversed_window
from singa._compiler.loop import Loop
from singa._compiler.plan import HostStep, Plan
from singa._core import settings
from singa._core.dtypes import FLOAT32, FLOAT64
from singa._core.layout import CHANNELS_LAST, FILTERS_LAST, round_up
from singa._ops import CheckIndices, Conv, ConvInputGrad, ConvWeightGrad, Op, Value
from singa._ops.base import Values
from singa._ops.convolution import Convolution
from singa._ops.pointwise import Elementwise
from singa._ops.products import Contract

_TRIGONOMETRY = {
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "asinh",
    "acosh",
    "atanh",
}
_FLOAT32_ONLY = {"erf", "power"}
FOLD_COST = 12  # of storing one element of a window and adding it back, in multiply-adds


class CpuBackend(GridBackend):
    recurrent_block = 32  # products read such blocks in place, and each thread keeps to its own

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._jit: Jit | None = None

    @property
    def jit(self) -> Jit:
        # Python 3.11's `cached_property` takes a lock, which a forked child could inherit held.
        return self._jit or host_jit()

    @jit.setter
    def jit(self, jit: Jit) -> None:
        self._jit = jit

    def is_light(self, op: Op, inputs: Values) -> bool:
        """Whether NumPy runs `op` in eager mode. It has no `erf` of its own."""
        return isinstance(op, (*LIGHT, CheckIndices)) and op != Elementwise("erf")

    def fuses(self, node: Node) -> bool:
        name = node.op.name if isinstance(node.op, Elementwise) else ""
        is_double = node.outputs[0].dtype == FLOAT64
        return name not in _TRIGONOMETRY and not (is_double and name in _FLOAT32_ONLY)

    def decompose(self, op: Op, inputs: Values) -> Values | None:
        if isinstance(op, Conv | ConvWeightGrad) and _prefers_winograd(op, *inputs):
            x, other = inputs
            if isinstance(op, Conv):
                ready = other if other.strides[0] == 1 else other.arranged(FILTERS_LAST)
            else:
                ready = _with_neighbouring_channels(other)
            images = _with_neighbouring_channels(x)
            return None if images is x and ready is other else op.outputs(images, ready)
        return super().decompose(op, inputs)

    def convolves_back(self, op: ConvInputGrad, dy: Value, w: Value) -> bool:
        """Convolving back also works on the padding, which is a loss on small unpadded images."""
        if not super().convolves_back(op, dy, w):
            return False
        filters, channels = w.shape[0] // op.groups, w.shape[1]
        back = Conv(reversed_window(op.window), op.groups)
        convolving = min(_costs(back, filters, channels, op.image, dy))
        folding = prod(dy.shape[2:]) * prod(w.shape[1:]) * (filters + FOLD_COST)
        return convolving <= folding or op.groups > 1

    def grid(
        self,
        plan: Plan,
        function: Callable[..., None],
        structure: Sequence[Hashable],
        size: tuple[int, int],
        work: int,
        **parameters: Any,
    ) -> None:
        add_grid(plan, function, structure, size, work, **parameters)

    def lower(self, plan: Plan, node: Node) -> None:
        for y in node.outputs:  # first, as launches and tables grow with the result
            check_room(y.buffer.nbytes)
        vectors = self.jit.vectors

        def multiply(a: Value, b: Value, c: Value, accumulate: bool) -> None:
            op = Contract(1, order=(0, 1, 2))
            add_product(plan, vectors, self.threads, op, (a, b, c), accumulate=accumulate)

        match node:
            case Loop(), _, _:
                if not add_transpose(plan, node):
                    add_loop(plan, node)
            case Contract() as op, (a, b), (c,) if c.dtype == FLOAT32:
                add_product(plan, vectors, self.threads, op, (a, b, c))
            case Conv(window), (x, w), (y,):
                winograd.Winograd(plan, vectors.lanes, multiply, window, x, y).forward(w)
            case ConvWeightGrad(window), (x, dy), (dw,):
                winograd.Winograd(plan, vectors.lanes, multiply, window, x, dy).weight_gradient(dw)
            case Contract() | Elementwise(), _, _:
                plan.steps.append(HostStep(node))
            case _:
                super().lower(plan, node)


def _costs(
    op: Convolution, channels: int, filters: int, positions: tuple[int, ...], x: Value
) -> tuple[float, float]:
    """For one image, directly and by Winograd. The batch size must not choose a kernel."""
    direct = prod(positions) * prod(op.window.size) * channels * round_up(filters, 8)
    allowed = x.dtype == FLOAT32 and settings.winograd()
    return direct, winograd.cost(op, channels, filters, positions) if allowed else float("inf")


def _prefers_winograd(op: Conv | ConvWeightGrad, x: Value, other: Value) -> bool:
    filters = other.shape[0 if isinstance(op, Conv) else 1]
    positions = op.window.positions("A convolution", x.shape)
    direct, transformed = _costs(op, x.shape[1], filters, positions, x)
    return transformed < 0.8 * direct


def _with_neighbouring_channels(x: Value) -> Value:
    return x if x.strides[1] == 1 else x.arranged(CHANNELS_LAST)
