"""One block of any family: attention, then a feed-forward network."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from singa import functional as F
from singa import layer
from singa._functional.attention import attend, attend_after
from singa._ops import Value
from singa._tape import mode
from singa.autograd._operator import call
from singa.tensor import Tensor
from singa.zoo._text.architecture import Architecture

# Gives the layer at a path its published weights, for inputs of a size, and returns it.
Fill: TypeAlias = Callable[[str, Any, Any], Any]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
}


class Past(NamedTuple):
    """The tokens of one text that came before."""

    cache: Tensor  # (blocks, keys and values, 1, heads, capacity, features)
    length: Tensor  # how much of it is filled
    fresh: list[Tensor]  # to which each block adds its new keys and values

    def of_block(self, number: int) -> list[Tensor]:
        """Its keys and its values."""
        cache = self.cache._value
        halves = (cache[number : number + 1, half : half + 1] for half in (0, 1))
        return [Tensor._wrap(half.reshape(cache.shape[2:])) for half in halves]


class Sight(NamedTuple):
    """What all blocks share. The masks are by window: of the new keys, then of any earlier ones."""

    masks: dict[int | None, list[Tensor]]
    angles: list[Tensor]  # the cosines and the sines
    past: Past | None


def norm_of(shape: Architecture) -> layer.Layer:
    return (layer.RMSNorm if shape.rotary else layer.LayerNorm)(epsilon=shape.epsilon)


class Block(layer.Layer):
    """A decoder normalises what goes into each half, and an encoder what comes out."""

    def __init__(self, shape: Architecture, number: int, fill: Fill) -> None:
        super().__init__()
        self.architecture, self.number = shape, number

        def linear(name: str, inputs: int, outputs: int) -> Any:
            made = layer.Linear(outputs, bias=name in shape.biased)
            return fill(f"blocks.{number}.{name}", made, inputs)

        def norm(name: str, size: int) -> Any:
            return fill(f"blocks.{number}.{name}", norm_of(shape), size)

        width, parts = shape.width, shape.family.block_parts
        queries, keys = shape.heads * shape.head_size, shape.key_heads * shape.head_size
        self.attention_norm = norm("attention_norm", width)
        self.joined = linear("joined", width, 3 * width) if "joined" in parts else None
        if self.joined is None:
            self.query = linear("query", width, queries)
            self.key, self.value = linear("key", width, keys), linear("value", width, keys)
        if shape.norms_heads:
            self.query_norm = norm("query_norm", shape.head_size)
            self.key_norm = norm("key_norm", shape.head_size)
        self.output = linear("output", queries, width)
        self.feed_norm = norm("feed_norm", width)
        self.gate = linear("gate", width, shape.inner) if "gate" in parts else None
        self.up, self.down = linear("up", width, shape.inner), linear("down", shape.inner, width)

    def forward(self, x: Tensor, sight: Sight) -> Any:
        if self.architecture.is_causal:
            x = F.add(x, self._attend(self.attention_norm(x), sight))
            return F.add(x, self._feed(self.feed_norm(x)))
        x = self.attention_norm(F.add(x, self._attend(x, sight)))
        return self.feed_norm(F.add(x, self._feed(x)))

    def _attend(self, x: Tensor, sight: Sight) -> Tensor:
        shape, (n, steps, _) = self.architecture, x.shape
        own = shape.blocks[self.number]
        if self.joined is None:
            parts = [self.query(x), self.key(x), self.value(x)]
        else:
            parts = F.chunk(self.joined(x), 3, -1)
        q, k, v = (F.reshape(t, (n, steps, -1, shape.head_size)) for t in parts)
        if shape.norms_heads:
            q, k = self.query_norm(q), self.key_norm(k)
        q, k, v = (F.permute(t, (0, 2, 1, 3)) for t in (q, k, v))
        if own.turns:
            q, k = (F.rotary_embedding(t, *sight.angles) for t in (q, k))
        masks = sight.masks[own.window]
        if sight.past is None:
            ratio = shape.dropout["weights"] if mode.training else 0.0
            function = partial(_attention, causal=shape.is_causal, scale=own.scale, ratio=ratio)
            (y,) = call("attention", function, q, k, v, masks[0])
        else:
            sight.past.fresh.extend((k, v))
            earlier = sight.past.of_block(self.number)
            operands = q, *earlier, masks[1], k, v, masks[0]
            (y,) = call("attention", partial(attend_after, scale=own.scale), *operands)
        y = F.reshape(F.permute(y, (0, 2, 1, 3)), (n, steps, -1))
        return dropped(shape, "output", self.output(y))

    def _feed(self, x: Tensor) -> Tensor:
        activate = _ACTIVATIONS[self.architecture.activation]
        if self.gate is None:
            inner = activate(self.up(x))
        else:
            inner = F.mul(activate(self.gate(x)), self.up(x))
        return dropped(self.architecture, "down", self.down(inner))


def dropped(shape: Architecture, where: str, x: Tensor) -> Tensor:
    ratio = shape.dropout.get(where)
    return F.dropout(x, ratio) if ratio and mode.training else x


def _attention(
    q: Value, k: Value, v: Value, mask: Value, *, causal: bool, scale: float, ratio: float
) -> Value:
    return attend("attention", q, k, v, [mask], None, causal, scale, ratio)
