"""Every task goes the whole way, and scores as scikit-learn would."""

import base64
import csv
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import singa as package
from singa import data
from singa._cli import main
from singa._job import plans, table_plan
from singa._train.trainer import Trainer
from support import tasks
from support.optional import need
from support.runs import metrics, outcome, read_csv
from support.serving import pictures_form, post, post_json, serving

GOOD = {"accuracy": 0.8, "r2": 0.9, "mean_iou": 0.8}
NAMES = {"numbers": "regress", "pictures": "classify"}


@pytest.fixture(scope="module", params=tasks.TASKS)
def trained(request, tmp_path_factory):
    """A task, its options and inputs, and the folder of a run that chose its own length."""
    folder = tmp_path_factory.mktemp(request.param)
    options, inputs = tasks.write(request.param, folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plans, "_PATIENT_EPOCHS", 3)
        patch.setattr(plans, "_PATIENT_STEPS", 12)  # to keep the tests short
        patch.setattr(table_plan, "_PATIENT_STEPS", 12)
        assert main(["train", *map(str, options), "--out", str(folder / "run")]) == 0
        yield request.param, options, inputs, folder / "run"


def answers(run, inputs):
    """As an array, with a row for each input."""

    def row(prediction):
        match run.task:
            case "classify":
                return [prediction.top[name] for name in run.classes]
            case "regress":
                return list(prediction.values.values())
            case "tags":
                return list(prediction.probabilities.values())
        return prediction.mask

    top = len(run.classes) if run.task == "classify" else 1
    return np.array([row(prediction) for prediction in run.predict(inputs, top=top)])


def test_it_learns_keeps_its_best_epoch_and_evaluates_the_same(singa, trained):
    name, _, _, folder = trained
    run, history = package.load_run(folder), metrics(folder)
    lowest, scores = min(record["val_loss"] for record in history), run.evaluate()
    slack = 0.1 if run.recipe.kind == "table" else 0  # on so few rows
    *_, best = (record for record in history if record["val_loss"] <= lowest * (1 + slack))
    assert (run.task, run.epoch) == (NAMES.get(name, name), best["epoch"])
    assert len(history) < run.options["epochs"]
    assert all(scores.get(key, 1) >= least for key, least in GOOD.items()), scores
    headline = next(iter(scores))
    assert scores[headline] == pytest.approx(best[f"val_{headline}"], rel=1e-5)
    assert "(always guessing" in singa("evaluate", folder).out
    report = (folder / "report.html").read_text("utf-8")
    assert "its weights are kept" in report or f"are those of epoch {run.epoch}" in report


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_it_stops_on_sigterm_and_resumes_bit_for_bit(singa, trained, monkeypatch):
    _, options, _, whole = trained
    take_step, last = Trainer._take_step, len(metrics(whole))

    def until(epochs):
        def step(trainer, batch):
            take_step(trainer, batch)
            if len(trainer.position.history) == epochs:
                signal.raise_signal(signal.SIGTERM)

        monkeypatch.setattr(Trainer, "_take_step", step)

    until(2)
    assert "singa resume run" in singa("train", *options, "--out", "run", code=143).err
    until(last - 1)  # after the run has chosen its end
    singa("resume", "run", code=143)
    until(None)
    singa("resume", "run")
    assert outcome("run") == outcome(whole)
    assert read_csv("run/validation.csv") == read_csv(whole / "validation.csv")


def test_the_command_prints_and_writes_what_python_predicts(singa, trained):
    name, _, inputs, folder = trained
    run = package.load_run(folder)
    expected = answers(run, inputs)
    if name == "segment":
        lines = singa("predict", folder, inputs, "--out", "masks").out.splitlines()
        written = [np.asarray(Image.open(line.split("\t")[1])) for line in lines]
        np.testing.assert_array_equal(written, expected)
        return
    options = ["--each-class"] if run.task == "classify" else []
    lines = [
        line.split("\t") for line in singa("predict", folder, inputs, *options).out.splitlines()
    ]
    printed = np.array([line[-len(run.classes) :] for line in lines], float)
    np.testing.assert_allclose(printed, expected, atol=1e-4, rtol=1e-4)
    singa("predict", folder, inputs, *options, "--out", "out.csv")
    heading, *rows = read_csv("out.csv")
    assert [row[: len(lines[0])] for row in rows] == lines
    if name != "pictures":
        assert (heading[-1], [row[-1] for row in rows]) == ("house", tasks.houses()["house"])


