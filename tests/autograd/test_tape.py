"""The rules of `backward`, `training` and `no_grad`."""

import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from singa import autograd, tensor
from support.modes import run
from support.taping import constant, gradient, parameter


def product(*xs):
    y = xs[0]
    for x in xs[1:]:
        y = autograd.mul(y, x)
    return y


def test_each_parameter_comes_once_and_the_last_layer_first(dev):
    x, a, b, c = constant([2], dev), *(parameter([n], dev) for n in (3, 5, 7))
    pairs = list(autograd.backward(product(x, a, b, c, a)))
    assert [(id(p), float(g)) for p, g in pairs] == [(id(c), 90), (id(b), 126), (id(a), 420)]


def test_updates_while_yielding_do_not_reach_later_gradients(dev, use_graph):
    a, b, c = (parameter([n], dev) for n in (3, 5, 7))

    def step(x):
        for p, start in zip((a, b, c), (3, 5, 7), strict=True):
            p.set_value(start)
        for p, g in autograd.backward(product(x, a, b, c, b)):
            tensor.axpy(-1, g, p)

    run(dev, use_graph, step, constant([2], dev))
    assert [float(p) for p in (a, b, c)] == [3 - 350, 5 - 420, 7 - 150]


def test_backward_twice_accumulates_nothing(dev):
    w = parameter([3], dev)
    loss = product(w, w)
    for _ in range(2):
        ((p, g),) = autograd.backward(loss)
        assert float(g) == 6
        p -= g


def test_backward_uses_the_state_and_targets_that_forward_saw(dev, use_graph):
    w = parameter([2], dev)

    def step():
        h, t = tensor.ones((1,), dev) * 3, tensor.ones((1,), dev)
        new = product(h, w)
        loss = autograd.cross_entropy(autograd.exp(new), t)
        h.copy_data(new)
        t.set_value(0)
        return autograd.gradients(loss)[id(w)]

    assert float(run(dev, use_graph, step)) == pytest.approx(-3)


def test_a_frozen_parameter_is_not_yielded_but_lets_gradients_by(dev):
    w, frozen = parameter([2], dev), parameter([3], dev)
    frozen.requires_grad = False
    assert {k: float(g) for k, g in autograd.gradients(product(w, frozen)).items()} == {id(w): 3}
    assert list(autograd.backward(autograd.relu(frozen))) == []


def test_gradients_have_memory_of_their_own(dev):
    a, b, dy = parameter([1], dev), parameter([1], dev), constant([4], dev)
    y = autograd.add(a, b)
    direct = tensor.from_raw_tensors(y.creator.backward(dy.data))
    for g in (*direct, *(g for _, g in autograd.backward(y, dy))):
        assert float(g) == 4
        g.set_value(0)
    assert float(dy) == 4


@pytest.mark.parametrize("dy", [3, 3.0, np.float32(3), "tensor"])
def test_a_loss_need_not_be_the_root(dy, dev):
    w, dy = parameter([[1, 2]], dev), constant([3], dev) if dy == "tensor" else dy
    loss = autograd.mse_loss(w, constant([[0, 0]], dev))
    assert_array_equal(gradient(product(loss, loss), w, dy), [[15, 30]])


def test_operators_and_indexing_are_recorded_and_copies_are_leaves(dev):
    w = parameter([1, 2, 3], dev)
    y = autograd.reduce_sum(tensor.square(w[1:]) * 2 + w.clone()[:2])
    assert_array_equal(gradient(y, w), [0, 8, 12])


def test_outputs_that_go_unused_count_as_zeros(dev):
    w = parameter([1, 2, 3], dev)
    assert_array_equal(gradient(autograd.split(w, 0, None, 3)[1], w), [0, 1, 0])


def test_depth_is_not_bounded_by_the_recursion_limit(dev):
    y = w = parameter([1], dev)
    for _ in range(3 * sys.getrecursionlimit()):
        y = autograd.identity(y)
    assert_array_equal(gradient(y, w), [1])


@pytest.mark.parametrize("training", [False, True])
def test_the_tape_keeps_no_intermediate_tensor_and_goes_with_its_result(training):
    autograd.training = training
    hidden = autograd.relu(parameter([1]))
    y, gone, creator = autograd.exp(hidden), weakref.ref(hidden), weakref.ref(hidden.creator)
    del hidden
    assert gone() is None and creator() is y.creator.sources[0].node
    del y
    assert creator() is None


def test_with_training_off_there_is_a_creator_but_no_gradient():
    autograd.training = 0
    assert autograd.training is False
    w = parameter([1])
    y = autograd.relu(w)
    assert isinstance(y.creator, autograd.ReLU)
    for attempt in (
        lambda: gradient(y, w),
        lambda: gradient(y * 2, w),
        lambda: y.creator.backward(1),
    ):
        with pytest.raises(RuntimeError, match=r"autograd\.training"):
            attempt()


def test_no_grad_cuts_the_tape_until_its_block_ends(dev, use_graph):
    w = parameter([3], dev)

    def step():
        with autograd.no_grad():
            fixed = product(w, w)
            assert fixed.creator is None and autograd.training
        return autograd.gradients(product(fixed, w))[id(w)]

    assert float(run(dev, use_graph, step)) == 9


@pytest.mark.parametrize("decorate", [autograd.no_grad, autograd.no_grad()])
def test_no_grad_decorates_and_ends_even_on_an_error(decorate):
    relu, w = decorate(autograd.relu), parameter([1])
    with pytest.raises(TypeError):
        relu(None)
    with pytest.raises(RuntimeError, match="no_grad"):
        autograd.backward(relu(w))
    assert autograd.relu(w).creator is not None


def test_no_grad_holds_for_one_thread():
    with autograd.no_grad(), ThreadPoolExecutor(1) as other:
        assert other.submit(autograd.relu, parameter([1])).result().creator.trains
