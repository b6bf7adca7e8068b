"""Gradients have gradients, to any order. PyTorch in float64 is the reference."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from singa import autograd, layer, model, opt, tensor
from support.modes import run
from support.optional import need
from support.taping import constant, parameter
from support.values import normal


@pytest.fixture
def torch():
    return need("torch")


def total(x):
    return autograd.reduce_sum(x, keepdims=0)


def twins(torch, *tensors):
    return [torch.tensor(np.asarray(x, float), requires_grad=True) for x in tensors]


def recurrent(mode):
    """Both sides, with PyTorch's weights cut from the one vector that ours are."""

    def theirs(torch, x, w):
        kind = {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU, "tanh": torch.nn.RNN}[mode]
        net = kind(3, 4, batch_first=True, bidirectional=True).double()
        own = dict(net.named_parameters())
        names = sorted(own, key=lambda name: name.startswith("bias"))
        parts = w.split([own[name].numel() for name in names])
        weights = {n: part.view_as(own[n]) for n, part in zip(names, parts, strict=True)}
        return torch.func.functional_call(net, weights, x)[0]

    return lambda: layer.CudnnRNN(4, rnn_mode=mode, bidirectional=True), (2, 5, 3), theirs


def attention(torch, x, *weights):
    q, k, v = ((x @ w + b).unflatten(2, (2, 3)).transpose(1, 2) for w, b in pairs(weights[:6]))
    seen = torch.ones(5, 5).tril().bool()
    scores = (q @ k.mT / 3**0.5).masked_fill(~seen, -torch.inf)
    return (scores.softmax(3) @ v).transpose(1, 2).flatten(2) @ weights[6] + weights[7]


def pairs(items):
    return zip(items[::2], items[1::2], strict=True)


IMAGES = 2, 4, 7, 5
LAYERS = {
    "convolution": (
        lambda: layer.Conv2d(6, 3, stride=2, padding=1, group=2),
        IMAGES,
        lambda torch, x, w, b: torch.conv2d(x, w, b, 2, 1, groups=2),
    ),
    "transposed": (
        lambda: layer.ConvTranspose2d(3, 3, stride=2),
        IMAGES,
        lambda torch, x, w, b: torch.conv_transpose2d(x, w, b, 2),
    ),
    "max pool": (
        lambda: layer.MaxPool2d(3, 2, 1),
        IMAGES,
        lambda torch, x: torch.nn.functional.max_pool2d(x, 3, 2, 1),
    ),
    "average pool": (
        lambda: layer.AvgPool2d(3, 2),
        IMAGES,
        lambda torch, x: torch.nn.functional.avg_pool2d(x, 3, 2),
    ),
    "batch norm": (
        layer.BatchNorm2d,
        IMAGES,
        lambda torch, x, w, b: standard(x, (0, 2, 3)) * w[:, None, None] + b[:, None, None],
    ),
    "layer norm": (layer.LayerNorm, (3, 7), lambda torch, x, w, b: standard(x, 1) * w + b),
    "attention": (lambda: layer.MultiHeadAttention(2, causal=True), (2, 5, 6), attention),
    **{mode: recurrent(mode) for mode in ("lstm", "gru", "tanh")},
}


def standard(x, axes):
    return (x - x.mean(axes, True)) / (x.var(axes, False, True) + 1e-5).sqrt()


def ladder(y, xs, grad, mean, order):
    """Gradients of `y`, then of a function of those, and so on."""
    slopes = [y]
    for _ in range(order):
        slopes = grad(sum(mean(g * g * g + g) for g in slopes), xs)
    return slopes


@pytest.mark.parametrize("name", LAYERS)
def test_layers_have_pytorchs_higher_derivatives(torch, dev, use_graph, name):
    make, shape, theirs = LAYERS[name]
    order = 3 if dev is dev.host() and not use_graph else 2
    net, x = make(), parameter(normal(0, *shape), dev)
    net(x)
    xs = [x, *net.get_params().values()]

    def ours(*xs):
        return ladder(net(x), xs, autograd.grad, lambda g: total(g) / g.size(), order)

    def grad(y, xs):
        return torch.autograd.grad(y, xs, create_graph=True, materialize_grads=True)

    copies = twins(torch, *xs)
    expected = ladder(theirs(torch, *copies), copies, grad, torch.mean, order)
    for got, wanted in zip(run(dev, use_graph, ours, *xs), expected, strict=True):
        assert_allclose(
            got, wanted.detach(), rtol=2e-3, atol=2e-5 * max(1, wanted.abs().max().item())
        )


class Critic(model.Model):
    """A WGAN's critic, which takes its gradient penalty between real and made-up images."""

    def __init__(self):
        super().__init__()
        self.conv, self.score = layer.Conv2d(4, 3, stride=2), layer.Linear(1, bias=False)

    def forward(self, x):
        return self.score(autograd.flatten(autograd.tanh(self.conv(x))))

    def loss(self, real, fake, share):
        between = real * share + fake * (1 - share)
        slopes = autograd.flatten(autograd.grad(total(self.forward(between)), between))
        penalty = autograd.reduce_mean(
            (autograd.sqrt(autograd.reduce_sum(slopes**2, [1])) - 1) ** 2
        )
        return autograd.reduce_mean(self.forward(fake) - self.forward(real)) + 10 * penalty


