"""A step in graph mode does what the eager one would, through programs that it plans once."""

import dataclasses
import gc
import random
import sys
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial, wraps

import numpy as np
import pytest

from singa import autograd, layer, model, opt, tensor
from singa._runtime import trace
from singa._runtime.trace import Trace
from support.models import (
    Small,
    assert_states_equal,
    batch,
    compiled,
    in_both_modes,
    put,
    settles,
    states_of,
    train,
)
from support.modes import planning, running


def weighted(weight):
    """A model whose loss is scaled by `weight(net, *extra arguments)`."""

    class Weighted(Small):
        def objective(self, out, y, *args, **kwargs):
            return super().objective(out, y) * weight(self, *args, **kwargs)

    return Weighted


def test_each_batch_size_gets_a_graph_that_is_kept(dev):
    """Every batch is a new pair of tensors."""

    def story(net):
        sizes = [5, 5, 3, 5, 8, 3]
        losses = [float(net(*batch(dev, i, size))[1]) for i, size in enumerate(sizes)]
        with planning() as plans:
            losses += [float(net(*batch(dev, i, size))[1]) for i, size in enumerate(sizes)]
        assert not plans.called
        return losses

    in_both_modes(dev, Small, story)


def test_tensors_may_be_refilled_or_given_as_views(dev):
    def story(net):
        (tx, ty), losses = batch(dev), []
        for seed in range(9):
            x, y = batch(dev, seed)
            tx.copy_data(x)
            ty.copy_data(y)
            view = x.transpose().contiguous().transpose()
            losses.append(float(net(view if seed % 3 == 0 else tx, ty)[1]))
        return losses

    in_both_modes(dev, Small, story)


@dataclasses.dataclass
class Record:
    value: object


class Plain:
    def __init__(self, value):
        self.value = value


def test_the_steps_python_runs_at_every_call(dev):
    log, settings = [], {"weight": 1.0}

    def story(net):
        log.clear()
        losses = []
        for settings["weight"] in (1.0, 1.0, 0.5, 0.5, 1.0, 0.25):
            losses += train(net, dev, 1)
        assert len(log) == 6
        return losses

    in_both_modes(dev, weighted(lambda net: log.append(None) or settings["weight"]), story)


def test_our_own_code_is_skipped_once_its_trace_is_known(dev, monkeypatch):
    net, ops, apply = compiled(Small(opt.Adam(clip_norm=1), ratio=0.5), dev, True), [], Trace.apply
    train(net, dev, 2)
    monkeypatch.setattr(Trace, "apply", lambda *call: ops.append(call[1].title) or apply(*call))
    train(net, dev, 1)
    assert ops == ["count_step"]


def test_layers_can_be_changed_frozen_replaced_and_set(dev):
    def story(net):
        changes = [
            lambda: setattr(net, "out", layer.Linear(3)),
            lambda: setattr(net.drop, "ratio", 0.5),
            lambda: setattr(net.norm, "momentum", 0.2),
            lambda: setattr(net.hidden.W, "requires_grad", False),
            lambda: net.out.W.set_value(0.25),
            lambda: net.set_states({"hidden.W": np.eye(7, 6)}),
            lambda: setattr(net, "optimizer", opt.Adam(0.01)),
            lambda: dev.SetRandSeed(3),
        ]
        return [loss for change in changes for loss in (change(), train(net, dev, 3))[1]]

    in_both_modes(dev, Small, story)


def test_an_optimizer_is_followed_wherever_it_is_kept(dev):
    class Net(Small):
        def train_one_batch(self, x, y):
            loss = self.objective(self.forward(x), y)
            getattr(sys, "hidden_optimizer")(loss)  # noqa: B009
            return None, loss

    def story(net):
        sys.hidden_optimizer = opt.SGD(0.1)
        losses = train(net, dev, 4)
        sys.hidden_optimizer.momentum = 0.9
        losses += train(net, dev, 4)
        del sys.hidden_optimizer
        return losses

    in_both_modes(dev, Net, story)


