"""The CUDA back end on simulated cards, in processes of their own."""

import platform
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from support.optional import everything_is_required, need
from support.ranks import TESTS, finish, start

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs x86-64 Linux"
)


@pytest.fixture(autouse=True)
def _tools():
    need("cuda.bindings.nvrtc")
    need("cudnn")
    if not (shutil.which("g++") or everything_is_required()):
        pytest.skip("needs g++")


def test_the_tests_of_a_card_pass(monkeypatch):
    monkeypatch.setenv("SINGA_TEST_DEVICES", "cuda")
    chosen = [TESTS / "gpu", "-k", "cuda", "-m", "not real_card"]
    command = [sys.executable, "-m", "support.simulated_card", "pytest", "-q", *chosen]
    status, out, err = finish(start([*command, "-p", "no:cacheprovider"]))
    assert status == 0, out + err


@pytest.mark.parametrize("joined_by", ["launcher", "nccl_id"])
def test_two_ranks_train_as_one_process_and_each_opens_only_its_own_card(joined_by):
    mpiexec = Path(sysconfig.get_path("scripts"), "mpiexec")
    program = TESTS / "dist/programs/on_simulated_cards.py"
    status, out, err = finish(start([mpiexec, "-n", 2, sys.executable, program, joined_by]))
    assert (status, out.split()) == (0, ["cuda:0", "cuda:1"]), err
