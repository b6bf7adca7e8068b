"""Each example, run briefly as a user would run it, learns something."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from singa import tensor
from support.devices import device_names

EXAMPLES = Path(__file__).parents[2] / "examples"
SENTENCE = "zwölf Boxkämpfer jagen Viktor quer über den Deich. "


@pytest.fixture(params=device_names())
def run(request, monkeypatch, tmp_path, capsys):
    """Runs a command line in an empty folder. Gives what it printed, and the script's variables."""
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text(SENTENCE * 20, encoding="utf-8")

    def run(command):
        monkeypatch.setattr(sys, "argv", [*command.split(), "--device", request.param])
        variables = runpy.run_path(str(EXAMPLES / sys.argv[0]), run_name="__main__")
        return capsys.readouterr().out, variables

    return run


# For programs of so many kernels that PoCL takes long to compile them
not_on_opencl = pytest.mark.parametrize(
    "run", [name for name in device_names() if name != "opencl"], indirect=True
)


def figures(name, printed):
    return [float(number) for number in re.findall(rf"{name} (\S+\d)", printed)]


def test_the_perceptron_classifies(run):
    printed, _ = run("mlp.py --epochs 1 --hidden 32")
    assert figures("accuracy", printed)[-1] > 0.7


def test_the_cnn_classifies_and_is_saved(run):
    printed, variables = run("cnn.py --epochs 1 --width 4 --save cnn.zip")
    assert figures("accuracy", printed)[-1] > 0.65
    variables["cnn"].head.W.set_value(0)
    variables["cnn"].load_states("cnn.zip")
    assert variables["cnn"].head.W.l1() > 0


@not_on_opencl
def test_the_diffusion_model_learns_the_noise_and_draws(run):
    printed, _ = run("diffusion.py --epochs 2 --width 16 --save sheet.png")
    assert figures("loss", printed)[-1] < 0.5  # guessing no noise gives 1
    assert Image.open("sheet.png").size == (112, 112)


@not_on_opencl
def test_the_graph_network_finds_the_communities(run):
    printed, _ = run("graph_network.py --nodes 600 --steps 60")
    assert figures("accuracy", printed)[-1] > 0.7  # a node's own features allow about 0.55


@not_on_opencl
def test_ctc_learns_to_name_the_notes(run):
    printed, _ = run("ctc.py --steps 200")
    assert figures("accuracy", printed)[-1] > 0.9


@not_on_opencl
def test_the_3d_unet_finds_both_shapes(run):
    printed, _ = run("unet3d.py --side 13 --widths 8 16 --steps 80")
    balls, cubes = figures("overlap", printed)
    assert min(balls, cubes) > 0.5  # a voxel's own brightness allows under 0.25


@not_on_opencl
def test_the_feedforward_net_classifies_and_is_saved(run):
    printed, variables = run("feedforward_net.py --epochs 1 --width 4 --save net")
    assert figures("accuracy", printed)[-1] > 0.65
    fresh = variables["build"]((1, 28, 28), 4, 10)
    fresh.load("net")
    for loaded, trained in zip(fresh.param_values(), variables["values"], strict=True):
        np.testing.assert_array_equal(tensor.to_numpy(loaded), tensor.to_numpy(trained))


@pytest.mark.parametrize(
    "command",
    [
        "char_rnn.py text.txt --steps 100 --hidden 32 --context 16 --length 60",
        "gpt.py text.txt --steps 200 --width 32 --layers 1 --context 16 --length 60 --prompt zw",
    ],
    ids=["char_rnn", "gpt"],
)
def test_the_language_models_learn_a_sentence_and_write_its_words(run, command):
    printed, _ = run(command)
    first, *_, last = figures("loss", printed)
    assert first > 3 and last < 0.4
    assert len(set(printed.splitlines()[-1].split()) & set(SENTENCE.split())) >= 3


@pytest.mark.parametrize("script", ["char_rnn.py", "gpt.py"])
def test_a_text_shorter_than_the_context_is_refused(run, capsys, script):
    with pytest.raises(SystemExit):
        run(f"{script} text.txt --context 5000")
    assert "needs more than --context 5000" in capsys.readouterr().err


def test_the_rbm_reconstructs_better_than_the_mean_picture(run):
    printed, variables = run("rbm.py --epochs 1 --hidden 64")
    before, after = figures("error", printed)
    assert after < 0.75 * (variables["val"] / 255).var(0).mean() < before


@not_on_opencl
def test_the_gan_comes_to_draw_pictures_near_real_ones(run):
    printed, _ = run("gan.py --epochs 5 --hidden 64 --lr 1.5e-3 --save sheet.png")
    before, *_, after = figures("distance", printed)
    assert after < 0.75 * before
    with Image.open("sheet.png") as sheet:
        assert sheet.size == (280, 280)


def test_the_readme_lists_every_example():
    listed = re.findall(r"^\| \[(\w+\.py)\]", (EXAMPLES / "README.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(path.name for path in EXAMPLES.glob("*.py"))
