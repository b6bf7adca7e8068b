"""`FeedForwardNet`: branches, gradients, freezing and files."""

from pathlib import Path

import numpy as np
import pytest

from singa import layer, loss, metric, model, net, tensor
from singa.proto import model_pb2
from support import layer_references as ref
from support.layers import noise
from support.named_layers import arrays, assert_gradients, randomize

FILES = Path(__file__).parents[1] / "fixtures/singa-files/feedforward"
X, LABELS = noise(5, 7), np.int32([2, 0, 1, 1, 2])


def branching(dev):
    built = net.FeedForwardNet(loss.SoftmaxCrossEntropy(), metric.Accuracy())
    built.add(layer.Dense("stem", 6, input_sample_shape=(7,)))
    split = built.add(layer.Split("split", 2))
    bent = built.add(layer.Activation("bent", "tanh"), split)
    built.add(layer.Merge("sum"), [bent, split])
    cut = built.add(layer.Slice("cut", 1, [2]))
    left = built.add(layer.Dense("left", 3), cut)
    right = built.add(layer.Activation("right", "sigmoid"), cut)
    built.add(layer.Concat("joined", 1), [right, left, bent])  # `bent` feeds two, with no Split
    built.add(layer.Dense("head", 3, use_bias=False))
    built.to_device(dev)
    return built


def logits(x, stem, stem_bias, left, left_bias, head):
    bent = np.tanh(h := x @ stem + stem_bias)
    a, b = np.split(bent + h, [2], 1)
    return np.concatenate([1 / (1 + np.exp(-b)), a @ left + left_bias, bent], 1) @ head


def mean_loss(*parameters):
    return -np.log(ref.softmax(logits(X, *parameters))[range(5), LABELS]).mean()


@pytest.mark.parametrize("method", ["train", "backprob"])
def test_a_branching_net_gives_the_gradients_of_its_mean_loss_and_updates_nothing(dev, method):
    built = branching(dev)
    parameters = randomize(built.param_values())
    x, y = tensor.from_numpy(X, dev), tensor.from_numpy(LABELS, dev)
    gradients, scores = getattr(built, method)(x, y)
    expected = ref.softmax(logits(X, *parameters))
    assert scores == pytest.approx((mean_loss(*parameters), (expected.argmax(1) == LABELS).mean()))
    assert built.evaluate(x, y) == scores
    assert_gradients(mean_loss, parameters, arrays(gradients))
    np.testing.assert_equal(arrays(built.param_values()), parameters)
    np.testing.assert_allclose(arrays(built.predict(x))[0], expected, atol=1e-6)
    assert [spec.name for spec in built.param_specs()] == built.param_names()


def test_backward_yields_last_layer_first_and_parameters_may_change_meanwhile(dev):
    built, dy = branching(dev), noise(5, 3, seed=1)
    parameters, seen = randomize(built.param_values()), []
    built.forward(True, tensor.from_numpy(X, dev))
    for names, values, gradients, kept in built.backward(
        tensor.from_numpy(dy, dev), ["stem", "sum"]
    ):
        seen.append((names[:1], list(kept)))
        assert [g.shape for g in gradients] == [value.shape for value in values]
        for value in values:
            value.set_value(0)
    assert len(seen) == len(built.layers)
    assert seen[0] == (["head/weight"], []) and seen[-1] == (["stem/weight"], ["sum", "stem"])
    assert_gradients(lambda x: np.vdot(logits(x, *parameters), dy), [X], arrays(kept["stem"]))


def test_a_model_evaluates_a_net_and_sees_it_change(dev, use_graph):
    class Wrapper(model.Model):
        def forward(self, x):
            return self.net.forward(False, x)

    wrapper, x = Wrapper(), tensor.from_numpy(X, dev)
    wrapper.net = branching(dev)
    wrapper.compile([x], is_train=False, use_graph=use_graph)
    expected = logits(X, *randomize(wrapper.net.param_values()))
    for _ in range(3):
        np.testing.assert_allclose(arrays(wrapper(x))[0], expected, atol=1e-5)
    wrapper.net.add(layer.Activation("last", "tanh"))
    np.testing.assert_allclose(arrays(wrapper(x))[0], np.tanh(expected), atol=1e-5)


