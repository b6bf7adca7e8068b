"""Low-rank adapters: a frozen model learns through two thin matrices beside each linear layer."""

from functools import partial
from math import sqrt

import numpy as np

from singa._core.dtypes import FLOAT32
from singa._functional.affine import affine
from singa._ops import Value
from singa._runtime import unrecorded
from singa.autograd._operator import call
from singa.layer._base import Layer
from singa.layer._checks import positive, whole
from singa.layer._linear import Linear
from singa.tensor import Tensor, from_numpy


class AdaptedLinear(Linear):
    """`x @ W + b + lora_scale * x @ lora_A @ lora_B`. `add_lora` turns a `Linear` into one."""

    lora_A: Tensor
    lora_B: Tensor
    lora_scale: float

    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        self.device_check(x, self.lora_A, self.lora_B)
        function = partial(_adapted, scale=self.lora_scale)
        return call("LoRA", function, y, x, self.lora_A, self.lora_B)[0]

    def merged(self) -> Value:
        """The one matrix that does the same. It is wide, as 16 bits would round the change away."""
        w, a, b = self.W._value.widened(), self.lora_A._value, self.lora_B._value
        with unrecorded():
            return (w + affine(a * self.lora_scale, b).cast(w.dtype)).arranged(w.order)


def _adapted(y: Value, x: Value, a: Value, b: Value, *, scale: float) -> Value:
    return y + affine(affine(x.cast(a.dtype), a) * scale, b).cast(y.dtype)


def add_lora(net: Layer, rank: int = 8, *, alpha: float | None = None, seed: int = 0) -> None:
    """Freeze `net`, and give each `Linear` in it but the head an adapter, which alone is trained.

    The head is `net.head` if there is such an attribute, and else the last `Linear`. An adapter
    adds `alpha / rank * x @ lora_A @ lora_B`, which starts at 0. `alpha` is twice `rank` unless
    given, and `seed` decides `lora_A`.
    """
    rank, who = whole(net, "rank", rank), type(net).__name__
    scale = 2.0 if alpha is None else positive(net, "alpha", alpha) / rank
    within = list(net._layers_within())
    if any(isinstance(x, AdaptedLinear) for x in within):
        raise ValueError(f"{who} has adapters already. Call `merge_lora` before adding more.")
    linears = [x for x in within if type(x) is Linear]
    if not hasattr(net, "head"):
        linears = linears[:-1]
    elif isinstance(net.head, Layer):
        linears = [x for x in linears if x not in set(net.head._layers_within())]
    if not linears or not all(hasattr(x, "W") for x in linears):
        raise ValueError(
            f"add_lora needs Linear layers with weights besides the head, but {who} has none, or "
            "has some that have not run. A model makes its weights when it is compiled or called."
        )
    for parameter in net.get_params().values():
        parameter.requires_grad = False
    random = np.random.default_rng(seed)
    for linear in linears:
        inputs, outputs = linear.W.shape
        linear.__class__ = AdaptedLinear  # in place, so that whatever holds it has the adapter
        vars(linear)["lora_scale"] = scale
        down = random.uniform(-1, 1, (inputs, rank)) / sqrt(inputs)
        for name, array in ("lora_A", down), ("lora_B", np.zeros((rank, outputs))):
            adapter = from_numpy(array.astype(FLOAT32), linear.W.device)
            adapter.stores_grad = True
            setattr(linear, name, adapter)


def merge_lora(net: Layer) -> None:
    """Fold each adapter into its layer's `W`, which becomes float32 if it had 16 bits.

    The results stay the same, and the weights stay frozen.
    """
    adapted = [x for x in net._layers_within() if isinstance(x, AdaptedLinear)]
    if not adapted:
        raise ValueError(f"{type(net).__name__} has no adapters to merge. `add_lora` makes them.")
    for linear in adapted:
        weight = Tensor._wrap(linear.merged())  # a new one, since another layer may share the old
        weight.requires_grad, weight.stores_grad = linear.W.requires_grad, linear.W.stores_grad
        linear.W = weight
        del linear.lora_A, linear.lora_B, linear.lora_scale
        linear.__class__ = Linear  # type: ignore[assignment]