def test_a_step_may_read_and_set_the_rate(dev):
    def read_rate(net, rate=None):
        if rate:
            net.optimizer.lr = rate
        return net.optimizer.lr.init_value * 10

    def story(net):
        losses = []
        for outside, inside in [(0.1, None), (0.05, None), (0.1, 0.02), (0.05, 0.02), (0.1, None)]:
            net.optimizer.lr = outside
            losses += train(net, dev, 3, inside)
        return losses

    in_both_modes(dev, weighted(read_rate), story)


def test_a_long_array_that_the_step_uploads_is_seen(dev):
    def story(net):
        net.table = np.ones(5000, np.float32) / 5000
        losses = train(net, dev, 6)
        net.table[-1] = 1
        return losses + train(net, dev, 4)

    make = weighted(lambda net: tensor.sum(put(dev, net.table)).reshape((1,)))
    net = in_both_modes(dev, make, story)
    assert settles(lambda: train(net, dev, 1))


def test_evaluation_follows_the_mode_and_leaves_statistics_alone(dev):
    def story(net):
        numbers, (x, _) = [], batch(dev)
        for _ in range(3):
            net.train()
            numbers += train(net, dev, 2)
            net.eval()
            before = states_of(net)
            outputs = [tensor.to_numpy(net(x)) for _ in range(3)]
            np.testing.assert_array_equal(outputs[1:], outputs[:-1])
            assert_states_equal(net, before)
            numbers += list(outputs[0].ravel())
        return numbers

    in_both_modes(dev, lambda: Small(ratio=0.5), story)


def test_dropout_masks_are_fresh_shared_with_backward_and_seeded(dev, use_graph):
    class Masks(model.Model):
        def train_one_batch(self, w):
            a, b = autograd.dropout(w, ratio=0.5), autograd.dropout(w, ratio=0.5)
            ((_, gradient),) = autograd.backward(autograd.reduce_sum(a))
            return a, b, gradient

    def masks():
        dev.SetRandSeed(7)
        return np.array([[tensor.to_numpy(x) for x in net(w)] for _ in range(4)])

    net, w = Masks(), tensor.Tensor((101,), dev, stores_grad=True).set_value(1)
    net.graph(use_graph)
    found = masks()
    assert len(np.unique(found[:, :2].reshape(8, -1), axis=0)) == 8
    np.testing.assert_array_equal(found[:, 2], found[:, 0])
    np.testing.assert_array_equal(masks(), found)


def test_results_keep_their_values(dev, use_graph):
    net, kept = compiled(Small(), dev, use_graph), []
    for seed in range(6):
        kept += [(x, tensor.to_numpy(x)) for x in net(*batch(dev, seed))]
    for x, array in kept:
        np.testing.assert_array_equal(tensor.to_numpy(x), array)


def test_arguments_and_results_may_be_of_any_kind(dev):
    Pair = namedtuple("Pair", "left right")

    class Net(model.Model):
        def train_one_batch(self, xs, *, device, step, owner=None):
            total = xs[0] + xs[1].value * step["scale"]
            return {
                "pair": Pair(total, xs[0]),
                "record": Record([total * 2, device]),
                "none": owner,
            }

    net = Net()
    for value in (1.0, 2.0, 3.0):
        xs = [put(dev, [value]), Plain(put(dev, [value * 10]))]
        result = net(xs, device="text", step={"scale": 2, "range": range(3), "type": np.float32})
        assert [float(x) for x in result["pair"]] == [value * 21, value]
        assert (float(result["record"].value[0]), result["record"].value[1]) == (value * 42, "text")
        assert result["none"] is None


def test_arguments_that_share_memory_or_are_written(dev, use_graph):
    class Net(model.Model):
        def train_one_batch(self, a, b):
            a += 1
            self.total += b
            return a * b

    net = Net()
    net.graph(use_graph)
    net.total, a, b = put(dev, [0.0]), put(dev, [1.0]), put(dev, [10.0])
    calls = [(a, b), (a, b), (a, a), (a, a), (b, a), (net.total, b), (a, net.total), (a, b)]
    assert [float(net(*call)) for call in calls] == [20, 30, 16, 25, 55, 506, 552, 77]
    assert float(net.total) == 103


