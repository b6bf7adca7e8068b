"""The `singa` command, from training to prediction."""

import errno
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import singa as package
from singa._cli import progress
from support.runs import metrics, outcome, read_csv

FILES = (
    ".lock checkpoint.safetensors metrics.jsonl model.safetensors report.html run.json"
    " validation.csv"
)


def last_command(text):
    line = text.splitlines()[-1]
    words = shlex.split(line.replace("\\", "/") if os.name == "nt" else line)
    return words[words.index("singa") + 1 :]


def test_the_embedded_sample_trains_and_the_suggested_command_works(singa):
    result = singa("train", "mlp", "--epochs", 1, "--batch-size", 256)
    (record,) = metrics("runs/1")
    assert record["val_accuracy"] > 0.7 and result.err == ""
    assert f"Validation accuracy: {record['val_accuracy']:.4f} (always guessing" in result.out
    assert re.fullmatch(
        r"\S+example.png\t[^\t]+\t[01]\.\d{4}\n", singa(*last_command(result.out)).out
    )


def test_a_run_holds_its_files_and_predicts_anywhere_without_the_data(singa, photos):
    result = singa("train", "--data", photos, "--batch-size", 8, "--epochs", 5)
    assert sorted(os.listdir("runs/1")) == FILES.split()
    assert [record["epoch"] for record in metrics("runs/1")] == [1, 2, 3, 4, 5]
    assert result.out.count("\nEpoch ") == 5
    assert singa(*last_command(result.out)).out.split("\t")[1] == "blue"
    os.rename("runs/1", "moved")
    os.rename(photos / "red", "new")
    shutil.rmtree(photos)

    lines = singa("predict", "moved", "--top", 9, "new/3.png", "new").out.splitlines()
    assert len(lines) == 13
    source, *pairs = lines[0].split("\t")
    assert source == os.path.join("new", "3.png")
    assert (pairs[0], sorted(pairs[::2])) == ("red", ["blue", "green", "red"])
    assert sum(map(float, pairs[1::2])) == pytest.approx(1, abs=2e-4)
    run = package.load_run("moved")
    (prediction,) = run.predict(["new/3.png"], top=2)
    assert (prediction.label, f"{prediction.probability:.4f}") == tuple(pairs[:2])
    assert list(prediction.top) == pairs[:4:2] and run.classes == ("blue", "green", "red")


def test_evaluate_and_predict_agree_with_what_training_measured(singa, table):
    singa("train", "--data", table, "--val", 0.2, "--epochs", 20, "--out", "run")
    _, *judged = read_csv("run/validation.csv")
    truth, guesses = (np.array([row[column] for row in judged]) for column in (1, 2))
    first, _, *classes, _ = singa("evaluate", "run").out.splitlines()
    assert metrics("run")[-1]["val_accuracy"] == np.mean(truth == guesses)
    assert first.startswith(f"Accuracy: {np.mean(truth == guesses):.4f}")
    for line, name in zip(classes, ["no", "yes"], strict=True):
        precision, recall = (
            np.mean(truth[guesses == name] == name),
            np.mean(guesses[truth == name] == name),
        )
        assert line.split() == [name, f"{precision:.4f}", f"{recall:.4f}", str(sum(truth == name))]

    singa("predict", "run", table, "--out", "all.csv")
    heading, *predicted = read_csv("all.csv")
    assert heading == ["source", "class", "probability"]
    assert [row[0] for row in predicted] == [f"{table}:{line}" for line in range(2, 152)]
    by_source = {source: (name, float(share)) for source, name, share in predicted}
    for source, _, guess, share in judged:
        assert by_source[source] == (guess, pytest.approx(float(share), abs=2e-4))
    lines = singa("evaluate", "run", "--data", table).out.splitlines()
    assert sum(int(line.split()[-1]) for line in lines[2:-1]) == 150


def test_runs_are_numbered_and_each_option_has_its_effect(singa, photos):
    changes = ["", "", "--seed 1", "--lr 0.01", "--batch-size 9", "--size 10", "--val 0.5"]
    changes += ["--augment", "--balance", "mlp"]
    (photos / "red" / "0.png").unlink()
    for change in changes:
        singa("train", "--data", photos, "--epochs", 1, *change.split())
    losses = [metrics(f"runs/{number + 1}")[0]["val_loss"] for number in range(len(changes))]
    assert losses[0] == losses[1] and len(set(losses)) == len(changes) - 1


def test_the_thread_count_is_set_and_remembered(singa, table, monkeypatch):
    counts = []
    monkeypatch.setattr(package.device, "set_num_threads", counts.append)
    singa("train", "--data", table, "--epochs", 1, "--threads", 3)
    singa("resume", "runs/1")
    singa("resume", "runs/1", "--threads", 2)
    assert counts == [3, 3, 2]


