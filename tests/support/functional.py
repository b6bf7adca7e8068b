"""Rows that hold `singa.functional` against PyTorch in float64, and the check of one."""

import ast
import re
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.testing import assert_allclose

from singa import autograd, functional, tensor
from singa._tape import mode
from support.modes import run
from support.optional import need

# Operands that any row may name: floats by their shape, or a function of a generator.
OPERANDS = {
    "a": (3, 5, 7),
    "b": (3, 5, 7),
    "row": (7,),
    "five": (5,),
    "column": (5, 1),
    "m": (5, 7),
    "w": (11, 7),
    "image": (2, 12, 5, 7),
    "unit": lambda rng: rng.uniform(0.05, 0.95, (3, 5, 7)),
    "positive": lambda rng: rng.uniform(1.1, 3, (3, 5, 7)),
    "ties": lambda rng: rng.integers(-2, 3, (3, 5, 7)).astype(float),
    "odd": lambda rng: np.array([[np.nan, np.inf, -np.inf], [0.0, -1.5, 2.5]]),
    "i": lambda rng: rng.integers(-9, 10, (3, 5, 7)),
    "j": lambda rng: rng.integers(1, 5, (3, 5, 7)),
    "places": lambda rng: rng.integers(0, 5, 9),
    "mask": lambda rng: rng.random((5, 7)) < 0.6,
}


class Row(NamedTuple):
    ours: str
    theirs: str
    operands: dict
    tolerance: float  # in float32, of the largest value
    everywhere: bool

    @property
    def names(self):
        return set(re.findall(r"F\.([\w.]+)", self.ours))


def row(ours, theirs=None, *, tolerance=2e-5, everywhere=False, **operands):
    """Two expressions, in which `F` is each library's functions and `torch` is PyTorch.

    Rows that are no more than loops run on OpenCL only if they are for `everywhere`.
    """
    return Row(ours, theirs or ours, OPERANDS | operands, tolerance, everywhere)


class _Torch:
    def __init__(self, torch):
        self._homes = torch.nn.functional, torch, torch.fft

    def __getattr__(self, name):
        return next(getattr(home, name) for home in self._homes if hasattr(home, name))


def arrays_of(row):
    trees = (ast.parse(f"[{text}]") for text in (row.ours, row.theirs))
    used = {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}
    rng, arrays = np.random.default_rng(7), {}
    for name in sorted(used & row.operands.keys()):
        kind = row.operands[name]
        x = np.asarray(kind(rng)) if callable(kind) else rng.standard_normal(kind)
        arrays[name] = x.astype(np.float32).astype(float) if x.dtype.kind == "f" else x
    return arrays


def listed(result):
    return [x for y in result for x in (y if isinstance(y, tuple | list) else [y])]


def _seed(place, shape):
    return np.random.default_rng(place).standard_normal(shape).astype(np.float32)


def _expected(row, arrays):
    torch = need("torch")
    xs = {name: torch.tensor(x, requires_grad=x.dtype.kind == "f") for name, x in arrays.items()}
    text = re.sub(r"axis(\d?)=", r"dim\1=", row.theirs).replace("axes=", "dims=")
    ys = [
        torch.atleast_1d(y)
        for y in listed(eval(f"[{text}]", {"F": _Torch(torch), "torch": torch, **xs}))
    ]
    leaves = [x for x in xs.values() if x.requires_grad]
    terms = [
        (y * torch.tensor(_seed(i, y.shape))).sum() for i, y in enumerate(ys) if y.requires_grad
    ]
    grads = torch.autograd.grad(sum(terms), leaves, materialize_grads=True) if terms else []
    return [[x.detach().numpy() for x in part] for part in (ys, grads)]


def _found(row, arrays, dev, dtype, has_gradients):
    def upload(x):
        kind = {"f": dtype, "b": np.uint8}.get(x.dtype.kind, x.dtype)
        t = tensor.from_numpy(x, dev, dtype=kind)
        t.stores_grad = x.dtype.kind == "f"
        return t

    xs = {name: upload(x) for name, x in arrays.items()}
    ys = listed(eval(f"[{row.ours}]", {"F": functional, "dev": dev, **xs}))
    if not has_gradients:
        return ys, []
    floats = [(i, y) for i, y in enumerate(ys) if y._value.dtype.kind == "f"]
    loss = sum(functional.sum(y * upload(_seed(i, y.shape)).detach()) for i, y in floats)
    found = autograd.gradients(loss)
    return ys, [found.get(id(x)) or tensor.zeros_like(x) for x in xs.values() if x.stores_grad]


def check(row, dev, use_graph, dtype):
    """Values, kinds of dtype and gradients."""
    arrays = arrays_of(row)
    ys, grads = _expected(row, arrays)
    with mode.overriding(training=True):
        found = run(dev, use_graph, partial(_found, row, arrays, dev, dtype, bool(grads)))
    tolerance = row.tolerance * (1 if dtype == np.float32 else 1e-5)
    for what, ours, theirs in zip(("value", "gradient"), found, (ys, grads), strict=True):
        for place, (x, y) in enumerate(zip(map(np.asarray, ours), theirs, strict=True)):
            assert x.shape == y.shape, f"{what} {place}"
            assert (x.dtype.kind == "f") == (y.dtype.kind == "f"), f"{what} {place}"
            y = y.astype(float)
            near = max(tolerance, 1e-6 * (x.dtype == np.float32))
            largest = np.abs(y[np.isfinite(y)]).max(initial=1e-3)
            assert_allclose(x, y, rtol=0, atol=near * largest, err_msg=f"{what} {place}")
