"""When a run ends by itself, and what it says of its result."""

from pathlib import Path

import numpy as np
import pytest

import singa as package
from singa._train import length
from singa._train.length import Cycle, Stopping
from support import tasks
from support.runs import metrics


@pytest.mark.parametrize(
    ("losses", "end"),
    [
        ([9, 8, 7, 6, 5, 4, 3, 2], 100),
        ([9, 8, 7, 6, 5, 5, 6, 5], 10),
        ([9, 8, 7, 6, 5, 4.999, 4.998, 4.997], 10),
        ([1e-3, 1e-4, 1e-5, 1e-6, 1e-7], 7),
        ([9, 9, 9, 9, 1, 0.5], 5),
    ],
)
def test_the_end_is_a_quarter_past_the_first_plateau(losses, end):
    assert Stopping(3).end(losses, 100) == end


def test_the_rate_reaches_0_at_the_end_whether_a_plateau_or_the_cap_sets_it():
    assert Stopping(3).cycle([], 50, 100) == Cycle(0, 100, 3900, 1000)
    assert Stopping(3).cycle([9, 8, 7, 6, 5, 5, 6, 5], 10, 100) == Cycle(0, 100, 700, 200)


def test_the_cap_follows_the_arithmetic(singa, photos, monkeypatch):
    monkeypatch.setattr(length, "_BUDGET", 0.2)
    for size in 16, 64:
        singa("train", "--data", photos, "--size", size, "--out", size)
    small, large = (package.load_run(str(size)) for size in (16, 64))
    assert small.options["epochs"] > 3 * large.options["epochs"] == 3 * len(large.history)
    assert large.history[-1]["lr"] == 0


def test_a_run_that_ended_by_itself_is_extended_to_a_total_and_still_keeps_its_best(singa, table):
    singa("train", "mlp", "--data", table, "--out", "run")
    before = metrics("run")
    singa("resume", "run")
    assert metrics("run") == before
    assert "cannot shrink" in singa("resume", "run", "--epochs", 3, code=2).err
    singa("resume", "run", "--epochs", len(before) + 5)
    *_, last = after = metrics("run")
    assert after[:-5] == before and last["lr"] == 0
    assert package.load_run("run").epoch == min(after, key=lambda r: r["val_loss"])["epoch"]


def test_small_data_without_validation_gets_enough_steps(singa, table):
    singa("train", "mlp", "--data", table, "--val", 0)
    assert len(metrics("runs/1")) == 100  # of 3 steps


@pytest.mark.parametrize("labels", [["coin"], ["draw"], ["coin", "sold"]])
def test_a_model_of_noise_is_called_useless_first_of_all(singa, labels):
    rng, houses = np.random.default_rng(3), tasks.houses(400)
    houses |= {"coin": rng.choice(["yes", "no"], 400), "draw": rng.normal(size=400).round(3)}
    tasks.write_table("t.csv", {name: houses[name] for name in ("area", "town", *labels)})
    said = singa("train", "mlp", "--data", "t.csv", *(f"--label={name}" for name in labels)).err
    assert "is no better than always guessing" in said and "sold" not in said
    page = Path("runs/1/report.html").read_text("utf-8")
    assert page.index("is no better than") < page.index("<h1>")
    assert "no better than" in singa("evaluate", "runs/1").err


def test_overfitting_is_named_and_a_good_model_gets_no_warning(singa):
    rng, houses = np.random.default_rng(4), tasks.houses()
    noise = {f"noise {n}": rng.normal(size=160).round(2) for n in range(30)}
    tasks.write_table("wide.csv", {"area": houses["area"], **noise, "price": houses["price"]})
    tasks.write_table("good.csv", {name: houses[name] for name in ("area", "town", "price")})
    assert "It overfits" in singa("train", "mlp", "--data", "wide.csv", "--epochs", 40).out
    good = singa("train", "mlp", "--data", "good.csv")
    assert "It does not overfit" in good.out and good.err == ""
