"""One writer, kills, full disks, and outputs that would replace something."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest

from singa import zoo
from singa._train import checkpoint
from singa._train.run.folder import RunFolder
from support import tasks
from support.optional import need
from support.runs import outcome

TRAIN = "train", "mlp", "--data", "sales.csv", "--epochs", 2


def test_a_run_has_one_writer(singa, table):
    x = np.eye(8)

    def meanwhile(_):
        with pytest.raises(FileExistsError, match="still going"):
            zoo.create("mlp").fit(x, np.arange(8), val=None, out="fitted", resume=True)
        return True

    zoo.create("mlp").fit(x, np.arange(8), val=None, out="fitted", on_epoch=meanwhile)
    assert len(zoo.create("mlp").fit(x, np.arange(8), val=None, out="fitted", resume=True)) == 5

    singa(*TRAIN, "--out", "run")
    for name, command in ("run", ["resume"]), ("new", [*TRAIN, "--out"]):
        (other := RunFolder(name)).claim()
        assert "still going" in singa(*command, name, code=2).err
        other.close()
        singa(*command, name)


@pytest.mark.parametrize("command", [["resume"], [*TRAIN, "--out"]])
def test_a_kill_during_the_first_checkpoint_leaves_a_usable_folder(
    singa, table, monkeypatch, command
):
    def die(path, *_):
        path.with_name(f".{path.name}.0123.part").write_bytes(b"half")
        raise KeyboardInterrupt

    need("tensorboardX")
    singa(*TRAIN, "--out", "whole")
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "save_checkpoint", die)
        singa(*TRAIN, "--tensorboard", "--out", "run", code=130)
    singa(*command, "run")
    assert outcome("run") == outcome("whole") and not list(Path("run").glob("*.part"))


def test_a_full_disk_names_the_file_and_the_way_on(singa, table, monkeypatch):
    def fsync(_):
        if Path("run/metrics.jsonl").exists():
            raise OSError(errno.ENOSPC, "No space left on device")

    singa(*TRAIN, "--out", "whole")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        error = singa(*TRAIN, "--out", "run", code=1).err
    assert "report.html: No space left" in error and "singa resume run" in error
    singa("resume", "run")
    assert outcome("run") == outcome("whole")


@pytest.mark.parametrize(
    "out", ["sales.csv", "run/validation.csv", "other/validation.csv", "link.csv"]
)
def test_predictions_replace_neither_data_nor_a_runs_files(singa, table, out):
    for name in "run", "other":
        singa(*TRAIN, "--out", name)
    Path("new.csv").write_text("price,town\n3,Oslo\n")
    os.link("sales.csv", "link.csv")
    before = Path(out).read_bytes()
    assert "Name another" in singa("predict", "run", "new.csv", "--out", out, code=2).err
    assert Path(out).read_bytes() == before


def test_masks_replace_neither_masks_nor_pictures_nor_each_other(singa):
    for name in "data", "new":
        tasks.write_squares(name, 5)
    singa("train", "--data", "data", "--epochs", 1, "--out", "run")
    before = {path: path.read_bytes() for path in Path().rglob("*.png")}
    for arguments, cause in [
        ("new/images --out data/masks", "inside the data"),
        ("new/images --out new/images", "is an input"),
        ("new/images data/images --out both", "would both be"),
        ("new/images --out run", "belongs to a run"),
    ]:
        assert cause in singa("predict", "run", *arguments.split(), code=2).err
    assert {path: path.read_bytes() for path in Path().rglob("*.png")} == before


@pytest.mark.skipif(os.name == "nt", reason="has no such modes")
def test_a_replaced_file_keeps_its_permissions(singa, table):
    singa(*TRAIN, "--out", "run")
    Path("out.csv").touch(0o600)
    singa("predict", "run", table, "--out", "out.csv")
    assert Path("out.csv").stat().st_mode & 0o777 == 0o600
