"""The recurrent layers' signatures, and what they refuse."""

import inspect

import numpy as np
import pytest

from singa import autograd, layer, tensor
from singa._tape.replay import Replayer

SHARED = "bias=True, batch_first=False, dropout=0, bidirectional=False"
SIGNATURES = {
    "RNN": f"input_size, hidden_size, num_layers=1, nonlinearity='tanh', {SHARED}",
    "LSTM": f"input_size, hidden_size, nonlinearity='tanh', num_layers=1, {SHARED}",
    "CudnnRNN": "hidden_size, activation='tanh', num_layers=1, bias=True, batch_first=True, "
    "dropout=0, bidirectional=False, rnn_mode='lstm', use_mask=False, return_sequences=True",
}


def zeros(*shape, dtype=np.float32):
    return tensor.from_numpy(np.zeros(shape, dtype))


def masked(lengths):
    return layer.CudnnRNN(5, use_mask=True)(zeros(2, 3, 4), None, None, lengths)


def twice(net, first, second):
    net(*first)
    net(*second)


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    _, *parameters = inspect.signature(getattr(layer, name).__init__).parameters.values()
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    assert name in layer.__all__
    assert str(bare) == f"({SIGNATURES[name]})"


def test_the_old_names():
    assert (autograd.RNN, autograd.LSTM) == (layer.RNN, layer.LSTM)


@pytest.mark.parametrize("kind", [layer.RNN, layer.LSTM])
@pytest.mark.parametrize(
    ("name", "value"),
    [("num_layers", 2), ("batch_first", True), ("dropout", 0.5), ("bidirectional", True)],
)
def test_list_layers_refuse_what_only_cudnn_rnn_does(kind, name, value):
    with pytest.raises(
        ValueError, match=f"{kind.__name__} .* {name}=.* got {value}. Use `CudnnRNN`"
    ):
        kind(3, 4, **{name: value})


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: layer.CudnnRNN(0), "CudnnRNN needs hidden_size .* got 0"),
        (lambda: layer.CudnnRNN(5, num_layers=1.5), "num_layers .* got 1.5"),
        (lambda: layer.CudnnRNN(5, dropout=2), "`dropout` .* got 2"),
        (lambda: layer.CudnnRNN(5, rnn_mode="elman"), "lstm.* `rnn_mode`, but got 'elman'"),
        (lambda: layer.CudnnRNN(5)(zeros(2, 3)), r"\(N, steps, features\) .* \(2, 3\)"),
        (lambda: layer.CudnnRNN(5)(zeros(2, 0, 4)), r"a step or more, .* \(2, 0, 4\)"),
        (lambda: layer.CudnnRNN(5)(zeros(2, 3, 4, dtype=np.int32)), "needs floats, but got int32"),
        (lambda: layer.CudnnRNN(5)(np.zeros((2, 3, 4))), "needs a Tensor, but got ndarray"),
        (lambda: layer.CudnnRNN(5)(zeros(2, 3, 4), zeros(2, 5)), r"hx of shape \(1, 2, 5\)"),
        (lambda: layer.CudnnRNN(5)(zeros(2, 3, 4), cx=zeros(1, 3, 5)), r"cx .* got \(1, 3, 5\)"),
        (lambda: layer.CudnnRNN(5, rnn_mode="gru")(zeros(2, 3, 4), cx=zeros(1, 2, 5)), "has none"),
        (lambda: layer.CudnnRNN(5)(zeros(2, 3, 4), seq_lengths=zeros(2)), "use_mask=True"),
        (lambda: twice(layer.CudnnRNN(5), [zeros(2, 3, 4)], [zeros(2, 3, 6)]), "the 6 features"),
        (lambda: masked(None), "needs seq_lengths"),
        (lambda: masked([3, 3]), "needs a Tensor, but got list"),
        (lambda: masked(zeros(3, dtype=np.int32)), r"each of its 2 sequences, .* \(3,\)"),
        (lambda: masked(zeros(2, dtype=np.int32) - 1), "from 0 to 3, but got -1"),
        (lambda: masked(zeros(2) + 1.5), "whole numbers .* got 1.5"),
        (lambda: layer.RNN(0, 4), "RNN needs input_size"),
        (lambda: layer.RNN(3, 4, nonlinearity="gelu"), "`nonlinearity`, but got 'gelu'"),
        (lambda: layer.LSTM(3, 4, "relu"), "`nonlinearity`, but got 'relu'"),
        (lambda: layer.RNN(3, 4)(zeros(5, 2, 3), zeros(2, 4)), "needs a list .* got Tensor"),
        (lambda: layer.RNN(3, 4)([], zeros(2, 4)), "at least one step"),
        (lambda: layer.RNN(3, 4)([zeros(2, 3), zeros(1, 3)], zeros(4)), r"step 1 .* \(1, 3\)"),
        (
            lambda: layer.RNN(3, 4)([zeros(2, 3), zeros(2, 3, dtype=np.int32)], zeros(4)),
            "at step 1, int32",
        ),
        (lambda: layer.RNN(3, 4)([zeros(2, 3)], zeros(3, 4)), r"to \(2, 4\), .* \(3, 4\)"),
        (lambda: layer.RNN(3, 4)([zeros(2, 3)], None), "needs a Tensor, but got NoneType"),
        (lambda: layer.LSTM(3, 4)([zeros(2, 3)], zeros(2, 4)), r"a pair, \(h0, c0\)"),
        (
            lambda: twice(layer.RNN(3, 4), ([zeros(2, 3)], zeros(4)), ([zeros(2, 5)], zeros(4))),
            r"3 features .* \(2, 5\)",
        ),
    ],
)
def test_bad_input_is_named(attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt()


def test_a_replay_reads_and_checks_new_lengths(dev):
    net, x, replayer = layer.CudnnRNN(5, use_mask=True), tensor.ones((2, 3, 4), dev), Replayer()

    def steps_taken(*lengths):
        given = tensor.from_numpy(np.array(lengths, np.int32), dev)
        y = replayer(dev, net.forward, x, None, None, given)
        return np.asarray(y).any(2).sum(1).tolist()

    for lengths in [3, 3], [1, 2], [0, 3], [2, 1]:
        assert steps_taken(*lengths) == lengths
    with pytest.raises(ValueError, match="from 0 to 3, but got 4 at position 1"):
        steps_taken(3, 4)
