"""MobileNetV2 (Sandler and others, 2018)."""

from collections.abc import Iterator

from singa import autograd
from singa.layer import Dropout, Layer
from singa.tensor import Tensor
from singa.zoo._blocks import GlobalAverage, Residual, chain, conv, conv_norm, norm, row
from singa.zoo._classifier import Classifier, Layouts

# The channels, blocks and stride of each stage after the first, whose one block does not expand.
_STAGES = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
_EXPANSION = 6


class ReLU6(Layer):
    def forward(self, x: Tensor) -> Tensor:
        return autograd.clip(x, 0, 6)


class MobileNetV2(Classifier):
    def __init__(self, num_classes: int) -> None:
        layers = {"stem": _unit(32, 3, 2), "stage1": row(_unit(32, 3, group=32), conv_norm(16, 1))}
        before = 16
        for stage, (channels, depth, stride) in enumerate(_STAGES, 2):
            others = (Residual(_block(channels, channels, 1)) for _ in range(1, depth))
            layers[f"stage{stage}"] = row(_block(before, channels, stride), *others)
            before = channels
        body = chain(**layers, last=_unit(1280, 1), average=GlobalAverage(), dropout=Dropout(0.2))
        super().__init__(num_classes, body)

    def _layouts(self) -> Layouts:
        return {"torchvision": _torchvision_names(), "timm": _timm_names()}


def _unit(channels: int, kernel: int, stride: int = 1, group: int = 1) -> Layer:
    return chain(conv=conv(channels, kernel, stride, group=group), norm=norm(), relu=ReLU6())


def _block(before: int, after: int, stride: int) -> Layer:
    wide = _EXPANSION * before
    return chain(
        expand=_unit(wide, 1), depthwise=_unit(wide, 3, stride, wide), project=conv_norm(after, 1)
    )


def _torchvision_names() -> Iterator[str]:
    yield from ("features.0.0", "features.0.1")
    yield from (f"features.1.conv.{name}" for name in ("0.0", "0.1", "1", "2"))
    for block in range(2, 18):
        yield from (f"features.{block}.conv.{n}" for n in ("0.0", "0.1", "1.0", "1.1", "2", "3"))
    yield from ("features.18.0", "features.18.1", "classifier.1")


def _timm_names() -> Iterator[str]:
    yield from ("conv_stem", "bn1")
    yield from (f"blocks.0.0.{name}" for name in ("conv_dw", "bn1", "conv_pw", "bn2"))
    for stage, (_, depth, _) in enumerate(_STAGES, 1):
        for block in range(depth):
            for name in ("conv_pw", "bn1", "conv_dw", "bn2", "conv_pwl", "bn3"):
                yield f"blocks.{stage}.{block}.{name}"
    yield from ("conv_head", "bn2", "classifier")
