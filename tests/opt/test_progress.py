"""What an optimizer needs, besides its states, to take the same next step."""

import json

import pytest

from singa import opt, tensor
from singa.opt._progress import Progress
from support.models import Small, assert_states_equal, compiled, states_of, train


class Accumulating(Small):
    def train_one_batch(self, x, y, last=True):
        loss = self.objective(self.forward(x), y)
        self.optimizer(loss) if last else self.optimizer.accumulate(loss)
        return None, loss


class Inverse(opt.DecayScheduler):
    def call(self, step):
        return self.init_value / (step + 1)


class Formula(opt.DecayScheduler):
    def __init__(self, function):
        super().__init__(1)
        self.function = function

    def call(self, step):
        return self.function(step)


class Smoothed(opt.Optimizer):
    """Keeps its buffers by the parameter's id, and has no `get_states` for them."""

    def __init__(self):
        super().__init__(0.1)
        self.keep, self.averages = 0.9, {}

    def apply(self, param_name, param_value, param_grad):
        average = self.averages.setdefault(id(param_value), tensor.zeros_like(param_value))
        average.copy_data(self.keep * average + param_grad)
        param_value -= self.lr_value * average


def move(source, target):
    saved = Progress(source.optimizer, source.get_states())
    notes = json.loads(json.dumps(saved.capture()))
    restore = Progress(target.optimizer, target.get_states(), saved.arrays).prepare(notes)
    target.set_states(source.get_states())
    target.optimizer.set_states(source.optimizer.get_states())
    restore()


def assign_settings(net, dev):
    net.optimizer.lr, net.optimizer.clip_norm = opt.WarmUp(Inverse(0.3), 4), 0.2
    net.optimizer.clip_value, net.optimizer.nesterov = None, True


def register_groups(net, dev):
    net.optimizer.register([net.out.W, net.out.b], {"lr": opt.LinearDecay(0.5, 9)})
    net.optimizer.register([net.hidden.W], {"nesterov": True})


@pytest.mark.parametrize(
    "change",
    [
        assign_settings,
        register_groups,
        lambda net, dev: train(net, dev, 2, last=False),
        lambda net, dev: net.optimizer.lr_value.set_value(0.5),
    ],
    ids=["settings", "groups", "accumulated", "written rate"],
)
def test_a_fresh_optimizer_goes_on_bit_for_bit(dev, use_graph, change):
    first, second = (
        compiled(Accumulating(opt.SGD(0.1, 0.9, clip_value=0.05)), dev, use_graph) for _ in "12"
    )
    train(first, dev, 2)
    change(first, dev)
    move(first, second)
    assert train(second, dev, 3) == train(first, dev, 3)
    assert_states_equal(second, states_of(first))


def test_a_users_optimizer_keeps_its_own_attributes(dev, use_graph):
    first, second = (compiled(Small(Smoothed()), dev, use_graph) for _ in "12")
    train(first, dev, 2)
    first.optimizer.keep = 0.5
    move(first, second)
    assert train(second, dev, 3) == train(first, dev, 3)


def test_a_function_must_be_assigned_again(dev):
    first, second = (compiled(Small(), dev, False) for _ in "12")
    first.optimizer.lr = Formula(lambda step: 0.1 / (step + 1))
    train(first, dev, 2)
    with pytest.raises(ValueError, match=r"`lr` was given .* Assign it again"):
        move(first, second)
    second.optimizer.lr = Formula(lambda step: 0.1 / (step + 1))
    move(first, second)
    assert train(second, dev, 2) == train(first, dev, 2)
