"""SINGA's three networks for CIFAR-10's images of 32 x 32."""

from singa.layer import AvgPool2d, Dropout, Flatten, Layer, Linear, MaxPool2d, ReLU
from singa.zoo import _resnet, _vgg
from singa.zoo._blocks import (
    GlobalAverage,
    LocalResponseNorm,
    Residual,
    chain,
    conv_norm,
    conv_norm_relu,
    conv_relu,
    norm,
    row,
)
from singa.zoo._classifier import Classifier


class CifarCNN(Classifier):
    def __init__(self, num_classes: int) -> None:
        body = chain(
            stage1=row(conv_relu(32, 5), MaxPool2d(3, 2, 1), LocalResponseNorm(3, 5e-5)),
            stage2=row(conv_relu(32, 5), AvgPool2d(3, 2, 1), LocalResponseNorm(3, 5e-5)),
            stage3=row(conv_relu(64, 5), AvgPool2d(3, 2, 1)),
            flatten=Flatten(),
        )
        super().__init__(num_classes, body)


class CifarVGG(Classifier):
    """VGG-16's convolutions with batch norm, and dropout between those of a stage."""

    def __init__(self, num_classes: int) -> None:
        stages = {}
        for stage, (channels, depth) in enumerate(zip(_vgg.CHANNELS, _vgg.DEPTHS[16], strict=True)):
            layers = [conv_norm_relu(channels, 3, bias=True)]
            for _ in range(1, depth):
                layers += [Dropout(0.4 if stage else 0.3), conv_norm_relu(channels, 3, bias=True)]
            stages[f"stage{stage + 1}"] = row(*layers, MaxPool2d(2))
        hidden = row(Dropout(0.5), Linear(512), norm(), ReLU(), Dropout(0.5))
        super().__init__(num_classes, chain(**stages, flatten=Flatten(), hidden=hidden))


class CifarResNet(Classifier):
    """Twenty layers, with biases, and with no ReLU after a block's sum."""

    def __init__(self, num_classes: int) -> None:
        stem, stages = conv_norm_relu(16, 3, bias=True), _resnet.stages(_block, 16, (3, 3, 3))
        super().__init__(num_classes, chain(stem=stem, **stages, average=GlobalAverage()))


def _block(channels: int, stride: int, _first: bool) -> Layer:
    path = row(conv_norm_relu(channels, 3, stride, bias=True), conv_norm(channels, 3, bias=True))
    return Residual(path, conv_norm(channels, 1, stride, bias=True) if stride > 1 else None)
