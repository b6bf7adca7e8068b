"""The network for tables: its mathematics against float64, its folds, and what it can learn."""

import numpy as np
import pandas as pd
import pytest

import singa
from singa import autograd, data, tensor, zoo
from singa._job import table_plan
from singa._train.length import Cycle
from singa.zoo._table import members
from support.optional import need

pytestmark = pytest.mark.filterwarnings("ignore:The model of")

RNG = np.random.default_rng(0)
N = 40
X = np.column_stack([RNG.lognormal(size=N), RNG.integers(2, size=N), RNG.integers(5, size=N)])
X = X.astype(np.float32)
FOLDED = np.column_stack([X, np.arange(N) % 5]).astype(np.float32)
NAMES = ("gates", "direct", "w0", "b0", "w1", "b1", "w2", "b2", "w3", "b3")


@pytest.fixture
def net(monkeypatch):
    """With random weights throughout, and no dropout."""
    monkeypatch.setattr(members, "_DROPOUT", 0)
    net, rng = zoo.create("table", num_classes=2), np.random.default_rng(1)
    net.adapt(X, N, np.zeros(2))
    net.compile([tensor.from_numpy(X)], use_graph=True)
    for trained, averaged in zip(net.members.tensors(), net.averaged.tensors(), strict=True):
        values = rng.normal(0, 0.1, trained.shape).astype(np.float32)
        trained.copy_from_numpy(values)
        averaged.copy_from_numpy(values)
    yield net
    autograd.training = False


def weights_of(part):
    return {name: tensor.to_numpy(getattr(part, name)).astype(np.float64) for name in NAMES}


def reference(features, w):
    gated = features * (1 + 10 * w["gates"]).transpose(0, 2, 1)
    hidden = gated @ w["w0"] + w["b0"]
    for n in "123":
        hidden = hidden / (1 + np.exp(-hidden)) @ w[f"w{n}"] + w[f"b{n}"]
    return hidden + gated @ w["direct"]


def features_of(net, x):
    return tensor.to_numpy(net.features(tensor.from_numpy(x))).astype(np.float64)


def test_features_are_bounded_centred_and_can_fit_any_function_of_a_graded_input(net):
    features = features_of(net, X)

    low, median, high = np.quantile(X[:, 0].astype(float), [0.25, 0.5, 0.75])
    z = (X[:, 0] - median) / (high - low)
    np.testing.assert_allclose(features[:, 0], z / np.sqrt(1 + (z / 1.25) ** 2), atol=1e-6)
    assert features.shape == (N, 3 + 15 + 3)
    np.testing.assert_allclose(features[:, 3:].mean(0), 0, atol=1e-6)
    assert np.linalg.matrix_rank(np.c_[np.ones(N), features[:, [2, -3, -2, -1]]], 1e-3) == 5
    far = features_of(net, np.float32([[3e38] * 3, [-3e38] * 3]))
    np.testing.assert_allclose(far[:, :3], [[1.25, 6, 1.25], [-1.25, -6, -1.25]], rtol=1e-5)
    assert np.isfinite(far).all()


def test_all_members_answer_a_new_row_and_only_its_own_a_row_of_a_fold(net):
    each = reference(features_of(net, X), weights_of(net.averaged))

    np.testing.assert_allclose(net.predict(X), each.mean(0), atol=1e-5)
    own = [each[row % 5 :: 5, row].mean(0) for row in range(N)]
    np.testing.assert_allclose(net.predict(FOLDED), own, atol=1e-5)


