"""What cuBLAS and cuDNN take over from the shared GPU kernels."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from singa._backends.cuda import platform
from singa._backends.cuda.call import LibraryCall
from singa._backends.cuda.cublas import WORKSPACE_BYTES, Cublas, Gemm
from singa._backends.cuda.cudnn import Cudnn, CudnnConvolution, Problem
from singa._backends.gpu.backend import GpuBackend
from singa._compiler.graph import Node
from singa._compiler.kernels.contraction import Contraction
from singa._compiler.plan import Plan
from singa._core.dtypes import BFLOAT16, FLOAT32, UINT8
from singa._core.layout import CHANNELS_LAST
from singa._ops import Copy, Spec, Value, Window
from singa._ops.base import Values
from singa._ops.convolution import Convolution
from singa._ops.products import Contract

ALIGNMENT = 16  # bytes, which cuDNN and our vectors rely on


class CudaBackend(GpuBackend):
    def __init__(
        self, id: int, capacity: int, capability: int, allocate: Callable[[int], Any]
    ) -> None:
        super().__init__(f"cuda:{id}", capacity)
        self._id, self._allocate = id, allocate
        self._has_bfloat16 = capability >= 80

    @property
    def gains_by_mixing(self) -> bool:
        return self._has_bfloat16

    @cached_property
    def cublas(self) -> Cublas:
        with platform.selecting(self._id):
            return Cublas(self._allocate(WORKSPACE_BYTES))

    @cached_property
    def cudnn(self) -> Cudnn | None:
        with platform.selecting(self._id):
            return Cudnn.load()

    def decompose_product(self, op: Contract | Convolution, inputs: Values) -> Values | None:
        # A pointwise convolution is a plain product of the operands as they lie.
        is_product = isinstance(op, Contract) or (op.window, op.groups) == (Window((1, 1)), 1)
        if isinstance(op, Convolution) and not is_product and self.cudnn is not None:
            (result,) = op.infer(*inputs)
            shapes = (*(x.shape for x in inputs), result.shape)
            problem = Problem(op, result.dtype, shapes, self._rounds(inputs[0]))
            with platform.selecting(self._id):
                is_served = self.cudnn.serves(problem)
            if is_served:
                return CudnnConvolution(problem).outputs(*map(_channels_last, inputs))
        return super().decompose_product(op, inputs)

    def lower(self, plan: Plan, node: Node) -> None:
        match node:
            case CudnnConvolution(problem), inputs, outputs:
                assert self.cudnn is not None
                workspace = plan.temporary(Spec((self.cudnn.workspace_size(problem),), UINT8))
                run = partial(self.cudnn.run, problem)
                plan.steps.append(LibraryCall(run, (*inputs, *outputs, workspace)))
            case Contract() as op, (a, b), (c,) if gemm := self._gemm(op, a, b, c):
                plan.steps.append(LibraryCall(partial(self.cublas.multiply, gemm), (a, b, c)))
            case _:
                super().lower(plan, node)

    def _gemm(self, op: Contract, a: Value, b: Value, c: Value) -> Gemm | None:
        if a.dtype == BFLOAT16 and not self._has_bfloat16:
            return None
        return Gemm.of(Contraction.of(op, a, b, c), a.dtype, self._rounds(a))

    def _rounds(self, x: Value) -> bool:
        return self.switches.tf32 and x.dtype == FLOAT32


def _channels_last(x: Value) -> Value:
    is_ready = x.lies_in(CHANNELS_LAST) and x.offset * x.dtype.itemsize % ALIGNMENT == 0
    return x if is_ready else Copy(x.dtype, CHANNELS_LAST)(x)
