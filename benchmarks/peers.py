"""Time one training step of a workload in PyTorch or JAX.

    python peers.py WORKLOAD {eager,channels-last,compile,lionet,jax} [SECONDS]

Prints one JSON line. product.py builds the same networks with the SINGA API.
"""

import sys

import numpy as np
from harness import BATCH, FURTHER, VGG, batches, report

LR, MOMENTUM = 0.001, 0.9


def torch_net(workload):
    import torch
    from torch import nn

    if workload in FURTHER:
        import twins

        return getattr(twins, workload)()

    def conv_bn(cin, cout, kernel, stride=1):
        conv = nn.Conv2d(cin, cout, kernel, stride, kernel // 2, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(cout))

    class Block(nn.Module):
        def __init__(self, cin, cout, stride):
            super().__init__()
            self.a, self.b = conv_bn(cin, cout, 3, stride), conv_bn(cout, cout, 3)
            self.skip = conv_bn(cin, cout, 1, stride) if stride > 1 else nn.Identity()

        def forward(self, x):
            return torch.relu(self.b(torch.relu(self.a(x))) + self.skip(x))

    class CharRNN(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.out = nn.LSTM(96, 256), nn.Linear(256, 96)

        def forward(self, x):
            return self.out(self.lstm(x)[0].flatten(0, 1))

    if workload == "mlp":
        return nn.Sequential(
            nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)
        )
    if workload == "lenet":
        return nn.Sequential(
            *(nn.Conv2d(1, 20, 5), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(20, 50, 5), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(800, 500), nn.ReLU(), nn.Linear(500, 10)),
        )
    if workload == "vgg":
        layers, cin = [], 3
        for width in VGG:
            layers += [conv_bn(cin, width, 3), nn.ReLU()] if width else [nn.MaxPool2d(2)]
            cin = width or cin
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(cin * 16, 10))
    if workload == "resnet18":
        layers, cin = [conv_bn(3, 64, 3), nn.ReLU()], 64
        for width in (64, 128, 256, 512):
            layers += [Block(cin, width, width // cin), Block(width, width, 1)]
            cin = width
        return nn.Sequential(*layers, nn.AvgPool2d(4), nn.Flatten(), nn.Linear(512, 10))
    return CharRNN()


def torch_step(workload, mode, wrap=lambda net: net):
    import torch

    net = torch_net(workload)
    last = {4: torch.channels_last, 5: torch.channels_last_3d}.get(batches(workload)[0][0].ndim)
    layout = last if last and mode not in ("eager", "lionet") else torch.preserve_format
    net = wrap(net.to(memory_format=layout))
    sgd = torch.optim.SGD(net.parameters(), LR, MOMENTUM, fused=True)

    def loss_of(x, y):
        return torch.nn.functional.cross_entropy(net(x), y)

    if mode == "compile":
        loss_of = torch.compile(loss_of)
    elif mode == "lionet":
        from singa._torch.backend import lionet

        loss_of = torch.compile(loss_of, backend=lionet)

    def step(x, y):
        sgd.zero_grad()
        loss = loss_of(torch.from_numpy(x).to(memory_format=layout), torch.from_numpy(y).long())
        loss.backward()
        sgd.step()
        return loss.item()

    return step


def jax_forward(workload, param, x):
    """The network as a function; param(*shape, fill=None) gives the next weight."""
    import jax
    import jax.numpy as jnp
    from jax import lax
    from jax.nn import relu, sigmoid

    def dense(x, width):
        return x @ param(x.shape[-1], width) + param(width, fill=0)

    def conv(x, width, kernel, stride=1, pad=0):
        w = param(kernel, kernel, x.shape[-1], width)
        names = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, w, (stride,) * 2, [(pad, pad)] * 2, None, None, names)

    def conv_bn(x, width, kernel, stride=1):
        x = conv(x, width, kernel, stride, kernel // 2)
        x = (x - x.mean((0, 1, 2))) * lax.rsqrt(x.var((0, 1, 2)) + 1e-5)
        return x * param(width, fill=1) + param(width, fill=0)

    def pool(x):
        n, h, w, c = x.shape
        return x.reshape(n, h // 2, 2, w // 2, 2, c).max((2, 4))

    if workload == "mlp":
        return dense(relu(dense(relu(dense(x, 512)), 512)), 10)
    if workload == "char-rnn":
        entering, recurrent = param(96, 1024), param(256, 1024)
        gates = x @ entering + (param(1024, fill=0) + param(1024, fill=0))  # PyTorch's two biases

        def cell(state, gate):
            i, f, g, o = jnp.split(gate + state[0] @ recurrent, 4, axis=1)
            c = sigmoid(f) * state[1] + sigmoid(i) * jnp.tanh(g)
            h = sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        zeros = jnp.zeros((BATCH[workload], 256))
        return dense(jax.lax.scan(cell, (zeros, zeros), gates)[1].reshape(-1, 256), 96)
    x = x.transpose(0, 2, 3, 1)
    if workload == "lenet":
        for width in (20, 50):
            x = pool(relu(conv(x, width, 5) + param(width, fill=0)))
        return dense(relu(dense(x.reshape(len(x), -1), 500)), 10)
    if workload == "vgg":
        for width in VGG:
            x = relu(conv_bn(x, width, 3)) if width else pool(x)
        return dense(x.reshape(len(x), -1), 10)
    x = relu(conv_bn(x, 64, 3))
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = width // x.shape[-1]
        y = conv_bn(relu(conv_bn(x, width, 3, stride)), width, 3)
        x = relu(y + (conv_bn(x, width, 1, stride) if stride > 1 else x))
    return dense(x.mean((1, 2)), 10)


def jax_step(workload):
    import jax
    import jax.numpy as jnp

    rng, weights = np.random.RandomState(0), []

    def create(*shape, fill=None):
        scale = np.prod(shape[:-1]) ** -0.5
        value = rng.randn(*shape) * scale if fill is None else np.full(shape, fill)
        weights.append(value.astype(np.float32))
        return weights[-1]

    jax.eval_shape(lambda x: jax_forward(workload, create, x), batches(workload)[0][0])

    def loss_of(weights, x, y):
        supply = iter(weights)
        logits = jax_forward(workload, lambda *_, **__: next(supply), x)
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1).mean()

    def update(weights, velocity, x, y):
        loss, grads = jax.value_and_grad(loss_of)(weights, x, y)
        velocity = [MOMENTUM * v + g for v, g in zip(velocity, grads, strict=True)]
        return loss, [w - LR * v for w, v in zip(weights, velocity, strict=True)], velocity

    update = jax.jit(update, donate_argnums=(0, 1))
    state = [[jnp.array(w) for w in weights], [jnp.zeros(w.shape) for w in weights]]

    def step(x, y):
        loss, *state[:] = update(*state, x, y)
        return float(loss)

    return step


if __name__ == "__main__":
    workload, mode = sys.argv[1:3]
    report(lambda: jax_step(workload) if mode == "jax" else torch_step(workload, mode))
