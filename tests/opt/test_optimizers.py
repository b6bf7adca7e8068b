import copy
import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest

from singa import autograd, device, opt, tensor
from singa._tape.replay import Replayer
from support.models import Small, batch, compiled, in_both_modes, put, settles, states_of, train

VALUES = Path(__file__).parents[1] / "fixtures/singa-values/opt.npz"

SINGA_CASES = {
    "sgd": opt.SGD,
    "rmsprop": opt.RMSProp,
    "adagrad": opt.AdaGrad,
    "adam": opt.Adam,
    "sgd_momentum": lambda: opt.SGD(0.05, 0.9, weight_decay=0.01),
    "sgd_nesterov": lambda: opt.SGD(0.05, 0.9, weight_decay=0.01, nesterov=True),
    "sgd_dampening": lambda: opt.SGD(0.05, 0.9, dampening=0.3),
    "sgd_decay": lambda: opt.SGD(opt.ExponentialDecay(0.1, 2, 0.5), 0.9),
    "sgd_staircase": lambda: opt.SGD(opt.ExponentialDecay(0.1, 2, 0.5, True), 0.9),
    "rmsprop_tuned": lambda: opt.RMSProp(0.01, rho=0.8, epsilon=0.01, weight_decay=0.1),
    "adagrad_tuned": lambda: opt.AdaGrad(0.05, epsilon=0.01, weight_decay=0.1),
    "adam_tuned": lambda: opt.Adam(0.01, beta_1=0.8, beta_2=0.9, epsilon=0.01, weight_decay=0.1),
}


def trajectory(dev, use_graph, optimizer, w, grads):
    """`w` after each step."""
    replayer, history = Replayer(), []

    def step(g):
        optimizer.apply("w", w, g)
        optimizer.step()

    for grad in grads:
        g = tensor.Tensor(device=dev, dtype=w.dtype, data=grad)
        before = tensor.to_numpy(g)
        replayer(dev, step, g) if use_graph else step(g)
        np.testing.assert_array_equal(tensor.to_numpy(g), before)
        history.append(tensor.to_numpy(w))
    return np.array(history)


@pytest.mark.parametrize(
    ("name", "signature"),
    {
        "Optimizer": "lr, dtype=0",
        "SGD": "lr=0.1, momentum=0, dampening=0, weight_decay=0, nesterov=False, dtype=0",
        "RMSProp": "lr=0.1, rho=0.9, epsilon=1e-08, weight_decay=0",
        "AdaGrad": "lr=0.1, epsilon=1e-08, weight_decay=0",
        "Adam": "lr=0.1, beta_1=0.9, beta_2=0.999, epsilon=1e-08, weight_decay=0",
        "AdamW": "lr=0.001, beta_1=0.9, beta_2=0.999, epsilon=1e-08, weight_decay=0.01",
        "DecayScheduler": "init_value",
        "Constant": "init_value",
        "ExponentialDecay": "init_value, decay_steps, decay_rate, staircase=False",
        "LinearDecay": "init_value, decay_steps, end_value=0.0",
        "CosineDecay": "init_value, decay_steps, end_value=0.0",
        "WarmUp": "schedule, warmup_steps",
    }.items(),
)
def test_public_signatures(name, signature):
    parameters = inspect.signature(getattr(opt, name)).parameters.values()
    shown = [
        p.name if p.default is p.empty else f"{p.name}={p.default}"
        for p in parameters
        if p.kind is not p.KEYWORD_ONLY
    ]
    assert name in opt.__all__
    assert ", ".join(shown) == signature


@pytest.mark.parametrize("case", SINGA_CASES)
def test_singas_values(dev, use_graph, case):
    values = np.load(VALUES)
    found = trajectory(dev, use_graph, SINGA_CASES[case](), put(dev, values["w0"]), values["grads"])
    np.testing.assert_allclose(found, values[case], rtol=1e-4, atol=1e-5)


