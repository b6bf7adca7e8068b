"""What is exported gives the same values in ONNX Runtime, and when imported again."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from support.onnx_models import assert_same, in_runtime, onnx, some

# isort: split
from singa import autograd, layer, model, sonnx, tensor

FUNCTIONS = runpy.run_path(str(Path(__file__).parents[1] / "autograd" / "test_functions.py"))
CASES = [
    case
    for case in FUNCTIONS["CASES"] + FUNCTIONS["STEPS"]
    if not case.name.endswith(("loss", "entropy"))
]


def flat(returned):
    if isinstance(returned, tensor.Tensor):
        return [returned]
    return [y for item in returned for y in flat(item)]


def check(exported, function, *arrays):
    expected = flat(function(*map(tensor.from_numpy, arrays)))
    assert_same(in_runtime(exported, *arrays), expected, 2e-5)
    assert_same(sonnx.prepare(exported).run(arrays), expected, 2e-5)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_function(case):
    arrays = [x.astype(np.float32) for x in case.inputs]
    xs = list(map(tensor.from_numpy, arrays))
    exported = sonnx.to_onnx(xs, FUNCTIONS["outputs"](case, *xs))
    check(exported, lambda *xs: FUNCTIONS["outputs"](case, *xs), *arrays)


@pytest.mark.parametrize(
    "function",
    [
        autograd.nonzero,
        lambda x: autograd.constant_of_shape(x, 2.5),
        lambda x: autograd.onehot(0, x, 4, [-1.0, 2.0]),
        lambda x: autograd.where(x, autograd.negative(x), autograd.less(x, autograd.mul(x, x))),
        lambda x: autograd.gather(autograd.cast(x, tensor.float32), 0, x),
    ],
)
def test_tensors_that_steer_a_function_stay_inputs(function):
    x = tensor.from_numpy(np.array([1, 0, 2], np.int32))
    check(sonnx.to_onnx([x], [function(x)]), function, np.array([2, 1, 1], np.int32))


VOLUMES, IMAGES, STEPS, ROWS = (3, 4, 5, 6), (4, 7, 9), (5, 8), (6,)
LAYERS = [
    (lambda: layer.Linear(3), ROWS),
    (lambda: layer.Linear(3, bias=False), STEPS),
    (lambda: layer.Gemm(3, alpha=0.5), ROWS),
    (
        lambda: layer.Conv2d(6, 3, stride=2, padding=(1, 0, 2, 1), group=2, activation="RELU"),
        IMAGES,
    ),
    (lambda: layer.Conv1d(3, 2, dilation=2, pad_mode="SAME_LOWER"), STEPS),
    (lambda: layer.ConvTranspose2d(2, 3, stride=2, padding=1, output_padding=1), IMAGES),
    (lambda: layer.ConvTranspose1d(2, 3, stride=2), STEPS),
    (lambda: layer.SeparableConv2d(3, 3), IMAGES),
    (lambda: layer.MaxPool2d(3, 2, 1), IMAGES),
    (lambda: layer.AvgPool2d(3, 2, 1), IMAGES),
    (lambda: layer.AvgPool2d(2, 2, 2), IMAGES),
    (lambda: layer.MaxPool1d(2), STEPS),
    (lambda: layer.AvgPool1d(2), IMAGES),
    (lambda: layer.AdaptiveAvgPool2d((3, 2)), IMAGES),
    (lambda: layer.AdaptiveMaxPool2d(2), IMAGES),
    (lambda: layer.Conv3d(2, (1, 2, 3), padding=(0, 1, 1, 0, 2, 1)), VOLUMES),
    (lambda: layer.ConvTranspose3d(2, 2, stride=(1, 2, 3), output_padding=(0, 1, 2)), VOLUMES),
    (lambda: layer.Sequential(layer.MaxPool3d(2, 1), layer.AvgPool3d(2, 2, 1)), VOLUMES),
    (layer.BatchNorm2d, IMAGES),
    (layer.BatchNorm2d, ROWS),
    (layer.LayerNorm, STEPS),
    (lambda: layer.GroupNorm(2), IMAGES),
    (lambda: layer.Sequential(layer.Flatten(), layer.Dropout(), layer.SiLU()), IMAGES),
    (lambda: layer.TransformerBlock(2, causal=True, dropout=0.1), STEPS),
    (lambda: layer.CudnnRNN(3, num_layers=2, bidirectional=True), STEPS),
    (lambda: layer.CudnnRNN(3, rnn_mode="gru", return_sequences=False), STEPS),
    (lambda: layer.CudnnRNN(3, rnn_mode="relu", bias=False), STEPS),
]


@pytest.mark.parametrize(("make", "shape"), LAYERS)
def test_every_layer_with_a_free_batch(make, shape):
    net, x = make(), tensor.from_numpy(some(2, *shape))
    net(x)
    for name, state in net.get_states().items():
        state.uniform(0.5 if "var" in name else -1, 1)
    check(sonnx.export_model(net, [x], free_batch=True), net, some(4, *shape))


@pytest.mark.parametrize("kind", [layer.LSTM, layer.RNN])
def test_stepwise_layers(kind):
    net = kind(4, 3)

    def forward(a, b, h):
        return net([a, b], (h, h * 2) if kind is layer.LSTM else h)

    arrays = some(2, 4), -some(2, 4), some(2, 3)
    check(sonnx.export_model(forward, list(map(tensor.from_numpy, arrays))), forward, *arrays)


def test_masks_and_lengths_stay_inputs():
    embed, attend = layer.Embedding(5, 4), layer.MultiHeadAttention(2)
    recur = layer.CudnnRNN(3, use_mask=True, bidirectional=True)

    def forward(ids, mask, lengths):
        return recur(attend(embed(ids), key_mask=mask), seq_lengths=lengths)

    examples = np.zeros((1, 3), np.int32), np.ones((1, 3), np.float32), np.array([3], np.int32)
    exported = sonnx.export_model(forward, list(map(tensor.from_numpy, examples)), free_batch=True)
    ids, mask = np.array([[1, 4, 2], [3, 0, 0]], np.int32), np.array([[1, 1, 0], [0, 0, 0]], "f4")
    check(exported, forward, ids, mask, np.array([2, 1], np.int32))


def test_tensor_operators_and_writes():
    def forward(x):
        x -= 0.5
        total = tensor.zeros_like(x)
        total += tensor.exp(x) / 2
        total[:, ::2] = x[:, ::-2] * x.shape[0]
        total[:, 1] = 7
        return total.T() @ (x > 0), tensor.average(x, 0), x.reshape((-1, 2, 3))[1:].repeat(2, 1)

    x = tensor.from_numpy(some(3, 6))
    check(sonnx.export_model(forward, [x], free_batch=True), forward, some(7, 6))
    assert_same([x], [some(3, 6)], 0)


class Net(model.Model):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = layer.Conv2d(3, 3), layer.BatchNorm2d(momentum=0.25)
        self.drop, self.head = layer.Dropout(0.25), layer.Linear(2)

    def forward(self, x):
        return self.head(self.drop(autograd.flatten(autograd.relu(self.norm(self.conv(x))))))


def test_a_model_in_training_and_graph_mode_is_left_as_it_was(dev):
    net, x = Net(), tensor.from_numpy(some(2, 1, 5, 5), dev)
    net.compile([x], is_train=True, use_graph=True)
    before = [np.asarray(state) for state in net.get_states().values()]
    exported = sonnx.export_model(net, [x])
    assert net.training and autograd.training
    assert_same(net.get_states().values(), before, 0)
    assert set(net.get_states()) <= {weight.name for weight in exported.graph.initializer}
    net.eval()
    assert_same(in_runtime(exported, np.asarray(x)), [net(x)])


def test_to_onnx_after_backward(tmp_path):
    net, x = Net(), tensor.from_numpy(some(2, 1, 5, 5))
    autograd.training = True
    y = net.forward(x)
    assert list(autograd.backward(autograd.mse_loss(y, tensor.zeros_like(y))))
    sonnx.export([x, "ignored"], [y], tmp_path / "net.onnx", "mine")
    exported = sonnx.load(tmp_path / "net.onnx")
    nodes = {node.op_type: node for node in exported.graph.node}
    assert list(nodes) == ["Conv", "BatchNormalization", "Relu", "Reshape", "Dropout", "Gemm"]
    assert onnx.helper.get_node_attr_value(nodes["BatchNormalization"], "momentum") == 0.75
    assert exported.graph.name == "mine"
    autograd.training = False
    check(exported, net.forward, some(2, 1, 5, 5))


def test_an_imported_model_exports_again():
    net, x = Net(), tensor.from_numpy(some(2, 1, 5, 5))
    imported = sonnx.SONNXModel(sonnx.export_model(net, [x], free_batch=True))
    check(sonnx.export_model(imported, [x], free_batch=True), net.forward, some(4, 1, 5, 5))


class Own(autograd.Operator):
    def forward(self, x):
        return x


def through_a_view(x):
    y = x * 2
    view = y.reshape((-1,))
    view += 1
    return y


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda x: x + tensor.from_numpy(tensor.to_numpy(x)), "reads a tensor"),
        # Branches that neither the example nor any other small input would take:
        (lambda x: -x if tensor.average(x) > 1e6 else x * 2, "reads a tensor"),
        (lambda x: -x if x.clone().l2() > 1e6 else x * 2, "reads a tensor"),
        (lambda x: -x if float((x > 1e6)[0, 0]) else x * 2, "reads a tensor"),
        (lambda x: -x if np.from_dlpack(x).max() > 1e6 else x * 2, "reads a tensor"),
        (lambda x: x.clone() * 2, "two different graphs"),
        (through_a_view, "another view"),
        (lambda x: autograd.mse_loss(Own()(x)[0], x), "Own has a `forward`.*\n.*is a loss"),
        (lambda x: sum(x[i] for i in range(x.shape[0])), "without `free_batch`"),
    ],
)
def test_what_would_be_exported_wrongly_is_refused(forward, message):
    with pytest.raises(sonnx.UnsupportedError, match=message):
        sonnx.export_model(forward, [tensor.from_numpy(some(2, 3))], free_batch=True)


def test_a_stored_tensor_may_be_read():
    factor = tensor.from_numpy(np.array([3.0]))
    exported = sonnx.export_model(lambda x: x * float(factor), [tensor.from_numpy(some(2, 3))])
    assert_same(in_runtime(exported, -some(2, 3)), [-3 * some(2, 3)])


def test_to_onnx_refuses_what_the_tape_missed():
    x = tensor.from_numpy(some(2, 3))
    with pytest.raises(sonnx.UnsupportedError, match="off the tape"):
        sonnx.to_onnx([x], [autograd.add(x, x * 2)])
    with autograd.no_grad():
        hidden = autograd.relu(x)
    with pytest.raises(sonnx.UnsupportedError, match="off the tape"):
        sonnx.to_onnx([x], [autograd.tanh(hidden)])
    with pytest.raises(sonnx.UnsupportedError, match="off the tape"):
        sonnx.to_onnx([x], [autograd.add(x, hidden)])
    with pytest.raises(sonnx.UnsupportedError, match="off the tape"):
        sonnx.to_onnx([x], [autograd.add(x, layer.Activation("relu").forward(False, x))])
    with pytest.raises(TypeError, match="a list of outputs"):
        sonnx.to_onnx([x], autograd.relu(x))


def test_to_onnx_refuses_a_write_that_the_tape_missed():
    x = tensor.from_numpy(some(2, 3))
    doubled, total, filled, fixed = x * 2, *(tensor.zeros_like(x) for _ in range(3))
    doubled += 1
    total += x
    filled[:] = x
    for missed in doubled, total, filled:
        with pytest.raises(sonnx.UnsupportedError, match="off the tape"):
            sonnx.to_onnx([x], [autograd.add(x, missed)])
    fixed[0] = 2
    fixed += 1
    check(sonnx.to_onnx([x], [autograd.add(x, fixed)]), lambda x: x + fixed, -some(2, 3))


def test_to_onnx_refuses_an_input_that_it_ignores():
    a, b = tensor.from_numpy(some(2, 3)), tensor.from_numpy(some(1, 3))
    with pytest.raises(sonnx.UnsupportedError, match=r"from the inputs \['input_0'\]"):
        sonnx.to_onnx([a, b], [autograd.add(a.clone(), b)])
