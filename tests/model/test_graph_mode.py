"""A replayed step does what the eager one would, or says why it runs eagerly."""

import dataclasses
import gc
import inspect
import random
import sys
import types
import warnings
from argparse import Namespace
from collections import deque, namedtuple
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.random import rand

from singa import autograd, layer, model, opt, tensor
from singa._core.errors import GraphWarning
from singa._tape import replay
from singa._tape.keys import Key
from support.models import (
    Runs,
    Small,
    assert_states_equal,
    batch,
    compiled,
    in_both_modes,
    is_replayed,
    put,
    states_of,
    train,
)


def weighted(weight):
    """A model whose loss is scaled by `weight(net, *extra arguments)`."""

    class Weighted(Small):
        def objective(self, out, y, *args, **kwargs):
            return super().objective(out, y) * weight(self, *args, **kwargs)

    return Weighted


def test_each_batch_size_gets_a_graph_that_is_kept(dev):
    """Pitfalls G1 and G2: every batch is a new pair of tensors."""

    def story(net):
        sizes = [5, 5, 3, 5, 8, 3]
        losses = [float(net(*batch(dev, i, size))[1]) for i, size in enumerate(sizes)]
        runs = net.runs.count
        losses += [float(net(*batch(dev, i, size))[1]) for i, size in enumerate(sizes)]
        assert not net.graph_mode or net.runs.count == runs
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

    def get(self):
        return self.value


class Slotted:
    __slots__ = ("value",)
    __init__ = Plain.__init__


def setting(name):
    return lambda holder, value: setattr(holder, name, value)


def first(holder, value):
    holder[0] = value


# For each kind: how to make one, how to read the number in it, and how to change that in place.
HOLDERS = {
    "list": (lambda v: [v], lambda h: h[0], first),
    "dict": (lambda v: {0: v}, lambda h: h[0], first),
    "deque": (lambda v: deque([v]), lambda h: h[0], first),
    "array": (lambda v: np.array([v]), lambda h: float(h[0]), first),
    "namespace": (lambda v: Namespace(value=v), lambda h: h.value, setting("value")),
    "dataclass": (Record, lambda h: h.value, setting("value")),
    "object": (Plain, lambda h: h.value, setting("value")),
    "slots": (Slotted, lambda h: h.value, setting("value")),
    "method": (lambda v: Plain(v).get, lambda h: h(), lambda h, v: h.__self__.__init__(v)),
    "closure": (
        lambda v: lambda: v,
        lambda h: h(),
        lambda h, v: setattr(h.__closure__[0], "cell_contents", v),
    ),
    "partial": (
        lambda v: partial(dict, value=v),
        lambda h: h()["value"],
        lambda h, v: h.keywords.update(value=v),
    ),
}


@pytest.mark.parametrize("where", ["argument", "attribute", "closure"])
@pytest.mark.parametrize("kind", HOLDERS)
def test_a_number_that_changes_is_seen_wherever_it_is_kept(dev, kind, where):
    """Pitfall G4."""
    make, read, change = HOLDERS[kind]
    holder, outside = make(1.0), []

    class Scaler(model.Model):
        def forward(self, x, given=None):
            self.runs.count += 1
            return x * read(given if given is not None else self.kept or outside[0])

    net, x = Scaler(), put(dev, [1.0])
    net.runs, net.kept = Runs(), None
    net.eval()
    call = partial(net, x, holder if where == "argument" else None)
    if where == "attribute":
        net.kept = holder
    elif where == "closure":
        outside.append(holder)
    for value in (1.0, 2.0, 3.0, 1.0):
        change(holder, value)
        assert is_replayed(net, call)
        assert float(call()) == value


class Doubled(Plain):
    def get(self):
        return 2 * self.value


def rename(net):
    net.named["b"] = net.named.pop("a")


def swap_a_tensor_key(net):
    old, item = net.by_tensor.popitem()
    net.by_tensor[old.clone()] = item


def move_an_item(net):
    net.lists[1].insert(0, net.lists[0].pop())


QUIET_CHANGES = {
    "an equal number of another type": lambda net: setattr(net, "number", 0),
    "the sign of zero": lambda net: setattr(net, "number", -0.0),
    "a key": rename,
    "a key that is an equal tensor": swap_a_tensor_key,
    "where an item is": move_an_item,
    "a class": lambda net: setattr(net.holder, "__class__", Doubled),
    "a tensor's memory": lambda net: setattr(net.w, "data", (net.w * 2).data),
    "a flag of a tensor": lambda net: setattr(net.w, "stores_grad", True),
    "an array's shape": lambda net: net.array.resize((2, 1), refcheck=False),
    "bytes": lambda net: net.bytes.append(1),
    "the length of long data": lambda net: net.long.append(0),
    "long data that gets short": lambda net: net.long.clear(),
    "a new attribute": lambda net: vars(net).update(extra=1),
}


