"""Whatever fusion, reuse and the arena do to a program, it computes what NumPy does."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from singa._compiler import arena
from singa._compiler.loop import MOST_STORES, Loop
from singa._core.dtypes import BFLOAT16, FLOAT16, FLOAT32
from singa._ops import Buffer, concatenate, matmul, maximum, where
from singa._tape import Variable
from singa._tape.replay import Replayer
from support.values import compute, normal, small_integers

SIDE = 6
# Each keeps the shape (SIDE, SIDE) and small whole numbers: (on values, on arrays).
STEPS = [
    (lambda a, b: a + b, np.add),
    (lambda a, b: maximum(a, -b), lambda a, b: np.maximum(a, -b)),
    (lambda a, b: a.mT - b, lambda a, b: a.T - b),
    (lambda a, b: a - b.max((0,)), lambda a, b: a - b.max(0)),
    (lambda a, b: a + b.map("sign").sum((1,)), lambda a, b: a + np.sign(b).sum(1)[:, None]),
    (lambda a, b: matmul(a.map("sign"), b.map("sign")), lambda a, b: np.sign(a) @ np.sign(b)),
    (
        lambda a, b: (a.reshape((4, 9)) + 1).mT.reshape(a.shape),
        lambda a, b: (a.reshape(4, 9) + 1).T.reshape(a.shape),
    ),
    (lambda a, b: concatenate([a[2:], b[:2]], 0), lambda a, b: np.vstack([a[2:], b[:2]])),
    (lambda a, b: a.copy(), lambda a, b: a.copy()),
]
VIEWS = [lambda x: x, lambda x: x.mT, lambda x: x[1:4], lambda x: x[2:5], lambda x: x[::-2]]
picks = st.integers(0, 99)
programs = st.lists(st.tuples(st.booleans(), picks, picks, picks), min_size=3, max_size=14)


def interpret(program, values, side, assign):
    values = list(values)
    for writes, choice, i, j in program:
        a, b = values[i % len(values)], values[-1 - j % len(values)]
        if not writes:
            values.append(STEPS[choice % len(STEPS)][side](a, b))
        elif choice % 2:
            assign(a, VIEWS[choice // 2 % 2](b))
        else:
            assign(VIEWS[2 + choice % 3](a), VIEWS[2 + choice // 6 % 3](b))
    return values[-2:]


@given(program=programs)
@settings(max_examples=60)
def test_random_programs_with_writes_replay_as_numpy_runs_them(dev, program):
    arrays = [small_integers(seed, SIDE, SIDE) for seed in range(3)]
    tensors, replayer = [Variable._wrap(dev.upload(x)) for x in arrays], Replayer()

    def step(*tensors):
        return list(
            map(Variable._wrap, interpret(program, (x._value for x in tensors), 0, dev.assign))
        )

    for _ in range(2):
        results = replayer(dev, step, *tensors)
        expected = interpret(program, arrays, 1, lambda a, b: np.copyto(a, b.copy()))
        for got, wanted in zip(results + tensors, expected + arrays, strict=True):
            np.testing.assert_array_equal(dev.read(got._value), wanted)


def test_a_long_chain_is_cut_into_kernels_of_bounded_size(dev):
    def chain(x):
        for _ in range(2000):
            x = -x + 1
        return x

    x = small_integers(0, 13)
    np.testing.assert_array_equal(compute(dev, True, chain, x)[0], x)


@given(st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 9), st.integers(0, 9)), max_size=30))
def test_buffers_alive_together_never_overlap_in_the_arena(lives):
    spans = {Buffer(None, size): sorted(times) for size, *times in lives}
    offsets, size = arena.place(
        [[b for b, span in spans.items() if time in span] for time in range(10)]
    )
    for time in range(10):
        alive = sorted(
            (offsets[b], offsets[b] + b.nbytes)
            for b, (first, last) in spans.items()
            if first <= time <= last
        )
        edges = [edge for pair in alive for edge in pair] + [size]
        assert edges == sorted(edges)


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16])
def test_a_fused_half_is_rounded_before_it_is_compared_or_converted(dev, dtype):
    def function(a, b):
        product = a * b
        return product.equals(product.max((1,))), (a + b).cast(FLOAT32)

    a, b = (normal(seed, 5, 13, dtype=dtype) for seed in range(2))
    winners, widened = compute(dev, True, function, a, b)
    np.testing.assert_array_equal(winners != 0, a * b == (a * b).max(1, keepdims=True))
    np.testing.assert_array_equal(widened, (a + b).astype(FLOAT32))


def test_a_loop_takes_a_bounded_number_of_reductions(dev, monkeypatch):
    def function(x):
        results = []
        for _ in range(24):
            x = -x
            results += [x.sum((0,)), x.max((0,)), x.min((0,))]
        return results

    counts, lower = [], dev.backend.lower
    monkeypatch.setattr(
        dev.backend,
        "lower",
        lambda plan, node: counts.append(len(node.outputs)) or lower(plan, node),
    )
    x = small_integers(0, 3, 13)
    np.testing.assert_array_equal(compute(dev, True, function, x)[-1][0], x.min(0))
    assert max(counts) <= MOST_STORES


def test_a_loop_reads_no_stored_value_that_follows_cheaply_from_its_other_input(dev, monkeypatch):
    def function(x, shift, w):
        y = (x - shift).map("relu")
        return [(where(y, matmul(y, w), 0) * x).sum((0,))]

    nodes, lower = [], dev.backend.lower
    monkeypatch.setattr(
        dev.backend, "lower", lambda plan, node: nodes.append(node) or lower(plan, node)
    )
    x, shift, w = small_integers(0, 7, 13), small_integers(1, 1, 13), small_integers(2, 13, 13)
    y = np.maximum(x - shift, 0)
    expected = (np.where(y, y @ w, 0) * x).sum(0, keepdims=True)
    np.testing.assert_array_equal(compute(dev, True, function, x, shift, w)[0], expected)
    (summing,) = (node for node in nodes if isinstance(node.op, Loop) and node.op.axes)
    assert sum(each.stored_size == x.size for each in summing.inputs) == 2


def test_a_stored_half_is_read_as_it_was_rounded(dev):
    def function(x, w):
        y = (x * x).map("relu")
        return y, where(y, matmul(y, w) + 1, 0) + x

    x = np.full((3, 13), 1e-4, FLOAT16)
    y, masked = compute(dev, True, function, x, np.eye(13, dtype=FLOAT16))
    assert not y.any()
    np.testing.assert_array_equal(masked, x)


def test_a_value_that_was_partly_overwritten_is_not_computed_again(dev):
    def step(x):
        y = x._value + 1
        dev.assign(y[2:4], x._value[:2])
        return Variable._wrap(y * x._value)

    x = small_integers(0, 13)
    y = np.hstack([x[:2] + 1, x[:2], x[4:] + 1])
    got = Replayer()(dev, step, Variable._wrap(dev.upload(x)))
    np.testing.assert_array_equal(dev.read(got._value), y * x)
