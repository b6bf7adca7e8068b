"""What the table of values does not show: arguments, errors, writes and random numbers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from singa import autograd, layer, tensor
from singa import functional as F
from singa._core.dtypes import BFLOAT16
from singa._tape.replay import Replayer
from support.modes import planning, run
from support.optional import need
from support.taping import constant, gradient, parameter
from support.values import normal

X = normal(0, 3, 5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: F.sum(x, dim=1), "Write `axis` for `dim`"),
        (lambda x: x.flatten(start_dim=1), "Write `start_axis` for `start_dim`"),
        (lambda x: F.sum(x, 1.5), "a whole number or None or a list of whole numbers for `axis`"),
        (lambda x: F.softmax(x), "axis"),
        (lambda x: F.exp(X), "needs a Tensor"),
        (lambda x: F.cat(x), "a list of Tensors"),
        (lambda x: F.gelu(x, "fast"), "'none' or 'tanh'"),
        (lambda x: F.mse_loss(x, x[:, 0]), "one shape"),
        (lambda x: F.cross_entropy(x, [0, 5, 1]), "from 0 to 4, but got 5"),
        (lambda x: F.cross_entropy(x.reshape(1, 3, 5), [[0, 1, 2]]), "classes are on axis 1"),
        (lambda x: F.binary_cross_entropy(x, x), "Apply `sigmoid` first"),
        (lambda x: F.gather(x, 1, [[7]]), "from 0 to 4, but got 7"),
        (lambda x: F.attention(x, x, x, F.full((3, 3), -1e9)), "as `bias`"),
        (lambda x: F.attention(x, x, x, F.ones(3, 4)), "broadcasts to the scores"),
        (lambda x: x[[0, 3]], "from -3 to 2, but got 3"),
        (lambda x: x[np.ones(4, bool)], "A mask needs the lengths"),
        (lambda x: x.topk(6), "a `k` from 0 to the length of axis 1"),
        (lambda x: x.multinomial(1), "apply `softmax` first"),
        (lambda x: (x * 0).multinomial(2), "at least 2 of them above 0"),
        (lambda x: x & x, "masks or integers"),
        (lambda x: ~x.long(), "needs a mask"),
        (lambda x: x.sum(()), "leave `axis` out"),
        (lambda x: x.index_select(0, x[:, :1].flatten() > 0), "got a mask"),
        (lambda x: F.batch_norm(x[:1], None, None, training=True), "more than one value"),
        (lambda x: F.fft(x), "use `rfft`"),
        (lambda x: F.stft(x, 4, window=F.ones(3)), "a window of win_length"),
        (lambda x: F.ctc_loss(x, [1, 2], [4], [2]), "input_lengths .* from 0 to 3, but got 4"),
        (lambda x: F.ctc_loss(x, [1, 0], [3], [2]), "no blank in a target"),
        (lambda x: F.ctc_loss(x, [1, 5], [3], [2]), "from 0 to 4, but got 5"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(constant(X))


def test_arrays_and_numpy_numbers_serve_as_arguments():
    y = F.roll(F.add(constant(X), np.arange(5)), np.int64(2), np.array([1]))
    assert_allclose(y, np.roll(X + np.arange(5), 2, 1), rtol=1e-6)


def test_numpy_functions_still_give_arrays():
    x = constant(X)
    for function in np.sum, np.mean, np.argmax, np.std, np.squeeze, np.round, np.nonzero, np.ndim:
        assert_array_equal(function(x), function(X))
    assert_array_equal(np.concatenate([x, x]), np.concatenate([X, X]))


def test_methods_hand_numbers_to_python():
    x = constant(X)
    assert (x.argmax().item(), x.numel(), x.tolist()) == (X.argmax(), 15, X.tolist())
    assert_array_equal(x.long().float().numpy(), np.trunc(X))
    assert (x > -9).all() and not (x > 9).any()
    assert x.max(1).indices.tolist() == X.argmax(1).tolist()


@pytest.mark.parametrize("key", [X > 0, X[:, 0] > 0, ([2, 0], [1, 4]), np.s_[:, [4, 0]], None])
def test_assignment_by_arrays_and_masks(key, use_graph, dev):
    for source in np.float32(9), -X[key]:

        def written(source=source):
            x = constant(X, dev)
            x[key] = source
            return x

        expected = X.copy()
        expected[key] = source
        assert_array_equal(run(dev, use_graph, written), expected)


def test_assignment_is_on_the_tape():
    autograd.training = True
    w = parameter(X)
    y = w * 2
    y[y > 0] = 0
    assert_array_equal(gradient(y, w), 2 * (X <= 0))


def test_batch_norm_moves_the_running_statistics():
    mean, variance = F.zeros(5), F.ones(5)
    F.batch_norm(constant(X), mean, variance, training=True)
    assert_allclose(mean, 0.1 * X.mean(0), rtol=1e-5)
    assert_allclose(variance, 0.9 + 0.1 * X.var(0, ddof=1), rtol=1e-5)


def test_the_norm_layers_are_the_functions(use_graph, dev):
    x = constant(normal(1, 2, 3, 7), dev)
    for norm, expected in [
        (layer.RMSNorm(), F.rms_norm(x, 7, eps=1e-6)),
        (layer.InstanceNorm(), F.instance_norm(x)),
    ]:
        assert_allclose(run(dev, use_graph, norm, x), expected, rtol=1e-5, atol=1e-6)
    assert [name.split(".")[-1] for name in norm.get_params()] == ["scale", "bias"]


def test_random_numbers_have_their_distributions_and_are_fresh_at_each_step(dev, use_graph):
    def draw():
        p = F.full((n,), 0.3, device=dev)
        like = F.rand_like(p), F.randn_like(p), F.bernoulli(p)
        return (
            *like,
            F.rand(n, device=dev),
            F.randn(n, device=dev),
            F.randint(-2, 5, (n,), device=dev),
        )

    n = 20001
    first, second = (list(map(np.asarray, run(dev, use_graph, draw))) for _ in range(2))
    moments = [(0.5, 1 / 12), (0, 1), (0.3, 0.21), (0.5, 1 / 12), (0, 1), (1, 4)]
    for x, again, (mean, variance) in zip(first, second, moments, strict=True):
        assert abs(x.mean() - mean) < 4 * (variance / n) ** 0.5
        assert x.var() == pytest.approx(variance, rel=0.05)
        assert not np.array_equal(x, again)
    assert set(first[-1]) == set(range(-2, 5))


def test_attention_drops_weights_only_in_training():
    q, v = F.zeros(400, 4), F.ones(400, 1)
    assert_allclose(F.attention(q, q, v, dropout_p=0.5), 1, rtol=1e-5)
    autograd.training = True
    y = F.attention(q, q, v, dropout_p=0.5).numpy()
    assert (y.mean(), y.std()) == pytest.approx((1, 0.05), abs=0.01)


def test_attention_ignores_what_a_hidden_key_holds():
    q, k = normal(0, 9, 4), normal(1, 6, 4)
    k[2] = np.nan
    mask, v = np.arange(6) != 2, normal(2, 6, 3)
    y = F.attention(constant(q), k, v, mask)
    assert_allclose(y, F.attention(constant(q), k[mask], v[mask]), rtol=1e-5, atol=1e-6)


def test_attention_takes_16_bit_floats():
    x = constant(normal(0, 2, 9, 4), dtype=BFLOAT16)
    y = F.attention(x, x, x, causal=True)
    assert y.dtype == tensor.bfloat16
    assert_allclose(y.float(), F.attention(*[x.float()] * 3, causal=True), rtol=1e-2)


@pytest.mark.parametrize("name", ["rms_norm", "linear_cross_entropy"])
def test_second_derivatives(name):
    torch, target = need("torch"), [4, 0, 6]

    def bent(F, grad, x, w, t):
        y = (
            F.rms_norm(x, (5,), w.sum(0)) ** 3
            if name == "rms_norm"
            else F.linear_cross_entropy(x, w, t)
        )
        dx, dw = grad(y.sum(), [x, w])
        return grad((dx * dx).sum() + (dw * dw).sum(), [x, w])

    autograd.training = True
    arrays = X.astype(float), normal(1, 7, 5).astype(float)
    ours = bent(F, autograd.grad, *(parameter(x, dtype=np.float64) for x in arrays), target)
    theirs = bent(
        torch.nn.functional,
        lambda y, xs: torch.autograd.grad(y, xs, create_graph=True),
        *(torch.tensor(x, requires_grad=True) for x in arrays),
        torch.tensor(target),
    )
    for x, y in zip(ours, theirs, strict=True):
        assert_allclose(x, y.detach(), rtol=1e-7)


@pytest.mark.parametrize(("count", "replacement"), [(1, False), (2, True), (2, False)])
def test_multinomial_draws_in_proportion(dev, use_graph, count, replacement):
    p, n = np.array([0, 0.5, 0.1, 0, 0.4, 0]), 8000
    weights = constant(np.tile(p * 3, (n, 1)), dev)
    drawn, again = (
        run(dev, use_graph, weights.multinomial, count, replacement).numpy() for _ in range(2)
    )
    chances = p if count == 1 else np.outer(p, p)
    if count == 2 and not replacement:
        chances = chances * (1 - np.eye(6)) / (1 - p[:, None])
    found = np.zeros_like(chances)
    np.add.at(found, tuple(drawn.T), 1 / n)
    assert (abs(found - chances) <= 4 * np.sqrt(chances / n)).all()
    assert drawn.dtype == np.int64 and not np.array_equal(drawn, again)


def test_a_step_follows_numbers_lists_and_arrays_that_change():
    def step(x, number, places, array):
        picked = x[places].clamp(max=number).masked_fill(array[places] > 0, number)
        return F.add(picked, array[0]).roll(places[0], 1) * F.arange(places[1], places[1] + 5)

    x, replayer = constant(X), Replayer()
    for turn in [0, 1, 2, 3, 1]:
        arguments = x, turn / 3, [turn % 3, turn // 2], normal(turn, 3, 5)
        assert_allclose(replayer(x.device, step, *arguments), step(*arguments), rtol=1e-6)


def test_ctc_plans_nothing_for_new_lengths():
    x, replayer = constant(normal(0, 9, 2, 4)), Replayer()
    batches = [([[1, 2, 2], [3, n, 1]], [9, 5 + n], [n, 3 - n]) for n in (1, 2, 3)]
    expected = F.ctc_loss(x, *batches[-1])
    for batch in batches:
        with planning() as planned:
            loss = replayer(x.device, F.ctc_loss, x, *map(tensor.from_numpy, batch))
    assert not planned.called
    assert_allclose(loss, expected, rtol=1e-6)


def test_half_precision_keeps_its_type():
    x = constant(X, dtype=BFLOAT16)
    filled = x.masked_fill(x > 0, constant(X).sum())
    for y in filled, x.cumsum(1), x.topk(2).values, F.rfft(x), x % 0.5, F.log2(x), x * (x > 0):
        assert y.dtype == tensor.bfloat16