def adamw(w, grads, lr, decay):
    m = v = 0
    for t, g in enumerate(grads, 1):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        w = w * (1 - lr * decay) - lr * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        yield w


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(tensor.float32, 2e-6), (tensor.float16, 8e-3), (tensor.float64, 1e-6)]
)
def test_adamw_matches_float64_on_a_transposed_parameter(dev, use_graph, dtype, tolerance):
    rng = np.random.default_rng(0)
    start, grads = rng.uniform(-1, 1, (37, 13)), rng.normal(size=(7, 13, 37)) * 1e-3
    w = tensor.Tensor(device=dev, dtype=dtype, data=start).transpose()
    optimizer = opt.AdamW(0.01, weight_decay=0.5)
    found = trajectory(dev, use_graph, optimizer, w, grads)
    np.testing.assert_allclose(found, list(adamw(start.T, grads, 0.01, 0.5)), atol=tolerance)
    assert optimizer.get_states()["m"]["w"]._value.strides == w._value.strides


def test_a_float64_optimizer_keeps_its_settings_unrounded(dev):
    w = tensor.Tensor((3,), dev, tensor.float64)
    found = trajectory(dev, False, opt.SGD(0.1, dtype=tensor.float64), w, np.ones((1, 3)))
    np.testing.assert_array_equal(found, [[-0.1] * 3])


def test_any_setting_may_follow_a_schedule(dev, use_graph):
    optimizer = opt.SGD(0.1, opt.LinearDecay(0.9, 4, 0.5), weight_decay=opt.LinearDecay(0, 5, 1))
    w, b, expected = 1.0, 0.0, []
    for t in range(6):
        b = (0.9 - 0.1 * min(t, 4)) * b + 1 + t / 5 * w
        w -= 0.1 * b
        expected.append([w])
    found = trajectory(dev, use_graph, optimizer, put(dev, [1.0]), np.ones((6, 1)))
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_each_tensor_has_its_own_buffer_whatever_its_name(dev):
    optimizer, one = opt.SGD(1, 0.5), put(dev, [1.0])
    a, b = put(dev, [0.0]), put(dev, [0.0])
    for _ in range(2):
        optimizer.apply("W", a.copy(), one)  # a new tensor on the same memory is the same one
        optimizer.apply("W", b, one * 2)
    assert (float(a), float(b)) == (-2.5, -5)
    moments = optimizer.get_states()["moments"]
    assert {name: float(x) for name, x in moments.items()} == {"W": 1.5, "W#2": 3}


def test_buffers_follow_a_parameter_that_is_converted(dev):
    optimizer, w = opt.SGD(1, 0.5), put(dev, [0.0])
    optimizer.update(w, put(dev, [1.0]))
    optimizer.update(w.to_type(tensor.float64), put(dev, [1.0]))
    assert float(w) == -2.5


def test_the_optimizer_follows_its_parameters_to_another_device(dev, use_graph):
    other, optimizer = device.CppCPU(), opt.SGD(opt.LinearDecay(1, 10), 0.5)
    w = put(dev, [0.0])
    trajectory(dev, use_graph, optimizer, w, np.ones((3, 1)))
    w.to_device(other)
    found = trajectory(other, use_graph, optimizer, w, np.ones((3, 1)))
    assert found[-1] == pytest.approx(-sum((1 - t / 10) * (2 - 0.5**t) for t in range(6)))
    assert optimizer.lr_value.device is optimizer.step_counter.device is other


def test_the_step_count_stays_exact_past_float32(dev, use_graph):
    optimizer = opt.SGD()
    optimizer.set_states({"step_counter": 2**24 - 2})
    trajectory(dev, use_graph, optimizer, put(dev, [0.0]), np.ones((9, 1)))
    assert optimizer.get_states()["step_counter"] == optimizer.iter == 2**24 + 7
    assert tensor.to_numpy(optimizer.step_counter) == np.float32(2**24 + 7)
    optimizer.iter = 2**40 + 1
    assert optimizer.iter == 2**40 + 1


def test_the_base_class_counts_steps_and_has_no_rule(dev):
    optimizer = opt.Optimizer(opt.ExponentialDecay(0.8, 1, 0.5))
    optimizer.step()
    assert optimizer.get_states() == {"step_counter": 1}
    optimizer.set_states({"step_counter": 3})
    assert float(optimizer.lr_value) == pytest.approx(0.1)
    assert optimizer.lr_value.shape == optimizer.step_counter.shape == (1,)
    assert not hasattr(optimizer, "communicator")
    with pytest.raises(NotImplementedError, match="Define `apply`"):
        optimizer.update(put(dev, [0.0]), put(dev, [1.0]))


