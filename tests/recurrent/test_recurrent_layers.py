"""What `CudnnRNN`, `RNN` and `LSTM` compute."""

from pathlib import Path

import numpy as np
import pytest

from singa import autograd, layer, model, opt, tensor
from singa.layer._stack import Stack
from support.layers import forward_and_backward, noise, randomize
from support.modes import run
from support.optional import need
from support.recurrent import GATES, check, network, sweep

LENGTHS = np.array([2, 5, 4], np.int32)


def tensors(dev, *arrays):
    return [tensor.from_numpy(array, dev) for array in arrays]


@pytest.mark.parametrize(
    "settings",
    [
        {"batch_first": False},
        {"num_layers": 2, "bidirectional": True, "use_mask": True},
        {"rnn_mode": "gru", "num_layers": 2, "use_mask": True, "batch_first": False},
        {"rnn_mode": "gru", "bidirectional": True, "return_sequences": False, "bias": False},
        {"rnn_mode": "relu", "num_layers": 3, "return_sequences": False, "batch_first": False},
        {"rnn_mode": "vanilla", "bidirectional": True},
    ],
    ids=lambda settings: "-".join(f"{name}={value}" for name, value in settings.items()),
)
def test_cudnn_rnn_values_and_gradients(dev, use_graph, settings):
    net = layer.CudnnRNN(9, **settings)
    cell, directions = net.rnn_mode.replace("vanilla", "tanh"), 1 + net.bidirectional
    axes = (1, 0, 2) if net.batch_first else (0, 1, 2)
    x = np.ascontiguousarray(noise(5, 3, 7).transpose(axes))
    states = list(noise(1 + (cell == "lstm"), net.num_layers * directions, 3, 9, seed=1))
    masks = {"seq_lengths": tensor.from_numpy(LENGTHS, dev)} if net.use_mask else {}
    net.initialize(*tensors(dev, x))
    (w,) = randomize(net).values()

    def reference(w, x, *states):
        y, _, _ = network(
            cell, x.transpose(axes), w, states[0], states[-1], LENGTHS if masks else [5] * 3,
            directions=directions, bias=net.bias,
        )  # fmt: skip
        return y.transpose(axes) if net.return_sequences else y[-1]

    arrays = [x, *states]
    dy = noise(*reference(w, *arrays).shape, seed=2)
    y, found = forward_and_backward(dev, use_graph, lambda *xs: net(*xs, **masks), arrays, dy)
    check(reference, [w, *arrays], dy, y, [found[key] for key in ("W", *range(len(arrays)))], 2e-5)
    autograd.training = False
    evaluated = run(dev, use_graph, lambda *xs: net(*xs, **masks), *tensors(dev, *arrays))
    np.testing.assert_allclose(evaluated, y, 1e-5, 1e-6)


