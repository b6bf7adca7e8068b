"""Every model of the zoo, by name."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from singa.model import Model
from singa.zoo._char_rnn import CharRNN
from singa.zoo._cifar import CifarCNN, CifarResNet, CifarVGG
from singa.zoo._densenet import DenseNet
from singa.zoo._googlenet import GoogLeNet
from singa.zoo._inception import InceptionV3, InceptionV4
from singa.zoo._mobilenet import MobileNetV2
from singa.zoo._preprocessing import Preprocessing
from singa.zoo._rbm import RBM
from singa.zoo._resnet import Block, ResNet, basic, bottleneck, norm_after_sum, preactivated
from singa.zoo._small import CNN, MLP
from singa.zoo._table.network import TableNet
from singa.zoo._unet import UNet
from singa.zoo._vgg import DEPTHS, VGG, AlexNet
from singa.zoo._vit import ViT


class Entry(NamedTuple):
    """A model, and what it usually takes and gives."""

    build: Callable[..., Model]  # from the number of classes, if the model has classes
    shape: tuple[int, ...]  # of one sample
    classes: int | None
    parameters: int  # for that shape and those classes; listed so that `singa zoo` builds nothing
    weights: str | None = None  # a repository at Hugging Face
    preprocessing: Preprocessing | None = None
    classifies: bool = True  # whether it gives one row of logits for each sample
    segments: bool = False  # or, though it classifies, logits for each pixel


_CAFFE = Preprocessing(224, (103.939 / 255, 116.779 / 255, 123.68 / 255), (1 / 255,) * 3, bgr=True)
_SLIM = Preprocessing(299, (0.5,) * 3, (0.5,) * 3)
_USUAL = Preprocessing()


def _imagenet(
    build: Callable[[int], Model],
    parameters: int,
    weights: str | None = None,
    preprocessing: Preprocessing = _USUAL,
    classes: int = 1000,
) -> Entry:
    shape = 3, preprocessing.size, preprocessing.size
    return Entry(build, shape, classes, parameters, weights and f"timm/{weights}", preprocessing)


def _resnet(block: Block, *depths: int) -> Callable[[int], Model]:
    return partial(ResNet, block, depths)


def _densenet(growth: int, *depths: int) -> Callable[[int], Model]:
    return partial(DenseNet, growth, depths)


def _vgg(layers: int, batch_norm: bool = False) -> Callable[[int], Model]:
    return partial(VGG, DEPTHS[layers], batch_norm)


def _vit(width: int, parameters: int, size: str) -> Entry:
    return _imagenet(
        partial(ViT, width), parameters, f"vit_{size}_patch16_224.augreg_in21k_ft_in1k"
    )


_wide = partial(bottleneck, widening=2)

CATALOGUE = {
    "cnn": Entry(CNN, (1, 28, 28), 10, 421_738),
    "mlp": Entry(MLP, (784,), 10, 269_322),
    "table": Entry(TableNet, (20,), 2, 49_270),
    "unet": Entry(UNet, (3, 128, 128), 2, 353_394, segments=True),
    "cifar_cnn": Entry(CifarCNN, (3, 32, 32), 10, 89_578),
    "cifar_vgg": Entry(CifarVGG, (3, 32, 32), 10, 14_991_946),
    "cifar_resnet": Entry(CifarResNet, (3, 32, 32), 10, 273_258),
    "char_rnn": Entry(CharRNN, (64, 100), 100, 262_756, classifies=False),
    "rbm": Entry(RBM, (784,), None, 785_784, classifies=False),
    "alexnet": _imagenet(AlexNet, 62_378_344, None, Preprocessing(227, crop=227 / 256)),
    "densenet121": _imagenet(_densenet(32, 6, 12, 24, 16), 7_978_856, "densenet121.tv_in1k"),
    "densenet161": _imagenet(_densenet(48, 6, 12, 36, 24), 28_681_000, "densenet161.tv_in1k"),
    "densenet169": _imagenet(_densenet(32, 6, 12, 32, 32), 14_149_480, "densenet169.tv_in1k"),
    "densenet201": _imagenet(_densenet(32, 6, 12, 48, 32), 20_013_928, "densenet201.tv_in1k"),
    "googlenet": _imagenet(GoogLeNet, 6_998_552, None, _CAFFE),
    "inception_v3": _imagenet(InceptionV3, 23_836_617, None, _SLIM, 1001),
    "inception_v4": _imagenet(InceptionV4, 42_681_353, None, _SLIM, 1001),
    "mobilenet_v2": _imagenet(MobileNetV2, 3_504_872, "mobilenetv2_100.ra_in1k"),
    "resnet18": _imagenet(_resnet(basic, 2, 2, 2, 2), 11_689_512, "resnet18.a1_in1k"),
    "resnet34": _imagenet(_resnet(basic, 3, 4, 6, 3), 21_797_672, "resnet34.a1_in1k"),
    "resnet50": _imagenet(_resnet(bottleneck, 3, 4, 6, 3), 25_557_032, "resnet50.a1_in1k"),
    "resnet101": _imagenet(_resnet(bottleneck, 3, 4, 23, 3), 44_549_160, "resnet101.a1_in1k"),
    "resnet152": _imagenet(_resnet(bottleneck, 3, 8, 36, 3), 60_192_808, "resnet152.a1_in1k"),
    "wide_resnet50": _imagenet(_resnet(_wide, 3, 4, 6, 3), 68_883_240, "wide_resnet50_2.tv2_in1k"),
    "preact_resnet200": _imagenet(_resnet(preactivated, 3, 24, 36, 3), 64_666_280),
    "addbn_resnet50": _imagenet(_resnet(norm_after_sum, 3, 4, 6, 3), 25_557_032),
    "vgg11": _imagenet(_vgg(11), 132_863_336, "vgg11.tv_in1k"),
    "vgg13": _imagenet(_vgg(13), 133_047_848, "vgg13.tv_in1k"),
    "vgg16": _imagenet(_vgg(16), 138_357_544, "vgg16.tv_in1k"),
    "vgg19": _imagenet(_vgg(19), 143_667_240, "vgg19.tv_in1k"),
    "vgg11_bn": _imagenet(_vgg(11, batch_norm=True), 132_868_840, "vgg11_bn.tv_in1k"),
    "vgg13_bn": _imagenet(_vgg(13, batch_norm=True), 133_053_736, "vgg13_bn.tv_in1k"),
    "vgg16_bn": _imagenet(_vgg(16, batch_norm=True), 138_365_992, "vgg16_bn.tv_in1k"),
    "vgg19_bn": _imagenet(_vgg(19, batch_norm=True), 143_678_248, "vgg19_bn.tv_in1k"),
    "vit_tiny": _vit(192, 5_717_416, "tiny"),
    "vit_small": _vit(384, 22_050_664, "small"),
    "vit_base": _vit(768, 86_567_656, "base"),
}


def look_up(name: str) -> Entry:
    if name not in CATALOGUE:
        raise ValueError(f"There is no model named {name!r}. Choose from: {', '.join(CATALOGUE)}.")
    return CATALOGUE[name]
