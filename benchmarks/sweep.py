"""Look for cliffs: time single layers of seeded random sizes beside eager PyTorch.

    python sweep.py [--seed 0] [--rounds 3] [--seconds 0.08] [--at-least X] [--list] [CASE ...]

A step is forward and backward, to the parameters and the input. Images of one or three channels
and indices get no gradient, as in a network. Ours runs in graph mode, on the layout that a layer
before it would give. PyTorch gets the faster of its two layouts, converted beforehand. Rounds are
interleaved, and each contestant keeps its best round's median step.
"""

import argparse
import random
import statistics
import sys
from typing import NamedTuple

import numpy as np
from turns import Contestant, race

MOST_WORK, LEAST_WORK = 2e9, 2e7  # a convolution's multiply-adds, forward
MOST_ELEMENTS = 4e6  # in an input or an output


class Case(NamedTuple):
    kind: str
    shape: tuple  # of the input
    settings: dict

    def __str__(self):
        settings = (f"{name}={value}" for name, value in self.settings.items())
        return " ".join([self.kind, "x".join(map(str, self.shape)), *settings])

    @property
    def is_first(self):
        return self.kind == "embedding" or (self.kind == "conv" and self.shape[1] <= 3)


def cases(seed):
    """Every family below, with sizes drawn until the layer is neither huge nor trivial."""
    pick = random.Random(seed).choice
    batches, sides = (4, 8, 16, 32, 64), (7, 8, 14, 16, 28, 32, 56)
    usual, odd = (32, 64, 96, 128, 192, 256, 512), (17, 30, 45, 58, 75, 100, 116, 131)

    def conv(window, ins=usual, outs=usual, sides=sides, stride=1, dilation=1, groups=1):
        while True:
            n, channels, side = pick(batches), pick(ins), pick(sides)
            filters, parts = (pick(outs), groups) if groups else (channels, channels)
            outputs = n * filters * (side // stride) ** 2
            work = outputs * window**2 * channels // parts
            fits = max(outputs, n * channels * side**2) <= MOST_ELEMENTS
            if fits and LEAST_WORK / (1 if groups else 10) <= work <= MOST_WORK:
                options = {"stride": stride, "dilation": dilation, "groups": parts}
                given = {name: value for name, value in options.items() if value > 1}
                settings = {"filters": filters, "window": window, **given}
                return Case("conv", (n, channels, side, side), settings)

    def maps(kind, channels=usual, **settings):
        while True:
            shape = pick(batches), pick(channels), *[pick(sides)] * 2
            if MOST_ELEMENTS / 20 <= np.prod(shape) <= MOST_ELEMENTS:
                return Case(kind, shape, settings)

    def linear(rows, ins, outs):
        return Case("linear", (pick(rows), pick(ins)), {"features": pick(outs)})

    def sequences(kind, **settings):
        return Case(
            kind, (pick((8, 16)), pick((50, 64, 128, 197)), pick((128, 256, 384))), settings
        )

    wide, narrow = (512, 768, 1000, 1024, 2048), (16, 24, 32, 64)
    return [
        *(conv(1), conv(1, sides=(56, 112)), conv(1, odd, odd), conv(1, stride=2)),
        *(conv(3), conv(3, sides=(2, 4)), conv(3, sides=(7,)), conv(3, odd, odd)),
        *(conv(3, narrow, narrow, (112, 128)), conv(3, stride=2), conv(3, odd, odd, stride=2)),
        *(conv(3, dilation=2), conv(3, groups=4), conv(3, (128, 256), (128, 256), groups=32)),
        *(conv(5), conv(5, stride=2), conv(7, narrow, narrow)),
        *(conv(3, groups=0), conv(3, stride=2, groups=0), conv(5, odd, groups=0)),
        conv(7, groups=0),
        *(conv(5, (1,), narrow, (28, 64)), conv(3, (3,), narrow, (32, 64))),
        conv(7, (3,), narrow, (128, 224), stride=2),
        *(linear((128, 256, 512), wide, wide), linear((100, 333), odd, odd)),
        *(linear((1, 2, 4, 8), wide, wide), linear((256, 1024), wide, (1, 2, 10))),
        linear((4096, 8192), (8, 13, 20), narrow),
        *(maps("batch-norm"), maps("batch-norm", odd), sequences("layer-norm")),
        *(maps("max-pool", window=2, stride=2), maps("max-pool", window=3, stride=2)),
        *(maps("avg-pool", window=3, stride=1), maps("global-pool")),
        *(sequences("attention", heads=4, causal=causal) for causal in (False, True)),
        sequences("lstm", features=pick((100, 128, 256))),
        Case("embedding", (pick((16, 32)), 128), {"rows": pick((5000, 30000)), "features": 128}),
    ]


def inputs(case):
    rng = np.random.default_rng(0)
    if case.kind == "embedding":
        return rng.integers(0, case.settings["rows"], case.shape, np.int32)
    return rng.standard_normal(case.shape, np.float32)


def our_layer(kind, filters=0, window=1, stride=1, dilation=1, groups=1, **more):
    from singa import layer

    pad, features = (window - 1) // 2 * dilation, more.get("features")
    return {
        "conv": lambda: layer.Conv2d(
            filters, window, stride=stride, padding=pad, dilation=dilation, group=groups
        ),
        "linear": lambda: layer.Linear(features),
        "batch-norm": layer.BatchNorm2d,
        "layer-norm": layer.LayerNorm,
        "max-pool": lambda: layer.MaxPool2d(window, stride, pad),
        "avg-pool": lambda: layer.AvgPool2d(window, stride, pad),
        "global-pool": lambda: layer.AdaptiveAvgPool2d(1),
        "attention": lambda: layer.MultiHeadAttention(more["heads"], causal=more["causal"]),
        "lstm": lambda: layer.CudnnRNN(features, batch_first=True),
        "embedding": lambda: layer.Embedding(more["rows"], features),
    }[kind]()


def torch_layer(kind, shape, filters=0, window=1, stride=1, dilation=1, groups=1, **more):
    import twins
    from torch import nn

    pad, features = (window - 1) // 2 * dilation, more.get("features")
    return {
        "conv": lambda: nn.Conv2d(shape[1], filters, window, stride, pad, dilation, groups),
        "linear": lambda: nn.Linear(shape[1], features),
        "batch-norm": lambda: nn.BatchNorm2d(shape[1]),
        "layer-norm": lambda: nn.LayerNorm(shape[2]),
        "max-pool": lambda: nn.MaxPool2d(window, stride, pad),
        "avg-pool": lambda: nn.AvgPool2d(window, stride, pad, count_include_pad=False),
        "global-pool": lambda: nn.AdaptiveAvgPool2d(1),
        "attention": lambda: twins.Attention(shape[2], more["heads"], more["causal"]),
        "lstm": lambda: nn.LSTM(shape[2], features, batch_first=True),
        "embedding": lambda: nn.Embedding(more["rows"], features),
    }[kind]()


def ours(case):
    """The step, and what both sides must agree on: the output's shape and the gradients' size."""
    from singa import autograd, model, tensor

    class Alone(model.Model):
        def __init__(self):
            super().__init__()
            self.part = our_layer(case.kind, **case.settings)

        def forward(self, x):
            return self.part(x)

        def train_one_batch(self, x, dy):
            y = self.forward(x)
            return y, list(autograd.gradients(y, dy).values())

    def as_from_a_layer(array):
        if array.ndim != 4:
            return tensor.from_numpy(array)
        return tensor.from_numpy(array.transpose(0, 2, 3, 1).copy()).transpose((0, 3, 1, 2))

    net, x = Alone(), (tensor.from_numpy if case.is_first else as_from_a_layer)(inputs(case))
    net.compile([x], is_train=True, use_graph=True)
    dy = as_from_a_layer(np.random.default_rng(1).standard_normal(net.forward(x).shape, np.float32))
    x.requires_grad = x.stores_grad = not case.is_first
    y, gradients = net(x, dy)
    return [lambda: net(x, dy)], (y.shape, sum(each.size() for each in gradients))


def theirs(case):
    import torch

    def prepared(layout):
        net = torch_layer(case.kind, case.shape, **case.settings).to(memory_format=layout)
        forward = (lambda x: net(x)[0]) if case.kind == "lstm" else net
        x = torch.from_numpy(inputs(case)).to(memory_format=layout)
        wanted = [*net.parameters(), *([] if case.is_first else [x.requires_grad_()])]
        dy = torch.randn_like(forward(x))
        facts = tuple(dy.shape), sum(each.numel() for each in wanted)
        return lambda: torch.autograd.grad(forward(x), wanted, dy), facts

    layouts = [torch.preserve_format, *[torch.channels_last] * (len(case.shape) == 4)]
    steps, facts = zip(*map(prepared, layouts), strict=True)
    return steps, facts[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int, metavar="CASE")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.08, help="for each turn")
    parser.add_argument("--at-least", type=float, default=0, help="required of every case")
    parser.add_argument("--list", action="store_true", help="only name the cases")
    args = parser.parse_args()
    every = dict(enumerate(cases(args.seed)))
    if not set(args.numbers) <= set(every):
        parser.error(f"the cases are numbered 0 to {len(every) - 1}")
    chosen = {number: every[number] for number in args.numbers or every}
    if args.list:
        print(*(f"{number:2} {case}" for number, case in chosen.items()), sep="\n")
        sys.exit()
    speeds = {}
    with Contestant() as us, Contestant() as them:
        for number, case in chosen.items():
            if (a := us.load(ours, case)) != (b := them.load(theirs, case)):
                sys.exit(f"{case}: the two sides do different work, {a} and {b}")
            our_time, their_time = race((us, them), args.rounds, args.seconds)
            speeds[number] = their_time / our_time
            times = f"{1e3 * our_time:8.3f} ms | PyTorch {1e3 * their_time:8.3f} ms"
            print(f"{number:2} {times} | {speeds[number]:5.2f}x | {case}", flush=True)
    worst, mean = min(speeds, key=speeds.get), statistics.geometric_mean(speeds.values())
    print(f"speed {mean:.2f}x; lowest {speeds[worst]:.2f}x, case {worst}: {chosen[worst]}")
    sys.exit(speeds[worst] < args.at_least)
