import numpy as np
import pytest

from singa import autograd, opt, tensor, zoo
from singa._cli import main
from singa._functional.windows import rounded_up
from singa._ops import Window
from support.optional import need

# Each model's parameters, and the side of the smallest images that it takes.
IMAGE_MODELS = {
    "cifar_cnn": (89_578, 32),
    "cifar_vgg": (14_991_946, 32),
    "cifar_resnet": (273_258, 8),
    "alexnet": (62_378_344, 67),
    "densenet121": (7_978_856, 32),
    "densenet161": (28_681_000, 32),
    "densenet169": (14_149_480, 32),
    "densenet201": (20_013_928, 32),
    "googlenet": (6_998_552, 47),
    "inception_v3": (23_836_617, 75),
    "inception_v4": (42_681_353, 75),
    "mobilenet_v2": (3_504_872, 32),
    "resnet18": (11_689_512, 32),
    "resnet34": (21_797_672, 32),
    "resnet50": (25_557_032, 32),
    "resnet101": (44_549_160, 32),
    "resnet152": (60_192_808, 32),
    "wide_resnet50": (68_883_240, 32),
    "preact_resnet200": (64_666_280, 32),
    "addbn_resnet50": (25_557_032, 32),
    "vgg11": (132_863_336, 32),
    "vgg13": (133_047_848, 32),
    "vgg16": (138_357_544, 32),
    "vgg19": (143_667_240, 32),
    "vgg11_bn": (132_868_840, 32),
    "vgg13_bn": (133_053_736, 32),
    "vgg16_bn": (138_365_992, 32),
    "vgg19_bn": (143_678_248, 32),
    "vit_tiny": (5_717_416, 16),
    "vit_small": (22_050_664, 16),
    "vit_base": (86_567_656, 16),
}
OTHERS = {
    "table": 49_270,
    "cnn": 421_738,
    "mlp": 269_322,
    "char_rnn": 262_756,
    "rbm": 785_784,
    "unet": 353_394,
}
COUNTS = {name: count for name, (count, _) in IMAGE_MODELS.items()} | OTHERS


def count(net):
    return sum(x.size() for x in net.get_params().values())


def images(side):
    return tensor.from_numpy(np.random.default_rng(0).normal(size=(2, 3, side, side)).astype("f4"))