@pytest.mark.parametrize("cell", GATES)
def test_cudnn_rnn_agrees_with_pytorch(dev, cell):
    torch = need("torch")
    settings = {"num_layers": 2, "bidirectional": True, "batch_first": True}
    net = layer.CudnnRNN(9, rnn_mode=cell, use_mask=True, **settings)
    kind = {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU}.get(cell)
    torch.manual_seed(0)
    peer = kind(7, 9, **settings) if kind else torch.nn.RNN(7, 9, nonlinearity=cell, **settings)
    named = list(peer.named_parameters())
    weights = [p for start in ("weight", "bias") for name, p in named if name.startswith(start)]

    x, dy = noise(3, 5, 7), noise(3, 5, 18, seed=1)
    peer_x, rnn = torch.tensor(x, requires_grad=True), torch.nn.utils.rnn
    packed = rnn.pack_padded_sequence(peer_x, LENGTHS.tolist(), True, enforce_sorted=False)
    expected = rnn.pad_packed_sequence(peer(packed)[0], batch_first=True)[0]
    expected.backward(torch.tensor(dy))

    net.initialize(*tensors(dev, x))
    net.set_params(W=torch.cat([p.detach().ravel() for p in weights]).numpy())
    (lengths,) = tensors(dev, LENGTHS)
    y, found = forward_and_backward(dev, False, lambda x: net(x, seq_lengths=lengths), [x], dy)
    np.testing.assert_allclose(y, expected.detach(), 1e-4, 1e-5)
    np.testing.assert_allclose(found[0], peer_x.grad, 1e-4, 1e-5)
    np.testing.assert_allclose(found["W"], torch.cat([p.grad.ravel() for p in weights]), 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("cell", "bias"), [("lstm", True), ("lstm", False), ("tanh", True), ("relu", False)]
)
def test_list_layers_values_and_gradients(dev, use_graph, cell, bias):
    is_lstm = cell == "lstm"
    net = layer.LSTM(7, 9, bias=bias) if is_lstm else layer.RNN(7, 9, 1, cell, bias)
    parameters = randomize(net)
    assert len(parameters) == (2 + bias * (1 + is_lstm)) * GATES[cell]
    arrays = [*noise(4, 3, 7), noise(1, 9, seed=1), noise(3, 1, seed=2)][: 5 + is_lstm]

    def function(*inputs):
        hs, *finals = net(list(inputs[:4]), inputs[4:] if is_lstm else inputs[4])
        assert [h.shape for h in hs] == [(3, 9)] * 4
        return autograd.cat([hs[0], hs[2], hs[3], *finals], 0)

    def reference(*inputs):
        named = dict(zip(parameters, inputs[len(arrays) :], strict=True))
        wx, wh, bx, bh = (
            np.hstack([named.get(f"{kind}_{gate}", np.zeros(9)) for gate in "ifgo"])
            if is_lstm
            else named.get(kind.replace("Bx", "b"), 0)
            for kind in ("Wx", "Wh", "Bx", "Bh")
        )
        y, *finals = sweep(
            cell,
            np.stack(inputs[:4]) @ wx + bx,
            wh,
            bh,
            inputs[4],
            inputs[len(arrays) - 1],
            [4] * 3,
        )
        return np.vstack([y[0], y[2], y[3], *finals[: 1 + is_lstm]])

    dy = noise(3 * (4 + is_lstm), 9, seed=3)
    net(
        tensors(dev, *arrays[:4]),
        tensors(dev, *arrays[4:]) if is_lstm else tensors(dev, arrays[4])[0],
    )
    y, found = forward_and_backward(dev, use_graph, function, arrays, dy)
    gradients = [found[key] for key in (*range(len(arrays)), *parameters)]
    check(reference, [*arrays, *parameters.values()], dy, y, gradients, 2e-5)


class Tagger(model.Model):
    def __init__(self, states):
        super().__init__()
        self.lstm, self.fc, self.states = layer.LSTM(4, 5), layer.Linear(3), states
        self.optimizer = opt.SGD(0.1, 0.9)

    def forward(self, xs):
        return self.fc(autograd.cat(self.lstm(xs, self.states)[0], 0))

    def train_one_batch(self, xs, y):
        out = self.forward(xs)
        loss = autograd.softmax_cross_entropy(out, y)
        self.optimizer(loss)
        return out, loss


def test_training_gives_singas_numbers(dev, use_graph):
    def same(found, expected):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)

    values = dict(np.load(Path(__file__).parents[1] / "fixtures/singa-values/train_lstm.npz"))
    net = Tagger(tensors(dev, values["h0"], values["c0"]))
    net.compile([tensors(dev, *values["x"][0])], use_graph=use_graph)
    assert {f"init/{name}" for name in net.get_states()} == {k for k in values if "init/" in k}
    net.set_states({name: values[f"init/{name}"] for name in net.get_states()})
    for step in range(5):
        out, loss = net(tensors(dev, *values["x"][step]), *tensors(dev, values["y"][step]))
        same(out, values["logits"][step])
        same(loss, values["losses"][[step]])
    for name, state in net.get_states().items():
        same(state, values[f"final/{name}"])
    net.eval()
    same(net(tensors(dev, *values["x"][0])), values["eval_logits"])


def test_graph_mode_builds_a_stack_once_for_each_of_its_settings(dev, monkeypatch):
    class Net(model.Model):
        def __init__(self):
            super().__init__()
            self.part = layer.CudnnRNN(4, rnn_mode="tanh")

        def forward(self, x):
            return self.part(x)

    net, x, cells, built = Net(), tensors(dev, noise(3, 5, 2)), [], Stack.run
    net.compile(x, is_train=False, use_graph=True)
    monkeypatch.setattr(Stack, "run", lambda *args: cells.append(args[0].cell) or built(*args))
    for cell in "tanh", "tanh", "relu", "relu", "tanh":
        net.part.rnn_mode = cell
        assert (tensor.to_numpy(net(*x)).min() < 0) == (cell == "tanh")
    assert cells == ["tanh", "relu"]


