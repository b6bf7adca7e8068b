"""DenseNet (Huang and others, 2016): each unit adds `growth` channels to all those before."""

from collections.abc import Iterator, Sequence

from singa.layer import AvgPool2d, Layer, MaxPool2d, ReLU
from singa.zoo._blocks import (
    Branches,
    GlobalAverage,
    chain,
    conv_norm_relu,
    norm,
    norm_relu_conv,
    row,
)
from singa.zoo._classifier import Classifier, Layouts


class DenseNet(Classifier):
    def __init__(self, growth: int, depths: Sequence[int], num_classes: int) -> None:
        channels = 2 * growth
        layers = {"stem": conv_norm_relu(channels, 7, 2), "pool": MaxPool2d(3, 2, 1)}
        for stage, depth in enumerate(depths, 1):
            layers[f"stage{stage}"] = row(*(_unit(growth) for _ in range(depth)))
            if stage < len(depths):
                channels = (channels + depth * growth) // 2
                layers[f"transition{stage}"] = row(norm_relu_conv(channels, 1), AvgPool2d(2))
        body = chain(**layers, norm=norm(), relu=ReLU(), average=GlobalAverage())
        super().__init__(num_classes, body)
        self._depths = tuple(depths)

    def _layouts(self) -> Layouts:
        return {"torchvision": [*(f"features.{name}" for name in self._features()), "classifier"]}

    def _features(self) -> Iterator[str]:
        yield from ("conv0", "norm0")
        for stage, depth in enumerate(self._depths, 1):
            for unit in range(1, depth + 1):
                for name in ("norm1", "conv1", "norm2", "conv2"):
                    yield f"denseblock{stage}.denselayer{unit}.{name}"
            if stage < len(self._depths):
                yield from (f"transition{stage}.norm", f"transition{stage}.conv")
        yield "norm5"


def _unit(growth: int) -> Layer:
    unchanged, new = row(), row(norm_relu_conv(4 * growth, 1), norm_relu_conv(growth, 3))
    return Branches(unchanged, new)