@pytest.mark.parametrize("warm", [False, True], ids=["fresh", "used"])
def test_restored_states_continue_bit_for_bit(dev, use_graph, warm):
    def make():
        return compiled(Small(opt.Adam(opt.CosineDecay(0.1, 9))), dev, use_graph)

    first, second = make(), make()
    train(first, dev, 3)
    train(second, dev, 4 * warm)
    second.set_states(first.get_states())
    second.optimizer.set_states(first.optimizer.get_states())
    assert second.optimizer.get_states()["m"].keys() == first.get_params().keys()
    assert train(second, dev, 3) == train(first, dev, 3)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_model_trains_on_by_itself(dev, use_graph, duplicate):
    net = compiled(Small(), dev, use_graph)
    train(net, dev, 3)
    twin = duplicate(net)
    expected = train(net, dev, 3)
    assert train(twin, twin.out.W.device, 3) == pytest.approx(expected, rel=1e-4)


def test_adam_corrects_each_parameter_by_its_own_count(dev, use_graph):
    rng = np.random.default_rng(0)
    da, db = rng.normal(size=(9, 3)), rng.normal(size=(9, 2))
    used = [3, 4, 7, 8]
    plan = [("__call__", da[t], db[t] if t in used else None) for t in range(9)]
    optimizer = opt.AdamW(0.01, weight_decay=0)
    found = linear_steps(dev, use_graph, optimizer, plan)
    np.testing.assert_allclose(found[:, :3], list(adamw(0, da, 0.01, 0)), atol=1e-7)
    np.testing.assert_allclose(found[used, 3:], list(adamw(0, db[used], 0.01, 0)), atol=1e-7)
    assert [float(x) for x in optimizer.get_states()["steps"].values()] == [4]


def test_restored_adam_keeps_the_counts_of_parameters_that_wait(dev):
    def run(restored_at):
        optimizer, a, b = opt.Adam(), put(dev, [0.0]), put(dev, [0.0])
        for step in range(8):
            if step == restored_at:
                states, optimizer = optimizer.get_states(), opt.Adam()
                optimizer.set_states(states)
            optimizer.apply("a", a, put(dev, [step + 1.0]))
            if step not in (2, 3, 4):
                optimizer.apply("b", b, put(dev, [step - 1.5]))
            optimizer.step()
        return float(a), float(b)

    assert run(2) == run(4) == run(None)


def test_an_adam_that_release_0_2_pickled_takes_the_same_next_step():
    w, optimizer = pickle.loads((VALUES.parents[1] / "adam-0.2.pickle").read_bytes())
    optimizer.update(w, tensor.Tensor(data=[2.0, 2.0, 2.0]))
    np.testing.assert_allclose(w, [0.64934385, -1.70747817, 2.65031958], rtol=1e-7)


def test_buffers_and_settings_are_attributes_as_in_singa(dev):
    optimizer, w, one = opt.SGD(1, 0.5), put(dev, [0.0]), put(dev, [1.0])
    optimizer.apply("w", w, one)
    assert (float(optimizer.moments["w"]), float(optimizer.mom_value)) == (1, 0.5)
    optimizer.moments["w"] = given = put(dev, [4.0])
    optimizer.apply("w", w, one)
    assert (float(w), float(given)) == (-4, 4)
    optimizer.moments, optimizer.decay_value = {}, put(dev, [0.5])
    optimizer.apply("w", w, one)
    assert float(w) == -3

    adam = opt.Adam(1, 0.5, 0.25, 0)
    for _ in range(2):
        adam.m.clear(), adam.v.clear()
        adam.apply("w", w, one)
    assert float(w) == pytest.approx(-5)
    assert (float(adam.beta_1_value), float(adam.beta_2_value)) == (0.5, 0.25)


def test_bad_states_change_nothing(dev):
    optimizer, w = opt.Adam(), put(dev, [0.0, 0.0])
    optimizer.apply("w", w, put(dev, [1.0, 1.0]))
    bad = {"step_counter": 5, "m": {"w": np.zeros(2)}, "v": {"w": np.zeros(3)}}
    with pytest.raises(ValueError, match=r"`v` for 'w' has shape \(3,\).*\(2,\)"):
        optimizer.set_states(bad)
    with pytest.raises(ValueError, match=r"step_counter, m, v, steps.*got step_counter, moments"):
        optimizer.set_states(opt.SGD().get_states())
    with pytest.raises(ValueError, match="whole number"):
        optimizer.set_states({"step_counter": 1.5})
    states = optimizer.get_states()
    assert states["step_counter"] == 0
    np.testing.assert_allclose(tensor.to_numpy(states["m"]["w"]), 0.1, rtol=1e-6)


