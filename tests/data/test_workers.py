import os
import random
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from singa.data import Loader

posix_only = pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")


def has_ended(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def test_draws_differ_across_workers_ranks_and_epochs_and_one_seed_reproduces_them():
    def draws(workers, epoch=0, **settings):
        def transform(_):
            print("this must not disturb the results")
            return [random.random(), np.random.rand()]

        loader = Loader(np.zeros(8), batch_size=2, transform=transform, workers=workers, **settings)
        return np.concatenate([x for x, _ in loader.epoch(epoch)]).ravel().tolist()

    assert draws(2) == draws(0)
    ranks = draws(0, rank=0, world_size=2, seed=1) + draws(0, rank=1, world_size=2, seed=1)
    assert len({*draws(0), *draws(0, epoch=1), *ranks}) == 3 * 16


def test_a_workers_error_arrives_with_its_traceback():
    def divide(sample):
        return 1 // int(sample - 2)

    batches = iter(Loader(np.arange(4), batch_size=2, shuffle=False, transform=divide, workers=1))

    assert next(batches)[0].tolist() == [-1, -1]
    with pytest.raises(RuntimeError, match=r"(?s)in divide.*ZeroDivisionError"):
        next(batches)


@posix_only
def test_a_killed_worker_is_reported_with_its_signal():
    loader = Loader(np.zeros(4), transform=lambda _: os.kill(os.getpid(), 9), workers=1)

    with pytest.raises(RuntimeError, match="SIGKILL"):
        list(loader)


def test_a_transform_that_cannot_be_sent_is_refused():
    lock = threading.Lock()

    with pytest.raises(TypeError, match="cannot be sent to a worker"):
        list(Loader(np.zeros(4), transform=lambda _: lock.locked(), workers=1))


@posix_only
def test_leaving_a_loop_ends_the_workers():
    for x, _ in Loader(np.zeros(40), batch_size=1, transform=lambda _: os.getpid(), workers=1):
        assert not has_ended(pid := int(x[0]))
        break

    assert has_ended(pid)


@posix_only
def test_ctrl_c_ends_a_wait_for_data_and_the_worker_and_the_program_goes_on(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "import os, signal, time\n"
        "from singa.data import Loader\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "def stuck(sample):\n"
        "    print(os.getpid(), flush=True)\n"
        "    time.sleep(600)\n"
        "try:\n"
        "    list(Loader([1], transform=stuck, workers=1))\n"
        "except KeyboardInterrupt:\n"
        "    print(*next(iter(Loader([7], prefetch=1))))\n"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, script], **pipes) as program:
        worker = int(program.stderr.readline())
        program.send_signal(signal.SIGINT)

        assert program.communicate(timeout=120) == ("[7] None\n", "")
    assert has_ended(worker)


OWN = np.random.RandomState(0)


def jitter():
    return OWN.rand()


def test_a_transforms_own_generators_give_each_batch_its_own_numbers_wherever_it_runs():
    class Noisy:
        def __init__(self):
            self.parts = [random.Random(0)]

        def __call__(self, _):
            return [self.parts[0].random(), captured.random(), jitter()]

    def draws(workers):
        loader = Loader(np.zeros(6), batch_size=2, transform=Noisy(), workers=workers)
        return np.concatenate([x for epoch in (0, 1) for x, _ in loader.epoch(epoch)])

    captured = np.random.default_rng(0)
    alone = draws(0)

    assert len(np.unique(alone)) == 36
    np.testing.assert_array_equal(draws(2), alone)
    assert captured.random() == np.random.default_rng(0).random()
