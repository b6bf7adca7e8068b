import json
import shutil

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

import singa
from singa import data
from singa._cli import main, watching
from singa._job import plans
from support import twins
from support.optional import need
from support.published import made_up_resnet18, needs_everything
from support.runs import metrics, outcome, read_csv


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photographs(folder, count):
    """That many each of trousers, sneakers and bags."""
    samples = data.load().val
    for label in 1, 7, 8:
        (place := folder / samples.recipe.classes[label]).mkdir(parents=True)
        for i in np.flatnonzero(samples.labels == label)[:count]:
            Image.fromarray(samples.samples([i])[0, ..., 0]).save(place / f"{i}.png")


@pytest.mark.parametrize("unfreeze", [[], ["--unfreeze"]], ids=["head", "unfrozen"])
def test_a_run_resumes_evaluates_and_predicts_without_the_weights(unfreeze, tmp_path, monkeypatch):
    photographs(tmp_path / "photos", 5)
    weights = made_up_resnet18(10)
    twins.publish(tmp_path / "weights", weights, {})
    train = ["train", "resnet18", "--weights", "weights", "--data", "photos", "--epochs", "2"]
    assert main([*train, *unfreeze, "--out", "whole"]) == 0

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(watching, "epoch_line", interrupt)
        assert main([*train, *unfreeze, "--out", "cut"]) == 130
    assert len(metrics("cut")) == 1
    shutil.rmtree("weights")
    assert main(["resume", "cut"]) == 0
    assert outcome("cut") == outcome("whole")

    stem = load_file("cut/model.safetensors")["body.stem.conv.W"]
    assert np.array_equal(stem, weights["conv1.weight"]) != bool(unfreeze)
    run = singa.load_run("cut")
    assert (run.recipe.size, list(run.recipe.mean)) == (32, twins.MEAN)
    options = json.loads((tmp_path / "cut/run.json").read_text())["options"]
    assert options["lr"] == (0.0003 if unfreeze else 0.01)
    for source, _, label, probability in read_csv("cut/validation.csv")[1:]:
        (prediction,) = run.predict(source)
        assert prediction.label == label
        assert prediction.probability == pytest.approx(float(probability), abs=1e-3)
    assert main(["evaluate", "cut"]) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("resnet18 --unfreeze", "Add --pretrained"),
        ("--pretrained", "needs a MODEL"),
        ("resnet18 --pretrained --augment", "Add --unfreeze"),
        ("cnn --pretrained", "no pretrained weights"),
        ("resnet18 --weights nowhere", "not a folder with"),
        ("rbm", "not a classifier"),
    ],
)
def test_options_that_do_not_go_together_leave_no_run(arguments, message, tmp_path, capsys):
    assert main(["train", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


@needs_everything
def test_a_fine_tuned_run_is_accurate_and_predicts_the_same_in_onnx_runtime(tmp_path):
    photographs(tmp_path / "photos", 100)
    assert main(["train", "resnet18", "--pretrained", "--data", "photos", "--size", "96"]) == 0
    assert metrics("runs/1")[-1]["val_accuracy"] > 0.9
    assert main(["export", "runs/1", "model.onnx"]) == 0

    run, files = singa.load_run("runs/1"), sorted(tmp_path.glob("photos/*/*"))[::10]
    ours = [[p.top[name] for name in run.classes] for p in run.predict(files, top=3)]
    session = need("onnxruntime").InferenceSession("model.onnx")
    pixels = data.load_inputs(files, run.recipe).samples()
    (theirs,) = session.run(None, {session.get_inputs()[0].name: pixels})
    np.testing.assert_allclose(theirs, ours, atol=1e-4)


def test_unfreezing_keeps_the_trained_head_if_it_only_does_harm(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(plans, "_PATIENT_UNFROZEN", 1)
    monkeypatch.setattr(plans, "_PATIENT_STEPS", 3)
    photographs(tmp_path / "photos", 5)
    weights = made_up_resnet18(10)
    twins.publish(tmp_path / "weights", weights, {})
    train = ["train", "resnet18", "--weights", "weights", "--data", "photos"]
    assert main([*train, "--unfreeze", "--lr", "0.05", "--out", "all"]) == 0
    assert "beat the weights at the start" in capsys.readouterr().out
    stem = load_file("all/model.safetensors")["body.stem.conv.W"]
    assert np.array_equal(stem, weights["conv1.weight"])