def test_a_steps_gradients_are_those_of_the_priced_loss_without_the_held_out_rows(net):
    y, found = RNG.normal(size=(N, 2)).astype(np.float32), {}
    step = table_plan.EnsembleStep(net, 0.01, autograd.mse_loss, N)
    step._descend = lambda loss, _: found.update({id(p): g for p, g in autograd.backward(loss)})
    features, w = features_of(net, X), weights_of(net.members)

    _, loss = step(tensor.from_numpy(FOLDED), tensor.from_numpy(y))

    level = ((reference(features, w) - y) ** 2).mean()
    learns = (np.arange(15)[:, None] % 5 != np.arange(N) % 5)[..., None]
    prices = 4 / N * 3 ** np.linspace(-1, 1, 15)

    def objective(w):
        gates = np.abs(1 + 10 * w["gates"]).sum((1, 2))
        return ((reference(features, w) - y) ** 2 * learns).mean() + level * (prices * gates).mean()

    assert float(loss) == pytest.approx(level, rel=1e-5)
    for name in NAMES:
        way = RNG.normal(size=w[name].shape) * 1e-7
        slope = objective(w | {name: w[name] + way}) - objective(w | {name: w[name] - way})
        gradient = tensor.to_numpy(found[id(getattr(net.members, name))])
        assert (gradient * way).sum() == pytest.approx(slope / 2, rel=2e-3, abs=1e-12), name


def test_the_weights_that_predict_are_a_running_average(net):
    step = table_plan.EnsembleStep(net, 0.01, autograd.mse_loss, N)
    step.plan_rate(Cycle(0, 0, 100, 0))
    mean = weights_of(net.averaged)["w1"]

    for count in range(1, 6):
        mean += (weights_of(net.members)["w1"] - mean) * 8 / (count + 8)
        step(tensor.from_numpy(X), tensor.from_numpy(X[:, :2].copy()))

    np.testing.assert_allclose(weights_of(net.averaged)["w1"], mean, atol=1e-6)
    assert np.abs(weights_of(net.members)["w1"] - mean).max() > 1e-3


def test_labels_of_pure_noise_score_no_better_than_guessing_however_long_it_trains(tmp_path):
    rows = pd.DataFrame(RNG.normal(size=(200, 8))).assign(y=RNG.normal(size=200))

    run = singa.train(rows, out=tmp_path / "run", epochs=60, batch_size=50, lr=0.01)

    assert run.evaluate(rows)["r2"] > 0.3 and run.evaluate()["r2"] < 0.05


def test_it_learns_steps_and_a_weekday_and_exports_them(tmp_path, monkeypatch):
    monkeypatch.setattr(table_plan, "MOST_EPOCHS", 30)
    x = RNG.lognormal(size=900)
    when = np.datetime64("1969-01-01T00") + RNG.integers(24 * 700, size=900)
    y = (np.floor(np.log(x) * 1.5) % 2) + np.is_busday(when.astype("datetime64[D]"))
    rows = pd.DataFrame({"x": x, "when": when, "noise": RNG.normal(size=900), "y": y + 0.5})
    rows.loc[::50, "when"] = None

    run = singa.train(rows[:700], out=tmp_path / "run")

    assert run.options["model"] == "table" and run.evaluate(rows[700:])["r2"] > 0.75
    runtime = need("onnxruntime")
    from singa.sonnx._exporting.runs import export_run

    session = runtime.InferenceSession(export_run(run).SerializeToString())
    samples = data.load_inputs(rows[700:], run.recipe).samples()
    (theirs,) = session.run(None, {session.get_inputs()[0].name: samples})
    np.testing.assert_allclose(theirs[:, 0], [p.value for p in run.predict(rows[700:])], atol=3e-4)


@pytest.mark.parametrize("options", [{"val": 0.25}, {"time": "t"}])
def test_validation_rows_that_the_user_chooses_are_learnt_by_no_member(tmp_path, options):
    rows = pd.DataFrame({"t": np.arange(N) ** 2, "y": RNG.normal(size=N)})

    run = singa.train(rows, out=tmp_path / "run", epochs=1, **options)

    assert run.recipe.folds == 0
    assert run.evaluate()["rmse"] == pytest.approx(run.history[0]["val_rmse"])


def test_fit_trains_it_on_arrays():
    net, y = zoo.create("table", num_classes=2), (X[:, 2] > 1).astype(np.int32)

    net.fit(X, y, epochs=40, val=None, lr=0.01)

    assert net.evaluate(X, y)["accuracy"] > 0.95
