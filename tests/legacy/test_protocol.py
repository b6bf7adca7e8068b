"""How named layers are set up, fill their parameters, keep their tape and refuse bad input."""

import copy
import pickle

import numpy as np
import pytest

from singa import autograd, layer, tensor
from singa.proto import model_pb2
from support.layers import noise
from support.named_layers import arrays


def dense(**settings):
    return layer.Dense("fc", 60, input_sample_shape=(90,), **settings)


def test_parameters_names_and_specs_are_parallel():
    conv = layer.Conv2D("c", 4, (3, 2))
    assert not conv.has_setup and conv.param_values() == []
    conv.setup([3, 9, 9])
    weight, bias = conv.param_values()
    conv.setup((5, 9, 9))
    assert conv.has_setup and conv.param_values()[0] is weight
    assert (weight.shape, bias.shape) == ((4, 18), (4,))
    assert conv.param_names() == list(conv.get_params()) == ["c/weight", "c/bias"]
    assert [spec.filler.type for spec in conv.param_specs] == ["xavier", "constant"]
    names = layer.BatchNormalization("n", input_sample_shape=(3,)).param_names()
    assert names == ["n/gamma", "n/beta", "n/mean", "n/var"]


@pytest.mark.parametrize(
    ("specs", "mean", "deviation"),
    [
        (None, 0, np.sqrt(2 / 150)),
        ({"init": "MSRA"}, 0, np.sqrt(2 / 90)),
        ({"init": "Gaussian", "mean": 1, "std": 0.1}, 1, 0.1),
        ({"init": "uniform", "low": 1, "high": 1.5}, 1.25, 0.5 / np.sqrt(12)),
        ({"init": "constant", "value": 2}, 2, 0),
    ],
)
def test_parameters_are_filled_from_their_specs(specs, mean, deviation):
    weight, bias = arrays(dense(W_specs=specs).param_values())
    assert weight.mean() == pytest.approx(mean, abs=0.01)
    assert weight.std() == pytest.approx(deviation, rel=0.05)
    assert not bias.any()


def test_specs_become_messages_and_the_dict_is_left_alone():
    specs = {"lr_mult": 2, "decay_mult": 0, "regularizer": 0.5, "constraint": 3, "init": "XAVIER"}
    before = dict(specs)
    weight, bias = dense(W_specs=specs, b_specs={"name": "offset"}).param_specs
    assert specs == before
    assert (weight.name, weight.lr_mult, weight.decay_mult) == ("fc/weight", 2, 0)
    assert (weight.regularizer.coefficient, weight.constraint.threshold) == (0.5, 3)
    assert weight.filler.type == "xavier"
    assert bias.name == "offset" and not bias.HasField("regularizer")


@pytest.mark.parametrize("training", [False, True])
def test_backward_is_for_the_latest_training_forward_whatever_the_global_mode(dev, training):
    autograd.training = training
    lyr, x = layer.Activation("a"), tensor.from_numpy(np.float32([[1, -1]]), dev)
    with autograd.no_grad():
        lyr.forward(True, -x)
        y = lyr.forward(model_pb2.kTrain, x)
    lyr.forward(model_pb2.kEval, -x)
    y.set_value(-5)  # backward still sees what forward saw
    for _ in range(2):
        dx, gradients = lyr.backward(True, tensor.ones((1, 2), dev))
        assert (arrays(dx)[0].tolist(), gradients) == ([[1, 0]], [])
    assert autograd.training is training


def test_outputs_and_gradients_can_be_changed_one_at_a_time(dev):
    x = tensor.ones((1, 3), dev)
    merge, fc = layer.Merge("m"), layer.Dense("fc", 3)
    copies = layer.Split("s", 2).forward(True, x)
    fc.forward(True, merge.forward(True, copies))
    results = [*copies, *merge.backward(True, x)[0], fc.backward(True, x)[1][1]]
    for result in results:
        result *= 2
    assert [array.sum() for array in arrays([x, *results])] == [3, 6, 6, 6, 6, 6]


def test_a_single_tensor_may_come_in_a_list_and_single_results_come_bare():
    x = tensor.ones((2, 3))
    concat, cut = layer.Concat("c", 1, [(3,), (3,)]), layer.Slice("s", 1, [1], (3,))
    dxs, _ = concat.backward(True, [concat.forward(True, [x, x])])
    dx, _ = cut.backward(True, cut.forward(True, [x]))
    assert [t.shape for t in (*dxs, dx)] == [(2, 3)] * 3
    assert layer.Slice("s", 1, []).forward(True, x).shape == (2, 3)


def test_float64_inputs_leave_the_parameters_float32(dev):
    lyr = layer.Dense("fc", 3)
    y = lyr.forward(True, tensor.ones((2, 5), dev).as_type(tensor.float64))
    dx, (d_weight, _) = lyr.backward(True, y)
    assert y.dtype == dx.dtype == tensor.float64
    assert d_weight.dtype == lyr.param_values()[0].dtype == tensor.float32


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_used_layer_can_be_copied(duplicate):
    lyr, flatten, x = dense(), layer.Flatten("f"), tensor.from_numpy(noise(2, 9, 10))
    expected = arrays(lyr.forward(True, flatten.forward(True, x)))
    twin = duplicate(lyr)
    lyr.param_values()[0].set_value(0)
    np.testing.assert_equal(
        arrays(twin.forward(True, duplicate(flatten).forward(True, x))), expected
    )


