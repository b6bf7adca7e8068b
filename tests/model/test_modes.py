"""Each layer has its own mode, and keeps it."""

import numpy as np
import pytest

from singa import autograd, layer, model, opt, tensor
from singa.layer._states import make_states
from support.models import Small, assert_states_equal, batch, compiled, states_of, train


def drops(part):
    return not tensor.to_numpy(part(tensor.ones((40, 7)))).all()


@pytest.mark.parametrize("is_held", [False, True])
def test_a_teacher_in_evaluation_mode_stays_as_it_is(dev, use_graph, is_held):
    class Student(Small):
        def train_one_batch(self, x, _):
            self.optimizer(loss := autograd.mse_loss(self.forward(x), taught := teacher(x)))
            return taught, loss

    teacher, student = compiled(Small(ratio=0.5), dev, True), Student()
    teacher.eval()
    if is_held:
        student.teacher = teacher
    before, expected = states_of(teacher), tensor.to_numpy(teacher(batch(dev)[0]))
    compiled(student, dev, use_graph)
    results = [student(*batch(dev)) for _ in range(5)]
    np.testing.assert_allclose(results[-1][0], expected, rtol=1e-4, atol=1e-5)
    assert float(results[-1][1]) < float(results[0][1])
    assert_states_equal(teacher, before)


class Embedding(Small):
    def embed(self, x):
        return autograd.dropout(self.forward(x), ratio=0.5) * self.out.b

    def learn(self, x):
        self.train()
        return autograd.gradients(autograd.reduce_sum(self.embed(x)))


def test_a_models_own_methods_follow_its_mode(dev):
    teacher, x = compiled(Embedding(), dev, False), batch(dev)[0]
    teacher.out.b.set_value(1)
    teacher.eval()
    autograd.training = x.stores_grad = True
    assert np.asarray(taught := teacher.embed(x)).all()
    assert list(autograd.gradients(autograd.reduce_sum(taught))) == [id(x)]
    assert len(teacher.learn(x)) == 1 + len(teacher.get_params())
    assert not np.asarray(teacher.embed(x)).all()


def test_gradients_pass_through_a_model_in_evaluation_mode(dev):
    net, x = compiled(Small(), dev, False), batch(dev)[0]
    net.eval()
    autograd.training = True
    loss = autograd.reduce_sum(net(x))
    assert len(autograd.gradients(loss)) == len(net.get_params())  # there are no others
    x.stores_grad = True
    loss = autograd.reduce_sum(net(x))
    assert list(autograd.gradients(loss)) == [id(x)]
    assert np.asarray(autograd.grad(loss, net.out.b)).tolist() == [5] * 3


def test_a_layer_that_was_told_to_evaluate_stays_so_and_still_learns(dev, use_graph):
    net = compiled(Small(), dev, use_graph)
    net.norm.eval()
    net.eval()
    net.train()
    train(net, dev, 3)
    net.fit(*map(tensor.to_numpy, batch(dev)), epochs=1, val=None)
    states = states_of(net)
    assert not states["norm.running_mean"].any() and states["norm.bias"].any()
    assert (net.training, net.hidden.training, net.norm.training) == (True, True, False)
    net.norm.train()
    train(net, dev, 1)
    assert states_of(net)["norm.running_mean"].any()


def test_a_layer_follows_the_nearest_one_around_it_that_was_told_and_else_the_flag():
    drop = layer.Dropout()
    outer = layer.Sequential(inner := layer.Sequential(drop))
    for autograd.training in False, True:
        assert drops(outer) == drop.training == autograd.training
    inner.eval()
    assert not drops(outer) and not drops(drop)
    drop.train()
    autograd.training = False
    assert drops(outer)
    outer.eval()
    assert not drops(outer)


def test_a_model_that_release_0_2_pickled_in_evaluation_mode_evaluates(dev):
    net = compiled(Small(ratio=0.5), dev, True)
    net.eval()
    x, before = batch(dev)[0], states_of(net)
    expected = tensor.to_numpy(net(x))
    del net._place.told  # which those pickles lack
    autograd.training = True
    np.testing.assert_allclose(tensor.to_numpy(net(x)), expected, atol=1e-5)
    assert_states_equal(net, before)


def test_predict_evaluates_whatever_a_layer_was_told(dev):
    net, x = compiled(Small(ratio=0.5), dev, True), batch(dev)[0]
    net.eval()
    net.drop.train()
    assert not np.array_equal(net(x), net(x))
    net.norm.train()
    before = states_of(net)
    np.testing.assert_array_equal(net.predict(np.asarray(x)), net.predict(np.asarray(x)))
    assert_states_equal(net, before)


def test_a_layer_that_two_models_share_goes_with_its_caller(dev):
    net, other = compiled(Small(), dev, True), Small()
    other.norm = net.norm
    other.eval()
    train(net, dev, 1)
    before = states_of(net)
    assert before["norm.running_mean"].any()
    autograd.training = True
    other(batch(dev)[0])
    assert_states_equal(net, before)


def test_a_loaded_model_is_a_teacher_alone_and_trains_as_a_part():
    class Net(model.Model):
        def train_one_batch(self, x):
            self.optimizer(autograd.reduce_mean(self.head(loaded(x)) ** 2))

    loaded, net, x = Small(), Net(), tensor.random((4, 7))
    net.head, net.optimizer = layer.Linear(1), opt.SGD(0.1)
    make_states(loaded, x.shape[1:])
    before = states_of(loaded)
    net(x)
    assert_states_equal(loaded, before)
    net.body = loaded
    net(x)
    assert not any(map(np.array_equal, before.values(), states_of(loaded).values()))