def test_a_step_may_write_to_a_tensor_that_the_model_keeps(dev):
    class Recurrent(Small):
        state = None

        def train_one_batch(self, x, y):
            if self.state is None:
                self.state = tensor.zeros((5, 3), dev)
            out = self.forward(x) * (self.state + 1)
            self.state.copy_data(tensor.tanh(out) * 0.5)
            loss = self.objective(out, y)
            self.optimizer(loss)
            return out, loss

    def story(net):
        with pytest.raises(ValueError, match="got 7"):  # the first step fails after making state
            net(batch(dev)[0], put(dev, [7] * 5))
        assert np.isfinite(tensor.to_numpy(net.state)).all()
        return train(net, dev, 6) + list(tensor.to_numpy(net.state).ravel())

    net = in_both_modes(dev, Recurrent, story)
    assert settles(lambda: train(net, dev, 1))


def test_a_blocks_version_rises_when_a_step_writes_it_and_only_then(dev):
    class Net(model.Model):
        def train_one_batch(self, x):
            self.total += x
            seen.append(self.total._value.buffer.version)  # the write is still to come

    net, x, seen = Net(), put(dev, [1.0]), []
    net.total, versions = put(dev, [0.0]), []
    for _ in range(4):
        net(x)
        versions.append((net.total._value.buffer.version, x._value.buffer.version))
    written, read = zip(*versions, strict=True)
    assert seen[0] < written[0] < written[1] < written[2] < written[3]
    assert len(set(read)) == 1


def test_what_initialize_does_is_not_repeated(dev):
    class Centred(layer.Layer):
        def __init__(self):
            self.first = tensor.zeros((1,), dev)

        def initialize(self, x):
            self.first.copy_data(x)

        def forward(self, x):
            return x - self.first

    class Net(model.Model):
        def forward(self, x):
            return self.part(x * 2)

    net = Net()
    net.part = Centred()
    net.eval()
    assert [float(net(put(dev, [x]))) for x in (1.0, 2.0, 3.0, 4.0)] == [0, 2, 4, 6]


def test_a_step_may_wait_for_a_thread_that_uses_the_device(dev):
    def weight(net):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(lambda: float(put(dev, [0.25]) * 2)).result(timeout=60)

    in_both_modes(dev, weighted(weight), lambda net: train(net, dev, 4))


def test_two_optimizers_train_a_gan(dev):
    class Gan(model.Model):
        def __init__(self):
            self.maker, self.judge = layer.Linear(7), layer.Linear(1)
            self.optimizers = {"maker": opt.Adam(0.01), "judge": opt.SGD(0.1, 0.5)}

        def forward(self, x):
            return self.judge(self.maker(tensor.Tensor((5, 4), dev).gaussian(0, 1)))

        def improve(self, name, loss):
            for parameter, gradient in autograd.backward(loss):
                if parameter.name.startswith(name):
                    self.optimizers[name].update(parameter, gradient)
            self.optimizers[name].step()

        def train_one_batch(self, x, _):
            ones, fake = tensor.ones((5, 1), dev), self.forward(x)
            loss = autograd.mse_loss(self.judge(x), ones) + autograd.mse_loss(fake, ones * 0)
            self.improve("judge", loss)
            self.improve("maker", autograd.mse_loss(fake, ones))  # through the judge as it was
            return fake, loss

    net = in_both_modes(dev, Gan, lambda net: train(net, dev, 7))
    assert settles(lambda: train(net, dev, 1))


