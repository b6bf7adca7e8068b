"""Differentiable functions of tensors, and the gradients of their results.

Assign `autograd.training = True` before computing anything that `backward` is to go through.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from singa._tape import mode
from singa.autograd._activations import (
    clip,
    dropout,
    elu,
    gelu,
    hardsigmoid,
    leakyrelu,
    log_softmax,
    prelu,
    relu,
    selu,
    silu,
    softmax,
    softplus,
    softsign,
)
from singa.autograd._backward import backward, grad, gradients, no_grad, watch
from singa.autograd._define import CLASSES
from singa.autograd._elementwise import (
    _and,
    _not,
    _or,
    _xor,
    abs,
    acos,
    acosh,
    add,
    add_all,
    asin,
    asinh,
    atan,
    atanh,
    cast,
    ceil,
    cos,
    cosh,
    div,
    equal,
    erf,
    exp,
    floor,
    greater,
    identity,
    less,
    log,
    max,
    mean,
    min,
    mul,
    negative,
    pow,
    reciprocal,
    round,
    rounde,
    sigmoid,
    sign,
    sin,
    sinh,
    sqrt,
    sub,
    sum,
    tan,
    tanh,
)
from singa.autograd._indexing import (
    embedding,
    gather,
    nonzero,
    onehot,
    pad,
    scatter_elements,
    slice,
    where,
)
from singa.autograd._losses import (
    binary_cross_entropy,
    cross_entropy,
    mse_loss,
    ranking_loss,
    softmax_cross_entropy,
)
from singa.autograd._operator import Operator
from singa.autograd._products import (
    add_bias,
    cossim,
    gemm,
    globalaveragepool,
    matmul,
    reduce_mean,
    reduce_sum,
)
from singa.autograd._shapes import (
    cat,
    constant_of_shape,
    depth_to_space,
    expand,
    flatten,
    reshape,
    shape,
    space_to_depth,
    split,
    squeeze,
    tile,
    transpose,
    unsqueeze,
    upsample,
)

__all__ = [
    "Operation",
    "Operator",
    "_and",
    "_not",
    "_or",
    "_xor",
    "abs",
    "acos",
    "acosh",
    "add",
    "add_all",
    "add_bias",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "backward",
    "binary_cross_entropy",
    "cast",
    "cat",
    "ceil",
    "clip",
    "constant_of_shape",
    "cos",
    "cosh",
    "cossim",
    "cross_entropy",
    "depth_to_space",
    "div",
    "dropout",
    "elu",
    "embedding",
    "equal",
    "erf",
    "exp",
    "expand",
    "flatten",
    "floor",
    "gather",
    "gelu",
    "gemm",
    "globalaveragepool",
    "grad",
    "gradients",
    "greater",
    "hardsigmoid",
    "identity",
    "leakyrelu",
    "less",
    "log",
    "log_softmax",
    "matmul",
    "max",
    "mean",
    "min",
    "mse_loss",
    "mul",
    "negative",
    "no_grad",
    "nonzero",
    "onehot",
    "pad",
    "pow",
    "prelu",
    "ranking_loss",
    "reciprocal",
    "reduce_mean",
    "reduce_sum",
    "relu",
    "reshape",
    "round",
    "rounde",
    "scatter_elements",
    "selu",
    "shape",
    "sigmoid",
    "sign",
    "silu",
    "sin",
    "sinh",
    "slice",
    "softmax",
    "softmax_cross_entropy",
    "softplus",
    "softsign",
    "space_to_depth",
    "split",
    "sqrt",
    "squeeze",
    "sub",
    "sum",
    "tan",
    "tanh",
    "tile",
    "training",
    "transpose",
    "unsqueeze",
    "upsample",
    "watch",
    "where",
]

training: bool  # a property of the module, so that assigning it reaches the tape
Operation = Operator

_CLASSES = {**CLASSES, "ElemMatmul": CLASSES["Mul"]}
globals().update(_CLASSES)
__all__ += sorted(_CLASSES)

# These lived here in SINGA 2.0. `layer` imports this module, so they are fetched on first use.
_LAYERS = frozenset(
    {"Layer", "Linear", "Conv2d", "SeparableConv2d", "BatchNorm2d", "RNN", "LSTM", "Pooling2d"}
    | {"MaxPool1d", "MaxPool2d", "AvgPool1d", "AvgPool2d"}
)


def __getattr__(name: str) -> Any:
    if name in _LAYERS:
        return getattr(import_module("singa.layer"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_LAYERS]


class _Module(ModuleType):
    @property
    def training(self) -> bool:
        return mode.is_training()

    @training.setter
    def training(self, training: bool) -> None:
        mode.training = training


sys.modules[__name__].__class__ = _Module
