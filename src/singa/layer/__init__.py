"""Layers: functions of tensors that make their own parameters from the first input."""

from singa.layer._attention import MultiHeadAttention, TransformerBlock
from singa.layer._base import Layer
from singa.layer._convolution import (
    Conv1d,
    Conv2d,
    ConvTranspose1d,
    ConvTranspose2d,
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
from singa.layer._linear import Embedding, Gemm, Linear
from singa.layer._normalization import BatchNorm2d, GroupNorm, LayerNorm
from singa.layer._pooling import (
    AdaptiveAvgPool2d,
    AdaptiveMaxPool2d,
    AvgPool1d,
    AvgPool2d,
    MaxPool1d,
    MaxPool2d,
    Pooling2d,
)
from singa.layer._recurrent import LSTM, RNN, CudnnRNN
from singa.layer._sequential import Sequential

__all__ = [
    "GELU",
    "LSTM",
    "RNN",
    "AdaptiveAvgPool2d",
    "AdaptiveMaxPool2d",
    "Add",
    "AvgPool1d",
    "AvgPool2d",
    "BatchNorm2d",
    "BinaryCrossEntropy",
    "Cat",
    "Conv1d",
    "Conv2d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "CrossEntropy",
    "CudnnRNN",
    "Dropout",
    "Embedding",
    "Flatten",
    "Gemm",
    "GroupNorm",
    "Layer",
    "LayerNorm",
    "Linear",
    "MaxPool1d",
    "MaxPool2d",
    "MeanSquareError",
    "MultiHeadAttention",
    "Pooling2d",
    "ReLU",
    "Reshape",
    "SeparableConv2d",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "SoftMax",
    "SoftMaxCrossEntropy",
    "Tanh",
    "TransformerBlock",
]
