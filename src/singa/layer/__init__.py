"""Layers: functions of tensors that make their own parameters from the first input."""

from singa.layer._attention import MultiHeadAttention, TransformerBlock
from singa.layer._base import Layer
from singa.layer._convolution import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
    SeparableConv2d,
)
from singa.layer._functions import (
    GELU,
    Add,
    BinaryCrossEntropy,
    Cat,
    CrossEntropy,
    Dropout,
    Flatten,
    MeanSquareError,
    ReLU,
    Reshape,
    Sigmoid,
    SiLU,
    SoftMax,
    SoftMaxCrossEntropy,
    Tanh,
)
from singa.layer._hooks import HookHandle
from singa.layer._linear import Embedding, Gemm, Linear
from singa.layer._lora import add_lora, merge_lora
from singa.layer._normalization import BatchNorm2d, GroupNorm, InstanceNorm, LayerNorm, RMSNorm
from singa.layer._pooling import (
    AdaptiveAvgPool2d,
    AdaptiveMaxPool2d,
    AvgPool1d,
    AvgPool2d,
    AvgPool3d,
    MaxPool1d,
    MaxPool2d,
    MaxPool3d,
    Pooling2d,
)
from singa.layer._recurrent import LSTM, RNN, CudnnRNN
from singa.layer._sequential import Sequential
from singa.layer._v2.branches import Concat, Dummy, Merge, Slice, Split
from singa.layer._v2.dense import Dense
from singa.layer._v2.engine import get_layer_list
from singa.layer._v2.functions import Activation, Softmax
from singa.layer._v2.normalization import LRN, BatchNormalization, L2Norm
from singa.layer._v2.recurrent import GRU
from singa.layer._v2.windows import (
    AvgPooling1D,
    AvgPooling2D,
    Conv1D,
    Conv2D,
    MaxPooling1D,
    MaxPooling2D,
    Pooling2D,
)

__all__ = [
    "GELU",
    "GRU",
    "LRN",
    "LSTM",
    "RNN",
    "Activation",
    "AdaptiveAvgPool2d",
    "AdaptiveMaxPool2d",
    "Add",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "AvgPooling1D",
    "AvgPooling2D",
    "BatchNorm2d",
    "BatchNormalization",
    "BinaryCrossEntropy",
    "Cat",
    "Concat",
    "Conv1D",
    "Conv1d",
    "Conv2D",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "CrossEntropy",
    "CudnnRNN",
    "Dense",
    "Dropout",
    "Dummy",
    "Embedding",
    "Flatten",
    "Gemm",
    "GroupNorm",
    "HookHandle",
    "InstanceNorm",
    "L2Norm",
    "Layer",
    "LayerNorm",
    "Linear",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxPooling1D",
    "MaxPooling2D",
    "MeanSquareError",
    "Merge",
    "MultiHeadAttention",
    "Pooling2D",
    "Pooling2d",
    "RMSNorm",
    "ReLU",
    "Reshape",
    "SeparableConv2d",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Slice",
    "SoftMax",
    "SoftMaxCrossEntropy",
    "Softmax",
    "Split",
    "Tanh",
    "TransformerBlock",
    "add_lora",
    "engine",
    "get_layer_list",
    "merge_lora",
]

engine = "cudnn"  # whose conventions the named layers follow; it never chooses hardware
