"""`Model.fit`, `evaluate` and `predict`."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from singa import autograd, data, layer, model, opt, tensor, zoo
from singa._train import trainer
from singa._train.losses import balanced_loss
from support import modes
from support.runs import metrics, outcome, untimed

RNG = np.random.default_rng(0)
X = RNG.normal(size=(53, 7)).astype(np.float32)
Y = (X[:, :3] + RNG.normal(0, 0.1, (53, 3))).argmax(axis=1)
BATCHES = [(X[i : i + 20], Y[i : i + 20]) for i in range(0, 53, 20)]


class Linear(model.Model):
    def __init__(self, outputs=3):
        super().__init__()
        self.linear = layer.Linear(outputs)

    def forward(self, x):
        return self.linear(x)


class Noisy(Linear):
    """Has running statistics, and draws random numbers."""

    def __init__(self):
        super().__init__()
        self.norm, self.dropout = layer.BatchNorm2d(), layer.Dropout(0.3)

    def forward(self, x):
        return self.linear(self.dropout(self.norm(x)))


class SelfTrained(Noisy):
    def __init__(self):
        super().__init__()
        self.sgd = opt.SGD(opt.ExponentialDecay(0.1, 5, 0.5), momentum=0.9)

    def train_one_batch(self, x, y):
        out = self.forward(x)
        loss = autograd.softmax_cross_entropy(out, y)
        self.sgd(loss)
        return out, loss


def compiled(net, dev, use_graph=True):
    dev.SetRandSeed(0)
    net.compile([tensor.from_numpy(X, dev)], use_graph=use_graph)
    return net


def weights(net):
    return [tensor.to_numpy(x).astype(float) for x in (net.linear.W, net.linear.b)]


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def test_floats_beside_booleans_train_as_floats_do():
    """A data frame with both kinds of column gives an array of objects."""
    mixed = X.astype(object)
    mixed[:, 3] = [bool(value > 0) for value in X[:, 3]]
    got, expected = Linear(), Linear()
    expected.fit(mixed.astype(np.float32), Y, epochs=1, val=None)
    got.fit(mixed, Y, epochs=1, val=None)
    for ours, theirs in zip(weights(got), weights(expected), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_the_recipe_is_adam_with_a_rate_that_rises_and_falls(dev, use_graph):
    net = compiled(Linear(), dev, use_graph)
    parameters, moments, expected = weights(net), [[0, 0], [0, 0]], []
    rates = [0.05 / 2, 0.05, *(0.05 * n / 10 for n in range(10, -1, -1))]  # 12 steps, then 0
    for epoch in range(4):
        loss = hits = 0
        for step, (x, y) in enumerate(BATCHES, 3 * epoch):
            logs, q = log_softmax(x @ parameters[0] + parameters[1]), np.eye(3)[y]
            loss, hits = loss - (q * logs).sum(), hits + (logs.argmax(axis=1) == y).sum()
            d = (np.exp(logs) - q) / len(y)
            for w, m, g in zip(parameters, moments, (x.T @ d, d.sum(axis=0)), strict=True):
                m[:] = 0.9 * m[0] + 0.1 * g, 0.999 * m[1] + 0.001 * g * g
                root = np.sqrt(m[1] / (1 - 0.999 ** (step + 1))) + 1e-8
                w -= rates[step] * m[0] / (1 - 0.9 ** (step + 1)) / root
        means = {"loss": loss / 53, "accuracy": hits / 53}
        expected.append({"epoch": epoch + 1, **means, "lr": rates[step + 1]})

    history = net.fit(BATCHES, epochs=4, lr=0.05)

    assert untimed(history) == [pytest.approx(record, rel=1e-4) for record in expected]
    for actual, wanted in zip(weights(net), parameters, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-5)


def test_a_model_with_its_own_step_trains_as_in_a_hand_written_loop(dev, use_graph):
    by_fit, by_hand = (compiled(SelfTrained(), dev, use_graph) for _ in range(2))
    by_fit.fit(BATCHES, epochs=2, seed=5)
    dev.SetRandSeed(5)
    for x, y in BATCHES * 2:
        by_hand(tensor.from_numpy(x, dev), tensor.from_numpy(y, dev))
    np.testing.assert_array_equal(weights(by_fit)[0], weights(by_hand)[0])


def test_each_epoch_shuffles_and_uses_every_training_sample_once():
    seen = []

    class Watcher(Linear):
        def train_one_batch(self, x, y):
            seen.extend(tensor.to_numpy(x)[:, 0])
            return autograd.softmax_cross_entropy(self.forward(x), y)

    net = Watcher()
    net.graph(False)
    history = net.fit(X, Y, epochs=2, batch_size=13, val=None)
    assert sorted(seen[:53]) == sorted(seen[53:]) == sorted(X[:, 0])
    assert list(X[:, 0]) != seen[:53] != seen[53:]
    assert list(history[0]) == ["epoch", "loss", "seconds"]


def test_the_seed_decides_the_result_and_no_file_is_written():
    first, again, other = (untimed(Noisy().fit(X, Y, epochs=2, seed=s)) for s in (1, 1, 2))
    assert first == again != other
    assert list(first[0]) == ["epoch", "loss", "accuracy", "val_loss", "val_accuracy", "lr"]
    assert not os.listdir()


@pytest.mark.parametrize("val", [(X, Y), BATCHES, data.Dataset(X, Y), data.Loader(X, Y)])
def test_validation_data_comes_in_every_form(val):
    net = Noisy()
    (record,) = net.fit(X[:40], Y[:40], epochs=1, val=val)
    measured = {"loss": record["val_loss"], "accuracy": record["val_accuracy"]}
    assert measured == pytest.approx(net.evaluate(X, Y))


def test_float_targets_are_a_regression():
    net, y = Linear(1), X @ np.arange(7.0)
    history = net.fit(X, y, epochs=60, batch_size=16, lr=0.5, out="run")
    assert history[-1]["val_loss"] < 1e-2 and "accuracy" not in history[-1]
    error = np.mean((net.predict(X)[:, 0] - y) ** 2)
    assert net.evaluate(X, y) == {"loss": pytest.approx(error, rel=1e-2)}
    assert "validation.csv" not in os.listdir("run")


def test_a_given_loss_trains_and_validates():
    def distance(out, y):
        return autograd.reduce_mean(autograd.abs(autograd.sub(out, y)), keepdims=0)

    net, y = Linear(2), X[:, :2] * 3
    history = net.fit(X, y, epochs=30, lr=0.3, loss=distance, val=(X, y))
    assert history[-1]["val_loss"] == pytest.approx(np.abs(net.predict(X) - y).mean(), rel=1e-4)
    assert history[-1]["val_loss"] < history[0]["loss"] / 4


@pytest.mark.parametrize("y", [Y - 1, (X[:, :3] > 0).astype(int)], ids=["negative", "several"])
def test_targets_that_name_no_single_class_have_no_accuracy(y):
    def size(out, _):
        return autograd.reduce_mean(autograd.abs(out), keepdims=0)

    (record,) = Linear().fit(X, y, epochs=1, batch_size=4, loss=size, out="run")
    assert list(record) == ["epoch", "loss", "val_loss", "lr", "seconds"]


def test_validation_data_that_does_not_fit_is_refused_before_any_step():
    net = SelfTrained()
    with pytest.raises(ValueError, match="3 classes"):
        net.fit(X, Y, val=(X, Y + 5))
    assert net.sgd.get_states()["step_counter"] == 0


@pytest.mark.parametrize("y", [Y, Y.astype(np.uint8), Y[:, None], np.eye(3, dtype=int)[Y]])
def test_evaluate_and_predict_agree_with_float64(dev, use_graph, y):
    net = compiled(Linear(), dev, use_graph)
    logits = X @ weights(net)[0] + weights(net)[1]
    expected = {
        "loss": -log_softmax(logits)[np.arange(53), Y].mean(),
        "accuracy": np.mean(logits.argmax(axis=1) == Y),
    }
    assert net.evaluate(X, y, batch_size=13) == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(net.predict(X, batch_size=13), logits, atol=1e-5)
    np.testing.assert_allclose(net.predict(x for x, _ in BATCHES), logits, atol=1e-5)


def test_predict_joins_each_of_several_outputs():
    class Twice(model.Model):
        def forward(self, x):
            return x, x * 2

    once, twice = Twice().predict(X, batch_size=20)
    np.testing.assert_array_equal([once, twice], [X, X * 2])


@pytest.mark.parametrize("was_training", [False, True])
def test_the_modes_and_the_statistics_are_left_as_they_were(was_training):
    net = Noisy()
    net.train(was_training)
    net.fit(X, Y, epochs=1)
    mean = tensor.to_numpy(net.norm.running_mean)
    assert mean.any()
    np.testing.assert_array_equal(net.predict(X), net.predict(X))
    net.evaluate(X, Y)
    np.testing.assert_array_equal(tensor.to_numpy(net.norm.running_mean), mean)
    assert (net.training, autograd.training) == (was_training, was_training)


def test_threads_predict_at_once(dev, use_graph):
    net = compiled(Noisy(), dev, use_graph)
    inputs = [X * scale for scale in range(12)]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda x: net.predict(x, batch_size=5), inputs))
    np.testing.assert_array_equal(outputs, [net.predict(x, batch_size=5) for x in inputs])


def test_the_balanced_loss_and_its_gradient_weigh_classes_equally(dev, use_graph):
    labels, logits = np.array([0] * 9 + [1] * 3 + [3]), X[:13, :5]
    loss = balanced_loss(labels, 5, dev)

    def step(x, y):
        value = loss(x, y)
        return value, autograd.gradients(value)[id(x)]

    x = tensor.Tensor(data=logits, device=dev, stores_grad=True)
    autograd.training = True
    value, gradient = modes.run(dev, use_graph, step, x, tensor.from_numpy(labels, dev))
    logs, share = log_softmax(logits.astype(float)), 1 / (3 * np.bincount(labels)[labels])
    np.testing.assert_allclose(tensor.to_numpy(value), -logs[np.arange(13), labels] @ share, 1e-5)
    expected = (np.exp(logs) - np.eye(5)[labels]) * share[:, None]
    np.testing.assert_allclose(tensor.to_numpy(gradient), expected, atol=1e-6)


# Stopping and resuming


@pytest.mark.parametrize("kind", [Noisy, SelfTrained])
def test_a_stopped_run_resumes_bit_for_bit(dev, use_graph, kind):
    def fit(out, **options):
        net = compiled(kind(), dev, use_graph)
        return net.fit(X, Y, epochs=3, batch_size=16, out=out, **options)

    whole = fit("whole")
    assert len(fit("parts", resume=True, on_epoch=lambda record: record["epoch"] == 1)) == 1
    assert untimed(fit("parts", resume=True)) == untimed(whole) == metrics("whole")
    assert outcome("parts") == outcome("whole")


class Tripwire:
    """The batches, but something happens just before the `count`th of all is handed over."""

    def __init__(self, count, happen):
        self.count, self.happen = count, happen

    def __len__(self):
        return len(BATCHES)

    def __iter__(self):
        for batch in BATCHES:
            self.count -= 1
            if not self.count:
                self.happen()
            yield batch


def press():
    signal.raise_signal(signal.SIGINT)


def press_twice():
    press()
    press()


def crash():
    raise OSError("the data is gone")


@pytest.mark.parametrize(
    ("side", "happen", "error", "save_every", "saved"),
    [
        ("x", press, KeyboardInterrupt, 300, (1, 1)),
        ("val", press, KeyboardInterrupt, 300, (1, 3)),
        ("x", press_twice, KeyboardInterrupt, 300, (1, 0)),
        ("x", crash, OSError, 0, (1, 1)),
    ],
)
def test_a_run_that_is_cut_short_resumes_bit_for_bit(
    monkeypatch, side, happen, error, save_every, saved
):
    monkeypatch.setattr(trainer, "SAVE_EVERY", save_every)
    options = {"x": BATCHES, "val": BATCHES, "epochs": 3}
    Noisy().fit(**options, out="whole")
    with pytest.raises(error):
        Noisy().fit(**options | {side: Tripwire(6, happen)}, out="parts")
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    position = trainer.checkpoint.read_arrays("parts/checkpoint.safetensors")[1]["position"]
    assert (len(position["history"]), position["step"]) == saved
    Noisy().fit(**options, out="parts", resume=True)
    assert outcome("parts") == outcome("whole")


def test_more_epochs_add_a_cycle_of_the_rate():
    Linear().fit(BATCHES, epochs=2, lr=0.1, out="run")
    history = Linear().fit(BATCHES, epochs=4, lr=0.1, out="run", resume=True)
    assert [record["lr"] for record in history] == pytest.approx([0.06, 0, 0.06, 0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": (Y + 1) % 3}, "The data, or its split, is not"),
        ({"val": 0.4}, "The data, or its split, is not"),
        ({"batch_size": 8}, "began with batch_size 64"),
        ({"lr": 0.1}, "began with lr 0.003"),
        ({"epochs": 1}, "cannot shrink to 1"),
        ({"net": Linear(4)}, r"linear.W is \(7, 3\) in the file and \(7, 4\)"),
        ({"resume": False}, "is in use"),
    ],
)
def test_resuming_something_else_is_refused_and_changes_nothing(change, message):
    options = {"x": X, "y": Y, "epochs": 2, "out": "run", "resume": True}
    Linear().fit(**options)
    before, options = outcome("run"), options | change
    with pytest.raises((ValueError, FileExistsError), match=message):
        options.pop("net", Linear()).fit(**options)
    assert outcome("run") == before


def test_parameters_that_could_not_be_saved_are_refused_at_the_start():
    outside = layer.Linear(7)

    class Hidden(Linear):
        def forward(self, x):
            return self.linear(outside(x))

    with pytest.raises(ValueError, match="Assign their layers"):
        Hidden().fit(X, Y, out="run")
    assert not os.listdir()


@pytest.mark.parametrize(
    ("kind", "options", "error", "message"),
    [
        (Linear, {"x": X, "y": Y[:9]}, ValueError, "53 samples but y has 9"),
        (Linear, {"x": X}, ValueError, "needs targets"),
        (Linear, {"x": X, "y": Y + 1}, ValueError, "3 classes"),
        (lambda: Linear(1), {"x": X, "y": Y}, ValueError, "float targets for a regression"),
        (Linear, {"x": X, "y": Y, "epochs": 0}, ValueError, "epochs must be"),
        (Linear, {"x": X, "y": Y, "lr": -1}, ValueError, "above 0"),
        (Linear, {"x": X, "y": Y, "val": 1.5}, ValueError, "below 1"),
        (Linear, {"x": X, "y": Y, "resume": True}, ValueError, "needs `out`"),
        (Linear, {"x": [(X * np.nan, Y)]}, FloatingPointError, "epoch 1, the loss at step 1"),
        (Linear, {"x": iter(BATCHES)}, ValueError, "only once"),
        (Linear, {"x": []}, ValueError, "no samples"),
        (Linear, {"x": [[1.0, 2.0]]}, ValueError, "numpy.array"),
        (Linear, {"x": "sales.csv"}, ValueError, "data.load"),
        (Linear, {"x": BATCHES, "val": 0.2}, ValueError, "x is in batches"),
        (Linear, {"x": BATCHES, "batch_size": 8}, ValueError, "in batches already"),
        (SelfTrained, {"x": X, "y": Y, "lr": 0.1}, ValueError, "own train_one_batch"),
    ],
)
def test_bad_arguments_name_their_cause(kind, options, error, message):
    with pytest.raises(error, match=message):
        kind().fit(**options)


def test_classes_stored_as_floats_and_a_named_loss_get_their_remedies():
    net, x, y = zoo.create("mlp", num_classes=3), np.eye(12), np.arange(12) % 3
    with pytest.raises(ValueError, match=r"3 values a sample.*astype\(int\)"):
        net.fit(x, y.astype(float))
    for method in (net.fit, net.evaluate):
        with pytest.raises(TypeError, match=r"is 'mse'.*autograd\.mse_loss"):
            method(x, y, loss="mse")
