"""GoogLeNet (Szegedy and others, 2014) as BVLC published it, without the auxiliary heads."""

from singa._functional.windows import rounded_up
from singa._ops import Window
from singa.layer import Dropout, Layer, MaxPool2d
from singa.tensor import Tensor
from singa.zoo._blocks import Branches, GlobalAverage, LocalResponseNorm, chain, conv_relu, row
from singa.zoo._classifier import Classifier


class Halve(MaxPool2d):
    """Maxima of 3 x 3 at a stride of 2. The last window may hang over the edge."""

    def __init__(self) -> None:
        super().__init__(3, 2)

    def _window_over(self, x: Tensor) -> Window:
        return rounded_up(super()._window_over(x), x.shape[2:], drops_empty=False)


class GoogLeNet(Classifier):
    def __init__(self, num_classes: int) -> None:
        body = chain(
            stage1=row(conv_relu(64, 7, 2), Halve(), LocalResponseNorm(5, 1e-4)),
            stage2=row(conv_relu(64, 1), conv_relu(192, 3), LocalResponseNorm(5, 1e-4), Halve()),
            stage3=row(
                _inception(64, (96, 128), (16, 32), 32),
                _inception(128, (128, 192), (32, 96), 64),
                Halve(),
            ),
            stage4=row(
                _inception(192, (96, 208), (16, 48), 64),
                _inception(160, (112, 224), (24, 64), 64),
                _inception(128, (128, 256), (24, 64), 64),
                _inception(112, (144, 288), (32, 64), 64),
                _inception(256, (160, 320), (32, 128), 128),
                Halve(),
            ),
            stage5=row(
                _inception(256, (160, 320), (32, 128), 128),
                _inception(384, (192, 384), (48, 128), 128),
            ),
            average=GlobalAverage(),
            dropout=Dropout(0.4),
        )
        super().__init__(num_classes, body)


def _inception(ones: int, threes: tuple[int, int], fives: tuple[int, int], pooled: int) -> Layer:
    """The channels of each branch; a pair is those of a 1 x 1 reduction and of the result."""
    return Branches(
        conv_relu(ones, 1),
        row(conv_relu(threes[0], 1), conv_relu(threes[1], 3)),
        row(conv_relu(fives[0], 1), conv_relu(fives[1], 5)),
        row(MaxPool2d(3, 1, 1), conv_relu(pooled, 1)),
    )
