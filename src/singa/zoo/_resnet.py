"""Residual networks (He and others, 2015 and 2016)."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from singa.layer import Layer, MaxPool2d, ReLU
from singa.zoo._blocks import (
    GlobalAverage,
    Residual,
    chain,
    conv,
    conv_norm,
    conv_norm_relu,
    norm,
    norm_relu_conv,
    row,
)
from singa.zoo._classifier import Classifier, Layouts

# From a stage's channels, the stride, and whether the block is the first of its stage.
Block: TypeAlias = Callable[[int, int, bool], Layer]


def basic(channels: int, stride: int, _first: bool) -> Layer:
    path = row(conv_norm_relu(channels, 3, stride), conv_norm(channels, 3))
    shortcut = conv_norm(channels, 1, stride) if stride > 1 else None
    return chain(sum=Residual(path, shortcut), relu=ReLU())


def bottleneck(channels: int, stride: int, first: bool, *, widening: int = 1) -> Layer:
    path = row(*_narrow_part(widening * channels, stride), conv_norm(4 * channels, 1))
    shortcut = conv_norm(4 * channels, 1, stride) if first else None
    return chain(sum=Residual(path, shortcut), relu=ReLU())


def norm_after_sum(channels: int, stride: int, first: bool) -> Layer:
    path = row(*_narrow_part(channels, stride), conv(4 * channels, 1))
    shortcut = conv_norm(4 * channels, 1, stride) if first else None
    return chain(sum=Residual(path, shortcut), norm=norm(), relu=ReLU())


def preactivated(channels: int, stride: int, first: bool) -> Layer:
    rest = norm_relu_conv(channels, 3, stride), norm_relu_conv(4 * channels, 1)
    if not first:
        return Residual(row(norm_relu_conv(channels, 1), *rest))
    both = Residual(row(conv(channels, 1), *rest), conv(4 * channels, 1, stride))
    return chain(norm=norm(), relu=ReLU(), sum=both)


def _narrow_part(channels: int, stride: int) -> tuple[Layer, Layer]:
    return conv_norm_relu(channels, 1), conv_norm_relu(channels, 3, stride)


def stages(block: Block, channels: int, depths: Sequence[int]) -> dict[str, Layer]:
    """Each stage after the first halves the side and doubles the channels."""
    return {
        f"stage{stage + 1}": row(
            block(channels << stage, 2 if stage else 1, True),
            *(block(channels << stage, 1, False) for _ in range(1, depth)),
        )
        for stage, depth in enumerate(depths)
    }


class ResNet(Classifier):
    def __init__(self, block: Block, depths: Sequence[int], num_classes: int) -> None:
        last = {"norm": norm(), "relu": ReLU()} if block is preactivated else {}
        body = chain(
            stem=conv_norm_relu(64, 7, 2),
            pool=MaxPool2d(3, 2, 1),
            **stages(block, 64, depths),
            **last,
            average=GlobalAverage(),
        )
        super().__init__(num_classes, body)
        self._depths, self._is_basic = tuple(depths), block is basic

    def _layouts(self) -> Layouts:
        return {"torchvision": self._torchvision_names()}

    def _torchvision_names(self) -> Iterator[str]:
        yield from ("conv1", "bn1")
        for stage, depth in enumerate(self._depths, 1):
            for place in range(depth):
                block = f"layer{stage}.{place}"
                for i in (1, 2) if self._is_basic else (1, 2, 3):
                    yield from (f"{block}.conv{i}", f"{block}.bn{i}")
                if place == 0 and (stage > 1 or not self._is_basic):
                    yield from (f"{block}.downsample.0", f"{block}.downsample.1")
        yield "fc"
