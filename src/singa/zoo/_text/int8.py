"""A transformer's matrices as int8, with a scale for each output. Arithmetic stays in float32."""

from typing import TYPE_CHECKING, Any

import numpy as np

from singa._core.dtypes import FLOAT32
from singa._core.levels import symmetric_levels
from singa._functional.affine import affine
from singa._functional.indexing import embedding
from singa._ops import Value
from singa.autograd._operator import call
from singa.layer import Layer, Linear, merge_lora
from singa.layer._lora import AdaptedLinear
from singa.tensor import Tensor

if TYPE_CHECKING:
    from singa.zoo._text.transformer import Transformer

_AT_ONCE = 1 << 20  # weights that are held in float32 while they are rounded


class Int8Layer(Layer):
    """`W * scale` stands for the matrix. Neither is trained."""

    _statistic_names = "W", "scale"
    W: Tensor
    scale: Tensor


class Int8Linear(Int8Layer):
    b: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        bias = () if self.b is None else (self.b,)
        self.device_check(x, self.W, self.scale, *bias)
        return call("Linear", _product, x, self.W, self.scale, *bias)[0]


class Int8Table(Int8Layer):
    def forward(self, ids: Tensor) -> Tensor:
        self.device_check(ids, self.W, self.scale)
        return call("Embedding", _rows, ids, self.W, self.scale)[0]


def _product(x: Value, w: Value, scale: Value, b: Value | None = None) -> Value:
    y = affine(x, w) * scale
    return y if b is None else y + b.cast(y.dtype)


def _rows(ids: Value, w: Value, scale: Value) -> Value:
    return embedding(ids, w).cast(FLOAT32) * embedding(ids, scale.reshape((scale.size, 1)))


def round_layer(layer: Any) -> None:
    """Turn a `Linear` or an `Embedding` into its int8 form, in place."""
    device, is_linear = layer.W.device, isinstance(layer, Linear)
    rows = layer.W._value.mT if is_linear else layer.W._value  # one for each scale
    count = max(_AT_ONCE // rows.shape[1], 1)
    parts = (device.read(rows[first : first + count]) for first in range(0, rows.shape[0], count))
    rounded = zip(*(symmetric_levels(part, 0) for part in parts), strict=True)
    levels, scale = (device.upload(np.concatenate(arrays)) for arrays in rounded)
    layer.__class__ = Int8Linear if is_linear else Int8Table
    layer.W, layer.scale = _fixed(levels.mT if is_linear else levels), _fixed(scale)


def round_model(net: "Transformer") -> None:
    """Round the linear layers and the table of tokens that are not yet, after merging adapters."""
    if any(isinstance(part, AdaptedLinear) for part in net._layers_within()):
        merge_lora(net)
    for part in list(net._layers_within()):
        if type(part) is Linear or (part is net.tokens and not isinstance(part, Int8Table)):
            round_layer(part)
    if net.architecture.is_causal and net.head is None:
        head: Any = Int8Linear()
        head.W, head.scale = _fixed(net.tokens.W._value.mT), net.tokens.scale
        net.head = head
    device = net._home_device()
    with device.lock:
        device.pool.clear()  # which would keep the memory of the wider weights


def _fixed(value: Value) -> Tensor:
    x = Tensor._wrap(value)
    x.requires_grad = False
    return x
