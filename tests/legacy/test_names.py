"""Every public name of the 2.0 API, with its signature."""

import inspect

import pytest

from singa import autograd, layer, loss, metric, net, opt, optimizer, tensor

ISZ = "input_sample_shape=None"
CONV = "nb_kernels, kernel=3, stride=1, border_mode='same', cudnn_prefer='fastest', "
CONV += "workspace_byte_limit=1024"
WEIGHTS = "use_bias=True, W_specs=None, b_specs=None"
POOL = f"kernel=3, stride=2, border_mode='same', pad=None, data_format='NCHW', {ISZ}"
STACKS = "dropout=0.0, num_stacks=1, input_mode='linear', bidirectional=False, param_specs=None"
LAYERS = {
    "Conv2D": f"{CONV}, data_format='NCHW', {WEIGHTS}, pad=None, {ISZ}",
    "Conv1D": f"{CONV}, {WEIGHTS}, pad=None, {ISZ}",
    "Pooling2D": f"mode, {POOL}",
    "MaxPooling2D AvgPooling2D MaxPooling1D AvgPooling1D": POOL,
    "Dense": f"num_output, {WEIGHTS}, W_transpose=False, {ISZ}",
    "BatchNormalization": f"momentum=0.9, beta_specs=None, gamma_specs=None, {ISZ}",
    "LRN": f"size=5, alpha=1, beta=0.75, mode='cross_channel', k=1, {ISZ}",
    "Activation": f"mode='relu', {ISZ}",
    "Dropout": f"p=0.5, {ISZ}",
    "Softmax Flatten": f"axis=1, {ISZ}",
    "L2Norm": "input_sample_shape, epsilon=1e-08",
    "Dummy Merge": ISZ,
    "Split": f"num_output, {ISZ}",
    "Concat": "axis, input_sample_shapes=None",
    "Slice": f"axis, slice_point, {ISZ}",
    "RNN": f"hidden_size, rnn_mode='lstm', {STACKS}, {ISZ}",
    "LSTM GRU": f"hidden_size, {STACKS}, {ISZ}",
}
PENALTIES = "weight_decay=None, regularizer=None, constraint=None"
FILE = "f, buffer_size=10, use_pickle=False"
OTHERS = {
    net: {
        "FeedForwardNet": "loss=None, metric=None",
        "FeedForwardNet.add": "lyr, src=None",
        "FeedForwardNet.to_device": "dev",
        "FeedForwardNet.param_values FeedForwardNet.param_names FeedForwardNet.param_specs": "",
        "FeedForwardNet.forward": "flag, x, output=[], freeze=None",
        "FeedForwardNet.backward": "dy, output=[], freeze=None",
        "FeedForwardNet.train FeedForwardNet.backprob FeedForwardNet.evaluate": "x, y",
        "FeedForwardNet.predict": "x",
        "FeedForwardNet.save": FILE,
        "FeedForwardNet.load": f"{FILE}, partial=False",
    },
    loss: {
        "Loss.forward Loss.evaluate": "flag, x, y",
        "Loss.backward SoftmaxCrossEntropy SquaredError": "",
        "SigmoidCrossEntropy": "epsilon=1e-08",
    },
    metric: {
        "Metric.forward Metric.evaluate": "x, y",
        "Accuracy": "top_k=1",
        "Precision Recall": "top_k",
    },
    optimizer: {
        "Optimizer SGD": f"lr=None, momentum=None, {PENALTIES}",
        "Optimizer.apply_with_lr SGD.apply_with_lr": "epoch, lr, grad, value, name, step=-1",
        "Optimizer.apply": "epoch, grad, value, name=None, step=-1",
        "Optimizer.apply_regularizer_constraint": "epoch, value, grad, name=None, step=-1",
        "Optimizer.register": "name, spec",
        "Nesterov": f"lr=None, momentum=0.9, {PENALTIES}",
        "RMSProp": f"rho=0.9, epsilon=1e-08, lr=None, {PENALTIES}",
        "AdaGrad": "epsilon=1e-08, lr=None, weight_decay=None, lr_gen=None, regularizer=None, "
        "constraint=None",
        "Adam": f"beta_1=0.9, beta_2=0.999, epsilon=1e-08, lr=None, {PENALTIES}",
        "Regularizer.apply Constraint.apply": "epoch, value, grad, step=-1",
        "L2Regularizer": "coefficient",
        "L2Constraint": "threshold=None",
    },
}


def written(function):
    _, *parameters = inspect.signature(function).parameters.values()
    return ", ".join(str(p.replace(annotation=p.empty)) for p in parameters)


def each(table):
    return [(name, text) for names, text in table.items() for name in names.split()]


@pytest.mark.parametrize(("name", "expected"), each(LAYERS))
def test_each_layer_has_its_signature(name, expected):
    public = getattr(layer, name)
    built = type(public.__new__(public, "a name"))
    assert name in layer.__all__
    assert issubclass(built, public) and issubclass(built, layer.Layer)
    assert written(built.__init__) == f"name, {expected}"


@pytest.mark.parametrize(
    ("module", "path", "expected"),
    [(module, *pair) for module, table in OTHERS.items() for pair in each(table)],
)
def test_each_other_name_has_its_signature(module, path, expected):
    name, _, method = path.partition(".")
    function = getattr(getattr(module, name), method or "__init__")
    assert name in module.__all__
    assert ("" if function is object.__init__ else written(function)) == expected


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [(layer.Dropout, {}), (layer.Flatten, {}), (layer.RNN, {"hidden_size": 2}),
     (layer.LSTM, {"hidden_size": 2})],
)  # fmt: skip
def test_a_name_by_position_or_keyword_builds_the_older_layer(kind, arguments):
    for built in kind("a", **arguments), kind(name="a", **arguments):
        built.setup((3,))
        assert isinstance(built, kind)
        assert built.name == "a"
        assert built.get_output_sample_shape() == (arguments.get("hidden_size", 3),)


def test_without_a_name_those_classes_are_the_newer_layers():
    x = tensor.ones((2, 3, 4))
    assert layer.Flatten(2)(x).shape == (6, 4)
    assert layer.Dropout(0.25).ratio == 0.25
    assert layer.LSTM(3, 2).get_params()["Wx_i"].shape == (3, 2)
    assert autograd.RNN(3, 2).get_params()["Wx"].shape == (3, 2)


def test_names_that_look_alike_are_different_classes():
    assert not issubclass(layer.Conv2D, layer.Conv2d)
    assert not issubclass(layer.Pooling2D, layer.Pooling2d)
    assert not issubclass(layer.Softmax, layer.SoftMax)
    assert not issubclass(optimizer.SGD, opt.SGD)


def test_the_module_variables_and_the_list_of_tags():
    assert (layer.engine, net.verbose) == ("cudnn", False)
    assert {"cudnn_convolution", "singacpp_dense", "singacl_lrn"} <= set(layer.get_layer_list())
