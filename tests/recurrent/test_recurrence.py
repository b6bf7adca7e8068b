"""The primitive and the flat-weight network, as functions of values."""

import numpy as np
import pytest

from singa._backends.kernel_cache import kernel_cache
from singa._compiler.graph import Graph, Slot
from singa._compiler.plan import Plan
from singa._core.dtypes import BFLOAT16, FLOAT32
from singa._ops import Spec, concatenate, recur, split
from singa._ops.recurrent import Recurrence, RecurrenceGrad
from singa.layer._stack import Stack
from support.recurrent import GATES, check, network, sweep
from support.values import compute, lying_in, normal, with_gradients

TOLERANCES = {np.float32: 2e-5, np.float64: 1e-12, np.float16: 2e-3, BFLOAT16: 2e-2}


def joined(values):
    return concatenate([x.reshape((x.size,)) for x in values], 0)


def operands(cell, steps, batch, size, dtype=np.float32):
    """x, w, two biases, and the states."""
    width = GATES[cell] * size
    shapes = [(steps, batch, width), (size, width), (width,), (width,)]
    shapes += [(batch, size)] * (2 if cell == "lstm" else 1)
    arrays = [normal(seed, *shape, dtype=np.float64) for seed, shape in enumerate(shapes)]
    arrays[1] /= np.sqrt(size)
    return [x.astype(dtype) for x in arrays]


def check_sweep(dev, use_graph, cell, arrays, lengths, reverse, batch_first, dtype=np.float32):
    axes = (1, 0, 2) if batch_first else (0, 1, 2)

    def function(x, w, bx, bh, *states):
        counts = lengths and x.owner.constant(np.array(lengths, np.int32))
        y, *finals = recur(
            cell, x.transpose(axes), w, biases=(bx, bh), initial=states, lengths=counts,
            reverse=reverse, batch_first=batch_first,
        )  # fmt: skip
        return joined([y.transpose(axes), *finals])

    def reference(x, w, bx, bh, *states):
        counts = lengths or [len(x)] * x.shape[1]
        results = sweep(cell, x + bx, w, bh, states[0], states[-1], counts, reverse)
        return np.concatenate([r.ravel() for r in results[: 1 + len(states)]])

    dy = normal(9, len(reference(*(x.astype(np.float64) for x in arrays))), dtype=dtype)
    y, *gradients = with_gradients(dev, use_graph, function, dy, *arrays)
    assert {x.dtype for x in (y, *gradients)} == {np.dtype(dtype)}
    check(reference, arrays, dy, y, gradients, TOLERANCES[dtype])


@pytest.mark.parametrize("cell", GATES)
@pytest.mark.parametrize(
    ("shape", "lengths", "reverse", "batch_first"),
    [
        ((5, 7, 37), None, False, False),
        ((4, 5, 67), [4, 0, 1, 3, 2], True, False),
        ((4, 3, 16), [2, 4, 1], False, True),
        ((1, 1, 1), None, True, True),
        ((2, 35, 37), None, False, True),
    ],
)
def test_values_and_gradients(dev, use_graph, cell, shape, lengths, reverse, batch_first):
    check_sweep(dev, use_graph, cell, operands(cell, *shape), lengths, reverse, batch_first)


@pytest.mark.parametrize("dtype", [np.float64, np.float16, BFLOAT16], ids=str)
@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_other_floats(dev, use_graph, cell, dtype):
    arrays = operands(cell, 3, 2, 19, dtype)
    check_sweep(dev, use_graph, cell, arrays, [3, 2], True, False, dtype)


def test_wide_column_major_weights_whose_backward_product_is_split_in_depth(dev):
    x, w, *rest = operands("lstm", 3, 2, 521)
    check_sweep(dev, False, "lstm", [x, lying_in((1, 0), w), *rest], None, False, False)


@pytest.mark.parametrize("cell", GATES)
@pytest.mark.parametrize("flipped", [False, True])
def test_the_kernels_agree_with_the_ops_references(dev, cell, flipped):
    def compare(op, *arrays):
        expected = op.reference(*arrays)
        for found, wanted in zip(compute(dev, False, op.outputs, *arrays), expected, strict=True):
            np.testing.assert_allclose(found, wanted, 1e-4, 1e-5, strict=True)
        return expected

    x, w, bx, bh, *states = operands(cell, 3, 3, 11)
    lengths = np.array([3, 0, 2], np.int32)
    compare(Recurrence(cell, flipped, flipped, False), x, w, bx, bh, lengths, *states)
    y, *_, notes = compare(Recurrence(cell, flipped, flipped, True), x, w, bx, bh, lengths, *states)
    dy = lying_in((2, 0, 1), normal(8, *y.shape))
    compare(RecurrenceGrad(cell, flipped, flipped), notes, w, lengths, dy, *states)


