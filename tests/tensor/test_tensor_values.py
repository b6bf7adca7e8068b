"""Each function's values and gradients against float64 NumPy, eager and as a graph."""

import operator

import numpy as np
import pytest

from singa import autograd, tensor
from support.modes import run

M, V, CUBE = (5, 7), (7,), (3, 5, 7)


def same(function, *shapes):
    return function, function, shapes


def in_place(name):
    """The first operand is a result, not a parameter, so the write is on the tape."""
    return same(lambda a, b: getattr(operator, name)(a * 1.0, b), M, V)


def into_result(call):
    def function(m, *others):
        m = m * 1.0
        call(m, *others)
        return m

    return function


def assigned(key):
    return into_result(lambda m, v: m.__setitem__(key, v))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def einsum(ops, *shapes):
    return lambda a, b: tensor.einsum(ops, a, b), lambda a, b: np.einsum(ops, a, b), shapes


def tensordot(axes, *shapes):
    return (
        lambda a, b: tensor.tensordot(a, b, axes),
        lambda a, b: np.tensordot(a, b, axes),
        shapes,
    )


BINARY = ["add", "sub", "mul", "truediv", "floordiv", "pow", "lt", "le", "gt", "ge", "eq", "ne"]
CASES = {
    **{name: same(getattr(operator, name), (5, 1, 7), (3, 1)) for name in BINARY},
    **{f"i{name}": in_place(f"i{name}") for name in BINARY[:6]},
    "numbers on the right": same(lambda a: ((a + 1) * 2 - 0.5) / 3 + a**2 + a**0.3 + a // 0.4, M),
    "numbers on the left": same(lambda a: 1 + 2 * (3 - 4 / a) + 2**a + 3 // a + (a > 1.1), M),
    "NumPy numbers": same(lambda a: np.float64(2) * a + np.int64(3) - np.array(1.5) / a, M),
    "neg and abs": same(lambda a: -abs(a - 1), M),
    "matmul": same(operator.matmul, (2, 1, 5, 7), (3, 7, 4)),
    "vector matmul": same(operator.matmul, V, (7, 3)),
    "abs": (lambda a: tensor.abs(a - 1), lambda a: np.abs(a - 1), [M]),
    "sign": (lambda a: tensor.sign(a - 1), lambda a: np.sign(a - 1), [M]),
    **{
        name: (getattr(tensor, name), getattr(np, name), [M])
        for name in ["exp", "log", "sqrt", "square", "ceil", "tanh"]
    },
    "sigmoid": (tensor.sigmoid, lambda a: 1 / (1 + np.exp(-a)), [M]),
    **{
        f"tensor.{name}": (getattr(tensor, name), reference, [M, V])
        for name, reference in {
            "add": np.add,
            "sub": np.subtract,
            "eltwise_mult": np.multiply,
            "div": np.divide,
            "pow": np.power,
            "lt": np.less,
            "le": np.less_equal,
            "gt": np.greater,
            "ge": np.greater_equal,
            "eq": np.equal,
        }.items()
    },
    "ret": (lambda a, b: tensor.sub(a, b, tensor.zeros_like(a)), np.subtract, [M, V]),
    "out": (lambda a: tensor.pow(a, 3, tensor.zeros_like(a)), lambda a: a**3, [M]),
    "softmax": (tensor.softmax, softmax, [M]),
    "softmax out": (lambda a: tensor.softmax(a, tensor.ones_like(a)), softmax, [CUBE]),
    "mult": (tensor.mult, np.matmul, [(13, 19), (19, 37)]),
    "mult batched": (
        lambda a, b: tensor.mult(a, b, alpha=2),
        lambda a, b: 2 * a @ b,
        [CUBE, (3, 7, 2)],
    ),
    "mult vector": (tensor.mult, np.matmul, [M, V]),
    "mult dot": (tensor.mult, np.matmul, [V, V]),
    "mult into": (
        into_result(lambda c, a, b: tensor.mult(a, b, c, 0.5, -2)),
        lambda c, a, b: 0.5 * a @ b - 2 * c,
        [M, (5, 3), (3, 7)],
    ),
    "axpy": (into_result(lambda y, x: tensor.axpy(-3, x, y)), lambda y, x: y - 3 * x, [M, M]),
    "add_row": (
        into_result(lambda m, v: tensor.add_row(2, v, 3, m)),
        lambda m, v: 2 * v + 3 * m,
        [M, V],
    ),
    "add_column": (
        into_result(lambda m, v: tensor.add_column(2, v, 0, m)),
        lambda m, v: 2 * v + 0 * m,
        [M, (5, 1)],
    ),
    **{
        f"Tensor.{name}_{line}": (
            into_result(getattr(tensor.Tensor, f"{name}_{line}")),
            lambda m, v, f=reference, shape=shape: f(m, v.reshape(shape)),
            [M, (max(shape),)],
        )
        for name, reference in {"add": np.add, "mult": np.multiply, "div": np.divide}.items()
        for line, shape in {"row": (1, 7), "column": (5, 1)}.items()
    },
    "sum": (tensor.sum, lambda a: a.sum().reshape(1, 1), [CUBE]),
    "sum axis": (lambda a: tensor.sum(a, -2), lambda a: a.sum(-2), [CUBE]),
    "sum axes": (lambda a: tensor.sum(a, [0, 2]), lambda a: a.sum((0, 2)), [CUBE]),
    "sum out": (lambda a: tensor.sum(a, None, tensor.zeros((1,), a.device)), np.sum, [M]),
    "average": (lambda a: tensor.average(a, 1), lambda a: a.mean(1), [CUBE]),
    "sum_rows": (tensor.sum_rows, lambda a: a.sum(0, keepdims=True), [M]),
    "sum_columns": (tensor.sum_columns, lambda a: a.sum(1, keepdims=True), [M]),
    "reshape": (lambda a: tensor.reshape(a.T(), [-1, 3]), lambda a: a.T.reshape(-1, 3), [CUBE]),
    "transpose": (
        lambda a: tensor.transpose(a, [1, -1, 0]),
        lambda a: a.transpose(1, 2, 0),
        [CUBE],
    ),
    "contiguous": (lambda a: tensor.contiguous(a.T()), np.transpose, [CUBE]),
    "as_type": (lambda a: a.as_type(tensor.float64).as_type("float"), lambda a: a, [M]),
    "to_type": (lambda a: (a * 2).to_type(tensor.float64).to_type("float"), lambda a: 2 * a, [M]),
    "repeat": same(lambda a: a.repeat(3, 1), CUBE),
    "repeat each": same(lambda a: a.repeat([2, 0, 1], 0), CUBE),
    "repeat flat": (lambda a: tensor.repeat(a, 2), lambda a: np.repeat(a, 2), [M]),
    "concatenate": (
        lambda *xs: tensor.concatenate(xs, -1),
        lambda *xs: np.concatenate(xs, -1),
        [M, (5, 2), (5, 1)],
    ),
    "slices": same(lambda a: a[::-1, 1:-1, -2:0:-3], CUBE),
    "integers": (lambda a: a[-1, ..., np.int64(2)], lambda a: a[-1:, :, 2:3], [CUBE]),
    "assign slices": same(assigned((slice(1, None, 2), slice(None, None, -3))), M, (3,)),
    "assign column": same(assigned((..., 2)), M, (5,)),
    "tensordot": tensordot(2, CUBE, (5, 7, 2)),
    "tensordot outer": tensordot(0, M, (3,)),
    "tensordot pairs": tensordot(([2, 0], [0, -1]), CUBE, (7, 2, 3)),
    "tensordot pair": tensordot((0, 1), M, (2, 5)),
    "tensordot all": (tensor.tensordot, lambda a, b: (a * b).sum().reshape(1, 1), [M, M]),
    **{
        f"einsum {ops}": einsum(ops, *shapes)
        for ops, shapes in {
            "ij,jk->ik": [M, (7, 3)],
            "bij, bkj -> kbi": [CUBE, (3, 2, 7)],
            "ki,kj->kij": [M, (5, 3)],
            "ij,ij->": [M, M],
            "ij,k->i": [M, (3,)],
            "cb,Ab": [M, (3, 7)],
            "iji,jk->ik": [(3, 5, 3), M],
            "iii,i": [(3, 3, 3), (3,)],
            "...ij,...j->...i": [(2, 1, 5, 7), (3, 7)],
            "i...,i...": [CUBE, (3, 7)],
            "ij,ij->j": [M, (1, 7)],
        }.items()
    },
}


def slopes(function, arrays, weights, step=1e-6):
    """The gradients of `sum(weights * function(*arrays))`, by central differences."""
    for x in arrays:
        gradient = np.zeros_like(x)
        for index in np.ndindex(x.shape):
            before = x[index]
            for sign in (1, -1):
                x[index] = before + sign * step
                gradient[index] += sign * np.sum(weights * function(*arrays)) / (2 * step)
            x[index] = before
        yield gradient


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_match_float64(dev, use_graph, case):
    function, reference, shapes = CASES[case]
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(0.5, 2, shape).astype(np.float32).astype(float) for shape in shapes]
    expected = np.atleast_1d(reference(*arrays)).astype(float)
    weights = rng.normal(size=expected.shape)
    inputs = [tensor.Tensor(data=x, device=dev, stores_grad=True) for x in arrays]
    autograd.training = True

    def step(w):
        y = function(*inputs)
        gradients = autograd.gradients(tensor.sum(y * w))
        return y, [gradients[id(x)] for x in inputs]

    y, gradients = run(dev, use_graph, step, tensor.from_numpy(weights, dev))

    assert (y.shape, y.dtype) == (expected.shape, tensor.float32)
    np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-5)
    for found, wanted in zip(gradients, slopes(reference, arrays, weights), strict=True):
        assert found.shape == wanted.shape
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)


