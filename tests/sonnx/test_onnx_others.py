"""Models that others exported."""

import io

import numpy as np
import pytest

from support.onnx_models import assert_same, in_runtime, onnx, some
from support.optional import everything_is_required, need

# isort: split
from singa import autograd, sonnx, tensor


def network(kind):
    torch = need("torch")
    torch.manual_seed(0)
    nn = torch.nn
    if kind == "cnn":
        first = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU6(), nn.MaxPool2d(3, 2)
        second = nn.Conv2d(8, 8, 2, groups=4), nn.GroupNorm(2, 8), nn.Upsample(scale_factor=2)
        last = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)
        return nn.Sequential(*first, *second, *last), (3, 9, 11)
    if kind == "transformer":
        return nn.Sequential(nn.TransformerEncoderLayer(8, 2, 12, 0, "gelu", batch_first=True)), (
            5,
            8,
        )
    return getattr(nn, kind)(8, 4, 2, batch_first=True, bidirectional=True), (5, 8)


def exported(net, x, opset):
    torch, file = need("torch"), io.BytesIO()
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "opset_version": opset}
    torch.onnx.export(net.eval(), (torch.from_numpy(x),), file, dynamo=False, **options)
    return onnx.load_from_string(file.getvalue())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "opset"),
    [("cnn", 11), ("LSTM", 9), ("GRU", 17), ("transformer", 14), ("transformer", 20)],
)
def test_pytorch(kind, opset):
    net, shape = network(kind)
    model = exported(net, some(1, *shape), opset)
    rep = sonnx.prepare(model)
    for x in some(1, *shape), some(3, *shape), -some(3, *shape):
        assert_same(rep.run([x]), in_runtime(model, x), 1e-4)

    torch, ours = need("torch"), tensor.from_numpy(x)
    theirs = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    y = net.double()(theirs)
    y = y[0] if isinstance(y, tuple) else y
    y.backward(torch.from_numpy(dy := some(*y.shape)))
    autograd.training = ours.stores_grad = True
    gradient = autograd.gradients(rep.run([ours])[0], tensor.from_numpy(dy))[id(ours)]
    assert_same([gradient], [theirs.grad.float()], 1e-4)


@pytest.mark.skipif(not everything_is_required(), reason="downloads a model")
def test_a_published_quantized_encoder():
    """A sum that lands on the other side of a rounding moves a whole level, in any runtime."""
    hub = need("huggingface_hub")
    model = sonnx.load(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    ids = np.random.default_rng(0).integers(1000, 30000, (2, 9))
    inputs = ids, ids * 0 + 1, ids * 0
    (got,), (expected,) = sonnx.prepare(model).run(inputs), in_runtime(model, *inputs)
    errors = np.linalg.norm(got - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    assert errors.max() < 0.05


@pytest.mark.skipif(not everything_is_required(), reason="downloads a model")
def test_a_published_voice():
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    model = sonnx.load(need("huggingface_hub").hf_hub_download("rhasspy/piper-voices", name))
    phonemes = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 27, 0, 2]])
    inputs = phonemes, np.array([11]), np.float32([0, 1, 0])  # no noise
    (got,), (expected,) = sonnx.prepare(model).run(inputs), in_runtime(model, *inputs)
    assert abs(expected).max() > 0.01
    assert_same([got], [expected], 1e-4)


@pytest.mark.skipif(not everything_is_required(), reason="downloads a model")
def test_a_published_sentence_encoder():
    path = need("huggingface_hub").hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model, rng = sonnx.load(path), np.random.default_rng(0)
    rep = sonnx.prepare(model)
    for lengths in [7], [12, 5], [3, 12]:
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
        inputs = rng.integers(1000, 30000, mask.shape) * mask, mask, mask * 0
        (got,), (expected,) = rep.run(inputs), in_runtime(model, *inputs)
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-3)