def test_register_gives_parameters_their_own_settings(dev):
    optimizer, one = opt.SGD(1), put(dev, [1.0])
    plain, special = put(dev, [0.0]), put(dev, [0.0])
    optimizer.register([special], {"lr": 0.5, "momentum": 0.5, "nesterov": True})
    for w in (plain, special):
        optimizer.update(w, one)
    assert (float(plain), float(special)) == (-1, -0.75)
    with pytest.raises(ValueError, match="not 'rate'"):
        optimizer.register([plain], {"rate": 1})


def test_register_takes_effect_in_a_replayed_step(dev):
    def story(net):
        losses = train(net, dev, 3)
        net.optimizer.register([net.out.W], {"lr": opt.LinearDecay(0.5, 6)})
        return losses + train(net, dev, 4)

    in_both_modes(dev, Small, story)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: opt.SGD(momentum=-0.1), ValueError, "SGD needs `momentum`.*0 or more.*-0.1"),
        (lambda: opt.Adam(weight_decay=-1), ValueError, "`weight_decay`"),
        (lambda: opt.SGD(nesterov=True), ValueError, "needs a momentum above 0"),
        (lambda: opt.SGD(0.1, 0.9, 0.1, nesterov=True), ValueError, "no dampening"),
        (lambda: opt.Adam(beta_2=1), ValueError, "`beta_2`.*below 1"),
        (lambda: opt.SGD(float("nan")), ValueError, "`lr`.*finite"),
        (lambda: opt.SGD("0.1"), TypeError, "`lr`.*got str"),
        (lambda: opt.SGD(clip_norm=0), ValueError, "`clip_norm`.*above 0"),
        (lambda: opt.SGD(dtype=tensor.int32), TypeError, "float `dtype`"),
        (lambda: opt.CosineDecay(0.1, 0), ValueError, "`decay_steps` above 0"),
        (lambda: opt.SGD().update(tensor.zeros((2,)), tensor.zeros((1,))), ValueError, "shape"),
        (lambda: opt.SGD().apply("w", tensor.zeros((2,)), np.zeros(2)), TypeError, "as tensors"),
        (lambda: opt.SGD(clip_norm=1).update(*[tensor.zeros((2,))] * 2), ValueError, "not clip"),
    ],
)
def test_bad_arguments_are_explained(make, error, words):
    with pytest.raises(error, match=words):
        make()


def test_moments_that_decay_become_zero_not_subnormal(dev, use_graph):
    """The parameter is large enough to be shared among threads."""
    if dev.id() != -1:
        pytest.skip("subnormals slow only CPUs down")
    optimizer, size = opt.SGD(0.1, 0.25), 300_007
    grads = np.zeros((5, size), np.float32)
    grads[0] = 1e-37
    trajectory(dev, use_graph, optimizer, tensor.zeros((size,), dev), grads)
    assert not tensor.to_numpy(optimizer.get_states()["moments"]["w"]).view(np.uint32).any()


# Clipping and accumulation, on a loss whose gradients are its arguments


def linear_steps(dev, use_graph, optimizer, plan):
    """Two parameters after each (method, gradient of a, gradient of b or None)."""
    a, b = (tensor.Tensor((n,), dev, stores_grad=True) for n in (3, 2))
    replayer, history = Replayer(), []
    autograd.training = True

    def step(method, da, db):
        loss = tensor.sum(a * da)
        getattr(optimizer, method)(loss + tensor.sum(b * db) if db else loss)

    for method, da, db in plan:
        arguments = method, put(dev, da), None if db is None else put(dev, db)
        replayer(dev, step, *arguments) if use_graph else step(*arguments)
        history.append(np.concatenate([tensor.to_numpy(a), tensor.to_numpy(b)]))
    return np.array(history)