@pytest.mark.parametrize("change", QUIET_CHANGES)
def test_a_models_key_is_kept_until_something_changes_however_quietly(dev, change):
    net = Small()
    net.number, net.named, net.lists, net.holder = 0.0, {"a": 1}, [[1, 2], [3]], Plain(1)
    net.w, net.array, net.bytes, net.long = put(dev, [1.0]), np.ones(2), bytearray(1), [0] * 300
    net.others = Slotted(1.5), random.Random(0), types.MappingProxyType({1: 2}), Plain(1).get
    net.by_tensor = {put(dev, [1.0]): 1}
    key = Key((net, 1))
    assert key.is_current((net, 1))
    QUIET_CHANGES[change](net)
    assert not key.is_current((net, 1))
    assert Key((net, 1)).settings != key.settings


WEIGHT = 1.0
CONFIG = types.ModuleType("config")
CONFIG.__file__, CONFIG.weight = __file__, 1.0


def global_weight():
    return WEIGHT


def test_globals_modules_and_class_attributes_are_seen(dev, monkeypatch):
    class Net(weighted(lambda net: global_weight() * CONFIG.weight * net.doubled)):
        factor = 0.5

        @property
        def doubled(self):
            return self.factor * 2

    def story(net):
        losses = train(net, dev, 3)
        with monkeypatch.context() as patch:
            for holder, name in (
                (sys.modules[__name__], "WEIGHT"),
                (CONFIG, "weight"),
                (Net, "factor"),
            ):
                patch.setattr(holder, name, 0.3)
                losses += train(net, dev, 3)
        return losses

    net = in_both_modes(dev, Net, story)
    assert is_replayed(net, lambda: train(net, dev, 1))


def test_a_log_outside_the_model_is_written_only_while_recording(dev):
    log = []
    net = compiled(weighted(lambda net: log.append(None) or 1.0)(), dev, True)
    train(net, dev, 8)
    assert len(log) <= 3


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
    assert is_replayed(net, lambda: train(net, dev, 1))


def test_evaluation_follows_the_mode_and_leaves_statistics_alone(dev):
    """Pitfall G5."""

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
        assert not net.graph_mode or net.runs.count <= 4
        return numbers

    in_both_modes(dev, lambda: Small(ratio=0.5), story)


def test_dropout_masks_are_fresh_shared_with_backward_and_seeded(dev, use_graph):
    """Pitfall G6."""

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
    """Pitfall G7."""
    net, kept = compiled(Small(), dev, use_graph), []
    for seed in range(6):
        kept += [(x, tensor.to_numpy(x)) for x in net(*batch(dev, seed))]
    for x, array in kept:
        np.testing.assert_array_equal(tensor.to_numpy(x), array)


def test_arguments_and_results_may_be_of_any_kind(dev):
    Pair = namedtuple("Pair", "left right")

    class Net(model.Model):
        def train_one_batch(self, xs, *, device, step, owner=None):
            self.runs.count += 1
            total = xs[0] + xs[1].value * step["scale"]
            return {
                "pair": Pair(total, xs[0]),
                "record": Record([total * 2, device]),
                "none": owner,
            }

    net = Net()
    net.runs = Runs()
    for value in (1.0, 2.0, 3.0):
        xs = [put(dev, [value]), Plain(put(dev, [value * 10]))]
        result = net(xs, device="text", step={"scale": 2, "range": range(3), "type": np.float32})
        assert [float(x) for x in result["pair"]] == [value * 21, value]
        assert (float(result["record"].value[0]), result["record"].value[1]) == (value * 42, "text")
        assert result["none"] is None
    assert net.runs.count == 1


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
        net.state.set_value(0)
        net.norm.set_states({"norm.running_mean": np.zeros(6), "norm.running_var": np.ones(6)})
        return train(net, dev, 6) + list(tensor.to_numpy(net.state).ravel())

    net = in_both_modes(dev, Recurrent, story)
    assert is_replayed(net, lambda: train(net, dev, 1))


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
    assert len(seen) < 4


def test_what_initialize_does_is_not_replayed(dev):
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
            self.maker, self.judge, self.runs = layer.Linear(7), layer.Linear(1), Runs()
            self.optimizers = {"maker": opt.Adam(0.01), "judge": opt.SGD(0.1, 0.5)}

        def forward(self, x):
            self.runs.count += 1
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
            self.improve("maker", autograd.mse_loss(fake, ones))  # through the updated judge
            return fake, loss

    net = in_both_modes(dev, Gan, lambda net: train(net, dev, 7))
    assert net.runs.count <= 3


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


def test_a_replayed_loss_cannot_be_differentiated_silently(dev):
    class Net(Small):
        def train_one_batch(self, x, y):
            return self.objective(self.forward(x), y)

    net = compiled(Net(), dev, True)
    with pytest.raises(RuntimeError, match="on the tape"):
        net.optimizer(net(*batch(dev)))