def test_a_model_inside_anothers_step_stays_on_the_tape(dev):
    class Inner(model.Model):
        def __init__(self):
            self.linear = layer.Linear(3)

        def train_one_batch(self, x):
            return self.linear(x)

    def story(net):
        net.out = Inner()
        train(net, dev, 1)
        before = states_of(net)["out.linear.W"]
        losses = train(net, dev, 4)
        assert not np.array_equal(states_of(net)["out.linear.W"], before)
        return losses

    in_both_modes(dev, Small, story)


def test_a_gradient_can_flow_back_through_an_argument(dev):
    def story(net):
        before = tensor.Tensor((1,), dev, stores_grad=True).set_value(1)
        losses = [float(net(x + before * x, y)[1]) for x, y in map(partial(batch, dev), range(4))]
        return [*losses, float(before)]

    in_both_modes(dev, Small, story)


def test_a_step_that_takes_no_gradient_leaves_its_results_on_the_tape(dev):
    class Net(Small):
        def train_one_batch(self, x, y):
            return self.objective(self.forward(x), y)

    def story(net):
        losses = []
        for seed in range(4):
            net.optimizer(loss := net(*batch(dev, seed)))
            losses.append(float(loss))
        return losses

    in_both_modes(dev, Net, story)


def test_a_step_that_learns_ends_its_tape(dev, use_graph):
    net = compiled(Small(), dev, use_graph)
    _, loss = net(*batch(dev))
    with pytest.raises(RuntimeError, match="ends its tape"):
        net.optimizer(loss)


def test_a_step_that_learns_through_grad_ends_its_tape(dev, use_graph):
    class Net(model.Model):
        def train_one_batch(self, h):
            h = h * w
            self.gradient = autograd.grad(h, w)
            with autograd.no_grad():
                w.copy_data(w + 1)
            return h

    net, h, w = Net(), put(dev, [1.0]), put(dev, [2.0])
    w.stores_grad = True
    net.graph(use_graph)
    for expected in (1, 2, 6, 24):
        h = net(h)
        assert float(net.gradient) == expected


def test_a_decorated_update_rule_runs_at_every_step(dev):
    class Fading(opt.SGD):
        calls = 0

        @wraps(opt.SGD.apply)
        def apply(self, name, parameter, gradient):
            self.calls += 1
            super().apply(name, parameter, gradient / self.calls)

    net = in_both_modes(dev, lambda: Small(Fading()), lambda net: train(net, dev, 5))
    assert net.optimizer.calls == 5 * len(net.get_params())


def test_a_subclass_of_a_built_in_operator_may_compute_its_settings(dev):
    class Leaky(autograd.LeakyRelu):
        a = property(lambda _: slope)

        def __init__(self):
            pass

    class Net(model.Model):
        def train_one_batch(self, x):
            return Leaky()(x)[0]

    net = Net()
    for slope in (0.5, 0.5, 0.25):
        assert float(net(put(dev, [-1.0]))) == -slope


def reads_a_value(net):
    return 1 / (1 + abs(float(tensor.sum(net.out.W))))


def keeps_a_tensor(net):
    before, net.kept = net.kept, tensor.average(abs(net.out.W), 0)[0] + 0.5
    return before


def uploads_new_data(net):
    return put(net.out.W.device, [1 / next(net.numbers)])


def gathers_other_indices(net):
    return autograd.gather(put(net.out.W.device, [1.0, 0.5, 2.0]), 0, [next(net.numbers) % 3])


def raises_to_a_changing_power(net):
    return tensor.sum((abs(net.out.W[0, 0]) + 1) ** (1 / next(net.numbers))).reshape((1,))


def counts(net):
    net.count += 1
    return 1 / net.count


def decays_the_rate(net):
    net.optimizer.lr *= 0.9
    return 1.0


def slices_elsewhere(net):
    return net.table[next(net.numbers)]


def changes_a_setting(net):
    net.drop.ratio, net.norm.momentum = 0.5 / next(net.numbers), random.random()
    return 1.0


