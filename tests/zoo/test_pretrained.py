import io

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

from singa import tensor, zoo
from singa.zoo._catalogue import CATALOGUE
from support import twins
from support.optional import need
from support.published import made_up_resnet18, needs_everything

RESNETS = {
    "resnet18": {"depths": (2, 2, 2, 2), "bottleneck": False},
    "resnet50": {"depths": (3, 4, 6, 3), "bottleneck": True},
}


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *RESNETS.items(),
        ("densenet121", {}),
        *((n, {"timm": t}) for n in ("vgg11_bn", "mobilenet_v2", "vit_tiny") for t in (0, 1)),
    ],
    ids=str,
)
def test_made_up_weights_give_pytorchs_logits(name, settings, tmp_path, monkeypatch):
    monkeypatch.setitem(CATALOGUE, name, CATALOGUE[name]._replace(shape=(3, 64, 64)))  # for speed
    twin, x = twins.Twin(), noise(2, 3, 64, 64)
    expected = twin(twins.resnet if name in RESNETS else getattr(twins, name), x, **settings)
    folder = twins.publish(tmp_path, twin.weights, {} if settings.get("timm") else None)
    logits = zoo.create(name, pretrained=folder).predict(x)
    assert np.abs(expected[0] - expected[1]).max() > 1e-3 * np.abs(expected).max()
    np.testing.assert_allclose(logits, expected, atol=2e-5 * np.abs(expected).max())


@needs_everything
@pytest.mark.parametrize("name", RESNETS)
def test_published_weights_give_pytorchs_logits_here_and_in_onnx_runtime(name):
    from singa import sonnx

    path = need("huggingface_hub").hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors")
    net, x = zoo.create(name, pretrained=True), noise(2, 3, 224, 224)
    expected = twins.Twin(load_file(path))(twins.resnet, x, **RESNETS[name])
    np.testing.assert_allclose(tensor.to_numpy(net(tensor.from_numpy(x))), expected, 0, 1e-3)
    assert net.preprocessing == zoo.Preprocessing(crop=0.95, interpolation="bicubic")
    assert (net.classes[1], len(set(net.classes))) == ("goldfish, Carassius auratus", 1000)

    exported = sonnx.export_model(net, [tensor.from_numpy(x)])
    session = need("onnxruntime").InferenceSession(exported.SerializeToString())
    (logits,) = session.run(None, {session.get_inputs()[0].name: x})
    np.testing.assert_allclose(logits, expected, 0, 1e-3)


@pytest.fixture(scope="module")
def weights():
    return made_up_resnet18(3)


def test_the_config_gives_classes_and_num_classes_a_new_head(weights, tmp_path):
    twins.publish(tmp_path, weights, {"label_names": ["a", "b", "c"]})
    net = zoo.create("resnet18", pretrained=tmp_path)
    assert (net.classes, net.preprocessing.size) == (("a", "b", "c"), 32)
    net = zoo.create("resnet18", pretrained=tmp_path, num_classes=7)
    assert (net.classes, net.head.W.shape) == (None, (512, 7))
    np.testing.assert_array_equal(tensor.to_numpy(net.body.stem.conv.W), weights["conv1.weight"])


@pytest.mark.parametrize(
    ("trained", "tested", "used"), [(176, 224, (224, 0.965)), (224, 288, (224, 0.875))]
)
def test_weights_trained_on_small_pictures_get_their_test_size(
    weights, tmp_path, trained, tested, used
):
    settings = {"input_size": [3, trained, trained], "test_input_size": [3, tested, tested]}
    settings |= {"crop_pct": 0.875, "test_crop_pct": 0.965, "mean": [0] * 3, "std": [1] * 3}
    folder = twins.publish(tmp_path, weights, {"pretrained_cfg": settings})
    found = zoo.create("resnet18", pretrained=folder).preprocessing
    assert (found.size, found.crop) == used


def test_weights_that_do_not_fit_are_all_named(weights, tmp_path):
    wrong = weights | {"extra.bias": noise(2), "bn1.weight": noise(5)}
    del wrong["layer3.0.downsample.1.running_var"]
    with pytest.raises(ValueError) as caught:
        zoo.create("resnet18", pretrained=twins.publish(tmp_path, wrong))
    assert str(caught.value).splitlines()[1:4] == [
        "  Missing from the file: layer3.0.downsample.1.running_var",
        "  Not in the model: extra.bias",
        "  Wrong shape: bn1.weight is (5,) in the file and (64,) in the model",
    ]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"architecture": "resnetblur18"}, "describes 'resnetblur18', not resnet18"),
        ({"label_names": ["a"]}, "names 1 classes"),
        ({"pretrained_cfg": {}}, "no entry 'input_size'"),
        ({"pretrained_cfg": {"input_size": [3, 8, 9]}}, "not a square"),
        ({"pretrained_cfg": {"input_size": [3, 8, 8], "mean": [0] * 3, "std": [0] * 3}}, "above 0"),
    ],
)
def test_a_wrong_config_is_refused(weights, config, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        zoo.create("resnet18", pretrained=twins.publish(tmp_path, weights, config))


def test_missing_and_damaged_files_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"not a folder with a model\.safetensors"):
        zoo.create("resnet18", pretrained=tmp_path)
    twins.publish(tmp_path, {"conv_stem.weight": noise(1)})
    with pytest.raises(FileNotFoundError, match=r"Put their config\.json beside it"):
        zoo.create("mobilenet_v2", pretrained=tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"not weights")
    with pytest.raises(ValueError, match="is damaged"):
        zoo.create("resnet18", pretrained=tmp_path)


@pytest.mark.parametrize("kind", [OSError, Exception])  # httpx's errors are no OSError
def test_a_failed_download_points_to_a_folder(monkeypatch, kind):
    def fail(*_):
        raise kind("no network")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail)
    with pytest.raises(ConnectionError, match=r"(?s)timm/resnet18.*no network.*--weights"):
        zoo.create("resnet18", pretrained=True)


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_preprocessing_resizes_crops_the_centre_and_standardises():
    pixels = np.random.default_rng(0).integers(0, 256, (50, 83, 3), np.uint8)
    resized = Image.fromarray(pixels).resize((53, 32), Image.Resampling.BILINEAR)
    expected = (np.asarray(resized)[2:30, 12:40] / 255 - twins.MEAN) / twins.STD
    (x,) = zoo.Preprocessing(28)([png(pixels)])
    np.testing.assert_allclose(x.transpose(1, 2, 0), expected, atol=1.01 / 255 / min(twins.STD))


def test_googlenet_takes_bgr_less_a_mean():
    x = zoo.create("googlenet").preprocessing(png(np.full((1, 9000, 3), (200, 100, 0), np.uint8)))
    assert x.shape == (1, 3, 224, 224)
    np.testing.assert_allclose(x[0, :, 5, 5], [-103.939, 100 - 116.779, 200 - 123.68], atol=1e-4)
