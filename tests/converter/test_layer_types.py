"""Settings that the sample nets leave out, and gradients, against float64 references."""

from math import ceil, floor

import numpy as np
import pytest

from singa import autograd, converter, tensor
from support.caffe import assert_close, one_layer, written
from support.modes import run

RANDOM = np.random.default_rng(0)
X, OTHER = RANDOM.standard_normal((2, 2, 3, 4, 5))
LABELS = RANDOM.integers(0, 3, (2, 4, 5)).astype(float)
TARGETS = RANDOM.integers(0, 3, X.shape).astype(float)


def pooled(x, is_max, size, stride, pad, rounding=ceil):
    def spans(n):
        count = rounding((n + 2 * pad - size) / stride) + 1
        count -= bool(pad) and (count - 1) * stride >= n + pad
        return [(a, min(a + size, n + pad)) for a in range(-pad, count * stride - pad, stride)]

    def cell(a, b, c, d):
        part = x[:, :, max(a, 0) : b, max(c, 0) : d]
        return part.max((2, 3)) if is_max else part.sum((2, 3)) / ((b - a) * (d - c))

    rows = [[cell(*down, *across) for across in spans(x.shape[3])] for down in spans(x.shape[2])]
    return np.transpose(rows, (2, 3, 0, 1))


def within_channel(x):
    return x / (1 + 2 * pooled(x * x, False, 3, 1, 1)) ** 0.75


def softmax_losses(x, labels):
    logs = x - np.log(np.exp(x).sum(1, keepdims=True))
    return -np.take_along_axis(logs, labels[:, None].astype(int), 1)[:, 0]


def sigmoid_losses(x, targets):
    p = 1 / (1 + np.exp(-x))
    return -targets * np.log(p) - (1 - targets) * np.log(1 - p)


def standard(x, axes):
    return (x - x.mean(axes, keepdims=True)) / x.std(axes, keepdims=True)


def best_two(x):
    flat = x.reshape(2, 1, -1, 1)
    return np.concatenate([np.argsort(-flat, 2)[:, :, :2], -np.sort(-flat, 2)[:, :, :2]], 1)


IGNORE, KEPT = "loss_param { ignore_label: 2", LABELS != 2
POOL = "pooling_param { kernel_size: 3 stride: 2 pad: 1"
# type, options, reference, and any second bottom
SMOOTH = [
    ("Swish", "swish_param { beta: 2 }", lambda x: x / (1 + np.exp(-2 * x))),
    ("Clip", "clip_param { min: -0.5 max: 1 }", lambda x: x.clip(-0.5, 1)),
    ("Pooling", f"{POOL} pool: AVE }}", lambda x: pooled(x, False, 3, 2, 1)),
    ("Pooling", f"{POOL} }}", lambda x: pooled(x, True, 3, 2, 1)),
    ("Pooling", f"{POOL} round_mode: FLOOR }}", lambda x: pooled(x, True, 3, 2, 1, floor)),
    ("Pooling", f"{POOL} pool: 1 round_mode: 1 }}", lambda x: pooled(x, False, 3, 2, 1, floor)),
    ("LRN", "lrn_param { local_size: 3 alpha: 2 k: 9 norm_region: 1 }", within_channel),
    ("MVN", "mvn_param { across_channels: true }", lambda x: standard(x, (1, 2, 3))),
    ("BatchNorm", "batch_norm_param { eps: 0 }", lambda x: standard(x, (0, 2, 3))),
    ("Reduction", "reduction_param { operation: ASUM }", lambda x: np.abs(x).sum()),
    ("Reduction", "reduction_param { operation: MEAN axis: -1 }", lambda x: x.mean(3)),
    ("Tile", "tile_param { tiles: 3 }", lambda x: np.tile(x, (1, 3, 1, 1))),
    ("Flatten", "flatten_param { axis: 0 end_axis: -2 }", lambda x: x.reshape(24, 5)),
    (
        "Reshape",
        "reshape_param { shape { dim: [2, -1] } axis: -3 num_axes: 1 }",
        lambda x: x.reshape(2, 3, 2, 2, 5),
    ),
    ("Bias", "bias_param { axis: 2 }", np.add, OTHER[0, 0]),
    ("Crop", "crop_param { offset: [1, 2] }", lambda x, _: x[..., 1:3, 2:], OTHER[..., :2, :3]),
    ("Concat", "concat_param { concat_dim: 0 }", lambda *xs: np.concatenate(xs), OTHER),
    ("EuclideanLoss", "", lambda a, b: ((a - b) ** 2).sum() / 4, OTHER),
    ("SigmoidCrossEntropyLoss", "", lambda *xs: sigmoid_losses(*xs).sum() / 2, TARGETS / 2),
    (
        "SigmoidCrossEntropyLoss",
        f"{IGNORE} normalize: true }}",
        lambda x, t: sigmoid_losses(x, t)[t != 2].mean(),
        TARGETS,
    ),
    *(
        (
            "SoftmaxWithLoss",
            f"{IGNORE} {way} }}",
            lambda *xs, n=divisor: softmax_losses(*xs)[KEPT].sum() / n,
            LABELS,
        )
        for way, divisor in [
            ("", KEPT.sum()),
            ("normalization: FULL", 40),
            ("normalize: false", 2),
            ("normalization: NONE", 1),
        ]
    ),
]
STEPPED = [
    ("ArgMax", "argmax_param { top_k: 2 out_max_val: true }", best_two),
    ("ArgMax", "argmax_param { top_k: 3 axis: -1 }", lambda x: np.argsort(-x)[..., :3]),
    (
        "Accuracy",
        "accuracy_param { top_k: 2 ignore_label: 2 }",
        lambda x, labels: (x.argmin(1) != labels)[KEPT].mean(),
        LABELS,
    ),
]