def test_comparisons_at_equality(dev):
    t = tensor.from_numpy(np.array([0.1, 0.2, 0.3], np.float32), dev)
    results = [t < 0.2, t <= 0.2, t > 0.2, t >= 0.2, t == 0.2, t != 0.2]  # 0.2 rounds to float32
    expected = [[1, 0, 0], [1, 1, 0], [0, 0, 1], [0, 1, 1], [0, 1, 0], [1, 0, 1]]
    assert [tensor.to_numpy(y).tolist() for y in results] == expected


@pytest.mark.filterwarnings("error")
def test_domain_errors_give_inf_or_nan_quietly(dev, use_graph):
    t = tensor.from_numpy(np.array([-1.0, 0.0]), dev)
    results = run(dev, use_graph, lambda t: [t / 0, tensor.log(t), tensor.sqrt(t), t * 1e60], t)
    inf, nan = np.inf, np.nan
    np.testing.assert_array_equal(results, [[-inf, nan], [nan, -inf], [nan, 0], [-inf, nan]])


def test_a_beta_of_zero_ignores_what_was_there(dev):
    c = tensor.Tensor((2, 2), dev).set_value(np.nan)
    assert tensor.mult(tensor.ones((2, 3), dev), tensor.ones((3, 2), dev), c) is c
    np.testing.assert_array_equal(c, np.full((2, 2), 3))


