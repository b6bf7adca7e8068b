"""The primitives, over values that may live on a device or in a graph being built.

An op's shape rule, NumPy reference and gradient sit together. Gradients are made of ops, so
every device gets them.
"""

from singa._ops.value import Value, full, scalar  # isort: skip (the ops' imports end in this one)
from singa._ops.base import Buffer, Call, Composite, Executor, Gradients, Op, Scalar, Spec, fused
from singa._ops.convolution import Conv, ConvInputGrad, ConvWeightGrad
from singa._ops.indexing import CheckIndices, Gather, Scatter, concatenate, one_hot, pad, take
from singa._ops.normalization import LogSoftmax, Normalize, Softmax, SoftmaxCrossEntropy
from singa._ops.pointwise import Copy, elementwise, maximum, minimum, where
from singa._ops.pooling import average_pool, max_pool
from singa._ops.products import matmul
from singa._ops.recurrent import recur
from singa._ops.splitting import split
from singa._ops.windows import Window

__all__ = [
    "Buffer",
    "Call",
    "CheckIndices",
    "Composite",
    "Conv",
    "ConvInputGrad",
    "ConvWeightGrad",
    "Copy",
    "Executor",
    "Gather",
    "Gradients",
    "LogSoftmax",
    "Normalize",
    "Op",
    "Scalar",
    "Scatter",
    "Softmax",
    "SoftmaxCrossEntropy",
    "Spec",
    "Value",
    "Window",
    "average_pool",
    "concatenate",
    "elementwise",
    "full",
    "fused",
    "matmul",
    "max_pool",
    "maximum",
    "minimum",
    "one_hot",
    "pad",
    "recur",
    "scalar",
    "split",
    "take",
    "where",
]
