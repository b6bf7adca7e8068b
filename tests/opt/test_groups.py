"""Parameters with settings of their own, and optimizers that update only some."""

import copy
import pickle
from unittest import mock

import numpy as np
import pytest

from singa import autograd, layer, model, opt, tensor
from singa.opt._outline import Outline
from support.models import Small, assert_states_equal, batch, compiled, settles, states_of, train
from support.optional import need


class Descent(opt.Optimizer):
    def apply(self, param_name, param_value, param_grad):
        param_value -= self.lr_value * param_grad


def is_vector(x):
    return x.ndim() == 1


def changed(net, before):
    return {name for name in net.get_params() if (states_of(net)[name] != before[name]).any()}


# Ours, a group's settings, PyTorch's, and what stands for the optimizer's and the group's there
CASES = {
    "SGD": (
        lambda: opt.SGD(0.1),
        {"momentum": 0.8, "nesterov": True},
        ("SGD", {}, {"momentum": 0.8, "nesterov": True}),
    ),
    "Adam": (
        lambda: opt.Adam(0.1),
        {"beta_1": 0.5, "beta_2": 0.8},
        ("Adam", {}, {"betas": (0.5, 0.8)}),
    ),
    "AdamW": (
        lambda: opt.AdamW(0.1, weight_decay=0.3),
        {"weight_decay": 0},
        ("AdamW", {"weight_decay": 0.3}, {"weight_decay": 0}),
    ),
    "RMSProp": (
        lambda: opt.RMSProp(0.1, epsilon=0),
        {"rho": 0.5},
        ("RMSprop", {"alpha": 0.9, "eps": 0}, {"alpha": 0.5}),
    ),
    "AdaGrad": (
        lambda: opt.AdaGrad(0.1, 0),
        {"weight_decay": 0.2},
        ("Adagrad", {"eps": 0}, {"weight_decay": 0.2}),
    ),
    "a user's": (lambda: Descent(0.1), {}, ("SGD", {}, {})),
}


@pytest.mark.parametrize("case", CASES)
def test_groups_match_pytorchs(dev, use_graph, case):
    torch, (make, own, (name, common, theirs)) = need("torch"), CASES[case]
    net = Small(make())
    net.norm = layer.Tanh()
    net.optimizer.register(net.out, lr=opt.LinearDecay(0.05, 5))
    net.optimizer.register("*.b", own or {"lr": 0.2})
    compiled(net, dev, use_graph)

    first, second, b = weights = [
        torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in states_of(net).values()
    ]
    groups = [{"params": [first]}, {"params": [second]}, {"params": [b], **theirs}]
    reference = getattr(torch.optim, name)(groups, lr=0.1, **common)
    for step in range(4):
        rate = 0.05 * (1 - step / 5)
        reference.param_groups[1]["lr"], reference.param_groups[2]["lr"] = (
            rate,
            rate if own else 0.2,
        )
        x, y = (torch.tensor(tensor.to_numpy(t)) for t in batch(dev, step, size=19))
        reference.zero_grad()
        out = (x.double() @ first).tanh().relu() @ second + b
        torch.nn.functional.cross_entropy(out, y.long()).backward()
        reference.step()
        net(*batch(dev, step, size=19))
    for found, expected in zip(states_of(net).values(), weights, strict=True):
        np.testing.assert_allclose(found, expected.detach(), atol=5e-5)


@pytest.mark.parametrize(
    ("choose", "names"),
    [
        (lambda net: net.out, {"out.W", "out.b"}),
        (lambda net: [net.hidden.W, "*.b"], {"hidden.W", "out.b"}),
        (lambda net: net.norm.get_params(), {"norm.scale", "norm.bias"}),
        (lambda net: is_vector, {"norm.scale", "norm.bias", "out.b"}),
    ],
)
def test_only_the_chosen_parameters_change(dev, use_graph, choose, names):
    net = compiled(Small(), dev, use_graph)
    train(net, dev, 2)
    net.optimizer.only, before = choose(net), states_of(net)
    train(net, dev, 3)
    assert changed(net, before) == names
    net.optimizer.only = None
    train(net, dev, 1)
    assert changed(net, before) == set(net.get_params())


class Counted(autograd.Operator):
    calls = 0

    def forward(self, x):
        return x

    def backward(self, dy):
        Counted.calls += 1
        return dy


