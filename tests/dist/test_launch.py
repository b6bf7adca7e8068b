"""Starting jobs, and how they end."""

import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from singa._cli import main
from support.ranks import SINGA, TESTS, finish, launch, start


def assert_gone(processes):
    def is_running(number):
        try:
            os.kill(number, 0)
        except ProcessLookupError:
            return False
        status = Path(f"/proc/{number}/status")  # an orphan that nobody has collected is dead too
        return not (status.exists() and "zombie" in status.read_text())

    for _ in range(200):
        if not any(map(is_running, processes)):
            return
        time.sleep(0.05)
    pytest.fail(f"Some of {processes} are still running.")


@pytest.mark.parametrize(
    ("how", "messages"),
    [
        ("raises", ["Rank 1 of 2 failed", "KeyError: 'the cause'"]),
        ("exits", ["Rank 1 has exited while rank 0 waits"]),
        ("dies", ["signal 9"]),
    ],
)
def test_one_failing_rank_ends_the_job(how, messages):
    status, out, err = launch(2, "failing.py", how)
    assert status != 0
    assert all(message in out + err for message in messages), out + err
    assert_gone([int(word) for word in out.split()[:2]])


@pytest.mark.parametrize("key", [signal.SIGINT, signal.SIGQUIT])
def test_ctrl_c_or_quit_leaves_no_process(key):
    job = start([*SINGA, "launch", "-n", 2, TESTS / "dist/programs/failing.py", "sleeps"])
    ranks = [int(job.stdout.readline()) for _ in range(2)]
    job.send_signal(key)
    assert finish(job)[0] == 128 + key
    assert_gone(ranks)


def test_a_script_gets_its_arguments_as_text_and_its_share_of_the_cores(tmp_path, monkeypatch):
    monkeypatch.delenv("SINGA_NUM_THREADS", raising=False)
    (tmp_path / "neighbour.py").write_text("from singa._backends.cpu.resources import usable_cores")
    (tmp_path / "a script.py").write_text(
        "import json, sys, neighbour\n"
        "from singa import device, dist\n"
        "assert device.get_num_threads() == max(neighbour.usable_cores() // 2, 1)\n"
        "dist.rank() or print(json.dumps([__name__, *sys.argv[1:]]))\n"
    )
    words = [":", "-n", "3", "$HOME; echo", "--debug"]
    status, out, err = finish(start([*SINGA, "launch", "-n", 2, tmp_path / "a script.py", *words]))
    assert (status, json.loads(out)) == (0, ["__main__", *words]), err


@pytest.fixture
def table(tmp_path):
    x = np.random.default_rng(0).normal(size=(203, 2))
    rows = "".join(f"{a:.3f},{b:.3f},{'up' if a > b else 'down'}\n" for a, b in x)
    (tmp_path / "table.csv").write_text("a,b,side\n" + rows)
    return tmp_path / "table.csv"


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def descendants(process):
    """Parents before their children."""
    children = map(int, Path(f"/proc/{process}/task/{process}/children").read_text().split())
    return [number for child in children for number in (child, *descendants(child))]


def until_an_epoch_ends(job):
    lines = [job.stdout.readline()]
    while lines[-1] and not lines[-1].startswith("Epoch"):
        lines.append(job.stdout.readline())
    return "".join(lines)


@pytest.mark.skipif(not Path("/proc/thread-self/children").exists(), reason="Needs Linux.")
def test_a_run_survives_ctrl_c_and_a_killed_worker_and_ends_with_other_workers(table, tmp_path):
    """The network has no dropout, which other ranks would draw differently."""
    train, run = ["train", "mlp", "--data", str(table), "--epochs", "40"], tmp_path / "runs/1"
    job = start([*SINGA, *train, "--workers", 2], cwd=tmp_path)
    assert until_an_epoch_ends(job).count("Workers: 2") == 1
    processes = descendants(job.pid)
    job.send_signal(signal.SIGINT)
    status, _, err = finish(job)
    assert (status, err.count("singa resume runs/1")) == (130, 1), err
    assert list(run.parent.iterdir()) == [run]
    assert_gone(processes)

    job = start([*SINGA, "resume", run])
    assert "Workers: 2" in until_an_epoch_ends(job)
    processes = descendants(job.pid)
    os.kill(processes[-1], signal.SIGKILL)
    status, _, err = finish(job)
    assert status == 1 and "A worker died" in err, err
    assert_gone(processes)

    assert len(metrics(run)) < 40
    assert main(["resume", str(run), "--workers", "1"]) == 0
    assert main([*train, "--out", str(tmp_path / "alone")]) == 0
    for got, wanted in zip(metrics(run), metrics(tmp_path / "alone"), strict=True):
        assert got["loss"] == pytest.approx(wanted["loss"], abs=1e-3)


def test_bad_input_in_workers_is_reported_plainly(table, tmp_path):
    command = [*SINGA, "train", "--data", table, "--workers", 2, "--batch-size", 1]
    status, _, err = finish(start(command, cwd=tmp_path))
    assert status == 2 and "A batch of 1 cannot give a sample to each of 2 ranks" in err, err
    assert "Traceback" not in err and not (tmp_path / "runs").exists()


def test_the_only_task_of_a_slurm_step_can_start_workers(table, tmp_path, monkeypatch):
    """As in the shell of `srun --pty bash`."""
    for name in ("JOBID", "NNODES", "TASKS_PER_NODE", "STEP_NUM_TASKS"):
        monkeypatch.setenv(f"SLURM_{name}", "1")
    monkeypatch.setenv("SLURM_NODELIST", "localhost")
    command = [*SINGA, "train", "--data", table, "--epochs", 1, "--workers", 2]
    status, out, err = finish(start(command, cwd=tmp_path))
    assert status == 0 and "Workers: 2" in out, err
