"""A mask means what PyTorch's booleans do, whichever type its 0s and 1s have."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from singa import functional as F
from singa import tensor
from support.optional import need

M, N = np.array([True, False, True, False]), np.array([True, True, False, False])
MAKERS = {
    "array": tensor.from_numpy,
    "operator": lambda flags: tensor.from_numpy(flags * 1.0) > 0,
    "function": lambda flags: F.gt(tensor.from_numpy(flags * 1.0), 0),
}
EXPRESSIONS = [
    *("m * n", "m + n", "F.mul(m, n)", "m & True", "False | m", "~(m + n)", "m.long().bool()"),
    *("F.where(m, n, m)", "F.maximum(m, n)", "F.stack([m, n]).amax(0)", "m.sort().values"),
    *("m.masked_fill(n, 0)", "m.scatter(0, k, n)", "F.ones_like(m)", "F.full((4,), True)"),
    *("m.contiguous()", "m.detach()", "copy.copy(m)", "copy.deepcopy(m)"),
    "pickle.loads(pickle.dumps(m))",
    # These are places.
    *("m.long()", "F.mul(m, 1)", "F.where(m, 1, 0)", "F.where(m, n, k)", "F.cat([m, k])"),
    *("m.sort(stable=True).indices", "m.cumsum(0)", "F.sub(m.long(), n.long())"),
]


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_what_is_a_mask_in_pytorch_selects_and_the_rest_indexes(make):
    torch, x, k = need("torch"), np.arange(4.0) + 5, np.array([2, 0, 3, 1])
    ours = {"F": F, "m": make(M), "n": make(N), "k": tensor.from_numpy(k)}
    theirs = {"F": torch, "m": torch.tensor(M), "n": torch.tensor(N), "k": torch.tensor(k)}
    for text in EXPRESSIONS:
        key, expected = (eval(text, {"copy": copy, "pickle": pickle} | v) for v in (ours, theirs))
        assert_array_equal(tensor.from_numpy(x)[key], x[expected.numpy()], text)


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_masks_count_without_wrapping_and_a_count_can_be_false(make):
    m, n, many = make(M), make(N), make(np.ones(301, bool))
    for y in m - n, F.sub(m, n), -n + m:
        assert_array_equal(y, M * 1 - N)
    assert (many @ many).item() == F.dot(many, many).item() == F.einsum("i->", many).item() == 301
    assert F.count_nonzero(m) and not F.count_nonzero(m & ~m)
    assert m.sum() and not (m & ~m).sum() and not (m * ~m).sum()


def test_a_comparison_of_halves_is_counted_exactly():
    assert (F.ones(1001, dtype="bfloat16") > 0).sum().item() == 1001


def test_writes_decide_whether_a_tensor_is_a_mask():
    x, t = F.arange(4) * 2, F.zeros(4)
    t.copy_from_numpy(M)
    t[1] = True
    assert x[t].tolist() == [0, 2, 4]
    t *= 3
    assert x[t].tolist() == [6, 6, 6, 0]
    t = t > 0
    t[~t] = 2
    assert x[t].tolist() == [2, 2, 2, 4]
