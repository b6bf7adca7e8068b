"""Time one training step of a workload through the public SINGA API.

    python product.py WORKLOAD {graph,eager} [SECONDS]

Prints one JSON line. mlp, lenet, vgg and resnet18 also run on Apache SINGA 5.1 in eager mode.
"""

import sys

import numpy as np
from harness import (
    BOTTLENECKS,
    DEPTH,
    HEADS,
    INVERTED,
    LEVELS,
    TISSUES,
    TOKENS,
    VGG,
    VOCABULARY,
    WIDTH,
    batches,
    report,
)

from singa import autograd, device, layer, model, opt, tensor


class Chain(layer.Layer):
    def __init__(self, *parts):
        super().__init__()
        self.count = len(parts)
        for index, part in enumerate(parts):
            setattr(self, f"part{index}", part)

    def forward(self, x):
        for index in range(self.count):
            x = getattr(self, f"part{index}")(x)
        return x


def conv_bn(width, kernel, stride=1, group=1):
    conv = layer.Conv2d(width, kernel, stride=stride, padding=kernel // 2, group=group, bias=False)
    return Chain(conv, layer.BatchNorm2d())


class Block(layer.Layer):
    def __init__(self, width, stride):
        super().__init__()
        self.body = Chain(conv_bn(width, 3, stride), layer.ReLU(), conv_bn(width, 3))
        self.skip = conv_bn(width, 1, stride) if stride > 1 else Chain()

    def forward(self, x):
        return autograd.relu(autograd.add(self.body(x), self.skip(x)))


class CharRNN(layer.Layer):
    def __init__(self):
        super().__init__()
        self.lstm = layer.CudnnRNN(256, batch_first=False)
        self.out = layer.Linear(96)

    def forward(self, x):
        return self.out(autograd.reshape(self.lstm(x), (-1, 256)))


class Bottleneck(layer.Layer):
    def __init__(self, width, stride, widens):
        super().__init__()
        narrow = conv_bn(width, 1), layer.ReLU(), conv_bn(width, 3, stride), layer.ReLU()
        self.body = Chain(*narrow, conv_bn(4 * width, 1))
        self.skip = conv_bn(4 * width, 1, stride) if widens else Chain()

    def forward(self, x):
        return autograd.relu(autograd.add(self.body(x), self.skip(x)))


class ReLU6(layer.Layer):
    def forward(self, x):
        return autograd.clip(x, 0, 6)


class Inverted(layer.Layer):
    def __init__(self, before, after, stride):
        super().__init__()
        wide = before if after < before else 6 * before  # the first block does not expand
        expand = (conv_bn(wide, 1), ReLU6()) if wide > before else ()
        self.body = Chain(*expand, conv_bn(wide, 3, stride, wide), ReLU6(), conv_bn(after, 1))
        self.adds = before == after

    def forward(self, x):
        return autograd.add(self.body(x), x) if self.adds else self.body(x)


class GPT(layer.Layer):
    def __init__(self):
        super().__init__()
        self.tokens = layer.Embedding(VOCABULARY, WIDTH)
        self.places = layer.Embedding(TOKENS, WIDTH)
        blocks = (layer.TransformerBlock(HEADS, causal=True) for _ in range(DEPTH))
        self.body = Chain(*blocks, layer.LayerNorm(), layer.Linear(VOCABULARY, bias=False))

    def initialize(self, x):
        self.steps = tensor.from_numpy(np.arange(x.shape[1], dtype=np.int32), x.device)

    def forward(self, x):
        logits = self.body(autograd.add(self.tokens(x), self.places(self.steps)))
        return autograd.reshape(logits, (-1, VOCABULARY))


def twice(width):
    def once():
        return layer.Conv3d(width, 3, padding=1, bias=False), layer.BatchNorm2d(), layer.ReLU()

    return Chain(*once(), *once())


class Level(layer.Layer):
    def __init__(self, width, below, *lower):
        super().__init__()
        self.down = twice(width)
        inner = Level(below, *lower) if lower else twice(below)
        self.inner = Chain(layer.MaxPool3d(2), inner, layer.ConvTranspose3d(width, 2, stride=2))
        self.up = twice(width)

    def forward(self, x):
        x = self.down(x)
        return self.up(autograd.cat([x, self.inner(x)], 1))


class UNet3d(layer.Layer):
    def __init__(self):
        super().__init__()
        self.body = Chain(Level(*LEVELS), layer.Conv3d(TISSUES, 1))

    def forward(self, x):
        return autograd.reshape(autograd.transpose(self.body(x), (0, 2, 3, 4, 1)), (-1, TISSUES))


def imagenet(*body):
    return Chain(*body, layer.AdaptiveAvgPool2d(1), layer.Flatten(), layer.Linear(1000))


def network(workload):
    relu, linear, flatten = layer.ReLU, layer.Linear, layer.Flatten
    if workload == "resnet50":
        stem = conv_bn(64, 7, 2), relu(), layer.MaxPool2d(3, 2, 1)
        return imagenet(*stem, *(Bottleneck(*block) for block in BOTTLENECKS))
    if workload == "mobilenet":
        blocks = (Inverted(*block) for block in INVERTED)
        return imagenet(conv_bn(32, 3, 2), ReLU6(), *blocks, conv_bn(1280, 1), ReLU6())
    if workload == "gpt":
        return GPT()
    if workload == "unet3d":
        return UNet3d()
    if workload == "tabular":
        return Chain(linear(64), relu(), linear(64), relu(), linear(10))
    if workload == "mlp":
        return Chain(linear(512), relu(), linear(512), relu(), linear(10))
    if workload == "lenet":
        stages = [Chain(layer.Conv2d(w, 5), relu(), layer.MaxPool2d(2, 2)) for w in (20, 50)]
        return Chain(*stages, flatten(), linear(500), relu(), linear(10))
    if workload == "vgg":
        stages = [Chain(conv_bn(w, 3), relu()) if w else layer.MaxPool2d(2, 2) for w in VGG]
        return Chain(*stages, flatten(), linear(10))
    if workload == "resnet18":
        stages = [Chain(Block(w, 1 if w == 64 else 2), Block(w, 1)) for w in (64, 128, 256, 512)]
        return Chain(conv_bn(64, 3), relu(), *stages, layer.AvgPool2d(4, 4), flatten(), linear(10))
    return CharRNN()


class Classifier(model.Model):
    def __init__(self, body):
        super().__init__()
        self.body = body
        self.loss = layer.SoftMaxCrossEntropy()
        self.optimizer = opt.SGD(lr=0.001, momentum=0.9)

    def forward(self, x):
        return self.body(x)

    def train_one_batch(self, x, y):
        out = self.forward(x)
        loss = self.loss(out, y)
        self.optimizer(loss)
        return out, loss


def build(workload, use_graph, dev=None):
    """Return the compiled model and its step(x, y) -> loss."""
    dev = dev or device.get_default_device()
    return trainer(network(workload), batches(workload)[0], dev, use_graph)


def trainer(body, batch, dev, use_graph):
    """As `build`, for any network and batches like this one."""
    x, y = batch
    tx = tensor.Tensor(x.shape, dev, tensor.int32 if x.dtype == np.int32 else tensor.float32)
    ty = tensor.Tensor(y.shape, dev, tensor.int32)
    net = Classifier(body)
    net.compile([tx], is_train=True, use_graph=use_graph)

    def step(x, y):
        tx.copy_from_numpy(x)
        ty.copy_from_numpy(y)
        return float(np.ravel(tensor.to_numpy(net(tx, ty)[1]))[0])

    return net, step


if __name__ == "__main__":
    report(lambda: build(sys.argv[1], sys.argv[2] == "graph")[1])