def tensors(arrays, dev=None):
    return [tensor.Tensor(data=array, device=dev) for array in arrays]


def assert_value_and_gradient(case, folder, use_graph, dev=None):
    kind, options, reference, *others = case
    net = one_layer(folder, kind, options, X.shape, *(x.shape for x in others))
    x, *rest = tensors([X, *others], dev)
    x.stores_grad = True
    expected = np.atleast_1d(reference(X, *others))
    dy = np.random.default_rng(1).standard_normal(expected.shape)

    def step(seed, *rest):
        y = net.forward(x, *rest)
        return y, next(g for p, g in autograd.backward(y, seed) if p is x)

    net.train()
    y, dx = run(x.device, use_graph, step, *tensors([dy], dev), *rest)
    assert_close(y, expected)
    nudges = np.eye(X.size).reshape(-1, *X.shape) * 1e-6
    changes = (reference(X + h, *others) - reference(X - h, *others) for h in nudges)
    assert_close(dx, np.reshape([np.sum(dy * change) / 2e-6 for change in changes], X.shape))


@pytest.mark.parametrize("case", SMOOTH, ids=lambda case: case[0])
def test_values_and_gradients(case, tmp_path):
    assert_value_and_gradient(case, tmp_path, use_graph=True)


@pytest.mark.parametrize("case", [SMOOTH[2], SMOOTH[6], SMOOTH[-4]], ids=lambda case: case[0])
def test_values_and_gradients_on_every_device(case, tmp_path, dev, use_graph):
    assert_value_and_gradient(case, tmp_path, use_graph, dev)


@pytest.mark.parametrize("case", STEPPED, ids=lambda case: case[0])
def test_rankings(case, tmp_path):
    kind, options, reference, *others = case
    net = one_layer(tmp_path, kind, options, X.shape, *(x.shape for x in others))
    assert_close(net(*tensors([X, *others])), reference(X, *others))


def test_an_empty_last_window_has_the_lowest_float(tmp_path):
    net = one_layer(tmp_path, "Pooling", "pooling_param { kernel_size: 1 stride: 3 }", X.shape)
    y = tensor.to_numpy(net(*tensors([X])))
    assert_close(y[..., :2], X[..., ::3, ::3])
    assert (y[..., 2] == np.finfo(np.float32).min).all()


def test_dropout_follows_the_mode_unless_the_layer_sets_its_phase(tmp_path):
    ones, options = tensors([np.ones((40, 50))]), "dropout_param { dropout_ratio: 0.75 }"
    free, fixed = (one_layer(tmp_path, "Dropout", options + x, (1, 50)) for x in ("", "phase: 0"))
    assert (tensor.to_numpy(free(*ones)) == 1).all()
    results = [fixed(*ones)]
    free.train()
    for y in map(tensor.to_numpy, [*results, free.forward(*ones)]):
        assert set(y.flat) == {0, 4}
        assert y.mean() == pytest.approx(1, abs=0.15)


