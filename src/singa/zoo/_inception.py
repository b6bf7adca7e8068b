"""Inception V3 and V4 (Szegedy and others, 2015 and 2016).

Stages are named for the side of their maps when the input is 299 x 299.
"""

from typing import Any

from singa._tape import mode
from singa.layer import AvgPool2d, Dropout, Flatten, Layer, Linear, MaxPool2d
from singa.tensor import Tensor
from singa.zoo._blocks import Branches, GlobalAverage, chain, row
from singa.zoo._blocks import conv_norm_relu as conv
from singa.zoo._classifier import Classifier

ACROSS, DOWN = (1, 7), (7, 1)


class Inception(Classifier):
    """With an auxiliary head, `forward` returns its logits too while training."""

    def __init__(self, num_classes: int, *, side8: Layer, **lower: Layer) -> None:
        upper = chain(side8=side8, average=GlobalAverage(), dropout=Dropout(0.2))
        super().__init__(num_classes, chain(lower=chain(**lower), upper=upper))
        self.auxiliary: Layer | None = None

    def _add_auxiliary_head(self) -> None:
        last = Linear(self.head.out_features)
        self.auxiliary = row(AvgPool2d(5, 3), conv(128, 1), _unpadded(768, 5), Flatten(), last)

    def forward(self, x: Tensor) -> Any:
        lower, upper = self.body
        middle = lower(x)
        logits = self.head(upper(middle))
        if self.auxiliary is None:
            return logits
        second = self.auxiliary(middle)  # in either mode, so that `compile` makes its parameters
        return (logits, second) if mode.training else logits


class InceptionV3(Inception):
    def __init__(self, num_classes: int) -> None:
        def at35(pooled: int) -> Layer:
            fives, threes = (
                row(conv(48, 1), conv(64, 5)),
                row(conv(64, 1), conv(96, 3), conv(96, 3)),
            )
            return Branches(conv(64, 1), fives, threes, _pooled(pooled))

        def at17(c: int) -> Layer:
            once = row(conv(c, 1), conv(c, ACROSS), conv(192, DOWN))
            twice = row(
                conv(c, 1), conv(c, DOWN), conv(c, ACROSS), conv(c, DOWN), conv(192, ACROSS)
            )
            return Branches(conv(192, 1), once, twice, _pooled(192))

        def at8() -> Layer:
            once, twice = row(conv(384, 1), _fork(384)), row(conv(448, 1), conv(384, 3), _fork(384))
            return Branches(conv(320, 1), once, twice, _pooled(192))

        super().__init__(
            num_classes,
            stem=row(*_stem(), MaxPool2d(3, 2), conv(80, 1), _unpadded(192, 3), MaxPool2d(3, 2)),
            side35=row(*map(at35, (32, 64, 64))),
            side17=row(_down_to_17(64, 96, 96), *map(at17, (128, 160, 160, 192))),
            side8=row(_down_to_8(320, 192, 192), at8(), at8()),
        )


class InceptionV4(Inception):
    def __init__(self, num_classes: int) -> None:
        def at35() -> Layer:
            once, twice = row(conv(64, 1), conv(96, 3)), row(conv(64, 1), conv(96, 3), conv(96, 3))
            return Branches(conv(96, 1), once, twice, _pooled(96))

        def at17() -> Layer:
            once = row(conv(192, 1), conv(224, ACROSS), conv(256, DOWN))
            sevens = conv(192, DOWN), conv(224, ACROSS), conv(224, DOWN), conv(256, ACROSS)
            return Branches(conv(384, 1), once, row(conv(192, 1), *sevens), _pooled(128))

        def at8() -> Layer:
            twice = row(conv(384, 1), conv(448, (3, 1)), conv(512, (1, 3)), _fork(256))
            return Branches(conv(256, 1), row(conv(384, 1), _fork(256)), twice, _pooled(256))

        stem = row(
            *_stem(),
            Branches(MaxPool2d(3, 2), _unpadded(96, 3, 2)),
            Branches(
                row(conv(64, 1), _unpadded(96, 3)),
                row(conv(64, 1), conv(64, ACROSS), conv(64, DOWN), _unpadded(96, 3)),
            ),
            Branches(_unpadded(192, 3, 2), MaxPool2d(3, 2)),
        )
        super().__init__(
            num_classes,
            stem=stem,
            side35=row(*(at35() for _ in range(4))),
            side17=row(_down_to_17(192, 224, 256), *(at17() for _ in range(7))),
            side8=row(_down_to_8(192, 256, 320), *(at8() for _ in range(3))),
        )


def _unpadded(channels: int, kernel: int, stride: int = 1) -> Layer:
    return conv(channels, kernel, stride, padding=0)


def _stem() -> tuple[Layer, ...]:
    return _unpadded(32, 3, 2), _unpadded(32, 3), conv(64, 3)


def _pooled(channels: int) -> Layer:
    return row(AvgPool2d(3, 1, 1), conv(channels, 1))


def _fork(channels: int) -> Layer:
    return Branches(conv(channels, (1, 3)), conv(channels, (3, 1)))


def _down_to_17(first: int, second: int, third: int) -> Layer:
    long = row(conv(first, 1), conv(second, 3), _unpadded(third, 3, 2))
    return Branches(_unpadded(384, 3, 2), long, MaxPool2d(3, 2))


def _down_to_8(short: int, inner: int, outer: int) -> Layer:
    long = row(conv(inner, 1), conv(inner, ACROSS), conv(outer, DOWN), _unpadded(outer, 3, 2))
    return Branches(row(conv(192, 1), _unpadded(short, 3, 2)), long, MaxPool2d(3, 2))