def test_training_without_validation_data(singa, table):
    assert "no validation data" in singa("train", "--data", table, "--val", 0, "--epochs", 2).out
    assert "val_loss" not in metrics("runs/1")[-1]
    assert "--data" in singa("evaluate", "runs/1", code=2).err


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_ctrl_c_saves_and_resume_gives_the_uninterrupted_run(singa, photos):
    options = ["train", "--data", str(photos), "--augment", "--epochs", "6", "--batch-size", "1"]
    with subprocess.Popen(
        [sys.executable, "-m", "singa", *options, "--out", "cut short"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stdout if line.startswith("Epoch 1"))
        process.send_signal(signal.SIGINT)
        _, err = process.communicate(timeout=60)
    assert process.returncode == 130 and "Traceback" not in err
    assert len(metrics("cut short")) < 6
    singa(*last_command(err))
    singa(*options, "--out", "whole")
    assert outcome("cut short") == outcome("whole")


def test_resume_extends_a_run_from_anywhere_but_refuses_changed_data(singa, table, monkeypatch):
    singa("train", "--data", table.name, "--epochs", 2, "--out", "run")
    before = metrics("run")
    monkeypatch.chdir("run")
    singa("resume", ".", "--epochs", 4)
    assert metrics(".")[:2] == before and len(metrics(".")) == 4
    assert json.loads(Path("run.json").read_text("utf-8"))["options"]["epochs"] == 4
    assert "cannot shrink" in singa("resume", ".", "--epochs", 3, code=2).err
    with table.open("a") as file:
        file.write("3.5,Oslo,yes\n")
    for command in "resume", "evaluate":
        assert f"{table} has changed" in singa(command, ".", code=2).err


def test_resume_follows_data_that_has_moved(singa, table):
    singa("train", "--data", table.name, "--epochs", 1, "--out", "run")
    table.rename("moved.csv")

    assert "resume --data" in singa("resume", "run", "--epochs", 2, code=2).err
    singa("resume", "run", "--epochs", 2, "--data", "moved.csv")
    assert len(metrics("run")) == 2 and "Accuracy" in singa("evaluate", "run").out


def test_a_data_sets_name_is_known_in_any_spelling(singa):
    refusal = singa("train", "--data", "Fashion_MNIST_sample", "--label", "x", code=2).err

    assert "does not apply to fashion-mnist-sample" in refusal


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --data nowhere", "nowhere"),
        ("train vgg", "Choose from: cnn, mlp"),
        ("train sales.csv", "put --data before it"),
        ("train --epochs 0", "--epochs"),
        ("train --device tpu", "tpu"),
        ("train --out .", "is in use"),
        ("train --data sales.csv --lr 0", "above 0"),
        ("train --data sales.csv --lr nan", "above 0"),
        ("train --data sales.csv --label prize", "prize"),
        ("train --data sales.csv --augment", "--augment"),
        ("train --data sales.csv --size 9", "--size"),
        ("train cnn --data sales.csv", "use mlp"),
        ("resume .", "not a run folder"),
        ("evaluate nowhere", "not a run folder"),
        ("evaluate nowhere --skip-bad", "--data"),
        ("predict nowhere sales.csv --out sales.csv", "would overwrite"),
    ],
)
def test_bad_options_exit_with_2_and_write_nothing(singa, table, arguments, message):
    result = singa(*arguments.split(), code=2)
    assert message in result.err and "Traceback" not in result.err
    assert os.listdir() == ["sales.csv"] and result.out == ""


def test_a_loss_that_is_not_finite_exits_with_1_and_debug_shows_where(singa, table):
    options = "train", "--data", table, "--lr", 1e30
    assert re.fullmatch("error: .* lower learning rate.*\n", singa(*options, code=1).err)
    assert "Traceback" in singa(*options, "--debug", code=1).err
    assert "singa resume" in singa("predict", "runs/1", table, code=2).err


def test_a_full_disk_exits_with_1_and_loses_nothing(singa, table, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    singa("train", "--data", table, "--epochs", 1, "--out", "run")
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    monkeypatch.setattr(os, "fsync", full)
    error = singa("resume", "run", "--epochs", 2, code=1).err
    assert "checkpoint.safetensors: No space left" in error
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before


def test_a_terminal_gets_a_progress_bar_and_results_stay_on_stdout(singa, table, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress.sys.stderr, "isatty", lambda: True)
    result = singa("train", "--data", table, "--epochs", 2)
    assert re.search("Training.*50%.*left", result.err) and "Epoch" not in result.err
    assert result.out.count("\nEpoch ") == 2 and "\x1b" not in result.out


def test_help_loads_no_numerical_code():
    code = "import singa._cli, sys; singa._cli.main(['train', '--help']); print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "Train a model" in printed and "numpy" not in printed.split()
