"""Models written with `singa.functional`: each is exported rightly, or refused with a cause."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from support.functional import arrays_of, listed
from support.onnx_models import assert_same, in_runtime, some

# isort: split
from singa import functional, sonnx, tensor

ROWS = runpy.run_path(str(Path(__file__).parents[1] / "functional/test_against_pytorch.py"))["ROWS"]
REFUSED = {
    r"one_hot\(j\)|nonzero\(i\),|a\[:, mask\]|a\[\(a > 0\)": "depends on the data",
    r"ctc_loss": "ONNX has no form of",
}


def uploaded(x):
    return tensor.from_numpy(x, dtype={"f": "float32", "b": "uint8"}.get(x.dtype.kind, x.dtype))


@pytest.mark.parametrize("row", ROWS, ids=[row.ours[:60] for row in ROWS])
def test_onnx_runtime_computes_the_same(row):
    arrays = arrays_of(row) or {"unused": np.zeros(1)}

    def net(*xs):
        return listed(
            eval(f"[{row.ours}]", {"F": functional, **dict(zip(arrays, xs, strict=True))})
        )

    examples = [*map(uploaded, arrays.values())]
    for pattern, cause in REFUSED.items():
        if re.search(pattern, row.ours):
            with pytest.raises(sonnx.UnsupportedError, match=cause):
                sonnx.export_model(net, examples)
            return
    model = sonnx.export_model(net, examples)
    xs = [uploaded(np.flip(x, -1).copy()) for x in arrays.values()]  # not the examples
    for got, y in zip(in_runtime(model, *map(np.asarray, xs)), net(*xs), strict=True):
        y = np.asarray(y)
        assert (got.dtype, got.shape) == (y.dtype, y.shape)
        largest = np.abs(y[np.isfinite(y)].astype(float)).max(initial=1e-3)
        np.testing.assert_allclose(got, y, rtol=0, atol=max(row.tolerance, 1e-4) * largest)


def test_a_mask_is_exported_if_it_is_fixed_or_only_filled_through():
    def net(x):
        y = x * 2
        y[x > 0.5] = 7
        y[:, [0, 2]] = x[:, :2]
        return y[:, np.array([True, False, True, True, False])].softmax(-1)

    model = sonnx.export_model(net, [uploaded(some(3, 5))])
    assert_same(in_runtime(model, -some(3, 5)), [net(uploaded(-some(3, 5)))])


def test_a_mask_that_happens_to_choose_everything_is_still_refused():
    with pytest.raises(sonnx.UnsupportedError, match="depends on the data"):
        sonnx.export_model(lambda x: x[x > -100], [uploaded(some(3, 5))])


def test_what_the_opset_lacks_is_right_at_its_edges():
    def net(y, x, i, n):
        shifts = functional.bitwise_left_shift, functional.bitwise_right_shift
        return [functional.atan2(y, x), *(shift(i, n) for shift in shifts)]

    angles = np.meshgrid(*[np.float32([-np.inf, -2, -0.0, 0, 2, np.inf])] * 2)
    i, n = np.meshgrid([-(2**63), -5, 0, 5, 2**63 - 1], [-1, 0, 1, 62, 63, 64])
    model = sonnx.export_model(net, [*map(uploaded, (*angles, i, n))])
    angle, *shifted = in_runtime(model, *angles, i, n)
    assert_same([angle], [np.arctan2(*angles)])
    np.testing.assert_array_equal(shifted, [i << n, i >> n])


def test_a_free_batch_passes_through_attention_sorting_and_indices():
    def net(x, places):
        y = functional.attention(x, x, x, causal=True).cumsum(1)
        return [*functional.topk(functional.rms_norm(y, 7), 2), y.gather(2, places), y[:, [2, 0]]]

    def inputs(count):
        return some(count, 5, 7), np.arange(count * 5).reshape(count, 5, 1) % 7

    model = sonnx.export_model(net, [*map(uploaded, inputs(1))], free_batch=True)
    assert_same(in_runtime(model, *inputs(11)), net(*map(uploaded, inputs(11))), 1e-4)
