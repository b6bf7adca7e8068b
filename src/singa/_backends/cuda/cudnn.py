"""Convolutions through cuDNN's graph interface."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

from singa._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from singa._core.layout import CHANNELS_LAST, Shape, dense_strides
from singa._ops import Conv, ConvInputGrad, ConvWeightGrad, Op, Spec, Value
from singa._ops.convolution import Convolution

_TYPES = {FLOAT32: "FLOAT", FLOAT16: "HALF", BFLOAT16: "BFLOAT16"}
_NODES: dict[type[Convolution], tuple[str, str, str]] = {  # each op's node, and its two inputs
    Conv: ("conv_fprop", "image", "weight"),
    ConvInputGrad: ("conv_dgrad", "loss", "filter"),
    ConvWeightGrad: ("conv_wgrad", "image", "loss"),
}
# Engines that would make runs differ, or round more than the dtype does
_UNWANTED = (
    *("NONDETERMINISTIC", "DOWN_CONVERT_INPUTS", "REDUCED_PRECISION_REDUCTION"),
    *("FFT", "WINOGRAD"),
)
MOST_WORKSPACE_BYTES = 1 << 30


class Problem(NamedTuple):
    """`shapes` are those of the two inputs and the result, which all lie channels-last."""

    op: Convolution
    dtype: DType
    shapes: tuple[Shape, ...]
    tf32: bool


@dataclass(frozen=True, slots=True)
class CudnnConvolution(Op):
    """A convolution, or one of its gradients, that cuDNN has an engine for."""

    problem: Problem

    @property
    def title(self) -> str:
        return f"cuDNN {self.problem.op.title}"

    @property
    def stands_for(self) -> Op:
        return self.problem.op

    def infer(self, a: Value, b: Value) -> tuple[Spec]:
        return (Spec(self.problem.shapes[2], a.dtype, CHANNELS_LAST),)


class Cudnn:
    """A handle on the current card, and an engine for each problem met."""

    def __init__(self, library: Any) -> None:
        self._library = library
        self.handle = library.create_handle()
        self._graphs: dict[Problem, Any] = {}

    @staticmethod
    def load() -> Cudnn | None:
        """None if the frontend, or cuDNN itself, is not installed."""
        try:
            import cudnn
            from cuda.pathfinder import load_nvidia_dynamic_lib

            load_nvidia_dynamic_lib("cudart")  # the frontend opens it by its bare name
            cudnn.backend_version()
        except (ImportError, OSError, RuntimeError):
            return None
        return Cudnn(cudnn)

    def serves(self, problem: Problem) -> bool:
        if problem not in self._graphs:
            is_even = all(before == after >= 0 for before, after in problem.op.window.padding)
            is_known = is_even and problem.dtype in _TYPES and problem.op.window.axes == 2
            self._graphs[problem] = self._build(problem) if is_known else None
        return self._graphs[problem] is not None

    def workspace_size(self, problem: Problem) -> int:
        return int(self._graphs[problem].get_workspace_size())

    def run(self, problem: Problem, stream: int, a: int, b: int, y: int, workspace: int) -> None:
        self._library.set_stream(self.handle, stream)
        self._graphs[problem].execute({1: a, 2: b, 3: y}, workspace, handle=self.handle)

    def _build(self, problem: Problem) -> Any:
        """The engine comes from cuDNN's heuristics and not from timing, so runs repeat exactly."""
        cudnn, window = self._library, problem.op.window
        type = getattr(cudnn.data_type, _TYPES[problem.dtype])
        graph = cudnn.pygraph(
            io_data_type=type, compute_data_type=cudnn.data_type.FLOAT, handle=self.handle
        )
        node, *names = _NODES[problem.op.__class__]
        layouts = [(list(s), list(dense_strides(s, CHANNELS_LAST))) for s in problem.shapes]
        inputs = {
            name: graph.tensor(dim=shape, stride=strides, data_type=type, name=name, uid=uid)
            for uid, name, (shape, strides) in zip((1, 2), names, layouts, strict=False)
        }
        y = getattr(graph, node)(
            **inputs,
            padding=[before for before, _ in window.padding],
            stride=list(window.stride),
            dilation=list(window.dilation),
        )
        y.set_output(True).set_data_type(type).set_dim(layouts[2][0]).set_stride(layouts[2][1])
        y.set_uid(3)
        is_strict = problem.dtype == FLOAT32 and not problem.tf32
        unwanted = (*_UNWANTED, "TENSOR_CORE") if is_strict else _UNWANTED
        try:
            graph.validate()
            graph.build_operation_graph()
            graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
            graph.deselect_numeric_notes([getattr(cudnn.numerical_note, n) for n in unwanted])
            graph.deselect_workspace_greater_than(MOST_WORKSPACE_BYTES)
            graph.check_support()
            graph.build_plans()
        except cudnn.cudnnGraphNotSupportedError:
            return None
        except RuntimeError as error:
            message = f"cuDNN failed to plan a convolution, so a slower kernel runs it: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            return None
        return graph
