"""The CIFAR-10 and ImageNet examples, briefly, on made-up pictures."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from singa import tensor, zoo
from singa._cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Runs a command line beside the folder `photos`, and gives the script's variables."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for channel, name in enumerate(["red", "green"]):
        (place := tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(2):
            pixels = rng.integers(0, 70, (32, 32, 3), np.uint8)
            pixels[..., channel] += 180
            Image.fromarray(pixels).save(place / f"{number}.png")

    def run(command):
        monkeypatch.setattr(sys, "argv", command.split())
        return runpy.run_path(str(EXAMPLES / sys.argv[0]), run_name="__main__")

    return run


def losses(capsys):
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("epoch")]
    return [float(line.split()[3].rstrip(",")) for line in lines]


def test_the_cifar_cnn_learns_while_its_rate_falls(run, capsys):
    variables = run("cifar10.py cnn --data photos --save net.safetensors")
    first, *others, last = losses(capsys)
    assert len(others) == 138 and last < first / 2
    assert float(variables["net"].optimizer.lr_value) == pytest.approx(1e-5)
    net = zoo.create("cifar_cnn", num_classes=2)
    net.compile([tensor.Tensor((1, 3, 32, 32))])
    net.load_safetensors("net.safetensors")
    assert net.predict(variables["val"]).argmax(1).tolist() == [0, 1]


@pytest.mark.parametrize("network", ["vgg", "resnet"])
def test_the_other_cifar_recipes_run(network, run, capsys):
    run(f"cifar10.py {network} --data photos --epochs 2")
    first, second = losses(capsys)
    assert first != second


def test_the_imagenet_recipe_runs_on_records(run, capsys):
    assert main(["pack", "photos", "photos.bin"]) == 0
    run("imagenet.py photos.bin photos.bin --size 76 --epochs 2")
    first, second = losses(capsys)
    assert first != second