def test_several_inputs_and_outputs_go_by_name():
    built = net.FeedForwardNet()
    a = built.add(layer.Dummy("a", (3,)))
    b = built.add(layer.Dummy("b", (3,)), [])
    built.add(layer.Merge("sum"), [a, b])
    built.add(layer.Slice("cut", 1, [1]))
    built.add(layer.Activation("first"))
    x = {"a": tensor.from_numpy(np.float32([[1, 2, 3]])), "b": tensor.ones((1, 3))}
    out = built.forward(True, x, output=["sum"])
    found = {name: arrays(y)[0].tolist() for name, y in out.items()}
    assert found == {"sum": [[2, 3, 4]], "cut": [[3, 4]], "first": [[2]]}
    *_, (_, _, _, kept) = built.backward(out, ["a", "b"])
    assert [dx.tolist() for dx in arrays(list(kept.values()))] == [[[4, 6, 8]]] * 2
    with pytest.raises(ValueError, match=r"an input for each of the layers \['a', 'b'\]"):
        built.forward(True, x["a"])
    with pytest.raises(ValueError, match=r"a gradient for each of the layers \['cut', 'first'\]"):
        next(built.backward({"first": out["first"]}))
    with pytest.raises(ValueError, match="one output, but got several from cut, first"):
        built.evaluate(x, None)


def test_frozen_layers_evaluate_and_backward_stops_at_the_first_live_one():
    built = net.FeedForwardNet()
    built.add(layer.Dropout("frozen", 0.9, (50,)))
    built.add(layer.Dropout("live"))
    built.add(layer.Dense("fc", 2))
    out = built.forward(model_pb2.kTrain, tensor.ones((4, 50)), ["frozen", "live"], "live")
    assert [set(np.unique(y)) for y in arrays([out["frozen"], out["live"]])] == [{1}, {0, 2}]
    assert len(list(built.backward(out["fc"], freeze="live"))) == 2


def test_a_layer_may_serve_two_nets_that_have_no_loss_or_metric():
    shared, x = layer.Dense("fc", 2, input_sample_shape=(7,)), tensor.from_numpy(X)
    first, second = net.FeedForwardNet(), net.FeedForwardNet(loss.SquaredError())
    first.add(shared)
    second.add(layer.Activation("relu", input_sample_shape=(7,)))
    second.add(shared)
    target = first.forward(False, tensor.from_numpy(np.maximum(X, 0)))
    assert first.evaluate(x, target) == (None, None)
    assert second.train(x, target)[1] == (0, None)


def test_a_recurrent_layer_takes_its_list_through_a_net():
    built = net.FeedForwardNet()
    built.add(layer.GRU("gru", 3, input_sample_shape=(7,)))
    ys = built.forward(True, [tensor.from_numpy(X), tensor.Tensor()])
    ((_, _, (gradient,), kept),) = built.backward(ys, ["gru"])
    assert [dx.shape for dx in kept["gru"]] == [(5, 7), (1, 5, 3)]
    assert gradient.l1() > 0


class Scale(layer.Layer):
    def __init__(self, name):
        super().__init__(name)
        self.param_specs.append(model_pb2.ParamSpec(name=f"{name}/gain"))

    def initialize(self, *args):
        raise AssertionError("a named layer sets itself up")

    def setup(self, shape):
        self.shape, self.gain, self.has_setup = shape, tensor.ones((1,)) * 3, True

    def get_output_sample_shape(self):
        return self.shape

    def param_values(self):
        return [self.gain]

    def forward(self, flag, x):
        self.x = x
        return x * self.gain

    def backward(self, flag, dy):
        return dy * self.gain, [tensor.sum(dy * self.x).reshape((1,))]


def test_a_users_layer_trains_moves_and_is_saved(dev, tmp_path):
    built = net.FeedForwardNet(loss.SquaredError())
    built.add(layer.Dummy("in", (2,)))
    scale = built.add(Scale("scale"))
    built.to_device(dev)
    (gradient,), (error, _) = built.train(tensor.ones((4, 2), dev), tensor.ones((4, 2), dev))
    assert (float(gradient), error) == (4, 2)
    built.save(tmp_path / "net")
    scale.gain.set_value(0)
    built.load(tmp_path / "net")
    assert float(scale.gain) == 3 and Scale("other").param_names() == ["other/gain"]