def ran(lyr, *shapes):
    lyr.forward(True, [tensor.ones(shape) for shape in shapes])
    return lyr


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: layer.Dense(3, 4), TypeError, "needs a name as its first argument"),
        (lambda: layer.Dense("a", 0), ValueError, 'Dense "a" needs num_output'),
        (lambda: layer.Dense("a", 2).setup((3, 4)), ValueError, "Flatten"),
        (lambda: layer.Dense("a", 2).setup(3), TypeError, "a sample shape"),
        (lambda: layer.Dense("a", 2).get_output_sample_shape(), RuntimeError, "input_sample_shape"),
        (lambda: dense(W_specs={"init": "he"}), ValueError, "one of constant"),
        (lambda: dense(W_specs={"std": 0.1}), ValueError, "'std' in the specs of fc/weight"),
        (lambda: dense(W_specs={"lr_mult": "2"}), TypeError, "a number for 'lr_mult'"),
        (lambda: dense(W_specs="xavier"), TypeError, "needs a dict"),
        (lambda: ran(dense(), (2, 91)), ValueError, r"\(N, 90\) input, but got shape \(2, 91\)"),
        (lambda: ran(dense(), (2, 90), (2, 90)), ValueError, "one input, but got 2"),
        (lambda: dense().forward(True, noise(2, 90)), TypeError, "from_numpy"),
        (lambda: dense().forward(2, tensor.ones((2, 90))), ValueError, "A flag is"),
        (
            lambda: dense().forward(True, tensor.Tensor((2, 90), dtype=tensor.int32)),
            TypeError,
            "fl",
        ),
        (lambda: dense().backward(True, tensor.ones((2, 60))), RuntimeError, "no training forward"),
        (lambda: ran(dense(), (2, 90)).backward(True, tensor.ones((3, 60))), ValueError, "2, 60"),
        (lambda: ran(layer.Split("a", 2), (1,)).backward(True, []), ValueError, "2 outputs"),
        (lambda: layer.Conv2D("a", 2, data_format="NHWC"), ValueError, "NCHW"),
        (lambda: layer.Conv2D("a", 2, border_mode="full"), ValueError, "'same' or 'valid'"),
        (lambda: layer.Conv2D("a", 2, 5, 1, "valid").setup((1, 4, 9)), ValueError, "5 x 5 window"),
        (lambda: layer.Conv2D("a", 2).setup((9, 9)), ValueError, r"\(C, H, W\)"),
        (lambda: ran(ran(layer.Conv2D("a", 2), (1, 3, 4, 4)), (1, 4, 4, 3)), ValueError, "3 chan"),
        (lambda: layer.Pooling2D("a", 2), ValueError, "PoolingConf"),
        (lambda: ran(ran(layer.BatchNormalization("a"), (2, 3)), (2, 4)), ValueError, "3 chan"),
        (lambda: layer.LRN("a", 4), ValueError, "odd size"),
        (lambda: layer.LRN("a", mode="within_channel"), ValueError, "cross_channel"),
        (lambda: layer.LRN("a", alpha=-1), ValueError, "alpha"),
        (lambda: layer.Activation("a", "gelu"), ValueError, "'relu' or"),
        (lambda: layer.Dropout("a", 1.5), ValueError, "from 0 to 1"),
        (lambda: layer.Softmax("a", 2, (3,)), ValueError, "needs an axis"),
        (lambda: ran(layer.Merge("a"), (2, 3), (1, 3)), ValueError, "one shape"),
        (lambda: layer.Concat("a", 1, [(3, 4), (3, 5)]), ValueError, "only along axis 1"),
        (lambda: layer.Slice("a", 1, [2, 2], (5,)), ValueError, "rise"),
        (lambda: ran(layer.Slice("a", 0, [2]), (2, 3)), ValueError, "below 2"),
        (lambda: layer.RNN("a", 3, "elman"), ValueError, "rnn_mode"),
        (lambda: layer.GRU("a", 3, input_mode="skip").setup((4,)), ValueError, "3 features"),
        (lambda: layer.Layer("a").backward(True, None), NotImplementedError, "no `backward`"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_an_unknown_engine_is_refused(use_engine):
    use_engine("mkl")
    with pytest.raises(ValueError, match="singacpp"):
        dense()


def test_autograd_refuses_to_stop_silently_at_a_named_layer():
    autograd.training = True
    before, named, after, x = layer.Linear(90), dense(), layer.Linear(1), tensor.random((1, 90))
    with pytest.raises(RuntimeError, match=r"cannot pass through .*fc.*would never train"):
        list(autograd.backward(after(named.forward(True, before(x)))))
    as_features = autograd.gradients(after(named.forward(False, x)))
    assert as_features.keys() == {id(after.W), id(after.b)}