def test_a_wgans_penalty_has_pytorchs_gradient(torch, dev, use_graph):
    critic = Critic()
    real, fake, share = (constant(normal(i, 3, 2, 7, 7), dev) for i in range(3))
    critic.compile([real])
    parameters = list(critic.get_params().values())
    got = run(dev, use_graph, lambda: autograd.grad(critic.loss(real, fake, share), parameters))

    (w, b, v), (real, fake, share) = twins(torch, *parameters), twins(torch, real, fake, share)

    def score(x):
        return torch.conv2d(x, w, b, 2).tanh().flatten(1) @ v

    between = real * share + fake * (1 - share)
    (slopes,) = torch.autograd.grad(score(between).sum(), between, create_graph=True)
    loss = (score(fake) - score(real)).mean() + 10 * (
        (slopes.flatten(1).norm(dim=1) - 1) ** 2
    ).mean()
    for ours, theirs in zip(got, torch.autograd.grad(loss, (w, b, v)), strict=True):
        assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


def test_a_wgan_learns_the_mean_of_its_data(use_graph):
    class Wgan(model.Model):
        def __init__(self):
            super().__init__()
            self.critic, self.centre = Critic(), parameter(np.zeros((1, 1, 3, 3)))
            self.judging, self.making = opt.Adam(0.02, 0.5, 0.9), opt.Adam(0.02, 0.5, 0.9)

        def train_one_batch(self, real):
            fake = self.centre + tensor.Tensor(real.shape).gaussian(0, 0.1)
            self.judging(self.critic.loss(real, fake.clone(), tensor.random((16, 1, 1, 1))))
            loss = -autograd.reduce_mean(self.critic.forward(fake))
            self.making.update(self.centre, autograd.grad(loss, self.centre))

    net = Wgan()
    net.graph(use_graph)
    centres = []
    for seed in range(200):
        net(constant(1 + normal(seed, 16, 1, 3, 3) / 10))
        centres.append(np.asarray(net.centre))
    assert_allclose(np.mean(centres[100:], 0), 1, atol=0.35)  # from 0, and still swinging


class Pinn(model.Model):
    """Solves u'' = -u with u(0) = 0 and u(pi / 2) = 1, whose answer is the sine."""

    def __init__(self):
        super().__init__()
        self.hidden, self.out = layer.Linear(16), layer.Linear(1)
        self.optimizer = opt.Adam(0.02)

    def forward(self, x):
        return x * (2 / np.pi) + x * (np.pi / 2 - x) * self.out(autograd.tanh(self.hidden(x)))

    def loss(self, x):
        u = self.forward(autograd.watch(x))
        bend = autograd.grad(total(autograd.grad(total(u), x)), x)
        return autograd.reduce_mean((bend + u) ** 2), bend

    def train_one_batch(self, x):
        self.optimizer(self.loss(x)[0])


POINTS = np.linspace(0, np.pi / 2, 19)[:, None]


