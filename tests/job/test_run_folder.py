"""The stored formats, and the report."""

import base64
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import singa as package
from singa._train.run import report
from singa._train.run.scores import Legend
from singa._train.run.verdict import Review, verdict_on
from singa._train.tasks.classify import ClassScores
from support.runs import metrics, read_csv

SAMPLE = Path(__file__).parents[1] / "fixtures" / "run-format-1"


@pytest.fixture
def stored():
    """A run of format 1, stopped in its second epoch, with its data."""
    shutil.copytree(SAMPLE, ".", dirs_exist_ok=True)
    return Path("run")


def test_a_stored_run_still_predicts_and_resumes(singa, stored):
    _, *expected = read_csv(stored / "validation.csv")
    predictions = {p.source: p for p in package.load_run(stored).predict("pictures")}
    for source, _, guess, probability in expected:
        assert predictions[source][1:3] == (guess, pytest.approx(float(probability), abs=2e-4))
    assert "Resuming epoch 2 after step 1" in singa("resume", stored).out
    assert metrics(stored) == [pytest.approx(r, rel=1e-3) for r in metrics("uninterrupted")]


def flip_a_bit(contents):
    return contents[:-9] + bytes([contents[-9] ^ 1]) + contents[-8:]


@pytest.mark.parametrize(
    ("name", "spoil", "command", "message"),
    [
        ("run.json", lambda b: b[:99], "resume", "damaged"),
        ("run.json", lambda b: b"[]", "evaluate", "damaged"),
        ("run.json", lambda b: b.replace(b'"seed": 0', b'"seed": "0"'), "resume", "'seed'"),
        ("run.json", lambda b: b.replace(b'"format": 1', b'"format": 3'), "evaluate", "Upgrade"),
        ("model.safetensors", lambda b: b[:-1], "evaluate", "damaged"),
        ("model.safetensors", flip_a_bit, "evaluate", "checksum"),
        ("checkpoint.safetensors", lambda b: b"", "resume", "damaged"),
        ("checkpoint.safetensors", flip_a_bit, "resume", "checksum"),
    ],
)
def test_a_damaged_file_is_named(singa, stored, name, spoil, command, message):
    (stored / name).write_bytes(spoil((stored / name).read_bytes()))
    error = singa(command, stored, code=2).err
    assert name in error and message in error


def counts_in(page):
    matrix = page.partition('<table class="matrix">')[2].partition("</table>")[0]
    return list(map(int, re.findall(r">(\d+)</td>", matrix)))


def test_the_report_pictures_the_worst_mistake_and_needs_no_other_file(singa, photos):
    shutil.copytree(photos, "val", ignore=shutil.ignore_patterns("[2-9]*"))
    misfiled = Path("val/red/0.png").rename("val/blue/misfiled.png")
    singa("train", "--data", photos, "--val", "val", "--batch-size", 8, "--epochs", 5)
    _, worst, *others = read_csv("runs/1/validation.csv")
    assert worst[:3] == [str(misfiled.absolute()), "blue", "red"]
    assert [row[3] for row in others] == sorted(row[3] for row in others)
    page = Path("runs/1/report.html").read_text("utf-8")
    (link,) = re.findall(r'(?:src|href)="([^"]*)"', page)
    picture = Image.open(io.BytesIO(base64.b64decode(link.removeprefix("data:image/png;base64,"))))
    assert np.mean(picture, axis=(0, 1)).argmax() == 0
    assert counts_in(page) == [4, 0, 1, 0, 4, 0, 0, 0, 3]
    assert page.count("<polyline") == 4


def test_the_report_of_many_classes_shows_those_missed_most():
    labels, names = np.arange(5000).repeat(2), [f"c{n}" for n in range(5000)]
    guesses = np.where(labels == 4321, 77, labels)
    scores = ClassScores(names, labels, guesses, np.ones(10_000), 1.0 * (labels == guesses))
    history = [{"epoch": 1, "loss": 0.0}]
    verdict = verdict_on(history, 1, scores, Review())
    page = report.render(verdict, {}, history, scores.blocks(Legend()))
    assert "30 of 5000 classes" in page and "c4321 as c77 (2)" in page
    assert sum(counts_in(page)) == 60