@pytest.mark.parametrize(("norm", "value"), [(2.0, None), (None, 0.7), (1.2, 0.7)])
def test_clipping(dev, use_graph, norm, value):
    grads = np.random.default_rng(0).normal(size=(6, 5)) * [[0.1], [5], [0], [1], [30], [0.2]]
    optimizer = opt.SGD(1, clip_norm=norm, clip_value=value)
    found = linear_steps(dev, use_graph, optimizer, [("__call__", g[:3], g[3:]) for g in grads])
    grads = grads.clip(-value, value) if value else grads
    if norm:
        grads = grads * norm / np.maximum(np.linalg.norm(grads, axis=1, keepdims=True), norm)
    np.testing.assert_allclose(found, -grads.cumsum(0), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "size"), [(tensor.float32, 1e19), (tensor.float32, 7e37), (tensor.float64, 1e300)]
)
def test_a_gradient_whose_square_overflows_is_clipped(dev, dtype, size):
    autograd.training = True
    a, b = (tensor.Tensor((1,), dev, dtype, stores_grad=True) for _ in range(2))
    opt.SGD(1, clip_norm=0.5)(a * (3 * size) + b * (4 * size))
    np.testing.assert_allclose([float(a), float(b)], [-0.3, -0.4], rtol=1e-6)


def test_accumulation_updates_with_the_mean_of_groups_of_any_size(dev, use_graph):
    rng, plan, expected, w = np.random.default_rng(0), [], [], np.zeros(5)
    for size in (3, 3, 3, 1, 5, 2, 1, 3):
        grads = rng.normal(size=(size, 5))
        methods = ["accumulate"] * (size - 1) + ["backward_and_update"]
        plan += [(method, g[:3], g[3:]) for method, g in zip(methods, grads, strict=True)]
        expected += [w] * (size - 1) + [w := w - grads.mean(0).clip(-0.5, 0.5)]
    optimizer = opt.SGD(1, clip_value=0.5)
    found = linear_steps(dev, use_graph, optimizer, plan)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
    assert optimizer.iter == 8


def test_accumulation_reaches_a_parameter_that_the_last_loss_does_not(dev, use_graph):
    plan = [("accumulate", [2.0] * 3, [4.0] * 2), ("__call__", [4.0] * 3, None)] * 4
    found = linear_steps(dev, use_graph, opt.SGD(1), plan)
    np.testing.assert_array_equal(found[-1], [-12, -12, -12, -8, -8])


def test_a_failed_step_does_not_lose_what_was_accumulated(dev):
    class Accumulating(Small):
        def train_one_batch(self, x, y, last):
            loss = self.objective(self.forward(x), y)
            self.optimizer(loss) if last else self.optimizer.accumulate(loss)
            return None, loss

    def story(net):
        losses, (x, _) = [], batch(dev)
        for last in [False, False, True] * 4:
            with pytest.raises(ValueError, match="got 9"):
                net(x, put(dev, [0, 1, 9, 1, 0]), last)
            losses += train(net, dev, 1, last)
        net.norm.running_mean.set_value(0)  # eager mode had run `forward` on the bad batches
        net.norm.running_var.set_value(0)
        return losses

    net = in_both_modes(dev, Accumulating, story)
    assert net.optimizer.iter == 4


class Lion(opt.Optimizer):
    """An optimizer as users write them: tensor arithmetic, and buffers made on first use."""

    def __init__(self, lr, **options):
        super().__init__(lr, **options)
        self.beta, self.averages = 0.9, {}

    def apply(self, param_name, param_value, param_grad):
        if param_name not in self.averages:
            self.averages[param_name] = tensor.zeros_like(param_value)
        average = self.averages[param_name]
        average *= self.beta
        average += param_grad * (1 - self.beta)
        param_value -= self.lr_value * tensor.tanh(average * 20)


def test_a_users_optimizer_is_compiled_and_follows_its_attributes(dev):
    def story(net):
        losses = train(net, dev, 4)
        net.optimizer.lr, net.optimizer.beta = 0.02, 0.5
        return losses + train(net, dev, 4)

    net = in_both_modes(dev, lambda: Small(Lion(0.05, clip_norm=0.5)), story)
    before = states_of(net)["out.W"]
    assert settles(lambda: train(net, dev, 1))
    assert not np.array_equal(states_of(net)["out.W"], before)


def test_an_update_that_raised_leaves_the_tape_on_while_its_traceback_lives(dev):
    autograd.training, w = True, tensor.Tensor((1,), dev, stores_grad=True)
    with pytest.raises(NotImplementedError) as raised:
        opt.Optimizer(1)(w * 2)
    opt.SGD(1)(autograd.identity(w) + w * 2)
    assert float(w) == -3 and raised.tb