def test_a_physics_informed_network_has_pytorchs_derivatives(torch, dev, use_graph):
    net, x = Pinn(), constant(POINTS, dev)
    net.compile([x])
    parameters = list(net.get_params().values())

    def step(x):
        loss, bend = net.loss(x)
        return bend, *autograd.grad(loss, parameters)

    got, (x, w, b, v, c) = run(dev, use_graph, step, x), twins(torch, x, *parameters)
    u = x * (2 / np.pi) + x * (np.pi / 2 - x) * ((x @ w + b).tanh() @ v + c)
    (slope,) = torch.autograd.grad(u.sum(), x, create_graph=True)
    (bend,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
    expected = bend.detach(), *torch.autograd.grad(((bend + u) ** 2).mean(), (w, b, v, c))
    for ours, theirs in zip(got, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5)


def test_a_physics_informed_network_learns_the_sine(use_graph):
    net, x = Pinn(), constant(POINTS)
    net.graph(use_graph)
    for _ in range(150):
        net(x)
    assert_allclose(x, POINTS, rtol=1e-6)  # a watched tensor is no parameter
    assert_allclose(net.predict(POINTS), np.sin(POINTS), atol=5e-3)


def test_what_backward_yields_can_be_differentiated_again_and_again():
    y = w = parameter([2])
    y = y**5
    for expected in (80, 160, 240, 240, 120):
        ((_, y),) = autograd.backward(y)
        assert float(y) == pytest.approx(expected)
    assert float(autograd.grad(y, w)) == 0


def test_grad_takes_results_on_the_way_and_a_seed_that_is_on_the_tape():
    w, v = parameter([2, 3]), parameter([1, 10])
    h = w * w
    dh, dw = autograd.grad(h * h, [h, w], v)
    assert (np.asarray(dh).tolist(), np.asarray(dw).tolist()) == ([8, 180], [32, 1080])
    assert np.asarray(autograd.grad(total(dw), v)).tolist() == [32, 108]


def test_a_second_loss_is_differentiated_with_the_weights_that_it_saw(dev, use_graph):
    def step(w):
        w.set_value(3)
        first, second = w * w, w * w * w
        sgd(first)
        return autograd.gradients(second)[id(w)]

    w, sgd = parameter([0], dev), opt.SGD(0.25)
    assert (float(run(dev, use_graph, step, w)), float(w)) == (27, 1.5)


def test_targets_and_updates_on_the_tape_get_gradients():
    x, t = constant([[0.0, np.log(3)]]), parameter([[1, 0]])
    expected = {
        autograd.softmax_cross_entropy: [[0, -np.log(3)]],
        lambda x, t: autograd.cross_entropy(autograd.softmax(x), t): [np.log([4, 4 / 3])],
        autograd.mse_loss: [[1, -np.log(3)]],
        lambda x, t: total(autograd.scatter_elements(x, [[1, 0]], t, 1) * x): [[np.log(3), 0]],
    }
    for loss, slopes in expected.items():
        assert_allclose(autograd.grad(loss(x, t), t), slopes, atol=1e-6)


class Double(autograd.Operator):
    def forward(self, x):
        return (tensor.from_raw_tensor(x) * 2).data

    backward = forward


def in_the_loop(w):
    return sum(g * g for _, g in autograd.backward(w * w * w))


def beside_an_unfinished_loop(w):
    pairs = autograd.backward(w * w)
    next(pairs)
    return autograd.tanh(w * 3)


def through_another_view(w):
    whole = constant([0])
    view = tensor.reshape(whole, (1, 1))
    view += w
    return whole * view


def after_an_update(w):
    slope = autograd.gradients(w * w * w)[id(w)]
    penalty = slope * slope
    w -= slope
    return penalty


@pytest.mark.parametrize(
    ("loss", "words"),
    [
        (in_the_loop, "inside a loop over `backward`"),
        (beside_an_unfinished_loop, "was unfinished"),
        (through_another_view, "through another view"),
        (after_an_update, "has since gone into an update"),
        (lambda w: autograd.grad(Double()(w * w)[0], w), "no second derivative"),
        (lambda w: autograd.clip(w, w * 0), "takes `min` as a constant"),
    ],
)
def test_what_cannot_be_differentiated_is_refused(loss, words):
    w = parameter([2])
    with pytest.raises((RuntimeError, TypeError), match=words):
        autograd.gradients(w + loss(w))


def test_what_a_finished_loop_made_of_parameters_is_data():
    w, mean = parameter([2]), constant([0])
    for p, _ in autograd.backward(w * w):
        mean *= 0.5
        mean += 0.5 * p
        mean += p
    assert float(autograd.grad(w * mean, w)) == 3


def test_a_loop_may_make_the_next_parameter():
    w = parameter([2])
    for _ in range(3):
        for p, g in autograd.backward(w * w):
            w = p - 0.25 * g
            w.stores_grad = True
    assert float(w) == 0.25


def test_grad_refuses_a_tensor_that_the_tape_may_have_missed():
    x, w = constant([3]), parameter([2])
    with pytest.raises(RuntimeError, match="watch"):
        autograd.grad(w * x + w * (x * x), x)
    with pytest.raises(ValueError, match="position 1"):
        autograd.grad(w * x, [x, constant([1])])
    autograd.watch(x)
    assert float(autograd.grad(w * x + w * (x * x), x)) == 14


@pytest.mark.parametrize("target", [lambda x: x, lambda x: x * 1, autograd.relu])
def test_grad_refuses_a_tensor_that_a_target_may_stem_from(target):
    x, w = constant([3]), parameter([2])
    with pytest.raises(RuntimeError, match="watch"):
        autograd.grad(autograd.mse_loss(w * x, target(x)), x)
    assert float(autograd.grad(autograd.mse_loss(w * x, constant([3])), x)) == 12
    autograd.watch(x)
    assert float(autograd.grad(autograd.mse_loss(w * x, target(x)), x)) == 6


def test_a_hand_written_momentum_keeps_no_tape_of_past_steps(dev):
    w, velocity, memory = parameter(np.ones(100), dev), 0, []
    for _ in range(8):
        velocity = 0.9 * velocity + autograd.gradients(total(autograd.tanh(w) * w))[id(w)]
        w -= 0.1 * velocity
        memory.append(dev.GetAllocatedMem())
    assert memory[-1] <= memory[2]


def test_an_input_needs_no_watching_where_only_functions_read_it():
    x, w = constant([[0.5]]), parameter([[2]])
    y = autograd.sin(autograd.matmul(x, w))
    slope = autograd.grad(y, x, tensor.ones_like(y))
    assert float(autograd.grad(slope, x, tensor.ones_like(y))) == pytest.approx(-4 * np.sin(1))


def test_a_gradient_sees_shared_memory_as_forward_did(use_graph):
    def step(w):
        shared[:] = 3
        y = w * borrowed
        shared[:] = 5
        return autograd.grad(y, w)

    borrowed = tensor.from_dlpack(shared := np.zeros(1, np.float32))
    assert float(run(borrowed.device, use_graph, step, parameter([2]))) == 3