# Steps that cannot be replayed. The warning names the line that ends in "# here".


def reads_a_value(net):
    return 1 / (1 + abs(float(tensor.sum(net.out.W))))  # here


def keeps_a_tensor(net):
    net.kept = net.out.W * 2  # here
    return 1.0


def uploads_new_data(net):
    return put_next(net.out.W.device, net.numbers)


def put_next(dev, numbers):
    return tensor.from_numpy(np.array([1 / next(numbers)]), dev)  # here


def draws_in_python(net):
    return random.random()  # here


def draws_in_numpy(net):
    return np.random.rand()  # here


def draws_by_an_imported_name(net):
    return rand()


def counts(net):
    net.count += 1
    return 1 / net.count


def draws_from_its_generator(net):
    return net.generator.random()


def decays_the_rate(net):
    net.optimizer.lr = net.optimizer.lr.init_value * 0.9
    return 1.0


@pytest.mark.parametrize(
    ("weight", "words", "culprit"),
    [
        (reads_a_value, "reads a tensor's value", reads_a_value),
        (keeps_a_tensor, "keeps a new tensor", keeps_a_tensor),
        (uploads_new_data, "different data", put_next),
        (draws_in_python, "random numbers in Python", draws_in_python),
        (draws_in_numpy, "random numbers in Python", draws_in_numpy),
        (draws_by_an_imported_name, "runs eagerly", None),
        (counts, "changes the model's attributes", None),
        (draws_from_its_generator, "changes the model's attributes", None),
        (decays_the_rate, "changes the model's attributes", None),
    ],
)
def test_what_cannot_be_replayed_runs_eagerly_with_one_warning(dev, weight, words, culprit):
    def story(net):
        random.seed(0)
        np.random.seed(0)
        net.count, net.numbers, net.generator = 0, iter(range(1, 99)), np.random.default_rng(0)
        return train(net, dev, 9)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        in_both_modes(dev, weighted(weight), story)
    (warning,) = caught
    assert warning.category is GraphWarning
    if weight is decays_the_rate and dev is not dev.host():
        words = f"works on cpu as well as {dev}"  # where the rate is until the first update
    assert words in str(warning.message)
    if culprit:
        lines, start = inspect.getsourcelines(culprit)
        assert warning.filename == __file__
        assert lines[warning.lineno - start].endswith("# here\n")


def test_an_argument_that_hides_its_state_runs_eagerly(dev):
    def story(net):
        return train(net, dev, 6, iter([1, 0.5, 0.2, 1, 0.1, 0.7]))

    with pytest.warns(GraphWarning, match="takes a list_iterator"):
        in_both_modes(dev, weighted(lambda net, numbers: next(numbers)), story)


def test_a_step_that_reorders_its_arguments_is_not_replayed(dev):
    class Net(model.Model):
        def train_one_batch(self, pair):
            pair.reverse()
            return pair[0] * 1

    net, pair = Net(), [put(dev, [1.0]), put(dev, [2.0])]
    with pytest.warns(GraphWarning, match="its arguments"):
        assert [float(net(pair)) for _ in range(6)] == [2, 1] * 3


def test_the_cache_is_bounded_and_keeps_what_is_in_use(dev):
    net, x = compiled(Small(), dev, True), batch(dev)[0]
    net.eval()
    for size in range(6, 2 * replay.MOST_GRAPHS + 6):
        net(batch(dev, size=size)[0])
        runs = net.runs.count
        net(x)
        assert size == 6 or net.runs.count == runs
    assert len(net._Model__evaluations._graphs) == replay.MOST_GRAPHS


def test_an_argument_that_never_repeats_stops_being_recorded(dev):
    def story(net):
        return [loss for step in range(14) for loss in train(net, dev, 1, 1 / (step + 1))]

    net = in_both_modes(dev, weighted(lambda net, weight: weight), story)
    assert len(net._Model__steps._graphs) <= replay.MOST_MISSES
    assert is_replayed(net, lambda: train(net, dev, 1, 0.75))


@pytest.mark.parametrize("steps_before", [0, 3], ids=["recording", "replay"])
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
def test_bad_input_raises_and_changes_nothing(dev, steps_before, spoil, words):
    net, twin = (compiled(Small(), dev, True) for _ in range(2))
    train(net, dev, steps_before)
    train(twin, dev, steps_before)
    for _ in range(2):
        with pytest.raises((ValueError, TypeError), match=words):
            net(*spoil(*batch(dev)))
    assert_states_equal(net, states_of(twin))
    assert net.optimizer.iter == steps_before
    assert train(net, dev, 3) == train(twin, dev, 3)
    assert is_replayed(net, lambda: train(net, dev, 1))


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
