"""The 2.0 optimizers, against values that SINGA 2.0.0 computed."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

from singa import autograd, model, optimizer, tensor
from singa.optimizer import SGD, AdaGrad, Adam, L2Constraint, L2Regularizer, Nesterov, RMSProp
from singa.proto import model_pb2
from support.named_layers import arrays

VALUES = Path(__file__).parents[1] / "fixtures/singa-2-values/optimizer.npz"


def registered():
    sgd = SGD(momentum=0.9, weight_decay=0.1)
    sgd.register("b", model_pb2.ParamSpec(lr_mult=2, decay_mult=0.25))
    return sgd


CASES = {
    **{kind.__name__.lower(): kind for kind in (SGD, Nesterov, RMSProp, AdaGrad, Adam)},
    "sgd_momentum": partial(SGD, momentum=0.9, weight_decay=0.1),
    "sgd_registered": registered,
    "sgd_constraint": partial(SGD, weight_decay=0.1, constraint=L2Constraint(0.3)),
    "rmsprop_tuned": partial(RMSProp, rho=0.8, epsilon=0.01, weight_decay=0.1),
    "adagrad_tuned": partial(AdaGrad, epsilon=0.01, weight_decay=0.1),
    "adam_tuned": partial(Adam, beta_1=0.8, beta_2=0.9, epsilon=0.01, weight_decay=0.1),
}


@pytest.mark.parametrize("case", CASES)
def test_six_steps_match_singa(dev, case):
    stored, rule = dict(np.load(VALUES)), CASES[case]()
    assert stored.keys() - CASES.keys() == {"w0", "lrs", "grads"}
    values = [tensor.from_numpy(w, dev) for w in stored["w0"]]
    for i, (lr, grads) in enumerate(zip(stored["lrs"], stored["grads"], strict=True)):
        for name, value, grad in zip("ab", values, grads, strict=True):
            given = tensor.from_numpy(grad, dev)
            assert rule.apply_with_lr(i // 3, lr, given, value, name, i % 3) is value
        np.testing.assert_allclose(arrays(values), stored[case][i], rtol=1e-5, atol=1e-6)


def of(number, size=1):
    return tensor.ones((size,)) * number


def test_a_parameters_own_regularizer_and_constraint_replace_the_general_ones():
    general = model_pb2.RegularizerConf(coefficient=1), model_pb2.ConstraintConf(threshold=2)
    sgd, spec = SGD(1, None, None, *general), model_pb2.ParamSpec(decay_mult=7)
    spec.regularizer.coefficient, spec.constraint.threshold = 0.5, 4
    sgd.register("own", spec)
    for name, expected in ("own", 4 + 5), ("other", 2 + 10):
        grad = of(3)
        assert sgd.apply_regularizer_constraint(0, of(10), grad, name) is grad
        assert float(grad) == expected


def test_unnamed_parameters_keep_separate_histories():
    sgd, values = SGD(1, 0.5), [of(0), of(0)]
    for value in values * 2:
        sgd.apply(0, of(1), value)
    assert list(map(float, values)) == [-2.5, -2.5]


def test_empty_and_zero_gradients_change_nothing():
    value = of(3)
    assert Adam(lr=1, weight_decay=1).apply(0, tensor.Tensor(), value, "a", 0) is value
    SGD(1, constraint=L2Constraint(5)).apply(0, of(0), value)
    assert float(value) == 3


def test_a_tiny_gradient_is_scaled_up_without_overflow():
    assert float(L2Constraint(1e9).apply(0, of(0), of(1e-33))) == pytest.approx(1e9)


def test_regularizing_a_parameter_of_the_newer_api_leaves_no_tape():
    autograd.training = True
    value = tensor.Tensor(data=[2.0], stores_grad=True)
    grad = L2Regularizer(0.5).apply(0, value, of(1))
    assert (float(grad), grad.creator) == (2, None)


def test_a_models_step_sees_the_settings_change(dev, use_graph):
    class Stepper(model.Model):
        def train_one_batch(self, grad):
            self.sgd.apply(0, grad.clone(), self.value, "a")

    stepper, expected, history = Stepper(), 1, 0
    stepper.sgd, stepper.value = SGD(0.5, 0.5, 0.25), tensor.ones((1,), dev)
    stepper.graph(use_graph)
    for lr, decay in [(0.5, 0.25)] * 4 + [(0.125, 0.25), (0.125, 2)]:
        stepper.sgd.lr, stepper.sgd.regularizer.coefficient = lr, decay
        stepper(tensor.ones((1,), dev))
        history = history / 2 + lr * (1 + decay * expected)
        expected -= history
        assert float(stepper.value) == pytest.approx(expected)


def test_users_subclasses_work_with_the_base_class():
    class Doubling(optimizer.Regularizer):
        def apply(self, epoch, value, grad, step=-1):
            return grad * 2

    class Plain(optimizer.Optimizer):
        def apply_with_lr(self, epoch, lr, grad, value, name, step=-1):
            value -= lr * self.apply_regularizer_constraint(epoch, value, grad, name, step)
            return value

    assert float(Plain(0.25, regularizer=Doubling()).apply(0, of(1), of(1))) == 0.5


def twice(rule):
    for size in 2, 3:
        rule.apply(0, of(1, size), of(1, size), "a")


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: SGD(weight_decay=1, regularizer=L2Regularizer(1)), ValueError, "both"),
        (lambda: SGD(constraint=5), TypeError, "L2Constraint"),
        (lambda: SGD(regularizer=model_pb2.RegularizerConf(type="l1")), ValueError, "'l1'"),
        (lambda: SGD(momentum=-1), ValueError, "`momentum`"),
        (lambda: SGD(lr="fast"), TypeError, "`lr`"),
        (lambda: Adam(beta_2=1), ValueError, "`beta_2`"),
        (lambda: SGD().apply(0, of(1), of(1)), ValueError, "learning rate"),
        (lambda: Adam(lr=1).apply(0, of(1), of(1), "a"), ValueError, "needs `step`"),
        (lambda: SGD(1).apply(0, of(1, 2), of(1)), ValueError, "the value's shape"),
        (lambda: SGD(1).apply(0, np.ones(1), of(1)), TypeError, "ndarray"),
        (lambda: SGD(1).register("a", {"lr_mult": 2}), TypeError, "ParamSpec"),
        (lambda: L2Constraint().apply(0, of(1), of(1)), ValueError, "`threshold`"),
        (lambda: twice(SGD(1, 0.9)), ValueError, "a name of its own"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_a_rate_generator_that_would_never_be_called_is_refused():
    with pytest.raises(ValueError, match="never calls `lr_gen`"):
        optimizer.AdaGrad(lr_gen=lambda step: 0.1)
