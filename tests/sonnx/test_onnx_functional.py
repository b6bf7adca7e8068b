"""Models written with `singa.functional`: each is exported rightly, or refused with a cause."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from support.functional import arrays_of, listed
from support.onnx_models import in_runtime

# isort: split
from singa import functional, sonnx, tensor

ROWS = runpy.run_path(str(Path(__file__).parents[1] / "functional/test_against_pytorch.py"))["ROWS"]


def uploaded(x):
    return tensor.from_numpy(x, dtype={"f": "float32", "b": "uint8"}.get(x.dtype.kind, x.dtype))


@pytest.mark.parametrize("row", ROWS, ids=[row.ours[:60] for row in ROWS])
def test_onnx_runtime_computes_the_same(row):
    arrays = arrays_of(row) or {"unused": np.zeros(1)}

    def net(*xs):
        return listed(
            eval(f"[{row.ours}]", {"F": functional, **dict(zip(arrays, xs, strict=True))})
        )

    model = sonnx.export_model(net, [*map(uploaded, arrays.values())])
    xs = [uploaded(np.flip(x, -1).copy()) for x in arrays.values()]  # not the examples
    for got, y in zip(in_runtime(model, *map(np.asarray, xs)), net(*xs), strict=True):
        y = np.asarray(y)
        assert (got.dtype, got.shape) == (y.dtype, y.shape)
        largest = np.abs(y[np.isfinite(y)].astype(float)).max(initial=1e-3)
        np.testing.assert_allclose(got, y, rtol=0, atol=max(row.tolerance, 1e-4) * largest)
