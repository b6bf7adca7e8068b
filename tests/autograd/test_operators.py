"""Operator instances: users' own, and the built-in ones used as layers."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from singa import autograd, tensor
from singa._tape.replay import Replayer
from singa.autograd._operator import call
from support.modes import run
from support.taping import constant, gradient, parameter


class Square(autograd.Operator):
    def forward(self, x):
        self.x = tensor.from_raw_tensor(x)
        return (self.x * self.x).data

    def backward(self, dy):
        return (2 * self.x * tensor.from_raw_tensor(dy)).data


class SumAndDifference(autograd.Operation):
    def __init__(self):
        pass

    def forward(self, *xs):
        a, b = tensor.from_raw_tensors(xs)
        return (a + b).data, (a - b).data

    backward = forward


def returning(gradients):
    class Faulty(autograd.Operator):
        def forward(self, x):
            return x

        def backward(self, dy):
            return gradients

    return Faulty()


@pytest.mark.parametrize("kind", [Square, autograd.Exp])
def test_calling_an_operator_gives_a_tuple_whose_creator_it_is(kind):
    operator = kind()
    (y,) = operator(parameter([3]))
    assert y.creator is operator
    assert operator.name == kind.__name__
    assert Square("mine").name == "mine"


def test_a_custom_operator_may_be_called_again(dev, use_graph):
    square, w = Square(), parameter([3], dev)
    gradients = run(dev, use_graph, lambda: autograd.gradients(*square(*square(w))))
    assert float(gradients[id(w)]) == 4 * 3**3


def test_a_custom_operator_gets_zeros_for_an_unused_output(dev):
    a, b = parameter([5], dev), parameter([3], dev)
    total, difference = SumAndDifference()(a, b)
    assert (float(total), float(difference)) == (8, 2)
    assert [float(g) for _, g in autograd.backward(difference)] == [1, -1]


def test_a_custom_gradient_of_none_is_zero():
    w = parameter([1, 2])
    assert_array_equal(gradient(*returning(None)(w), w), [0, 0])


@pytest.mark.parametrize(
    ("returned", "error", "message"),
    [
        (lambda: (None, None), ValueError, "each of its 1 inputs, but returned 2"),
        (lambda: tensor.ones((3,)).data, ValueError, r"shape \(2,\).* got \(3,\)"),
        (lambda: np.ones(2), TypeError, "raw tensors, but met ndarray"),
    ],
)
def test_a_faulty_custom_gradient_is_named(returned, error, message):
    w = parameter([1, 2])
    with pytest.raises(error, match=f"Faulty.backward .*{message}"):
        gradient(*returning(returned())(w), w)


def test_a_subclass_of_a_builtin_may_change_its_gradient(dev):
    class Reversed(autograd.ReLU):
        def backward(self, dy):
            return (-tensor.from_raw_tensor(super().backward(dy))).data

    w = parameter([-1, 2], dev)
    (y,) = Reversed()(w)
    assert_array_equal(y, [0, 2])
    assert_array_equal(gradient(y, w), [0, -1])


def test_each_call_of_a_builtin_keeps_its_own_gradient(dev):
    relu = autograd.ReLU()
    ys = [relu(constant(x, dev))[0] for x in ([1, -1], [-1, 1])]
    dxs = [tensor.from_raw_tensor(y.creator.backward(1.0)) for y in ys]
    assert_array_equal(dxs, [[1, 0], [0, 1]])


def test_a_graph_follows_the_settings_of_an_operator_in_the_model(dev):
    leaky, replayer, x = autograd.LeakyRelu(0.5), Replayer(), parameter([-8], dev)
    for leaky.a in (0.5, 0.5, 0.25, 0.5):
        assert float(replayer(dev, lambda: leaky(x)[0])) == -8 * leaky.a


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_an_operator_has_its_settings_and_no_tape(duplicate):
    leaky = autograd.LeakyRelu(a=0.5)
    leaky(parameter([1]))
    assert vars(duplicate(leaky)) == {"a": 0.5}
    with pytest.raises(RuntimeError, match="not the creator"):
        duplicate(leaky).backward(1.0)


def test_a_function_of_values_shows_as_one_creator(dev):
    x, w = constant([2], dev), constant([3], dev)
    (y,) = call("Cube", lambda x, w: x * w * w * w, x, w, power=3)
    assert (y.creator.name, y.creator.power) == ("Cube", 3)
    assert [float(g) for g in tensor.from_raw_tensors(y.creator.backward(1.0))] == [27, 54]


def test_integer_inputs_get_dummy_gradients(dev):
    indices = constant([[1, 1, 0]], dev, np.int32)
    y = autograd.embedding(indices, constant([[1], [2]], dev))
    dx, dw = tensor.from_raw_tensors(y.creator.backward(tensor.ones_like(y).data))
    assert_array_equal(dx, [[0, 0, 0]])
    assert_array_equal(dw, [[1], [2]])
    assert autograd.shape(y).creator.backward(y.data) == [1, 3, 1]
