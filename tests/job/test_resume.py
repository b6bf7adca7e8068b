"""A resumed run is the uninterrupted one, whatever the model changed along the way."""

import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from singa import autograd, layer, model, opt, tensor
from singa._train.run.arrays import read_arrays, write_arrays
from support.models import assert_states_equal, states_of

X = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
Y = (X[:, 0] > 0).astype(np.int32)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Net(model.Model):
    def __init__(self, lr=0.1):
        super().__init__()
        self.blocks, self.drop = [layer.Linear(5), layer.Linear(2)], layer.Dropout(0.1)
        self.tools = {"main/adam": SimpleNamespace(inner=opt.Adam(lr))}
        self.weights = {"loss": 1.0}

    @property
    def adam(self):
        return self.tools["main/adam"].inner

    def forward(self, x):
        return self.blocks[-1].forward(self.drop(autograd.tanh(self.blocks[0].forward(x))))

    def objective(self, x, y):
        return autograd.softmax_cross_entropy(self.forward(x), y) * self.weights["loss"]

    def train_one_batch(self, x, y):
        self.adam(loss := self.objective(x, y))
        return loss


class Accumulating(Net):
    def train_one_batch(self, x, y):
        self.count, loss = getattr(self, "count", 0) + 1, self.objective(x, y)
        self.adam.accumulate(loss) if self.count % 4 else self.adam(loss)
        return loss


class Remembering(Net):
    def __init__(self):
        super().__init__()
        self.last, self.losses = None, []

    def objective(self, x, y):
        loss = super().objective(x if self.last is None else x + tensor.average(self.last, 0), y)
        self.last = x
        self.losses.append(loss.clone())
        return loss * (1 + len(self.losses) / 10)


class Drawing(Net):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = np.random.default_rng(), np.random.RandomState(1), random.Random(2)
        self.a.bit_generator.state = np.random.PCG64(0).state

    def objective(self, x, y):
        return super().objective(x * (self.a.random() + self.b.randn() + self.c.gauss()), y)


class Grouped(Net):
    """In float16, with two groups, a limit and an average."""

    def __init__(self):
        super().__init__()
        self.tools["main/adam"].inner = opt.Muon(0.01, ns_steps=1, only=self.blocks[-1])
        self.adam.register("*.b", lr=opt.LinearDecay(0.02, 30), weight_decay=0)
        self.average = opt.WeightAverage(self, 0.9)

    def forward(self, x):
        return super().forward(x.as_type(tensor.float16)).as_type(tensor.float32)

    def train_one_batch(self, x, y):
        result = super().train_one_batch(x, y)
        self.average.update()
        return result


def regroup(net):
    net.adam.only = None
    net.adam.register(net.blocks[0], lr=0.1 / net.adam.get_states()["step_counter"], adamw=True)


def lower_the_rate(net):
    net.adam.lr *= 0.5


def freeze_and_thaw(net):
    net.blocks[0].W.requires_grad ^= True


def change_attributes(net):
    net.drop.ratio += 0.1
    net.weights["loss"] *= 3


def rest_the_dropout(net):
    net.drop.train(net.adam.get_states()["step_counter"] % 10 == 0)


def shrink_weights(net):
    net.blocks[0].W *= 0.5


def fit(net, out, stop=0, change=None, **options):
    def on_epoch(record):
        if change:
            change(net)
        return record["epoch"] == stop

    return net.fit(X, Y, epochs=5, batch_size=8, val=None, out=out, on_epoch=on_epoch, **options)


@pytest.mark.parametrize(
    ("make", "change"),
    [
        *((Net, c) for c in (lower_the_rate, freeze_and_thaw, change_attributes, shrink_weights)),
        (Net, rest_the_dropout),
        (Grouped, regroup),
        *((make, None) for make in (Accumulating, Remembering, Drawing)),
    ],
)
def test_resuming_twice_gives_the_uninterrupted_run(make, change):
    fit(whole := make(), "whole", change=change)
    fit(make(), "cut", 1, change)
    fit(make(), "cut", 3, change, resume=True)
    fit(resumed := make(), "cut", change=change, resume=True)
    assert_states_equal(resumed, states_of(whole))


def test_a_model_that_went_past_its_checkpoint_goes_back_to_it():
    class Failing(Accumulating):
        def train_one_batch(self, x, y):
            if getattr(self, "count", 0) == 13 and failures:
                self.adam.lr, self.drop.ratio = 5, 0.9
                raise failures.pop()
            return super().train_one_batch(x, y)

    failures = []
    fit(whole := Failing(), "whole")
    failures.append(MemoryError)
    with pytest.raises(MemoryError):
        fit(net := Failing(), "cut")
    fit(net, "cut", resume=True)
    assert_states_equal(net, states_of(whole))


def test_what_the_program_changes_before_resuming_stays():
    def rates(history):
        return [round(record["lr"], 4) for record in history]

    fit(Net(), "run", 1, lower_the_rate)
    (edited := Net(lr=0.02)).drop.ratio = 0.3
    fit(edited, "run", 2, lower_the_rate, resume=True)
    assert edited.drop.ratio == 0.3
    fit(again := Net(lr=0.02), "run", 3, resume=True)
    assert again.drop.ratio == 0.1
    again.adam.lr = 0.003
    fit(again, "run", 4, resume=True)
    assert rates(fit(Net(lr=0.02), "run", resume=True)) == [0.1, 0.02, 0.01, 0.003, 0.003]


def test_a_checkpoint_of_release_0_2_finds_its_optimizers_under_their_old_names():
    def make():
        net = Net()
        net.listed = [opt.DistOpt(opt.SGD())]
        return net

    fit(make(), "run", 2)
    arrays, notes = read_arrays(path := Path("run/checkpoint.safetensors"))
    del notes["progress"], notes["settings"], notes["position"]["given"]
    notes["optimizers"] = {"listed": {"step_counter": 7}}
    write_arrays(path, {n: x for n, x in arrays.items() if n.startswith("model/")}, notes)
    with pytest.warns(UserWarning, match="did not save the optimizers.*main"):
        assert len(fit(net := make(), "run", resume=True)) == 5
    assert net.listed[0].opt.iter == 7