def test_the_command_lists_every_model_with_its_count(capsys):
    assert main(["zoo"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert {row[0]: int(row[2].replace(",", "")) for row in rows} == COUNTS
    assert set(zoo.NAMES) == set(COUNTS)


@pytest.mark.parametrize("name", OTHERS)
def test_the_command_shows_the_layers_of_one(name, capsys):
    assert main(["zoo", name]) == 0
    assert f"{COUNTS[name]:,} parameters" in capsys.readouterr().out


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_model_has_its_count_and_takes_a_step(name, monkeypatch):
    parameters, side = IMAGE_MODELS[name]
    net, x = zoo.create(name), images(side)
    monkeypatch.setattr(autograd, "training", True)
    loss = autograd.softmax_cross_entropy(net.forward(x), tensor.from_numpy(np.int32([1, 2])))
    first, *_, last = net.get_params().values()
    before = tensor.to_numpy(first), tensor.to_numpy(last)
    opt.SGD(0.01)(loss)
    for old, new in zip(before, map(tensor.to_numpy, (first, last)), strict=True):
        assert np.isfinite(new).all() and (old != new).any()

    if name.startswith(("alexnet", "vgg", "vit")):  # whose counts depend on the size
        monkeypatch.setattr(tensor.Tensor, "gaussian", lambda *_: None)  # for speed
        net = zoo.create(name)
        net.compile([images(net.preprocessing.size)])
    assert count(net) == parameters


def test_inception_gives_auxiliary_logits_only_while_training(monkeypatch):
    net, x = zoo.create("inception_v3", num_classes=5, auxiliary=True), images(299)
    shapes = []
    forward = net.forward
    monkeypatch.setattr(net, "forward", lambda x: shapes.append(forward(x)))
    for training in False, True:
        monkeypatch.setattr(autograd, "training", training)
        net.compile([x])
        assert any(name.startswith("auxiliary.") for name in net.get_params())
    assert shapes[0].shape == (2, 5)
    assert [y.shape for y in shapes[1]] == [(2, 5), (2, 5)]


@pytest.mark.parametrize(("kernel", "stride", "pad"), [(3, 2, 0), (3, 2, 1), (2, 3, 1), (3, 3, 1)])
def test_rounding_up_counts_positions_as_pytorch_does(kernel, stride, pad):
    torch = need("torch")
    for side in range(3, 12):
        window = Window((kernel, kernel), (stride, stride), ((pad, pad), (pad, pad)))
        x = torch.zeros(1, 1, side, side + 1)
        expected = torch.nn.functional.max_pool2d(x, kernel, stride, pad, ceil_mode=True)
        window = rounded_up(window, x.shape[2:], drops_empty=True)
        assert window.positions("", x.shape) == expected.shape[2:]


def test_googlenet_rounds_its_pooling_up():
    stage1 = zoo.create("googlenet").body.stage1
    assert stage1(images(32)).shape == (2, 64, 8, 8)


def test_rbm_takes_a_step_of_contrastive_divergence(dev, use_graph):
    v = np.random.default_rng(0).random((4, 12), np.float32)
    net, x = zoo.create("rbm"), tensor.from_numpy(v, dev)
    net.compile([x], use_graph=use_graph)
    net.optimizer = opt.SGD(0.1)

    def weights():
        tensors = net.hidden.W, net.hidden.b, net.visible_bias
        return [tensor.to_numpy(t).astype(float) for t in tensors]

    for _ in range(3):
        w, c, b = weights()
        dream, error = map(tensor.to_numpy, net(x))
        h, h2 = (1 / (1 + np.exp(-(u @ w + c))) for u in (v, dream))
        rises = (v.T @ h - dream.T @ h2) / 4, (h - h2).mean(0), (v - dream).mean(0)
        for new, old, rise in zip(weights(), (w, c, b), rises, strict=True):
            np.testing.assert_allclose(new, old + 0.1 * rise, atol=1e-5)
        np.testing.assert_allclose(error, ((v - dream) ** 2).mean(), rtol=1e-5)


def test_char_rnn_learns_a_text_that_needs_memory_and_writes_it():
    codes = np.int32([0, 0, 1, 1, 2] * 4)
    rows = np.stack([codes[i : i + 11] for i in range(5)])
    net = zoo.create("char_rnn", num_classes=3)
    net.optimizer = opt.Adam(0.01)
    net.fit(np.eye(3, dtype="f4")[rows[:, :-1]], rows[:, 1:], epochs=80, val=None)
    assert net.sample("abc", "ca", 7, temperature=0.1) == "abbcaab"
    for arguments in ("ab", "a", 1), ("abc", "z", 1), ("abc", "", 1), ("abc", "a", -1):
        with pytest.raises(ValueError, match=r"alphabet|length"):
            net.sample(*arguments)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("rbm", {"num_classes": 3}, "has no classes"),
        ("resnet18", {"num_classes": 0}, "1 or more"),
        ("resnet18", {"auxiliary": True}, "no auxiliary head"),
        ("googlenet", {"pretrained": True}, "no pretrained weights. These have: densenet121"),
    ],
)
def test_options_that_do_not_apply_are_refused(name, options, message):
    with pytest.raises(ValueError, match=message):
        zoo.create(name, **options)


def test_vit_refuses_other_sizes():
    net = zoo.create("vit_tiny")
    with pytest.raises(ValueError, match="multiples of 16"):
        net.compile([images(20)])
    net.compile([images(16)])
    with pytest.raises(ValueError, match="size that the model was built for"):
        net.compile([images(32)])
