"""Multi-head attention, and the transformer block around it."""

from functools import partial
from typing import Any

from singa import autograd
from singa._core.layout import Shape
from singa._functional.attention import multi_head
from singa._ops import CheckIndices, Value
from singa.autograd._operator import call
from singa.layer._base import Layer
from singa.layer._checks import float_shape, refuse, share, tensor_shape, title, whole
from singa.layer._functions import Dropout
from singa.layer._linear import Linear
from singa.layer._normalization import LayerNorm
from singa.tensor import Tensor

_SEQUENCES = "(N, steps, features)"


class MultiHeadAttention(Layer):
    """Each step of an (N, T, D) query gathers from the S steps of a key and a value.

    The sublayers `query`, `key`, `value` and `output` are `Linear(D)`. With `causal`, step t sees
    keys up to t + S - T. `dropout` acts on the attention weights.
    """

    def __init__(
        self, num_heads: int, *, causal: bool = False, dropout: float = 0.0, bias: bool = True
    ) -> None:
        super().__init__()
        self.num_heads = whole(self, "num_heads", num_heads)
        self.dropout = share(self, "dropout", dropout)
        self.causal, self.bias = bool(causal), bool(bias)

    def initialize(self, query: Tensor, *others: Tensor | None, **named: Tensor | None) -> None:
        features = float_shape(self, query, _SEQUENCES, (3,))[2]
        if not features or features % self.num_heads:
            needs = f"features, on the last axis, that divide among {self.num_heads} heads"
            refuse(self, needs, query, "Change `num_heads`.")
        self.query, self.key, self.value, self.output = (
            Linear(features, bias=self.bias) for _ in range(4)
        )

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        *,
        mask: Tensor | None = None,
        key_mask: Tensor | None = None,
    ) -> Tensor:
        """`key` defaults to `query`, and `value` to `key`. Masks are 1 where attention may go.

        `mask` is (T, S), (N, T, S) or (N, heads, T, S), where any length may be 1.
        `key_mask` is (N, S), and is 0 at padding.
        """
        key = query if key is None else key
        value = key if value is None else value
        batch, steps, _ = float_shape(self, query, _SEQUENCES, (3,))
        sources = float_shape(self, key, _SEQUENCES, (3,))[1]
        for x in key, value:
            if float_shape(self, x, _SEQUENCES, (3,))[:2] != (batch, max(sources, 1)):
                needs = f"a key and a value of {batch} sequences, with the same steps, 1 or more"
                refuse(self, needs, x, "The batch axis comes first.")
        masks = self._masks(mask, key_mask, (batch, self.num_heads, steps, sources))
        settings: dict[str, Any] = {
            "heads": self.num_heads,
            "causal": self.causal,
            "ratio": self.dropout,
        }
        function = partial(multi_head, masks=masks, **settings)
        projected = self.query.forward(query), self.key.forward(key), self.value.forward(value)
        (mixed,) = call("Attention", function, *projected, mask=mask, key_mask=key_mask, **settings)
        return self.output.forward(mixed)

    def _masks(
        self, mask: Tensor | None, key_mask: Tensor | None, full: Shape
    ) -> tuple[Value, ...]:
        """Those that are given, with the four axes of `full`: (N, heads, T, S)."""
        batch, _, steps, sources = full
        found = []
        if mask is not None:
            shape = tensor_shape(self, mask)
            spread = {2: (1, 1, *shape), 3: (*shape[:1], 1, *shape[1:]), 4: shape}.get(len(shape))
            if not spread or any(n not in (1, m) for n, m in zip(spread, full, strict=True)):
                needs = f"a mask of shape {full[2:]}, {(batch, steps, sources)} or {full}"
                refuse(self, needs, mask, "Pass an (N, S) padding mask as `key_mask`.")
            found.append(mask._value.reshape(spread))
        if key_mask is not None:
            if tensor_shape(self, key_mask) != (batch, sources):
                needs = f"a key_mask of shape {(batch, sources)}"
                refuse(self, needs, key_mask, "It has one entry for each key.")
            found.append(key_mask._value.reshape((batch, 1, 1, sources)))
        for flags in found:
            remedy = "Use 1 where attention may go, and 0 elsewhere."
            CheckIndices(0, 2, f"{title(self)} needs mask entries", remedy).outputs(flags)
        return tuple(found)


class TransformerBlock(Layer):
    """Self-attention, then a GELU network of one hidden layer, on an (N, T, D) input.

    Each half reads a layer-normalised input and adds its result to it. `hidden_features`
    defaults to 4 D. `dropout` acts on the attention weights and on each half's result.
    """

    def __init__(
        self,
        num_heads: int,
        hidden_features: int | None = None,
        *,
        causal: bool = False,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if hidden_features is not None:
            hidden_features = whole(self, "hidden_features", hidden_features)
        self.hidden_features = hidden_features
        self.attention_norm = LayerNorm()
        self.attention = MultiHeadAttention(num_heads, causal=causal, dropout=dropout)
        self.hidden_norm = LayerNorm()
        self.drop = Dropout(dropout)

    def initialize(self, x: Tensor, **masks: Tensor | None) -> None:
        features = float_shape(self, x, _SEQUENCES, (3,))[2]
        self.attention.initialize(x)
        self.hidden = Linear(self.hidden_features or 4 * features)
        self.output = Linear(features)

    def forward(
        self, x: Tensor, *, mask: Tensor | None = None, key_mask: Tensor | None = None
    ) -> Tensor:
        """The masks are those of `MultiHeadAttention`."""
        gathered = self.attention(self.attention_norm(x), mask=mask, key_mask=key_mask)
        x = autograd.add(x, self.drop(gathered))
        hidden = autograd.gelu(self.hidden(self.hidden_norm(x)))
        return autograd.add(x, self.drop(self.output(hidden)))