def test_dropout_acts_between_layers_and_only_in_training(dev, use_graph):
    """Two ReLU layers that pass their input on show the mask, and that there is just one."""
    net = layer.CudnnRNN(8, num_layers=2, bias=False, dropout=0.25, rnn_mode="relu")
    x = np.ones((20, 10, 8), np.float32)
    net.initialize(*tensors(dev, x))
    net.set_params(W=np.ravel([np.eye(8), np.zeros((8, 8))] * 2))
    np.testing.assert_array_equal(run(dev, use_graph, net.forward, *tensors(dev, x)), x)
    y, found = forward_and_backward(dev, use_graph, net, [x], x)
    np.testing.assert_allclose(np.unique(y), [0, 4 / 3], 1e-6)
    assert 0.2 < np.mean(y == 0) < 0.3
    np.testing.assert_allclose(found[0], y, 1e-6)


def test_backward_uses_the_state_that_forward_saw(dev):
    autograd.training = True
    net, (*xs, h0) = layer.RNN(3, 3), tensors(dev, *noise(3, 2, 3))

    def gradient(overwrite):
        h = net(xs, h0)[1]
        if overwrite:
            h0.copy_data(h)
        return np.asarray(autograd.gradients(h, tensor.ones_like(h))[id(net.Wh)])

    np.testing.assert_array_equal(gradient(overwrite=False), gradient(overwrite=True))


def test_an_empty_batch_gives_empty_outputs_and_zero_gradients(dev, use_graph):
    net, x = layer.CudnnRNN(5, bidirectional=True), noise(0, 4, 3)
    net.initialize(*tensors(dev, x))
    y, found = forward_and_backward(dev, use_graph, net, [x], noise(0, 4, 10))
    assert y.shape == (0, 4, 10)
    np.testing.assert_array_equal(found["W"], np.zeros(400))


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_the_layers_follow_their_inputs_dtype(dev, dtype):
    x, h0 = tensors(dev, noise(2, 3, 4), noise(1, 2, 5))
    whole, stepwise = layer.CudnnRNN(5), layer.LSTM(4, 5)
    (step,), state = tensors(dev, noise(2, 4)), h0.reshape((2, 5))
    expected = [whole(x, h0), stepwise([step], (state, state))[2]]
    x, step = (tensor.from_numpy(np.asarray(t), dev, dtype=dtype) for t in (x, step))
    for y, wanted in zip(
        [whole(x, h0), stepwise([step], (state, state))[2]], expected, strict=True
    ):
        assert np.asarray(y).dtype == dtype
        np.testing.assert_allclose(y, wanted, atol=3e-3)


def test_initial_weights(dev):
    net = layer.CudnnRNN(64)
    net(tensor.zeros((1, 1, 8), dev))
    assert net.W.shape == (4 * 64 * (8 + 64 + 2),)
    np.testing.assert_allclose(
        [np.asarray(net.W).min(), np.asarray(net.W).max()], [-1 / 8, 1 / 8], 0.01
    )
    for stepwise, deviation in [(layer.RNN(40, 50), 1), (layer.LSTM(40, 50), 0.01)]:
        for name, p in stepwise.get_params().items():
            assert p.shape == {"Wx": (40, 50), "Wh": (50, 50)}.get(name[:2], (50,))
            spread = np.sqrt(np.mean(np.asarray(p) ** 2))
            assert spread == pytest.approx(deviation * name.startswith("W"), rel=0.1)


@pytest.mark.parametrize("batch_first", [True, False])
def test_the_last_step_is_each_sequences_own(dev, batch_first):
    autograd.training, lengths = True, [5, 2, 0]
    x = np.random.default_rng(0).normal(size=(3, 5, 2))
    rnn = layer.CudnnRNN(4, batch_first=batch_first, bidirectional=True, use_mask=True)
    inputs = tensor.from_numpy(x if batch_first else x.swapaxes(0, 1), dev)
    given = tensor.from_numpy(np.array(lengths), dev)
    steps = rnn(inputs, seq_lengths=given)
    steps = steps if batch_first else steps.transpose((1, 0, 2))
    expected = autograd.cat([steps[n, max(length - 1, 0)] for n, length in enumerate(lengths)])
    rnn.return_sequences = False
    last = rnn(inputs, seq_lengths=given)
    np.testing.assert_array_equal(last, expected.reshape((3, 8)))
    slopes = [autograd.gradients(tensor.sum(y * y))[id(rnn.W)] for y in (last, expected)]
    np.testing.assert_allclose(*slopes, atol=1e-6)


def test_an_activation_that_would_do_nothing_is_refused():
    assert layer.CudnnRNN(2, "relu", rnn_mode="relu").activation == "relu"
    with pytest.raises(ValueError, match='pass `rnn_mode="relu"`'):
        layer.CudnnRNN(2, "relu", rnn_mode="vanilla")