def test_its_export_matches_onnx_runtime(singa, trained):
    _, _, inputs, folder = trained
    runtime, run = need("onnxruntime"), package.load_run(folder)
    said = singa("export", folder, "model.onnx").err
    assert ("real values" in said) == (run.recipe.kind == "table")
    session = runtime.InferenceSession("model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["task"]) == run.task
    samples = data.load_inputs(inputs, run.recipe).samples()
    (theirs,) = session.run(None, {session.get_inputs()[0].name: samples})
    if run.task == "segment":
        assert np.mean(theirs.argmax(axis=1) == answers(run, inputs)) > 0.998
        logits = run.model.predict(run.recipe.apply(samples))
        np.testing.assert_allclose(
            theirs, np.exp(logits) / np.exp(logits).sum(1)[:, None], atol=1e-4
        )
    else:
        np.testing.assert_allclose(theirs, answers(run, inputs), atol=1e-4, rtol=1e-4)


def test_it_is_served(trained):
    _, _, inputs, folder = trained
    need("starlette")
    run = package.load_run(folder)
    with serving(folder) as address:
        if run.recipe.kind == "table":
            rows = list(csv.DictReader(io.StringIO(inputs.read_text("utf-8"))))
            _, reply = post_json(address, {"rows": rows})
        else:
            _, reply = post(address, pictures_form(inputs := sorted(inputs.rglob("*.png"))[::5]))

    def row(result):
        if "mask" in result:
            return np.asarray(Image.open(io.BytesIO(base64.b64decode(result["mask"]))))
        ranked = {guess["label"]: guess["probability"] for guess in result.get("predictions", [])}
        named = ranked or result.get("values") or result["probabilities"]
        return [named[name] for name in run.classes]

    served = [row(result) for result in reply["results"]]
    np.testing.assert_allclose(served, answers(run, inputs), atol=1e-5, rtol=1e-5)


def test_two_workers_train_as_one_does(singa, trained):
    need("mpi4py")
    train = ["train", *map(str, trained[1]), "--epochs", "2", "--sync-batch-norm"]
    singa(*train, "--out", "one")
    command = [sys.executable, "-m", "singa", *train, "--out", "two", "--workers", "2"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "Workers: 2" in done.stdout, done.stderr
    for alone, shared in zip(metrics("one"), metrics("two"), strict=True):
        assert shared["val_loss"] == pytest.approx(alone["val_loss"], 0.1, 1e-3)  # dropout differs
    headline, score = next(iter(package.load_run("two").evaluate().items()))
    assert score == pytest.approx(shared[f"val_{headline}"], rel=1e-4)


def test_the_scores_are_scikit_learns(trained):
    name, _, inputs, folder = trained
    sk, run = need("sklearn.metrics"), package.load_run(folder)
    source = inputs.parent if name == "segment" else inputs
    truth, got = data.load_labelled(source, run.recipe).labels, answers(run, inputs)
    if run.task == "segment":
        pair = (
            truth.ravel(),
            run.model.predict(data.load_inputs(inputs, run.recipe)).argmax(1).ravel(),
        )
        expected = [sk.jaccard_score(*pair, average="macro"), sk.accuracy_score(*pair)]
    elif run.task == "regress":
        errors = [sk.root_mean_squared_error(truth, got), sk.mean_absolute_error(truth, got)]
        r2 = sk.r2_score(truth, got)
        expected = [*errors, r2] if name == "regress" else [r2, *errors]
    elif len(run.classes) == 3:
        expected = [sk.accuracy_score(truth, got.argmax(1)), sk.log_loss(truth, got)]
    else:
        pairs = zip(truth.T, got.T, strict=True) if name == "tags" else [(truth, got[:, 1])]
        each = [
            [
                sk.accuracy_score(y, p > 0.5),
                sk.log_loss(y, p),
                sk.roc_auc_score(y, p),
                sk.f1_score(y, p > 0.5),
            ]
            for y, p in pairs
        ]
        expected = np.mean(each, axis=0)
    assert list(run.evaluate(source).values()) == pytest.approx(expected, rel=1e-3, abs=1e-5)


def test_a_tables_report_ranks_its_columns_and_shows_its_worst_rows(trained):
    name, _, _, folder = trained
    page = Path(folder, "report.html").read_text("utf-8")
    assert ("Importance of the columns" in page) == (name in tasks.LABELS)
    assert ("Predicted against true" in page) == (name in ("regress", "numbers"))
    assert ("Worst pictures" in page) == (name == "segment")
    if name in tasks.LABELS:
        bars = page.partition('<table class="bars">')[2]
        assert bars.index("area") < bars.index("town") < bars.index("noise")
        assert "<th>area</th>" in page and "<td>H-" in page