def test_activations_stay_finite_at_extremes(dev, use_graph):
    t = tensor.from_numpy(np.array([[-1e4, 1e4, -np.inf]]), dev)
    functions = tensor.sigmoid, tensor.tanh, tensor.softmax
    results = run(dev, use_graph, lambda t: [f(t) for f in functions], t)
    np.testing.assert_allclose(results, [[[0, 1, 0]], [[-1, 1, -1]], [[0, 1, 0]]], atol=1e-7)


@pytest.mark.parametrize("scale", [1, 1e30, 1e-30, 0])
def test_norms_and_averages_are_python_floats(dev, scale):
    x = (np.random.default_rng(0).normal(1, size=(13, 37)) * scale).astype(np.float32).astype(float)
    t = tensor.from_numpy(x, dev)
    found = [t.l1(), t.l2(), tensor.average(t), tensor.average(t.flat_to_1d(), 0)]
    assert {type(number) for number in found} == {float}
    expected = [np.abs(x).mean(), np.linalg.norm(x) / x.size, x.mean(), x.mean()]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_reductions_are_accurate_over_twenty_million_elements_at_an_offset(dev, use_graph):
    x = np.random.default_rng(0).random((6_700_001, 3), np.float32) + np.float32(1e4)
    t, columns = tensor.from_numpy(x, dev), x.sum(0, float)
    sums = run(dev, use_graph, lambda t: [tensor.sum(t), tensor.sum(t, 0), tensor.average(t, 0)], t)
    for found, expected in zip(sums, [columns.sum(), columns, columns / len(x)], strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6)
    if not use_graph:
        norm = np.sqrt(np.einsum("ij,ij->", x, x, dtype=float))
        np.testing.assert_allclose(
            [t.l1(), t.l2()], [columns.sum(), norm] / np.float64(x.size), 1e-6
        )
