"""Which tensors share memory, and what writes do to them and to the tape."""

import copy
import gc
import operator
import pickle
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from singa import autograd, tensor
from singa._core.layout import CHANNELS_LAST, FILTERS_LAST
from singa._tape.replay import Replayer
from support.modes import run

SHAPE = (2, 3, 5)


def draw_program(rng):
    """Steps that each take a list of tensors or arrays, and append to it or write to one."""
    shapes, steps = [SHAPE, SHAPE], []
    for _ in range(8):
        i = rng.integers(len(shapes))
        shape = shapes[i]
        j = rng.choice([k for k, other in enumerate(shapes) if other == shape])
        key = tuple(slice(rng.integers(n), None, int(rng.choice([1, 2, -1]))) for n in shape)
        kind = rng.choice(["transpose", "alias", "index", "sum", "iadd", "fill", "set", "copy"])
        axes = tuple(rng.permutation(len(shape)))
        steps.append((kind, i, j, key, axes))
        if kind in ("transpose", "alias", "index", "sum"):
            shapes.append(perform_on_arrays([np.zeros(s) for s in shapes], steps[-1:])[-1].shape)
    return steps


def perform_on_arrays(xs, steps):
    for kind, i, j, key, axes in steps:
        x, other = xs[i], xs[j].copy()
        match kind:
            case "transpose":
                xs.append(x.transpose(axes))
            case "alias":
                xs.append(x)
            case "index":
                xs.append(x[key].copy())
            case "sum":
                xs.append(x + other)
            case "iadd":
                x += other
            case "fill":
                x[key] = 3
            case "set":
                x[key] = -other[key]
            case "copy":
                x.flat[x.size // 2 :] = other.flat[: x.size - x.size // 2]
    return xs


def perform_on_tensors(xs, steps):
    for kind, i, j, key, axes in steps:
        x, other = xs[i], xs[j]
        match kind:
            case "transpose":
                xs.append(x.transpose(axes))
            case "alias":
                xs.append(x.copy())
            case "index":
                xs.append(x[key])
            case "sum":
                xs.append(x + other)
            case "iadd":
                x += other
            case "fill":
                x[key] = 3
            case "set":
                x[key] = -other[key]
            case "copy":
                tensor.copy_data_to_from(x, other, x.size() - x.size() // 2, x.size() // 2)
    return xs


@given(seed=st.integers(0, 2**32))
def test_views_and_writes_follow_numpy_step_after_step(dev, use_graph, seed):
    rng = np.random.default_rng(seed)
    steps, arrays = draw_program(rng), list(rng.integers(-4, 5, (2, *SHAPE)).astype(np.float32))
    tensors, replayer = [tensor.from_numpy(x, dev) for x in arrays], Replayer()

    def step(*xs):
        return perform_on_tensors(list(xs), steps)

    for _ in range(3):
        found = replayer(dev, step, *tensors) if use_graph else step(*tensors)
        for t, expected in zip(found, perform_on_arrays(list(arrays), steps), strict=True):
            np.testing.assert_array_equal(tensor.to_numpy(t), expected, strict=True)


VIEWS = ["t.copy()", "t.T()", "t.reshape((3, 2))", "t.flat_to_1d()", "copy.copy(t)"]
VIEWS += ["tensor.from_raw_tensor(t.data)", "tensor.Tensor(data=t.data)", "tensor.from_dlpack(t)"]
COPIES = ["t.clone()", "t.deepcopy()", "t.contiguous()", "t[:]", "t.as_type(t.dtype)", "t + 0"]
COPIES += ["t.repeat(1, 0)", "tensor.to_host(t)", "tensor.Tensor(data=t)", "copy.deepcopy(t)"]
COPIES += ["t.T().reshape((6,))", "tensor.concatenate([t], 0)", "tensor.sum(t, ())", "t**1"]
COPIES += ["t.set_value(0, inplace=False)", "tensor.einsum('ij,k->ij', t, t[0, 0].flat_to_1d())"]


@pytest.mark.parametrize("expression", VIEWS + COPIES)
def test_only_views_share_memory(dev, expression):
    t = tensor.ones((2, 3), dev)
    eval(expression, {"t": t, "tensor": tensor, "copy": copy}).set_value(7)
    np.testing.assert_array_equal(t, np.full((2, 3), 7 if expression in VIEWS else 1))


def test_arrays_are_copied_in_and_out(dev):
    array = np.ones((2, 3), np.float32)
    tensors = [tensor.from_numpy(array, dev), tensor.Tensor(data=array, device=dev)]
    array[:] = 5
    for t in tensors:
        tensor.to_numpy(t)[:] = 6
        np.asarray(t)[:] = 7
        np.testing.assert_array_equal(t, np.ones((2, 3)))


def test_a_transpose_is_a_view_with_permuted_axes(dev):
    t = tensor.zeros((2, 3, 4), dev)
    assert all(x.is_transpose() for x in [t.T(), t.T().copy(), t.transpose((0, 2, 1)).T()])
    assert not any(x.is_transpose() for x in [t, t.T().T(), t.T().contiguous(), t.T() + 1])
    assert [x.is_contiguous() for x in [t, t.T(), t.T().contiguous()]] == [True, False, True]


@pytest.mark.parametrize("order", [CHANNELS_LAST, FILTERS_LAST])
def test_convolution_layouts_behave_as_ordinary_tensors(dev, order):
    data = np.arange(2 * 3 * 5 * 7.0).reshape(2, 3, 5, 7)
    actions = [
        lambda t: t.reshape((2, -1)),
        lambda t: t.flat_to_3d(1),
        lambda t: t.copy_from_numpy(-data.ravel()),
        lambda t: t.copy_from_numpy(-data[0], 11),
        lambda t: t.copy_from(t[1], 40),
        lambda t: t.copy_data(t.T()),
        lambda t: tensor.copy_data_to_from(t, t, 50, 3, 20),
        lambda t: t.uniform(-1, 2),
        lambda t: t.gaussian(1, 2),
        lambda t: t.bernoulli(0.5),
        lambda t: pickle.loads(pickle.dumps(t)),
    ]
    for action in actions:
        plain = tensor.from_numpy(data, dev)
        laid_out = tensor.Tensor._wrap(plain._value.arranged(order))
        results = []
        for t in (plain, laid_out):
            dev.SetRandSeed(1)
            results.append(tensor.to_numpy(action(t) or t))
        np.testing.assert_array_equal(*results, strict=True)
        assert results[1].flags.c_contiguous
        assert not laid_out.is_transpose()


def test_offsets_count_elements_row_major(dev):
    t = tensor.zeros((3, 2), dev).T()
    t.copy_from_numpy(np.array([1, 2, 3]), offset=2)
    tensor.copy_data_to_from(t, tensor.from_numpy(np.array([[7, 8], [9, 0]])).T(), 2, 0, 1)
    assert tensor.to_numpy(t).tolist() == [[9, 8, 1], [2, 3, 0]]


def test_item_assignment_takes_numbers_arrays_and_tensors(dev):
    t = tensor.zeros((3, 2), dev)
    t[0] = [1, 2]
    t[:, 1] = np.array([3, 4, 5])
    t[1:, 0] = t[:2, 1]
    t[-1, -1] += 10
    assert tensor.to_numpy(t).tolist() == [[1, 3], [3, 4], [4, 15]]


# The tape


@pytest.fixture
def w(dev):
    autograd.training = True
    return tensor.Tensor(data=[1, 2], device=dev, stores_grad=True)


def gradient(y, w):
    return autograd.gradients(tensor.sum(y))[id(w)]


WRITES = {
    "copy_data": lambda h: h.copy_data(h * 9),
    "copy_from_numpy": lambda h: h.copy_from_numpy(np.zeros(2)),
    "set_value": lambda h: h.set_value(9),
    "setitem": lambda h: operator.setitem(h, 0, 9),
    "through a view": lambda h: operator.imul(h.reshape((2, 1)), 9),
}


@pytest.mark.parametrize("write", WRITES)
def test_backward_uses_the_values_that_forward_saw(dev, w, write):
    h = tensor.from_numpy(np.array([3.0, 4.0]), dev)
    y = w * h
    WRITES[write](h)
    np.testing.assert_array_equal(gradient(y, w), [3, 4])


def test_a_plain_tensor_joins_the_tape_by_accumulating(dev, use_graph, w):
    def step():
        total = tensor.Tensor((2,), dev, requires_grad=False)
        total += w
        total *= total
        total /= 4
        return gradient(total, w)

    np.testing.assert_array_equal(run(dev, use_graph, step), [0.5, 1])


def test_accumulating_makes_no_reference_cycle(dev, w):
    gc.disable()
    try:
        total = tensor.zeros((2,), dev)
        total += w
        node = weakref.ref(total.creator)
        del total
        assert node() is None
    finally:
        gc.enable()


def test_an_update_leaves_a_parameter_a_leaf(w):
    transposed = w.T()
    w -= 0.5 * w
    assert w.creator is None
    np.testing.assert_array_equal(gradient(transposed * w, w), [1, 2])


def test_copies_and_fills_are_leaves(w):
    y = w * 2
    assert y.creator is not None
    overwritten = w * 3
    overwritten.copy_data(y)
    leaves = [y.clone(), y.copy(), copy.deepcopy(y), (w * 2).set_value(1), overwritten]
    assert [t.creator for t in leaves] == [None] * 5


def test_nothing_is_recorded_out_of_training(w):
    autograd.training = False
    assert (w * 2).creator is None


@pytest.mark.parametrize("write", [lambda y: operator.imul(y, 3), lambda y: y.set_value(0)])
def test_a_view_overwritten_through_another_is_refused_not_misdifferentiated(w, write):
    y = w * 2
    stale = y.reshape((2, 1))
    write(y)
    with pytest.raises(RuntimeError, match="overwritten through another view"):
        stale + 1
    assert (y.reshape((2, 1)) + 1).shape == (2, 1)


def test_a_result_is_written_to_a_tensor_that_differs_in_axes_of_one(dev, use_graph):
    def step(m):
        total, bias, column = (tensor.ones(shape, dev) for shape in [(1,), (3,), (2, 1)])
        total += tensor.sum(m)
        bias -= tensor.sum_rows(m)
        tensor.axpy(0.5, tensor.sum_rows(m), bias)
        return total, bias, tensor.mult(m, bias, column, beta=2)

    m = np.arange(6.0).reshape(2, 3)
    bias = 1 - m.sum(0) / 2
    expected = [1 + m.sum()], bias, (m @ bias + 2)[:, None]
    results = run(dev, use_graph, step, tensor.from_numpy(m, dev))
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, np.float32(wanted), strict=True)


def test_gradients_pass_through_a_write_that_drops_axes_of_one(dev, use_graph, monkeypatch):
    def step(w):
        total = tensor.zeros((1,), dev)
        total += tensor.sum(w * w)
        return (autograd.gradients(total)[id(w)],)

    monkeypatch.setattr(autograd, "training", True)
    w = tensor.Tensor(data=[1, -3], device=dev, stores_grad=True)
    np.testing.assert_array_equal(run(dev, use_graph, step, w)[0], [2, -6])
