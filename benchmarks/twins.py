"""The further networks in PyTorch, written for speed: in-place activations, fused attention."""

from itertools import pairwise

import torch
from harness import BOTTLENECKS, DEPTH, HEADS, INVERTED, LEVELS, TISSUES, TOKENS, VOCABULARY, WIDTH
from torch import nn


def conv_bn(channels, width, kernel, stride=1, groups=1):
    conv = nn.Conv2d(channels, width, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(width))


def imagenet(features, *body):
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(features, 1000))


class Bottleneck(nn.Module):
    def __init__(self, channels, width, stride, widens):
        super().__init__()
        self.body = nn.Sequential(
            *(conv_bn(channels, width, 1), nn.ReLU(inplace=True)),
            *(conv_bn(width, width, 3, stride), nn.ReLU(inplace=True)),
            conv_bn(width, 4 * width, 1),
        )
        self.skip = conv_bn(channels, 4 * width, 1, stride) if widens else nn.Identity()

    def forward(self, x):
        return self.body(x).add_(self.skip(x)).relu_()


def resnet50():
    stem = conv_bn(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    channels = [64, *(4 * width for width, _, _ in BOTTLENECKS)]
    blocks = (Bottleneck(c, *block) for c, block in zip(channels, BOTTLENECKS, strict=False))
    return imagenet(2048, *stem, *blocks)


class Basic(nn.Module):
    def __init__(self, channels, width):
        super().__init__()
        stride = width // channels
        first = conv_bn(channels, width, 3, stride), nn.ReLU(inplace=True)
        self.body = nn.Sequential(*first, conv_bn(width, width, 3))
        self.skip = conv_bn(channels, width, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.body(x) + self.skip(x)).relu_()


def imagenet_resnet18():
    """For 224 x 224 images, unlike the reference workload."""
    stem = conv_bn(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    widths = 64, 64, 64, 128, 128, 256, 256, 512, 512
    return imagenet(512, *stem, *(Basic(*pair) for pair in pairwise(widths)))


def clipped(*sizes):
    return nn.Sequential(conv_bn(*sizes), nn.ReLU6(inplace=True))


class Inverted(nn.Module):
    def __init__(self, before, after, stride):
        super().__init__()
        wide = before if after < before else 6 * before
        expand = [clipped(before, wide, 1)] if wide > before else []
        depthwise = clipped(wide, wide, 3, stride, wide)
        self.body = nn.Sequential(*expand, depthwise, conv_bn(wide, after, 1))
        self.adds = before == after

    def forward(self, x):
        return self.body(x).add_(x) if self.adds else self.body(x)


def mobilenet():
    blocks = (Inverted(*block) for block in INVERTED)
    return imagenet(1280, clipped(3, 32, 3, 2), *blocks, clipped(320, 1280, 1))


class Attention(nn.Module):
    """Self-attention, whose queries, keys and values come from one product."""

    def __init__(self, width, heads, causal):
        super().__init__()
        self.heads, self.causal = heads, causal
        self.qkv, self.output = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        parts = self.qkv(x).chunk(3, 2)
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        return self.output(mixed.transpose(1, 2).flatten(2))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(WIDTH), Attention(WIDTH, HEADS, causal=True))
        self.mix = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x):
        x = x + self.attend(x)
        return x + self.mix(x)


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(TOKENS, WIDTH)
        head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.body = nn.Sequential(*(Transformer() for _ in range(DEPTH)), *head)

    def forward(self, x):
        return self.body(self.tokens(x) + self.places(torch.arange(x.shape[1]))).flatten(0, 1)


def gpt():
    return GPT()


def twice(channels, width):
    def once(channels):
        conv = nn.Conv3d(channels, width, 3, padding=1, bias=False)
        return conv, nn.BatchNorm3d(width), nn.ReLU(inplace=True)

    return nn.Sequential(*once(channels), *once(width))


class Level(nn.Module):
    def __init__(self, channels, width, below, *lower):
        super().__init__()
        self.down = twice(channels, width)
        inner = Level(width, below, *lower) if lower else twice(width, below)
        self.inner = nn.Sequential(nn.MaxPool3d(2), inner, nn.ConvTranspose3d(below, width, 2, 2))
        self.up = twice(2 * width, width)

    def forward(self, x):
        x = self.down(x)
        return self.up(torch.cat([x, self.inner(x)], 1))


class UNet3d(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(Level(1, *LEVELS), nn.Conv3d(LEVELS[0], TISSUES, 1))

    def forward(self, x):
        return self.body(x).movedim(1, -1).flatten(0, -2)


def unet3d():
    return UNet3d()


def tabular():
    hidden = nn.Linear(32, 64), nn.ReLU(inplace=True), nn.Linear(64, 64), nn.ReLU(inplace=True)
    return nn.Sequential(*hidden, nn.Linear(64, 10))