@pytest.mark.parametrize("cell", ["lstm", "gru", "tanh"])
def test_saturated_gates_stay_finite(dev, cell):
    x, w, *_ = operands(cell, 4, 3, 11)
    results = with_gradients(
        dev, False, lambda x, w: recur(cell, x, w)[0], normal(8, 4, 3, 11), x * 1e30, w
    )
    assert all(np.isfinite(result).all() for result in results)
    assert abs(results[0]).max() <= 1


def test_what_lies_past_a_length_reaches_nothing(dev):
    def function(x, w):
        return recur("lstm", x, w, lengths=x.owner.constant(np.array([2, 2])), reverse=True)[0]

    x, w, *_ = operands("lstm", 4, 2, 5)
    dy = normal(8, 4, 2, 5)
    clean = with_gradients(dev, False, function, dy, x, w)
    x[2:] = dy[2:] = np.nan
    for found, expected in zip(with_gradients(dev, False, function, dy, x, w), clean, strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    "stack",
    [
        Stack("lstm", 7, layers=2, bidirectional=True),
        Stack("gru", 7, layers=2, bidirectional=True, skips_input=True),
        Stack("tanh", 7, layers=3, bias=False, skips_input=True),
    ],
    ids=lambda stack: stack.cell,
)
def test_a_stack_gives_its_final_states(dev, use_graph, stack):
    lengths, settings = [4, 2, 3], {"bias": stack.bias, "skip": stack.skips_input}
    arrays = [normal(0, 4, 3, 7), normal(1, stack.weight_size(7)) / 3]
    arrays += [normal(2 + i, *stack.state_shape(3)) for i in range(stack.states)]

    def function(x, w, *states):
        return joined(stack.run("test", x, w, states, x.owner.constant(np.array(lengths))))

    def reference(x, w, *states):
        results = network(
            stack.cell,
            x,
            w,
            states[0],
            states[-1],
            lengths,
            directions=stack.directions,
            **settings,
        )
        return np.concatenate([r.ravel() for r in results[: 1 + len(states)]])

    dy = normal(9, len(reference(*arrays)))
    y, *gradients = with_gradients(dev, use_graph, function, dy, *arrays)
    check(reference, arrays, dy, y, gradients, 2e-5)


def test_the_unused_pieces_of_a_split_get_zeros(dev, use_graph):
    x, dy = normal(0, 2, 6), normal(1, 2, 3)
    y, dx = with_gradients(dev, use_graph, lambda x: split(x, 1, [1, 0, 3, 2])[2], dy, x)
    np.testing.assert_array_equal(y, x[:, 1:4])
    np.testing.assert_array_equal(dx, np.pad(dy, ((0, 0), (1, 2))))


def test_other_lengths_and_batch_sizes_compile_nothing(dev, use_graph):
    stack = Stack("lstm", 21)

    def train(steps, batch):
        arrays = normal(0, steps, batch, 21), normal(1, steps, batch, 5)
        w = normal(2, stack.weight_size(5))
        with_gradients(dev, use_graph, lambda x, w: stack.run("test", x, w)[0], *arrays, w)

    train(5, 3)
    before = kernel_cache.compiled
    for steps, batch in [(1, 1), (1, 4), (6, 1), (40, 9), (3, 70)]:
        train(steps, batch)
    assert kernel_cache.compiled == before


def test_a_sequence_is_one_node_and_its_product_is_lowered_once(dev, monkeypatch):
    graph, lowered, lower = Graph(dev.backend.decompose), [], Plan.lower
    monkeypatch.setattr(Plan, "lower", lambda plan, node: lower(plan, lowered.append(node) or node))
    x, w = (Slot.value(graph, Spec(shape, FLOAT32)) for shape in [(300, 2, 20), (5, 20)])
    y = recur("lstm", x, w)[0]
    Plan(graph, dev.backend, [x.buffer, w.buffer], [y.buffer], {})
    assert [node.op.title for node in graph.nodes].count("Recurrence") == 1
    assert [node.op.title for node in lowered].count("Contract") == 1


def test_operands_that_do_not_fit_are_refused(dev):
    x, w, *_ = map(dev.upload, operands("lstm", 2, 3, 5))
    with pytest.raises(ValueError, match=r"5 gru cells needs .* \[\(2, 3, 15\).* got \[\(2, 3, 20"):
        recur("gru", x, w)
    with pytest.raises(TypeError, match="one dtype, but got float32 and float64"):
        recur("lstm", x, w.cast(np.dtype(np.float64)))
    with pytest.raises(ValueError, match="at least one step"):
        recur("lstm", x[:0], w)
