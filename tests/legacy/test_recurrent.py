"""The named recurrent layers, against a float64 network that runs one step at a time."""

import numpy as np
import pytest

from singa import layer, tensor
from support import recurrent
from support.layers import noise
from support.named_layers import arrays, assert_matches

H = 5


def network(mode, directions=1, skip=False):
    """The reference, as a function of the steps, the states and the weight."""

    def run(*values):
        *inputs, weight = values
        count = 2 if mode == "lstm" else 1
        xs, batch = inputs[:-count], len(inputs[0])
        x = np.stack([np.pad(step, ((0, batch - len(step)), (0, 0))) for step in xs])
        lengths = [sum(row < len(step) for step in xs) for row in range(batch)]
        states = inputs[-count], inputs[-1]
        ys, *finals = recurrent.network(
            mode, x, weight, *states, lengths, directions=directions, skip=skip
        )
        outputs = [y[: len(step)] for y, step in zip(ys, xs, strict=True)] + finals[:count]
        return [y.real for y in outputs]

    return run


@pytest.mark.parametrize("mode", recurrent.GATES)
@pytest.mark.parametrize(
    ("stacks", "directions", "skip", "batches"),
    [(1, 1, False, [3, 3, 3]), (2, 2, False, [5, 4, 4, 1]), (2, 1, True, [3, 2])],
)
def test_forward_and_backward_match_the_reference(dev, mode, stacks, directions, skip, batches):
    features, input_mode = (H, "skip") if skip else (7, "linear")
    lyr = layer.RNN("a", H, mode, 0, stacks, input_mode, directions == 2, None, (features,))
    states = [(stacks * directions, batches[0], H)] * (2 if mode == "lstm" else 1)
    steps = [(batch, features) for batch in batches]
    assert lyr.get_output_sample_shape() == (directions * H,)
    assert_matches(dev, lyr, network(mode, directions, skip), *steps, *states)


@pytest.mark.parametrize(
    ("kind", "mode", "count"), [(layer.LSTM, "lstm", 2), (layer.GRU, "gru", 1)]
)
def test_empty_states_and_gradients_stand_for_zeros(dev, kind, mode, count):
    lyr, results = kind("a", H), []
    xs = [tensor.from_numpy(noise(3, 7, seed=seed), dev) for seed in range(2)]
    for states in [tensor.Tensor()] * count, [tensor.zeros((1, 3, H), dev)] * count:
        ys = lyr.forward(True, xs + states)
        dxs, gradients = lyr.backward(True, ys[:2] + states)
        results.append(arrays(ys + dxs + gradients))
    np.testing.assert_equal(*results)
    expected = network(mode)(*arrays(xs + states + lyr.param_values()))
    np.testing.assert_allclose(results[0][1], expected[1], atol=1e-5)


def test_the_weight_starts_uniform_from_0_to_1():
    lyr = layer.LSTM("a", 16, input_sample_shape=(16,))
    (weight,) = arrays(lyr.param_values())
    assert lyr.param_names() == ["a/weight"]
    assert 0 <= weight.min() < 0.01 and 0.99 < weight.max() < 1


def test_dropout_between_stacks_follows_the_flag(dev):
    lyr = layer.GRU("a", H, 0.5, 2, param_specs={"low": -1})
    inputs = [tensor.from_numpy(noise(9, 7), dev), tensor.Tensor()]
    first, trained, again = (arrays(lyr.forward(flag, inputs))[0] for flag in (False, True, False))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, trained)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(3, 7), (3, 7), (3, 7)], "ends with hx and cx"),
        ([(), ()], "after 0 steps"),
        ([(2, 7), (3, 7), (), ()], "never grow"),
        ([(3, 7), (3, 6), (), ()], "steps of 7 features"),
        ([(3, 7), (1, 2, H), ()], r"hx of shape \(1, 3, 5\)"),
    ],
)
def test_bad_sequences_are_refused(shapes, message):
    with pytest.raises(ValueError, match=message):
        layer.LSTM("a", H).forward(True, list(map(tensor.Tensor, shapes)))
