import numpy as np
import pytest

from singa._ops import Gather, Scatter, concatenate, pad, take
from singa._ops.random import Uniform, philox
from support.optional import need
from support.values import compute, small_integers, with_gradients


@pytest.mark.parametrize("axis", range(3))
def test_take_and_its_gradient(dev, use_graph, axis):
    x, indices = small_integers(0, 5, 7, 13), np.array([[4, 0, 4], [2, 2, 1]], np.int32)
    dy = small_integers(1, *np.take(x, indices, axis).shape)

    y, dx = with_gradients(
        dev, use_graph, lambda x: take(x, x.owner.constant(indices), axis), dy, x
    )

    expected = np.zeros(x.shape)
    np.add.at(expected, (*[slice(None)] * axis, indices), dy)
    np.testing.assert_array_equal(y, np.take(x, indices, axis))
    np.testing.assert_array_equal(dx, expected)


@pytest.mark.parametrize("axis", range(2))
def test_each_element_may_have_its_own_index_and_the_last_write_wins(dev, use_graph, axis):
    x, updates = small_integers(0, 13, 13), small_integers(1, 13, 13)
    indices = np.random.default_rng(2).integers(-2, 15, x.shape).astype(np.int64)

    def both(x, indices, updates):
        return Gather(axis)(x, indices), Scatter(axis, "replace")(x, indices, updates)

    gathered, scattered = compute(dev, use_graph, both, x, indices, updates)

    expected = x.copy()
    for at in np.ndindex(x.shape):
        place = (*at[:axis], min(max(indices[at], 0), 12), *at[axis + 1 :])
        assert gathered[at] == x[place]
        expected[place] = updates[at]
    np.testing.assert_array_equal(scattered, expected)


@pytest.mark.parametrize(
    ("reduction", "theirs"), [("max", "amax"), ("min", "amin"), ("multiply", "prod")]
)
def test_scatter_reduces_as_pytorch_does_with_ties_and_zeros(dev, use_graph, reduction, theirs):
    torch = need("torch")
    x, updates, dy = (small_integers(i, n, 19) for i, n in enumerate((5, 11, 5)))
    indices = np.random.default_rng(3).integers(0, 5, updates.shape)

    def scatter(x, updates):
        return Scatter(0, reduction)(x, x.owner.constant(indices), updates)

    results = with_gradients(dev, use_graph, scatter, dy, x, updates)

    leaves = [torch.tensor(v, dtype=torch.float64, requires_grad=True) for v in (x, updates)]
    y = leaves[0].scatter_reduce(0, torch.tensor(indices), leaves[1], theirs)
    expected = y.detach(), *torch.autograd.grad(y, leaves, torch.tensor(dy).double())
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted.numpy(), 1e-6)


def test_joining_padding_and_slicing_have_adjoint_gradients(dev, use_graph):
    a, b, dy = small_integers(0, 5, 3), small_integers(1, 5, 13), small_integers(2, 3, 6)

    def function(a, b):
        return pad(concatenate([a, b], 1), [(2, -1), (0, 1)])[::2, ::-3]

    y, da, db = with_gradients(dev, use_graph, function, dy, a, b)

    np.testing.assert_array_equal(y, np.pad(np.hstack([a, b])[:-1], [(2, 0), (0, 1)])[::2, ::-3])
    assert np.vdot(y, dy) == np.vdot(a, da) + np.vdot(b, db)


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        (0, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        (0xFFFFFFFF, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    ],
)
def test_philox_gives_its_authors_known_answers(word, expected):
    words = philox([np.array([word], np.uint64)] * 4, [word] * 2)
    assert [int(x[0]) for x in words] == expected


def test_every_device_draws_the_reference_bits(dev, use_graph):
    seed, draw = np.array([-(2**40) - 3]), np.array([2**33 + 5])
    (numbers,) = compute(dev, use_graph, Uniform(1001), seed, draw)
    np.testing.assert_array_equal(numbers, Uniform(1001).reference(seed, draw), strict=True)