def test_propagate_down_stops_a_gradient(tmp_path):
    net = one_layer(tmp_path, "EuclideanLoss", "propagate_down: [false, true]", X.shape, X.shape)
    a, b = tensors([X, OTHER])
    a.stores_grad = b.stores_grad = True
    net.train()
    found = {id(p): g for p, g in autograd.backward(net.forward(a, b))}
    assert id(a) not in found or not tensor.to_numpy(found[id(a)]).any()
    assert_close(found[id(b)], (OTHER - X) / 2)


@pytest.mark.parametrize(
    ("filler", "mean", "deviation"),
    [
        ('type: "uniform" min: 1 max: 3', 2, 3**-0.5),
        ('type: "gaussian" mean: -1 std: 2', -1, 2),
        ('type: "xavier"', 0, 160**-0.5),
        ('type: "xavier" variance_norm: FAN_OUT', 0, 640**-0.5),
        ('type: "msra" variance_norm: AVERAGE', 0, 200**-0.5),
    ],
)
def test_random_fillers(filler, mean, deviation, tmp_path):
    options = f"convolution_param {{ num_output: 40 kernel_size: 4 weight_filler {{ {filler} }} }}"
    net = one_layer(tmp_path, "Convolution", options, (1, 10, 4, 4))
    weight = tensor.to_numpy(net.get_params()["it/weight"])
    assert (weight.mean(), weight.std()) == pytest.approx((mean, deviation), abs=deviation / 20)


def test_the_bilinear_filler(tmp_path):
    options = (
        'convolution_param { num_output: 1 kernel_size: 4 weight_filler { type: "bilinear" } }'
    )
    net = one_layer(tmp_path, "Deconvolution", options, (1, 1, 2, 2))
    tent = [0.25, 0.75, 0.75, 0.25]
    assert_close(net.get_params()["it/weight"], np.outer(tent, tent)[None, None])


@pytest.mark.parametrize(
    ("state", "outputs"),
    [
        ({}, "d"),
        ({"phase": "train"}, "a"),
        ({"level": 2}, "bd"),
        ({"level": 3, "stages": ["p", "q"]}, "cd"),
        ({"stages": ["p", "q", "r"]}, "d"),
    ],
)
def test_rules_choose_the_layers(state, outputs, tmp_path):
    rules = {
        "a": "include { phase: TRAIN }",
        "b": "include { min_level: 1 max_level: 2 } include { stage: 'z' }",
        "c": "include { stage: ['p', 'q'] not_stage: 'r' }",
        "d": "exclude { phase: TRAIN }",
    }
    text = "".join(f"layer {{ type: 'TanH' bottom: 'x' top: '{k}' {v} }}" for k, v in rules.items())
    net = converter.load_caffe(written(tmp_path, text), input_shapes={"x": (1, 2)}, **state)
    assert net.output_names == list(outputs)


def test_permissive_sharing_needs_only_the_same_count(tmp_path):
    text = """
        layer { name: "a" type: "Bias" bottom: "x" top: "y" param { name: "b" lr_mult: 0 }
          bias_param { num_axes: 2 } }
        layer { name: "f" type: "Flatten" bottom: "y" top: "z" }
        layer { name: "c" type: "Bias" bottom: "z" top: "z" param { name: "b" share_mode: MODE } }
    """

    def load(mode):
        path = written(tmp_path, text.replace("MODE", mode))
        return converter.load_caffe(path, input_shapes={"x": (1, 2, 3)})

    net = load("PERMISSIVE")
    net.set_params({"a/bias": np.arange(6).reshape(2, 3)})
    assert_close(net(tensor.Tensor((1, 2, 3))), 2 * np.arange(6)[None])
    assert not net.get_params()["a/bias"].requires_grad
    with pytest.raises(ValueError, match=r"'c'.*shared 'b' has \(2, 3\)"):
        load("STRICT")


def test_fit_trains_an_imported_net(tmp_path):
    net = one_layer(tmp_path, "InnerProduct", "inner_product_param { num_output: 2 }", (1, 2))
    x = np.random.default_rng(0).standard_normal((64, 2), np.float32)
    labels = (x[:, 0] > 0).astype(np.int32)
    net.fit(x, labels, epochs=5, batch_size=8, lr=0.05)
    net.eval()
    assert (tensor.to_numpy(net(tensor.from_numpy(x))).argmax(1) == labels).mean() > 0.85
