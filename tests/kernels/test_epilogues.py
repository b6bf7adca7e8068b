"""A loop that runs inside the product before it gives what it would have given after."""

import numpy as np
import pytest

from singa import device
from singa._compiler.launch import Launch
from singa._ops import matmul, where
from singa._tape import Variable
from singa._tape.replay import Replayer
from support.values import compute, normal, small_integers, with_gradients

cpu = device.get_default_device()


def layer(a, b, bias, other):
    y = matmul(a, b) + bias
    kept = where(other, y, 0)
    return kept, kept.sum((0,)), y.max((0,))


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 5, 17), (131, 13, 37), (97, 701, 259), (6401, 7, 21), (401, 3, 1031), (9, 2500, 19)],
)
def test_epilogues_with_reductions_are_exact(dev, rows, depth, columns):
    shapes = (rows, depth), (depth, columns), (1, columns), (rows, columns)
    a, b, bias, other = arrays = [small_integers(i, *shape) for i, shape in enumerate(shapes)]
    y = a.astype(float) @ b + bias
    kept = np.where(other, y, 0)
    expected = kept, kept.sum(0, keepdims=True), y.max(0, keepdims=True)
    for got, wanted in zip(compute(dev, True, layer, *arrays), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(
    ("on_values", "on_arrays"),
    [
        (lambda c, x: c + c.mT, lambda c, x: c + c.T),
        (lambda c, x: c[::-1] - x, lambda c, x: c[::-1] - x),
        (lambda c, x: c - c[-1:], lambda c, x: c - c[-1:]),
        (lambda c, x: x.mT + c, lambda c, x: x.T + c),
        (lambda c, x: x + c, lambda c, x: x + c),
        (lambda c, x: (c + 1).sum((1,)), lambda c, x: (c + 1).sum(1, keepdims=True)),
    ],
)
def test_loops_that_read_elsewhere_or_overwrite_an_operand_wait(dev, on_values, on_arrays):
    def function(a):
        x = a + 1  # a temporary, which the loop may take over
        return on_values(matmul(x, x), x)

    a = small_integers(0, 150, 150)
    (y,) = compute(dev, True, function, a)
    np.testing.assert_array_equal(y, on_arrays((a + 1) @ (a + 1), a + 1))


def test_an_update_waits_for_every_reader_of_the_old_weights(dev):
    x, w = small_integers(0, 150, 150), small_integers(1, 150, 150)
    tensors, replayer = [Variable._wrap(dev.upload(v)) for v in (x, w)], Replayer()

    def step(x, w):
        gradient = matmul(x._value.mT, x._value)
        y = matmul(x._value, w._value)
        dev.assign(w._value, w._value - gradient)
        return Variable._wrap(y)

    for turn in range(3):
        y = replayer(dev, step, *tensors)
        np.testing.assert_array_equal(dev.read(y._value), x @ (w - turn * x.T @ x))


def test_a_product_written_to_part_of_a_tensor_lands_on_top_of_the_rest(dev):
    def function(a, b):
        y = a + 1
        dev.assign(y[:20], matmul(a[:20], b))
        return y

    a, b = small_integers(0, 50, 50), small_integers(1, 50, 50)
    (y,) = compute(dev, True, function, a, b)
    np.testing.assert_array_equal(y, np.concatenate([a[:20] @ b, a[20:] + 1]))


def test_the_gradient_of_a_slice_that_is_multiplied_lands_on_top_of_its_zeros(dev):
    dy, x, w = small_integers(0, 20, 50), small_integers(1, 50, 50), small_integers(2, 50, 50)
    _, dx, _ = with_gradients(dev, True, lambda x, w: matmul(x[:20], w), dy, x, w)
    np.testing.assert_array_equal(dx, np.pad(dy @ w.T, ((0, 30), (0, 0))))


def test_the_loop_takes_no_launch_of_its_own_and_threads_change_no_bit(monkeypatch):
    shapes = (1500, 70), (70, 200), (1, 200), (1500, 200)
    arrays, steps, results = [normal(i, *shape) for i, shape in enumerate(shapes)], [], []
    link = cpu.link
    monkeypatch.setattr(cpu, "link", lambda run, plan: steps.extend(run) or link(run, plan))
    for threads in (1, 5):
        monkeypatch.setattr(cpu.backend, "threads", threads)
        results.append(compute(cpu, True, layer, *arrays))

    assert any(isinstance(step, Launch) and step.callees for step in steps)
    for one, five in zip(*results, strict=True):
        np.testing.assert_array_equal(one, five)