@pytest.mark.parametrize(
    ("weight", "stretches"),
    [
        (reads_a_value, 2),
        (keeps_a_tensor, 1),
        (uploads_new_data, 1),
        (gathers_other_indices, 1),
        (raises_to_a_changing_power, 1),
        (lambda net: random.random(), 1),
        (counts, 1),
        (decays_the_rate, 1),
        (slices_elsewhere, 2),
        (changes_a_setting, 3),
    ],
)
def test_python_state_neither_stops_compilation_nor_plans_the_step_anew(
    dev, weight, stretches, monkeypatch
):
    def story(net):
        random.seed(0)
        net.count, net.numbers, net.kept = 0, iter(range(1, 99)), put(dev, [1.0])
        net.table = put(dev, np.linspace(1, 0, 99))
        return train(net, dev, 20)

    net = in_both_modes(dev, weighted(weight), story)
    monkeypatch.setattr(Trace, "_compile", None)
    with running() as runs:
        train(net, dev, 3)
    assert runs.call_count == 3 * stretches


def test_memory_that_another_library_shares_is_used_in_program_order(use_graph):
    staging, seen = np.zeros(3, np.float32), []

    class Net(model.Model):
        def train_one_batch(self, x):
            total = x * 0
            for staging[:] in (1, 2, 3):
                total += self.shared * x
            self.shared += x
            seen.append(staging[0])
            return total

    net = Net()
    net.graph(use_graph)
    net.shared = tensor.from_dlpack(staging)
    for _ in range(3):
        assert tensor.to_numpy(net(tensor.ones((3,)))).tolist() == [6, 6, 6]
    assert seen == [4, 4, 4]


def test_layers_that_start_in_a_step_draw_the_same_numbers_in_both_modes(dev):
    def losses(use_graph):
        dev.SetRandSeed(0)
        net = Small(ratio=0.5)
        net.graph(use_graph)
        return train(net, dev, 3)

    assert losses(True) == pytest.approx(losses(False), rel=1e-4)


def test_many_shapes_are_kept_until_their_memory_is_too_much(dev, monkeypatch):
    def plans_of_a_pass():
        with planning() as plans:
            for size in range(1, 41):
                net(batch(dev, size=size)[0])
        return plans.call_count

    net = compiled(Small(), dev, True)
    net.eval()
    assert plans_of_a_pass() >= 40
    assert plans_of_a_pass() == 0
    (trie,) = net._Model__evaluations._tries.values()
    monkeypatch.setattr(trace, "MOST_BYTES", trie.nbytes // 4)
    net(batch(dev, size=41)[0])
    assert plans_of_a_pass() >= 40
    assert trie.nbytes <= trace.MOST_BYTES


@pytest.mark.parametrize("steps_before", [0, 3], ids=["first", "later"])
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda x, y: (x[:, :6], y), r"Linear.*7.*\(5, 6\)"),
        (lambda x, y: (x, y[:4]), r"softmax_cross_entropy.*\(4,\)"),
        (lambda x, y: (x, (y * 0 + 3).as_type("int")), "from 0 to 2, but got 3"),
        (lambda x, y: (x, (y * 0 - 1).as_type("int")), "from 0 to 2, but got -1"),
        (lambda x, y: (x, y * 0 + 0.5), "whole numbers"),
        (lambda x, y: (tensor.to_numpy(x), y), "[Tt]ensor.*ndarray"),
    ],
    ids=["width", "label count", "high label", "low label", "fractional label", "array"],
)
def test_bad_input_raises_and_changes_nothing(dev, use_graph, steps_before, spoil, words):
    twin = compiled(Small(ratio=0.5), dev, use_graph)
    train(twin, dev, steps_before)
    before, later = states_of(twin), train(twin, dev, 3)
    net = compiled(Small(ratio=0.5), dev, use_graph)
    train(net, dev, steps_before)
    for _ in range(2):
        with pytest.raises((ValueError, TypeError), match=words):
            net(*spoil(*batch(dev)))
    assert_states_equal(net, before)
    assert net.optimizer.iter == steps_before
    assert train(net, dev, 3) == later


