"""Layers that are one matrix: products with it, and look-ups in it."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from singa import autograd
from singa._core.dtypes import FLOAT32
from singa._functional.affine import affine
from singa.autograd._operator import call
from singa.device import get_default_device
from singa.layer._checks import ANY_RANK, choice, float_shape, refuse, tensor_shape, whole
from singa.layer._weighted import Blueprint, Weighted, glorot, old_form
from singa.tensor import Tensor


class Linear(Weighted):
    """`x @ W + b` on the last axis of `x`. `W` is (in, out) and `b` is (out,)."""

    _parameter_names, _size_name = ("W", "b"), "in_features"
    in_features: int
    W: Tensor
    b: Tensor | None

    @old_form("in_features out_features", "bias")
    def __init__(self, out_features: int, *, bias: bool = True) -> None:
        super().__init__()
        self.out_features = whole(self, "out_features", out_features)
        self.bias = bool(bias)

    def _input_size(self, x: Tensor) -> int:
        return float_shape(self, x, "(N, ..., features)", range(1, ANY_RANK))[-1]

    def _blueprints(self, size: int) -> dict[str, Blueprint | None]:
        out = self.out_features
        return {
            "W": Blueprint((size, out), glorot(size + out)),
            "b": Blueprint((out,)) if self.bias else None,
        }

    def forward(self, x: Tensor) -> Tensor:
        if self._input_size(x) != self.W.shape[0]:
            remedy = "Flatten or resize the input, or build a new layer."
            refuse(self, f"{self.W.shape[0]} features on the last axis", x, remedy)
        return call("Linear", affine, x, *self._parameters_for(x, self.W))[0]


class Gemm(Weighted):
    """`autograd.gemm(x, W, b, ...)`. `W` is (out, in) if `transB`, else (in, out)."""

    _parameter_names, _size_name = ("W", "b"), "in_features"
    in_features: int
    W: Tensor
    b: Tensor | None

    def __init__(
        self,
        nb_kernels: int,
        alpha: float = 1.0,
        beta: float = 1.0,
        transA: bool = False,
        transB: bool = True,
        bias: bool = True,
        bias_shape: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self.nb_kernels = whole(self, "nb_kernels", nb_kernels)
        self.alpha, self.beta = alpha, beta
        self.transA, self.transB, self.bias = bool(transA), bool(transB), bool(bias)
        lengths = (1, self.nb_kernels) if bias_shape is None else bias_shape
        self.bias_shape = tuple(whole(self, "each of bias_shape", n) for n in lengths)

    def _input_size(self, x: Tensor) -> int:
        axes = "(features, N)" if self.transA else "(N, features)"
        return float_shape(self, x, axes, (2,))[0 if self.transA else 1]

    def _blueprints(self, size: int) -> dict[str, Blueprint | None]:
        out = self.nb_kernels
        return {
            "W": Blueprint((out, size) if self.transB else (size, out), glorot(size + out)),
            "b": Blueprint(self.bias_shape) if self.bias else None,
        }

    def forward(self, x: Tensor) -> Tensor:
        features = self.W.shape[1 if self.transB else 0]
        if self._input_size(x) != features:
            needs = f"{features} features on axis {0 if self.transA else 1}"
            refuse(self, needs, x, "Check `transA`, or build a new layer.")
        W, b, *_ = *self._parameters_for(x), None
        return autograd.gemm(x, W, b, self.alpha, self.beta, self.transA, self.transB)


class Embedding(Weighted):
    """The rows of `W`, which is (`input_dim`, `output_dim`), at the indices `x`."""

    _parameter_names = ("W",)
    W: Tensor

    def __init__(self, input_dim: int, output_dim: int, initializer: str = "gaussian") -> None:
        super().__init__()
        self.input_dim = whole(self, "input_dim", input_dim)
        self.output_dim = whole(self, "output_dim", output_dim)
        self.initializer = choice(self, "initializer", initializer, ("gaussian", "uniform"))

    def _blueprints(self, size: Any) -> dict[str, Blueprint | None]:
        def fill(t: Tensor) -> Tensor:
            return t.uniform(-1, 1) if self.initializer == "uniform" else t.gaussian(0, 1)

        return {"W": Blueprint((self.input_dim, self.output_dim), fill)}

    def initialize(self, x: Tensor) -> None:
        tensor_shape(self, x)
        self._build(None, x.device, FLOAT32)

    def from_pretrained(self, W: Tensor | ArrayLike, freeze: bool = True) -> None:
        """Copy `W` into the table. A frozen table is still saved, but gets no gradient."""
        if not hasattr(self, "W"):
            self._build(None, get_default_device(), FLOAT32)
        self.set_params(W=W)
        self.W.requires_grad = not freeze

    def forward(self, x: Tensor) -> Tensor:
        tensor_shape(self, x)
        self.device_check(x, self.W)
        return autograd.embedding(x, self.W)