def test_verbose_prints_shapes_and_magnitudes(monkeypatch, capsys):
    monkeypatch.setattr(net, "verbose", True)
    built = net.FeedForwardNet()
    built.add(layer.Split("split", 2, (3,)))
    built.forward(False, tensor.ones((1, 3)))
    assert capsys.readouterr().out == "split [(3,), (3,)]\nsplit 1.0 1.0\n"


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda n: n.add(layer.Linear(3)), TypeError, "a layer that has a name"),
        (lambda n: n.add(layer.Dummy("stem")), ValueError, "already has a layer called 'stem'"),
        (lambda n: n.add(layer.Dummy("a"), layer.Dummy("stem")), ValueError, "Add it first"),
        (lambda n: n.add(layer.Dummy("a"), n.layers[1]), ValueError, "outputs are all taken"),
        (lambda n: n.add(layer.Dummy("a"), []), ValueError, "needs `input_sample_shape`"),
        (lambda n: n.add(layer.Conv2D("a", 2)), ValueError, r"\(C, H, W\)"),
        (lambda n: n.forward(True, {"x": None}), ValueError, r"got the names \['x'\]"),
        (lambda n: n.forward(True, None, ["stern"]), ValueError, "`output` needs the name"),
        (lambda n: n.forward(True, None, freeze="stern"), ValueError, "`freeze` needs the name"),
        (lambda n: net.FeedForwardNet().forward(True, None), ValueError, "no layers"),
        (lambda n: net.FeedForwardNet().train(None, None), ValueError, "needs a loss"),
    ],
)
def test_a_mistake_is_named_and_leaves_the_net_as_it_was(dev, mistake, error, message):
    built = branching(dev)
    with pytest.raises(error, match=message):
        mistake(built)
    assert built.forward(False, tensor.from_numpy(X, dev)).shape == (5, 3)


def saved_net(dev, classes=3):
    built = net.FeedForwardNet()
    built.add(layer.Conv2D("conv1", 4, input_sample_shape=(3, 2, 2)))
    built.add(layer.BatchNormalization("bn1"))
    built.add(layer.Flatten("flat"))
    built.add(layer.Dense("dense", classes))
    built.to_device(dev)
    return built


@pytest.mark.parametrize(
    ("name", "use_pickle", "joint"),
    [("net_2_0", False, "/"), ("net_2_0", True, "/"), ("net_1_0", True, "_")],
)
def test_singas_own_files_load(dev, name, use_pickle, joint):
    built = saved_net(dev)
    built.load(FILES / name, use_pickle=use_pickle)
    with np.load(FILES / f"{name}.npz") as stored:
        expected = [stored[key.replace("/", joint)] for key in built.param_names()]
    np.testing.assert_equal(arrays(built.param_values()), expected)


def test_a_saved_snapshot_lists_what_singas_does(dev, tmp_path):
    built = saved_net(dev)
    built.load(FILES / "net_2_0")
    built.save(tmp_path / "net.bin")
    ours, singas = (
        (p / f).read_text() for p, f in [(tmp_path, "net.desc"), (FILES, "net_2_0.desc")]
    )
    assert ours.splitlines()[1:] == singas.splitlines()[1:]


@pytest.mark.parametrize("use_pickle", [False, True])
def test_loading_is_all_or_nothing_unless_partial(dev, tmp_path, use_pickle):
    source, wider, longer = saved_net(dev), saved_net(dev, 4), saved_net(dev)
    expected, before = randomize(source.param_values()), arrays(wider.param_values())
    source.save(tmp_path / "net", use_pickle=use_pickle)
    with pytest.raises(ValueError, match="dense/weight"):
        wider.load(tmp_path / "net", use_pickle=use_pickle)
    np.testing.assert_equal(arrays(wider.param_values()), before)

    longer.add(layer.Dense("extra", 2))
    before = arrays(longer.param_values())
    with pytest.raises(ValueError, match=r"lacks extra/weight, extra/bias.*partial=True"):
        longer.load(tmp_path / "net", use_pickle=use_pickle)
    np.testing.assert_equal(arrays(longer.param_values()), before)
    longer.load(tmp_path / "net", use_pickle=use_pickle, partial=True)
    np.testing.assert_equal(arrays(longer.param_values()), [*expected, *before[-2:]])


def test_two_parameters_of_one_name_are_not_saved(dev, tmp_path):
    built = saved_net(dev)
    built.add(layer.Dense("extra", 2, W_specs={"name": "dense/weight"}))
    with pytest.raises(ValueError, match="two parameters called 'dense/weight'"):
        built.save(tmp_path / "net")
    assert not list(tmp_path.iterdir())
