"""Creation, fills, raw tensors, and Python's protocols."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest

from singa import device, tensor
from singa._tape.replay import Replayer


def test_a_new_tensor_is_zeros_even_in_recycled_memory(dev):
    tensor.ones((2, 3), dev)
    t = tensor.Tensor([2, 3], dev, tensor.int32, name="counts")
    np.testing.assert_array_equal(t, np.zeros((2, 3), np.int32), strict=True)
    assert (t.shape, t.ndim(), t.size(), t.memsize(), t.device) == ((2, 3), 2, 6, 24, dev)
    assert (t.requires_grad, t.stores_grad, t.creator, t.is_dummy()) == (True, False, None, False)


def test_data_sets_the_shape_but_not_the_dtype(dev):
    t = tensor.Tensor((9,), dev, data=np.array([[1, 2]]))
    np.testing.assert_array_equal(t, np.array([[1, 2]], np.float32), strict=True)


def test_one_number_has_rank_1(dev):
    assert tensor.from_numpy(np.array(3.0), dev).shape == (1,)
    assert tensor.ones((1, 1), dev).reshape(()).shape == (1,)


def test_the_empty_tensor_has_no_elements_until_it_is_reset(dev):
    t = tensor.Tensor()
    assert (t.is_empty(), t.is_dummy(), t.shape, t.size(), len(t)) == (True, True, (), 0, 0)
    assert (repr(t), tensor.to_numpy(t).size, t.clone().is_empty()) == ("Tensor()", 0, True)
    t.reset_like(tensor.Tensor((2,), dev, tensor.int8).set_value(4))
    np.testing.assert_array_equal(t, np.zeros(2, np.int8), strict=True)
    assert t.device is dev


def test_lengths_of_zero_work(dev):
    t = tensor.ones((4, 3), dev)[2:2]
    assert tensor.to_numpy(t.gaussian(0, 1) + 1).shape == (0, 3)
    np.testing.assert_array_equal(t.T() @ t, np.zeros((3, 3)))
    assert (float(tensor.sum(t)), t.l1(), t.l2()) == (0, 0, 0)


def test_moves_are_in_place(dev):
    t = tensor.from_numpy(np.array([[1.0, 2.0], [3.0, 4.0]])).T()
    assert (t.to_device(dev), t.device) == (None, dev)
    assert (tensor.to_host(t).device, t.device) == (device.get_default_device(), dev)
    assert (t.to_host(), t.device) == (None, device.get_default_device())
    assert tensor.to_numpy(t).tolist() == [[1, 3], [2, 4]]


def test_like_keeps_shape_dtype_and_device(dev):
    t = tensor.Tensor((2,), dev, tensor.uint8).set_value(5)
    for made, number in [(tensor.zeros_like(t), 0), (tensor.ones_like(t), 1)]:
        np.testing.assert_array_equal(made, np.full(2, number, np.uint8), strict=True)
        assert made.device is dev


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize(
    ("fill", "arguments", "quartiles"),
    [
        (tensor.uniform, (-1, 3), [0, 1, 2]),
        (tensor.gaussian, (1, 2), [-0.349, 1, 2.349]),
        (tensor.bernoulli, (0.3,), [0, 0, 1]),
    ],
)
def test_fills_have_their_distributions(dev, dtype, fill, arguments, quartiles):
    t = tensor.Tensor((301, 333), dev, dtype)
    assert fill(*arguments, t) is t
    x = np.asarray(t, float)
    np.testing.assert_allclose(np.quantile(x, [0.25, 0.5, 0.75]), quartiles, atol=0.04)
    assert x.mean() == pytest.approx(0.3 if fill is tensor.bernoulli else 1, rel=0.03)


def test_a_seed_gives_the_same_fresh_draws_in_both_modes(dev):
    def draws(step):
        dev.SetRandSeed(5)
        return np.array([step() for _ in range(3)])

    def step():
        return tensor.random((5, 7), dev)

    replayer = Replayer()
    eager = draws(step)
    np.testing.assert_array_equal(draws(lambda: replayer(dev, step)), eager)
    assert len(np.unique(eager)) == eager.size
    assert 0 <= eager.min() < eager.max() < 1


def test_a_raw_tensor_describes_the_same_memory(dev):
    t = tensor.Tensor((2, 3), dev, tensor.int32, name="t")
    raw = t.data
    assert (raw.shape(), raw.Size(), raw.nDim()) == ((2, 3), 6, 2)
    assert (raw.device(), raw.data_type()) == (dev, tensor.int32)
    (wrapped,) = tensor.from_raw_tensors([raw])
    assert (wrapped.data_ptr(), wrapped.name) == (t.data_ptr(), None)
    t.data = tensor.ones((4,), dev).data
    assert (t.shape, t.dtype, t.l1()) == ((4,), tensor.float32, 1)


def test_a_tensor_is_true_hashable_and_not_none(dev):
    t = tensor.zeros((1,), dev)
    assert t
    assert tensor.Tensor()
    assert (t == None, t != None, t == "t") == (False, True, False)  # noqa: E711
    assert {t: 1, t.copy(): 2}[t] == 1


def test_numbers_lengths_and_iteration(dev):
    t = tensor.from_numpy(np.array([[1.75], [2.0]]), dev)
    assert (float(t[0]), int(t[0]), f"{t[0]:.1f}", len(t)) == (1.75, 1, "1.8", 2)
    assert [(row.shape, float(row)) for row in t] == [((1, 1), 1.75), ((1, 1), 2)]


def test_repr_shows_the_elements_and_what_is_unusual():
    assert repr(tensor.ones((2, 2))) == "Tensor([[1., 1.],\n        [1., 1.]])"
    named = tensor.Tensor(data=[1.5], dtype=tensor.bfloat16, name="b")
    assert f"{named}" == "Tensor([1.5], dtype=bfloat16, name='b')"
    assert repr(tensor.zeros((5000,))) == "Tensor([0., 0., 0., ..., 0., 0., 0.], shape=(5000,))"


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("dtype", [tensor.float32, tensor.bfloat16, tensor.int64])
def test_pickles_and_deep_copies_keep_everything_but_the_memory(dev, duplicate, dtype):
    t = tensor.Tensor(data=np.arange(24).reshape(2, 3, 4), device=dev, dtype=dtype)
    t = t.transpose((1, 2, 0))
    t.name, t.stores_grad, t.requires_grad, t.note = "W", True, False, ["mine"]
    expected = tensor.to_numpy(t)
    twin, again, empty = duplicate([t, t, tensor.Tensor()])
    t.set_value(0)
    np.testing.assert_array_equal(twin, expected, strict=True)
    assert (twin.name, twin.stores_grad, twin.requires_grad) == ("W", True, False)
    assert (twin.note, twin.device, twin is again, empty.is_empty()) == (["mine"], dev, True, True)


def test_a_pickle_of_format_1_loads():
    t = pickle.loads((Path(__file__).parents[1] / "fixtures/tensor-1.pickle").read_bytes())
    assert (tensor.to_numpy(t).tolist(), t.name) == ([[0, 3], [1, 4], [2, 5]], "W")


def test_a_pickle_of_a_later_format_is_refused():
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
        tensor.Tensor().__setstate__((2,))
