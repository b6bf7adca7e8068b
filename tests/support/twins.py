"""Published architectures in PyTorch, as functions of a checkpoint in torchvision's layout.

A twin makes up each weight that its checkpoint lacks, so one that starts empty writes one.
"""

import json
import math

from safetensors.numpy import save_file

from support.optional import need

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


class Twin:
    def __init__(self, weights=None):
        self.torch = need("torch")
        self.f, self.weights = self.torch.nn.functional, weights or {}
        self.generator = self.torch.Generator().manual_seed(0)

    def __call__(self, network, x, **settings):
        with self.torch.no_grad():
            return network(self, self.torch.from_numpy(x).double(), **settings).numpy()

    def weight(self, key, shape, spread, middle=0):
        if key not in self.weights:
            noise = self.torch.rand(shape, generator=self.generator) * 2 - 1
            self.weights[key] = (middle + spread * noise).numpy()
        return self.torch.from_numpy(self.weights[key]).double()

    def pair(self, prefix, shape, bias=True):
        w = self.weight(f"{prefix}weight", shape, math.sqrt(4 / math.prod(shape[1:])))
        return w, self.weight(f"{prefix}bias", shape[:1], 0.1) if bias else None

    def conv(self, name, x, out, kernel, stride=1, groups=1, bias=False):
        w, b = self.pair(f"{name}.", (out, x.shape[1] // groups, kernel, kernel), bias)
        return self.f.conv2d(x, w, b, stride, kernel // 2 if kernel % 2 else 0, 1, groups)

    def linear(self, name, x, out, joint="."):
        return self.f.linear(x, *self.pair(name + joint, (out, x.shape[-1])))

    def norm(self, name, x):
        middles = {"running_mean": 0, "running_var": 1, "weight": 1, "bias": 0}
        values = (self.weight(f"{name}.{k}", x.shape[1:2], 0.2, m) for k, m in middles.items())
        self.weights.setdefault(f"{name}.num_batches_tracked", self.torch.tensor(7).numpy())
        return self.f.batch_norm(x, *values)

    def layer_norm(self, name, x):
        shape = x.shape[-1:]
        scale = self.weight(f"{name}.weight", shape, 0.2, 1)
        return self.f.layer_norm(x, shape, scale, self.weight(f"{name}.bias", shape, 0.2), 1e-6)


def resnet(t, x, depths, bottleneck, classes=1000):
    x = t.f.max_pool2d(t.norm("bn1", t.conv("conv1", x, 64, 7, 2)).relu(), 3, 2, 1)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            name, c, s = f"layer{stage + 1}.{block}", 64 << stage, 2 if stage and not block else 1
            plan = [(c, 1, 1), (c, 3, s), (4 * c, 1, 1)] if bottleneck else [(c, 3, s), (c, 3, 1)]
            y = x
            for i, sizes in enumerate(plan, 1):
                y = t.conv(f"{name}.conv{i}", y.relu() if i > 1 else y, *sizes)
                y = t.norm(f"{name}.bn{i}", y)
            if x.shape[1] != y.shape[1]:
                x = t.conv(f"{name}.downsample.0", x, y.shape[1], 1, s)
                x = t.norm(f"{name}.downsample.1", x)
            x = (x + y).relu()
    return t.linear("fc", x.mean((2, 3)), classes)


def densenet121(t, x):
    def unit(name, i, x, *sizes):
        return t.conv(f"{name}.conv{i}", t.norm(f"{name}.norm{i}", x).relu(), *sizes)

    x = t.norm("features.norm0", t.conv("features.conv0", x, 64, 7, 2)).relu()
    x = t.f.max_pool2d(x, 3, 2, 1)
    for stage, depth in enumerate((6, 12, 24, 16), 1):
        for i in range(1, depth + 1):
            name = f"features.denseblock{stage}.denselayer{i}"
            x = t.torch.cat([x, unit(name, 2, unit(name, 1, x, 128, 1), 32, 3)], 1)
        if stage < 4:
            x = t.f.avg_pool2d(unit(f"features.transition{stage}", "", x, x.shape[1] // 2, 1), 2)
    return t.linear("classifier", t.norm("features.norm5", x).relu().mean((2, 3)), 10)


def vgg11_bn(t, x, timm=False):
    places = {0: 64, 4: 128, 8: 256, 11: 256, 15: 512, 18: 512, 22: 512, 25: 512}
    for i, channels in places.items():
        x = t.norm(f"features.{i + 1}", t.conv(f"features.{i}", x, channels, 3, bias=True)).relu()
        x = x if i in (8, 15, 22) else t.f.max_pool2d(x, 2)
    if not timm:
        x = t.linear("classifier.0", x.flatten(1), 4096).relu()
        return t.linear("classifier.6", t.linear("classifier.3", x, 4096).relu(), 10)
    for name in ("pre_logits.fc1.", "pre_logits.fc2."):
        x = t.f.conv2d(x, *t.pair(name, (4096, *x.shape[1:]))).relu()
    return t.linear("head.fc", x.flatten(1), 10)


def mobilenet_v2(t, x, timm=False):
    def unit(prefix, names, x, *sizes):
        return t.norm(prefix + names[1], t.conv(prefix + names[0], x, *sizes))

    x = unit("", ("conv_stem", "bn1") if timm else ("features.0.0", "features.0.1"), x, 32, 3, 2)
    x, number = x.clamp(0, 6), 0
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for stage, (out, depth, stride) in enumerate(stages):
        for block in range(depth):
            number, y, wide = number + 1, x, x.shape[1] * (6 if stage else 1)
            prefix = f"blocks.{stage}.{block}." if timm else f"features.{number}.conv."
            if timm:
                convs = ["conv_pw", "conv_dw", "conv_pwl"] if stage else ["conv_dw", "conv_pw"]
                names = [(conv, f"bn{i}") for i, conv in enumerate(convs, 1)]
            else:
                names = [("0.0", "0.1"), *([("1.0", "1.1"), ("2", "3")] if stage else [("1", "2")])]
            if stage:
                y = unit(prefix, names[0], y, wide, 1).clamp(0, 6)
            y = unit(prefix, names[-2], y, wide, 3, 1 if block else stride, wide).clamp(0, 6)
            x = unit(prefix, names[-1], y, out, 1) + (x if block else 0)
    x = unit("", ("conv_head", "bn2") if timm else ("features.18.0", "features.18.1"), x, 1280, 1)
    return t.linear("classifier" if timm else "classifier.1", x.clamp(0, 6).mean((2, 3)), 10)


def vit_tiny(t, x, timm=False):
    def either(timms, torchvisions):
        return timms if timm else torchvisions

    x = t.conv(either("patch_embed.proj", "conv_proj"), x, 192, 16, 16, bias=True).flatten(2).mT
    token = t.weight(either("cls_token", "class_token"), (1, 1, 192), 1)
    x = t.torch.cat([token.expand(len(x), 1, 192), x], 1)
    x = x + t.weight(either("pos_embed", "encoder.pos_embedding"), (1, *x.shape[1:]), 1)
    for i in range(12):
        block = either(f"blocks.{i}.", f"encoder.layers.encoder_layer_{i}.")
        y = t.layer_norm(block + either("norm1", "ln_1"), x)
        y = t.linear(block + either("attn.qkv", "self_attention.in_proj"), y, 576, either(".", "_"))
        y = t.f.scaled_dot_product_attention(*y.unflatten(2, (3, 3, 64)).permute(2, 0, 3, 1, 4))
        y = y.transpose(1, 2).flatten(2)
        x = x + t.linear(block + either("attn.proj", "self_attention.out_proj"), y, 192)
        y = t.layer_norm(block + either("norm2", "ln_2"), x)
        y = t.f.gelu(t.linear(block + either("mlp.fc1", "mlp.0"), y, 768))
        x = x + t.linear(block + either("mlp.fc2", "mlp.3"), y, 192)
    x = t.layer_norm(either("norm", "encoder.ln"), x)[:, 0]
    return t.linear(either("head", "heads.head"), x, 10)


def publish(folder, weights, config=None):
    """Write a folder of weights. A `config` adds to the least that timm's has."""
    folder.mkdir(exist_ok=True)
    save_file(weights, folder / "model.safetensors")
    if config is not None:
        usual = {"pretrained_cfg": {"input_size": [3, 32, 32], "mean": MEAN, "std": STD}}
        (folder / "config.json").write_text(json.dumps(usual | config))
    return folder
