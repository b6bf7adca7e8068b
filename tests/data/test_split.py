import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from singa.data import DataError, Dataset


@given(counts=st.lists(st.integers(2, 30), min_size=1, max_size=4), tenths=st.integers(1, 9))
def test_each_class_is_split_as_evenly_as_it_can_be(counts, tenths):
    y = np.repeat(np.arange(len(counts)), counts)

    train, val = Dataset(np.arange(len(y)), y).split(tenths / 10)

    assert sorted([*train.inputs(), *val.inputs()]) == list(range(len(y)))
    wanted = np.clip(np.multiply(counts, tenths / 10), 1, np.subtract(counts, 1))
    assert np.abs(np.bincount(val.labels) - wanted).max() <= 0.5 + 1e-9
    assert (y[val.inputs()] == val.labels).all()


@given(seed=st.integers(0, 1000))
def test_identical_inputs_stay_on_one_side_even_with_different_labels(seed):
    x, y = np.random.default_rng(seed).integers(0, [[15], [2]], (2, 60))

    train, val = Dataset(x, y).split(0.3, seed)

    assert len(val)
    assert not set(train.inputs()) & set(val.inputs())


def test_the_split_follows_the_seed_and_the_order_but_not_the_values():
    def chosen(x, seed):
        _, val = Dataset(x, np.arange(40) % 2).split(0.2, seed)
        return [val.source(n) for n in range(len(val))]

    x = np.arange(40.0)
    assert chosen(x, 0) == chosen(np.sin(x), 0) != chosen(x, 1)


def test_quantities_are_not_taken_for_classes():
    assert len(Dataset(np.arange(50), np.arange(50.0)).split(0.2)[1]) == 10


def test_a_split_that_cannot_be_made_is_refused():
    with pytest.raises(DataError, match="two different inputs"):
        Dataset(np.zeros(9)).split()
    with pytest.raises(DataError, match="below 1, but is 20"):
        Dataset(np.arange(9)).split(20)


def test_the_fingerprint_sees_inputs_labels_and_order():
    x, y = np.arange(12).reshape(4, 3), np.arange(4)
    datasets = [Dataset(x, y), Dataset(x + 1, y), Dataset(x, y + 1), Dataset(x[::-1], y[::-1])]

    assert len({dataset.fingerprint() for dataset in datasets}) == 4
    assert Dataset(np.asfortranarray(x), y).fingerprint() == datasets[0].fingerprint()
