"""Programs in the manner of SINGA's examples, which reach below the usual API."""

import numpy as np
import pytest

from singa import autograd, layer, opt, singa_wrap, tensor
from support.models import Small, batch, compiled, put, states_of, train


class RawSGD(opt.SGD):
    def apply(self, name, w, g):
        self.device_check(w, self.step_counter, self.lr_value, self.mom_value, self.decay_value)
        singa_wrap.Axpy(self.decay_value.data, w.data, g.data)
        if name not in self.moments:
            self.moments[name] = tensor.zeros_like(w)
        moment = self.moments[name]
        moment *= self.mom_value
        singa_wrap.Axpy((1.0 - self.dam_value).data, g.data, moment.data)
        singa_wrap.Axpy((0.0 - self.lr_value).data, moment.data, w.data)


class RawAdam(opt.Adam):
    def apply(self, name, w, g):
        m, v = (kept.setdefault(name, tensor.zeros_like(w)) for kept in (self.m, self.v))
        m.data *= self.beta_1_value.data
        m.data += (1 - self.beta_1_value.data) * g.data
        v.data *= self.beta_2_value.data
        singa_wrap.Axpy((1 - self.beta_2_value).data, singa_wrap.Square(g.data), v.data)
        step = self.step_counter + 1
        spread = tensor.sqrt(v / (1 - self.beta_2_value**step)) + self.epsilon_value
        w.data -= self.lr_value.data * (m / (1 - self.beta_1_value**step)).data / spread.data


@pytest.mark.parametrize(
    ("own", "built_in", "settings"),
    [(RawSGD, opt.SGD, (0.1, 0.9, 0.2, 0.01)), (RawAdam, opt.Adam, (0.01, 0.8, 0.9, 1e-3))],
)
def test_a_rule_on_raw_tensors_trains_and_resumes_like_the_built_in(
    dev, use_graph, own, built_in, settings
):
    net, expected = (compiled(Small(kind(*settings)), dev, use_graph) for kind in (own, built_in))
    for each in net, expected:
        train(each, dev, 4)
    states, net.optimizer = net.optimizer.get_states(), own(*settings)
    net.optimizer.set_states(states)
    np.testing.assert_allclose(train(net, dev, 4), train(expected, dev, 4), rtol=1e-3)


def test_raw_sums_and_a_number_for_axpy(dev):
    x, y = put(dev, [[1.0, 2.0], [3.0, 4.0]]), tensor.ones((2, 2), dev)
    singa_wrap.Axpy(2, (-x.data), y.data)
    total = tensor.from_raw_tensor(singa_wrap.SumAll(y.data))
    assert (total.shape, float(total)) == ((1,), -16)
    with pytest.raises(TypeError, match=r"Pass `t\.data`"):
        singa_wrap.Square(x)


class LoRA(layer.Layer):
    def __init__(self, base):
        super().__init__()
        self.base, self.merged = base, False
        base.W.requires_grad = base.b.requires_grad = False
        self.A = tensor.Tensor((base.in_features, 2), base.W.device, stores_grad=True).gaussian(
            0, 1
        )
        self.B = tensor.Tensor((2, base.out_features), base.W.device, stores_grad=True)

    def forward(self, x):
        return self.base(x) if self.merged else self.base(x) + x @ self.A @ self.B

    def merge(self):
        self.base.W.data += tensor.mult(self.A, self.B).data
        self.merged = True


def test_a_merged_lora_computes_what_it_did_apart(dev, use_graph):
    net = compiled(Small(), dev, use_graph)
    frozen, net.out = states_of(net)["out.W"], LoRA(net.out)
    train(net, dev, 5)
    np.testing.assert_array_equal(net.out.base.W, frozen)
    net.eval()
    apart = [np.asarray(net(batch(dev)[0])) for _ in range(3)][-1]
    net.out.merge()
    assert not np.allclose(net.out.base.W, frozen, atol=1e-3)
    np.testing.assert_allclose(net(batch(dev)[0]), apart, atol=1e-5)


@pytest.mark.parametrize(
    ("make", "shape", "name"),
    [
        (lambda: layer.Linear(2), (1, 3), "in_features"),
        (lambda: layer.Gemm(2), (1, 3), "in_features"),
        (lambda: layer.Conv2d(2, 1), (1, 3, 2, 2), "in_channels"),
        (lambda: layer.SeparableConv2d(2, 1), (1, 3, 2, 2), "in_channels"),
        (layer.BatchNorm2d, (1, 3, 2, 2), "channels"),
        (lambda: layer.CudnnRNN(2), (1, 4, 3), "input_size"),
    ],
)
def test_layers_keep_their_input_size(dev, make, shape, name):
    (net := make())(tensor.ones(shape, dev))
    assert getattr(net, name) == 3


def test_an_old_form_resizes_in_place_but_never_drops_given_weights(dev):
    net, other = layer.Linear(9, 2), layer.Linear(9, 2)
    weights, net.W.requires_grad = net.W, False
    net(tensor.ones((1, 3), dev))
    assert net.W is weights and weights.shape == (3, 2) and not weights.requires_grad
    other.W = tensor.Tensor((9, 2), stores_grad=True)
    with pytest.raises(ValueError, match="was given W"):
        other(tensor.ones((1, 3), dev))


def test_single_steps_and_an_input_of_one_row(dev):
    rng = np.random.default_rng(0)
    x, h, Wx, Wh, b = (rng.normal(size=s) for s in [(1, 3), (5, 4), (3, 4), (4, 4), (4,)])
    found = layer.RNN(3, 4).step_forward(*(put(dev, a) for a in (x, h, Wx, Wh, b)))
    np.testing.assert_allclose(found, np.tanh(x @ Wx + h @ Wh + b), atol=1e-5)

    autograd.training, lstm, h = True, layer.LSTM(3, 4), put(dev, h)
    one, (_, *many) = lstm.step_forward(put(dev, x), h, h), lstm([put(dev, x.repeat(5, 0))], (h, h))
    np.testing.assert_allclose(one, many, atol=1e-6)
    slopes = [autograd.gradients(autograd.reduce_sum(y[0]))[id(lstm.Wx_i)] for y in (one, many)]
    np.testing.assert_allclose(*slopes, atol=1e-5)
