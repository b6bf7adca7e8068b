import numpy as np
import pytest

from singa import opt, tensor
from support.models import Small, compiled, in_both_modes, put, settles, states_of, train
from support.modes import planning, run


def cosine(t, start, steps, end):
    return end + (start - end) * (1 + np.cos(np.pi * min(t / steps, 1))) / 2


SCHEDULES = {
    "constant": (opt.Constant(0.3), lambda t: 0.3),
    "exponential": (opt.ExponentialDecay(2, 7, 0.5), lambda t: 2 * 0.5 ** (t / 7)),
    "staircase": (opt.ExponentialDecay(2, 41, 0.5, True), lambda t: 2 * 0.5 ** (t // 41)),
    "linear": (opt.LinearDecay(2, 10, 0.5), lambda t: max(2 - 0.15 * t, 0.5)),
    "cosine": (opt.CosineDecay(2, 42, 0.1), lambda t: cosine(t, 2, 42, 0.1)),
    "warm-up": (opt.WarmUp(0.8, 4), lambda t: min(0.2 * (t + 1), 0.8)),
    "no warm-up": (opt.WarmUp(opt.LinearDecay(1, 10), 0), lambda t: max(1 - t / 10, 0)),
    "warm cosine": (
        opt.WarmUp(opt.CosineDecay(2, 50), 5),
        lambda t: 0.4 * (t + 1) if t < 5 else cosine(t - 5, 2, 50, 0),
    ),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedules_match_their_formulas(dev, use_graph, name):
    schedule, formula = SCHEDULES[name]
    steps = [0, 1, 3, 4, 5, 9, 10, 40, 41, 42, 82, 123]
    found = run(dev, use_graph, schedule, put(dev, np.array(steps, np.float32)))
    np.testing.assert_allclose(tensor.to_numpy(found), list(map(formula, steps)), 1e-5, 1e-7)
    assert schedule(put(dev, [2])).shape == (1,)


def test_a_new_rate_every_step_plans_nothing(dev):
    def story(net):
        losses = train(net, dev, 2)
        for step in range(12):
            if step % 2:
                net.optimizer.lr = 0.1 / (step + 1)
            else:
                net.optimizer.lr.init_value = 0.2 / (step + 1)
            net.optimizer.momentum = 0.5 + step / 100
            with planning() as plans:
                losses += train(net, dev, 1)
            assert step < 2 or not plans.called
        return losses

    in_both_modes(dev, Small, story)


def test_a_constant_setting_takes_arithmetic_and_a_schedule_says_why_not():
    shared = opt.Constant(1.0)
    sgd = opt.SGD(shared)
    sgd.lr *= 0.5
    sgd.lr /= 2
    sgd.lr += 1
    sgd.lr -= 0.5
    sgd.lr = 1 + 2 * sgd.lr
    assert (sgd.lr.init_value, float(sgd.lr_value), shared.init_value) == (2.5, 2.5, 1)
    with pytest.raises(ValueError, match=r"`momentum`.*0 or more"):
        sgd.momentum -= 1
    with pytest.raises(TypeError):
        sgd.lr *= "2"
    sgd.lr = opt.LinearDecay(1, 10)
    with pytest.raises(TypeError, match=r"LinearDecay is a schedule.*`init_value`"):
        sgd.lr *= 0.5


def test_the_next_step_uses_the_new_rate(dev, use_graph):
    net = compiled(Small(opt.SGD(opt.ExponentialDecay(0.1, 1, 0.9))), dev, use_graph)
    train(net, dev, 4)
    schedule, before = net.optimizer.lr, states_of(net)["out.W"]
    net.optimizer.lr = 0
    train(net, dev, 3)
    np.testing.assert_array_equal(states_of(net)["out.W"], before)
    net.optimizer.lr = schedule
    assert float(net.optimizer.lr_value) == pytest.approx(0.1 * 0.9**7, rel=1e-5)


def test_settings_can_be_switched_on_and_off(dev):
    def story(net):
        losses = []
        for name, value in [("momentum", 0.9), ("weight_decay", 0.5), ("clip_norm", 0.1)] * 2:
            old = getattr(net.optimizer, name)
            setattr(net.optimizer, name, value)
            losses += train(net, dev, 3)
            setattr(net.optimizer, name, old)
            losses += train(net, dev, 3)
        return losses

    in_both_modes(dev, lambda: Small(opt.SGD(0.05)), story)


def test_a_users_schedule_is_compiled(dev):
    class Inverse(opt.DecayScheduler):
        def call(self, step):
            return self.init_value / (step + 1)

    net = in_both_modes(dev, lambda: Small(opt.SGD(Inverse(0.3))), lambda net: train(net, dev, 5))
    assert float(net.optimizer.lr_value) == pytest.approx(0.05)
    assert settles(lambda: train(net, dev, 1))


def test_a_schedule_must_return_a_tensor():
    class Plain(opt.DecayScheduler):
        def call(self, step):
            return 0.1

    with pytest.raises(ValueError, match=r"Plain.call must return a tensor.*float"):
        opt.SGD(Plain(0.1))
