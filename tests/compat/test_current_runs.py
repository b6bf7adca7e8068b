"""Stored runs of format 2 on a table, and of `fit`. The one on pictures is in tests/job."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from compat.samples import Tiny, X, Y

import singa
from singa import autograd, opt, tensor
from support.runs import read_csv

FIXTURES = Path(__file__).parents[1] / "fixtures"


class Grouped(Tiny):
    """Its epochs end with gradients waiting, and the second changes a group."""

    def __init__(self):
        super().__init__()
        self.optimizer, self.count = opt.SGD(0.1, 0.9), 0
        self.compile([tensor.from_numpy(X)], is_train=True)

    def train_one_batch(self, x, y):
        loss, self.count = autograd.softmax_cross_entropy(self.forward(x), y), self.count + 1
        if self.count == 3:
            self.optimizer.register([self.out.W], {"lr": opt.LinearDecay(1, 9), "nesterov": True})
        self.optimizer.accumulate(loss) if self.count % 3 else self.optimizer(loss)
        return loss

    def run(self, **options):
        self.fit(X, Y, epochs=6, batch_size=4, val=None, **options)
        return self.predict(X)


def test_a_checkpoint_with_groups_and_waiting_gradients_resumes(tmp_path):
    """It stopped after two epochs, and `expected.npy` is from a run that did not."""
    folder = shutil.copytree(FIXTURES / "fit-run-2", tmp_path / "run")
    found = Grouped().run(out=folder, resume=True)
    np.testing.assert_allclose(found, np.load(folder / "expected.npy"), atol=1e-5)


def test_a_table_network_with_a_recipe_of_version_3_predicts_as_it_did(tmp_path, monkeypatch):
    """Its weights were made to repeat before it predicted, so that the archive is small."""
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(FIXTURES / "table-run-2.zip")
    run, (_, *rows) = singa.load_run("run"), read_csv("predicted.csv")
    assert run.recipe.to_dict()["version"] == 3
    found = [prediction[:2] for prediction in run.predict("new.csv")]
    assert found == [(source, pytest.approx(float(price), rel=1e-4)) for source, price in rows]
