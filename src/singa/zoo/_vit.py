"""The vision transformer (Dosovitskiy and others, 2020), on patches of 16 x 16."""

from collections.abc import Iterator

from singa import autograd
from singa.layer import Conv2d, Layer, LayerNorm, TransformerBlock
from singa.layer._checks import float_shape, refuse
from singa.layer._weighted import Blueprint, Weighted
from singa.tensor import Tensor
from singa.zoo._blocks import chain, row
from singa.zoo._classifier import Classifier, Layouts

_PATCH, _DEPTH, _HEAD_WIDTH, _EPSILON = 16, 12, 64, 1e-6


class Patches(Layer):
    """(N, C, H, W) to (N, patches, width), row by row."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = Conv2d(width, _PATCH, stride=_PATCH)

    def forward(self, x: Tensor) -> Tensor:
        if any(side % _PATCH for side in float_shape(self, x, "(N, C, H, W)", (4,))[2:]):
            refuse(self, f"sides that are multiples of {_PATCH}", x, "Resize the images.")
        return autograd.transpose(autograd.reshape(self.conv(x), (0, 0, -1)), (0, 2, 1))


class _Tokens(Weighted):
    """Holds learned tokens, (1, count, width)."""

    _parameter_names = ("tokens",)
    tokens: Tensor

    def _blueprints(self, size: tuple[int, int]) -> dict[str, Blueprint | None]:
        return {"tokens": Blueprint((1, *size), lambda t: t.gaussian(0, 0.02))}


class ClassToken(_Tokens):
    """Puts one learned token before the others."""

    def _input_size(self, x: Tensor) -> tuple[int, int]:
        return 1, x.shape[2]

    def forward(self, x: Tensor) -> Tensor:
        (token,) = self._parameters_for(x)
        return autograd.cat([autograd.expand(token, (x.shape[0], 1, x.shape[2])), x], 1)


class Positions(_Tokens):
    """Adds a learned token to each, which tells it its place."""

    def _input_size(self, x: Tensor) -> tuple[int, int]:
        return x.shape[1], x.shape[2]

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1] != (count := self.tokens.shape[1]):
            remedy = "Use images of the size that the model was built for: 224 if it is pretrained."
            refuse(self, f"{count - 1} patches and the class token", x, remedy)
        return autograd.add(x, *self._parameters_for(x))


class FirstToken(Layer):
    def forward(self, x: Tensor) -> Tensor:
        return autograd.flatten(autograd.slice(x, [0], [1], [1]))


class ViT(Classifier):
    """The first input fixes the size of the images."""

    def __init__(self, width: int, num_classes: int) -> None:
        body = chain(
            patches=Patches(width),
            class_token=ClassToken(),
            positions=Positions(),
            blocks=row(*(_block(width // _HEAD_WIDTH) for _ in range(_DEPTH))),
            first=FirstToken(),
            norm=LayerNorm(epsilon=_EPSILON),
        )
        super().__init__(num_classes, body)

    def _layouts(self) -> Layouts:
        return {"torchvision": _torchvision_names(), "timm": _timm_names()}


def _block(heads: int) -> Layer:
    block = TransformerBlock(heads)
    block.attention_norm.epsilon = block.hidden_norm.epsilon = _EPSILON
    return block


def _torchvision_names() -> Iterator[str]:
    yield from ("conv_proj", "class_token", "encoder.pos_embedding")
    attention = *["self_attention.in_proj_"] * 3, "self_attention.out_proj"
    for block in range(_DEPTH):
        for name in ("ln_1", *attention, "ln_2", "mlp.0", "mlp.3"):
            yield f"encoder.layers.encoder_layer_{block}.{name}"
    yield from ("encoder.ln", "heads.head")


def _timm_names() -> Iterator[str]:
    yield from ("patch_embed.proj", "cls_token", "pos_embed")
    for block in range(_DEPTH):
        for name in ("norm1", *["attn.qkv"] * 3, "attn.proj", "norm2", "mlp.fc1", "mlp.fc2"):
            yield f"blocks.{block}.{name}"
    yield from ("norm", "head")