@pytest.mark.parametrize("reads", [False, True])
def test_a_label_that_the_step_computes_undoes_updates_and_accumulation(dev, use_graph, reads):
    class Net(Small):
        def train_one_batch(self, x, y, shift=0):
            self.kept = out = self.forward(x)
            if reads:
                float(tensor.sum(out))
            self.optimizer(self.objective(out, y))
            self.optimizer.accumulate(loss := self.objective(self.forward(x), y))
            self.objective(out, (y + shift).as_type("int"))
            return out, loss

    def story(fails):
        net = compiled(Net(opt.Adam(0.01), ratio=0.5), dev, use_graph)
        for _ in range(fails):
            with pytest.raises(ValueError, match="from 0 to 2"):
                net(*batch(dev), 3)
            assert np.isfinite(tensor.to_numpy(net.kept)).all()
        return train(net, dev, 3)

    assert story(fails=2) == pytest.approx(story(fails=0), rel=1e-5)


def test_a_step_cannot_catch_an_error_that_has_cost_it_an_update(dev):
    class Net(Small):
        def train_one_batch(self, x, y, shift=0):
            out, loss = super().train_one_batch(x, y)
            with suppress(ValueError):
                float(self.objective(out, y + shift))
            return out, loss

    net = compiled(Net(), dev, True)
    before = states_of(net)
    with pytest.raises(ValueError, match="Catch it outside the step"):
        net(*batch(dev), 3)
    assert_states_equal(net, before)
    assert train(net, dev, 3) == pytest.approx(train(compiled(Net(), dev, False), dev, 3), rel=1e-3)


def test_an_update_stands_once_the_step_has_read_a_value(dev):
    class Net(Small):
        def train_one_batch(self, x, y):
            raise OverflowError(float(super().train_one_batch(x, y)[1]))

    def story(net):
        for _ in range(2):
            with pytest.raises(OverflowError) as caught:
                train(net, dev, 1)
        assert net.optimizer.iter == 2
        return caught.value.args

    in_both_modes(dev, Net, story)


def test_memory_stays_flat(dev, use_graph):
    def footprint(steps):
        for step in range(steps):
            net.optimizer.lr = 0.01 / (step + 1)
            net(x.clone(), y)
        gc.collect()
        return dev.GetAllocatedMem(), len(gc.get_objects())

    net, (x, y) = compiled(Small(opt.Adam(), ratio=0.5), dev, use_graph), batch(dev)
    memory, objects = footprint(10)
    memory_after, objects_after = footprint(2000 if use_graph else 150)
    assert memory_after <= memory
    assert objects_after < objects + 100


def test_depth_is_not_bounded_by_the_recursion_limit(dev, use_graph):
    class Shift(layer.Layer):
        amount = 1.0

        def forward(self, x):
            return x + self.amount

    class Deep(model.Model):
        def train_one_batch(self, x):
            y = x * self.w
            for part in self.parts:
                y = part(y)
            self.optimizer(y)
            return y

    depth, net = sys.getrecursionlimit() + 100, Deep()
    net.graph(use_graph)
    net.parts, net.optimizer = [Shift() for _ in range(depth)], opt.SGD(1)
    net.w = tensor.Tensor((1,), dev, stores_grad=True).set_value(10)
    assert [float(net(put(dev, [1.0]))) - depth for _ in range(3)] == [10, 9, 8]
    net.parts[-1].amount = 3.0
    assert float(net(put(dev, [1.0]))) - depth == 9


def test_threads_share_one_model_for_inference(dev, use_graph):
    net = Small()
    net.eval()
    net.graph(use_graph)
    inputs = [batch(dev, seed, size=1 + seed % 3)[0] for seed in range(120)]
    with ThreadPoolExecutor(4) as pool:  # the threads also race to make the parameters
        found = list(pool.map(lambda x: tensor.to_numpy(net(x)), inputs))
    for x, y in zip(inputs, found, strict=True):
        np.testing.assert_allclose(y, tensor.to_numpy(net.forward(x)), rtol=1e-4, atol=1e-5)
