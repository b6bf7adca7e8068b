import random
import threading
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from singa.data import DataError, Dataset, Loader


def inputs(batches):
    return [x.tolist() for x, _ in batches]


def jitter(sample):
    return sample + random.random() + np.random.rand()


@given(count=st.integers(0, 40), size=st.integers(1, 12), ranks=st.integers(1, 4))
def test_ranks_take_equal_steps_and_share_each_sample_exactly_once(count, size, ranks):
    size, x = max(size, ranks), np.arange(count)
    loaders = [Loader(x, -x, batch_size=size, rank=r, world_size=ranks) for r in range(ranks)]

    steps = list(zip(*loaders, strict=True))

    assert len(steps) == len(loaders[0])
    assert sorted(n for step in steps for x, _ in step for n in x) == list(range(count))
    for number, step in enumerate(steps):
        assert sum(len(x) for x, _ in step) == loaders[0].step_size(number)
        assert all((y == -x).all() and (len(x) or count < ranks) for x, y in step)


def test_the_order_depends_on_seed_and_epoch_alone():
    x = np.arange(30)
    loader = Loader(x, batch_size=8, seed=3)
    first, second = inputs(loader), inputs(loader)

    assert first != second
    assert inputs(Loader(x, batch_size=8, seed=3).epoch(1)) == second
    assert inputs(Loader(x, batch_size=8, seed=4)) != first
    assert inputs(Loader(x, batch_size=30, shuffle=False)) == [x.tolist()]


@pytest.mark.parametrize("prefetch", [0, 3])
def test_starting_at_any_step_gives_the_rest_of_the_epoch(prefetch):
    x = np.random.default_rng(0).random((11, 2, 8, 8))
    settings = {"batch_size": 3, "augment": True, "transform": jitter}
    whole = inputs(Loader(x, **settings).epoch(2))

    for step in range(5):
        assert inputs(Loader(x, **settings, prefetch=prefetch).epoch(2, step)) == whole[step:]


def test_a_transform_leaves_the_callers_random_numbers_alone():
    def draws(use_loader):
        random.seed(1)
        np.random.seed(1)
        steps = Loader(np.zeros(4), batch_size=1, transform=jitter, prefetch=2)
        return [(random.random(), np.random.rand()) for _ in (steps if use_loader else range(4))]

    assert draws(True) == draws(False)


def test_augmentation_is_a_small_shift_and_perhaps_a_mirror():
    image = np.arange(2 * 8 * 16).reshape(2, 8, 16)
    possible = {
        image[:, np.clip(np.arange(8) + down, 0, 7)][
            :, :, np.clip(np.arange(16) + right, 0, 15)[::way]
        ].tobytes()
        for down in (-1, 0, 1)
        for right in range(-2, 3)
        for way in (1, -1)
    }
    loader = Loader(np.stack([image] * 400), augment=True)

    assert {sample.tobytes() for x, _ in loader for sample in x} == possible


def test_a_samples_augmentation_is_the_same_with_any_number_of_ranks():
    x = np.random.default_rng(0).random((12, 1, 8, 8))

    def changed(ranks):
        settings = {"batch_size": 6, "augment": True, "world_size": ranks}
        loaders = [Loader(x, np.arange(12), rank=rank, **settings) for rank in range(ranks)]
        return {n: s.tolist() for each in loaders for b in each for s, n in zip(*b, strict=True)}

    assert changed(1) == changed(3)


def test_batches_are_fetched_ahead_in_the_background(monkeypatch):
    dataset, fetched = Dataset(np.arange(10)), threading.Semaphore(0)
    monkeypatch.setattr(dataset, "samples", lambda rows: fetched.release() or rows)
    batches = iter(Loader(dataset, batch_size=1, prefetch=3))

    next(batches)

    assert all(fetched.acquire(timeout=60) for _ in range(4))
    assert not fetched.acquire(blocking=False)


def test_a_mapped_array_streams(tmp_path):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (2000, 4096))
    x[:, 0] = np.arange(2000)

    tracemalloc.start()
    train, val = Dataset(x).split(0.25)
    total = sum(batch[:, 0].sum() for part in (train, val) for batch, _ in Loader(part))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert (len(val), total) == (500, 1999 * 1000)
    assert peak < x.nbytes / 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"y": [1, 2]}, "4 samples but y has 2"),
        ({"y": list("abcd")}, "array of numbers"),
        ({"batch_size": 0}, "batch_size must be a whole number from 1"),
        ({"batch_size": 2, "world_size": 3}, "batch_size must be a whole number from 3"),
        ({"rank": 1}, "below world_size"),
        ({"seed": -1}, "seed"),
        ({"workers": 2}, "there is none"),
        ({"augment": True}, "needs images"),
        ({"transform": lambda sample: None}, "lack a return"),
        ({"transform": lambda sample: np.zeros(sample)}, "make no batch"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(DataError, match=message):
        list(Loader(np.arange(4), **settings))