class Rivals(model.Model):
    """One forward pass, and two optimizers that pull opposite ways."""

    def __init__(self, wrap):
        super().__init__()
        self.maker, self.judge = layer.Linear(6), layer.Linear(3)
        self.for_maker = wrap(opt.SGD(0.1, only=self.maker))
        self.for_judge = wrap(opt.SGD(0.2, only=self.judge))

    def forward(self, x):
        return self.judge(Counted()(self.maker(x))[0])

    def train_one_batch(self, x, y):
        loss = autograd.softmax_cross_entropy(self.forward(x), y)
        self.for_judge(loss)
        self.for_maker(-loss)


@pytest.mark.parametrize("wrap", [lambda x: x, opt.DistOpt], ids=["plain", "DistOpt"])
def test_two_optimizers_share_a_tape_and_take_no_needless_gradient(dev, use_graph, wrap):
    net, (x, y) = compiled(Rivals(wrap), dev, use_graph), batch(dev)
    gradients = autograd.gradients(autograd.softmax_cross_entropy(net.forward(x), y))
    expected = {
        name: np.asarray(w) + (0.1 if "maker" in name else -0.2) * np.asarray(gradients[id(w)])
        for name, w in net.get_params().items()
    }
    Counted.calls = 0
    net(x, y)
    assert Counted.calls == 1
    for name, found in states_of(net).items():
        np.testing.assert_allclose(found, expected[name], atol=1e-6)


def test_a_grouped_update_is_one_jump_and_takes_new_numbers_with_no_new_program(dev):
    net, rates = compiled(Small(opt.SGD(0, only="*.W")), dev, True), iter([0.1] * 4 + [0.2] * 4)

    def step():
        net.optimizer.register(net.out, lr=next(rates))
        net(*batch(dev))

    assert settles(step)
    assert len(net.optimizer._groups.settings) == 1
    train(net, dev, 1)
    before = states_of(net)
    with (
        mock.patch.object(Outline, "_describe") as describe,
        mock.patch.object(opt.SGD, "_update_all") as update,
    ):
        train(net, dev, 2)
    assert (describe.call_count, update.call_count, changed(net, before)) == (0, 0, {"out.W"})


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_groups_of_its_own_parameters(dev, duplicate):
    net = Small()
    net.optimizer.only = [net.out, net.norm]
    net.optimizer.register(is_vector, lr=0.3)
    twin = duplicate(compiled(net, dev, False))
    assert train(twin, dev, 3) == train(net, dev, 3)
    assert_states_equal(twin, states_of(net))


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda net, o: o.register(["*.b", "*.bais"], lr=1), r"pattern '\*.bais'.*hidden.W"),
        (lambda net, o: o.register(net.drop, lr=1), "the layer drop, which matches none"),
        (lambda net, o: o.register(lambda x: False, lr=1), "the function <lambda>"),
        (lambda net, o: setattr(o, "only", "head.*"), r"pattern 'head.\*'"),
        (lambda net, o: (setattr(o, "only", net.out), o.register(net.norm, lr=1)), "layer norm"),
        (lambda net, o: setattr(o, "only", tensor.zeros((1,))), "trains none of the parameters"),
        (lambda net, o: o.register(layer.Linear(1).get_params(), lr=1), "pass the layer itself"),
        (lambda net, o: o.register(layer.Linear, lr=1), "but got type"),
        (lambda net, o: o.register(net.out, clip_norm=1), "not 'clip_norm'"),
        (lambda net, o: o.register(net.out), "not none"),
        (lambda net, o: o.register(net.out, momentum=0, nesterov=True), "momentum above 0"),
        (lambda net, o: (setattr(o, "only", net.out), o.update(*[net.hidden.W] * 2)), "leaves out"),
    ],
)
def test_a_bad_choice_is_explained_and_changes_nothing(dev, misuse, words):
    net = compiled(Small(), dev, False)
    before = states_of(net)
    with pytest.raises((TypeError, ValueError), match=words):
        misuse(net, net.optimizer)
        train(net, dev, 1)
    assert_states_equal(net, before)


def test_updates_by_hand_are_checked_at_the_step(dev):
    optimizer = opt.SGD()
    optimizer.register("bias", lr=1)
    optimizer.update(tensor.Tensor((1,), dev, name="b"), tensor.ones((1,), dev))
    with pytest.raises(ValueError, match="'bias', which matches none of its parameters: b"):
        optimizer.step()
