"""Which kernel serves which op on the CPU. What has none runs as its NumPy reference."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from singa._backends.cpu import convolutions
from singa._backends.cpu.jit import Jit, host_jit
from singa._backends.cpu.kernels import attention, winograd, words
from singa._backends.cpu.kernels.blocking import Cores, add_product
from singa._backends.cpu.kernels.loop import add_loop
from singa._backends.cpu.kernels.panels import Panels
from singa._backends.cpu.kernels.tasks import add_grid
from singa._backends.cpu.kernels.thin import add_thin
from singa._backends.cpu.kernels.transpose import add_transpose
from singa._backends.cpu.resources import check_room, second_cache
from singa._backends.cpu.threads import ThreadPool
from singa._backends.cpu.trigonometry import TRIGONOMETRY
from singa._compiler.epilogues import WithEpilogue
from singa._compiler.graph import LIGHT, Node, is_steady
from singa._compiler.kernels.backend import GridBackend
from singa._compiler.kernels.taps import Taps
from singa._compiler.loop import Loop
from singa._compiler.plan import HostStep, Plan
from singa._core import settings
from singa._core.dtypes import FLOAT32, FLOAT64
from singa._core.layout import filters_last
from singa._ops import CheckIndices, Conv, ConvInputGrad, Op, Spec, Value, full
from singa._ops.attention import Attention, AttentionGradient
from singa._ops.base import Values
from singa._ops.convolution import Convolution
from singa._ops.normalization import Moments
from singa._ops.pointwise import Elementwise
from singa._ops.pooling import SumPool
from singa._ops.products import Contract, IntegerProduct, NarrowProduct

_NOT_IN_FLOAT64 = {"erf", "power", "fmod", *TRIGONOMETRY}


class CpuBackend(GridBackend):
    has_epilogues = True

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.pool: ThreadPool | None = None  # in place of the process's own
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
        return node.outputs[0].dtype != FLOAT64 or name not in _NOT_IN_FLOAT64

    @property
    def switches(self) -> str | None:
        """The instruction for mixed precision, while that is asked for and the host has one."""
        return self.jit.dots.bfloat16 if settings.mixed.get() else None

    @property
    def gains_by_mixing(self) -> bool:
        return self.jit.dots.bfloat16 is not None

    @property
    def recurrent_block(self) -> int:
        """Products read such blocks in place, and each thread keeps to its own."""
        return max(4 * self.jit.vectors.lanes, 32)

    @property
    def cores(self) -> Cores:
        return Cores(self.jit.vectors, self.threads, second_cache())

    def decompose(self, op: Op, inputs: Values) -> Values | None:
        match op, inputs:
            case NarrowProduct(batch), (a, b):
                return Contract(batch).outputs(a, b)
            case IntegerProduct(product), (a, b) if self.jit.dots.int8 and a.size and b.size:
                return words.in_int8(product, self.jit.dots.int8, a, b)
            case words.WordProduct() | winograd.TransformedConv() | winograd.PanelConv(), _:
                return None
            case Attention() | AttentionGradient() as attending, _:
                return attention.decompose(attending, inputs)
            case Moments() as moments, (x,) if x.dtype == FLOAT32 and x.size:
                return moments.in_one_pass(x)
            case Contract(_, 1, None), (a, b) if b.shape[-1] == 1 and a.dtype == FLOAT32:
                return ((a * b.cast(FLOAT32).mT).sum((-1,)),)  # a tile would be all but empty
            case Contract() as product, (a, b) if self.switches and a.dtype == FLOAT32:
                return words.in_bfloat16(product, self.switches, a, b)
            case SumPool(window), (x,) if (
                x.dtype == FLOAT32 and x.size and x.shape[1] > 1 and Taps.suit(window)
            ):
                ones = Spec((x.shape[1], 1, *window.size), x.dtype, filters_last(x.ndim))
                return Conv(window, x.shape[1]).outputs(x, full(x.owner, ones, 1))
            case Convolution() as conv, (x, other):
                return convolutions.decompose(self.cores, conv, x, other, super().decompose)
        return super().decompose(op, inputs)

    def convolves_back(self, op: ConvInputGrad, dy: Value, w: Value) -> bool:
        return convolutions.convolves_back(self.cores, op, w)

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
        match node:
            case Loop(), _, _:
                if not add_transpose(plan, node):
                    add_loop(plan, node)
            case Contract(), (a, _), _ if a.dtype == FLOAT32:
                self._add_product(plan, node, None)
            case WithEpilogue(product, loop), (a, _), _ if a.dtype == FLOAT32:
                check_room(product.outputs[0].buffer.nbytes)
                self._add_product(plan, product, loop)
            case WithEpilogue(product, loop), _, _:
                self.lower(plan, product)
                self.lower(plan, loop)
            case attention.Fused(), _, _:
                attention.add(plan, self.jit.vectors, node)
            case words.Pairs(), (x,), (y,):
                rows, width = y.shape
                add_grid(
                    plan,
                    words.pairs,
                    (),
                    (rows, width),
                    2,
                    x=x,
                    strides=x.strides[:2],
                    y=y,
                    width=width,
                )
            case Panels() as op, (b,), (panels,):
                op.add(plan, b, panels)
            case winograd.Transformed(), _, _:
                winograd.add(plan, self.cores, node)
            case Convolution(), _, _:
                convolutions.add(plan, self.cores, node)
            case Contract() | Elementwise(), _, _:
                plan.steps.append(HostStep(node))
            case _:
                super().lower(plan, node)

    def _add_product(self, plan: Plan, node: Node, loop: Node | None) -> None:
        op, (a, b), (c,) = node
        is_of_weights = (
            type(op) is Contract and op.depth == 1 and (is_steady(b) or b.dtype != FLOAT32)
        )
        if not (is_of_weights and add_thin(plan, self.threads, a, b, c)):
            add_product(plan, self.cores, node, epilogue=loop)
        elif loop:
            plan.lower(loop)
