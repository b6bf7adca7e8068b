"""The kernels that huge operands get, with 64-bit indices, run here on small ones."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from singa import autograd, layer, tensor
from singa._backends.gpu import builder
from singa._core.dtypes import INT64


@pytest.fixture
def wide(gpu, monkeypatch):
    launch, kinds = builder.launch, set()

    def noting(*arguments):
        kinds.add(arguments[-1])
        return launch(*arguments)

    monkeypatch.setattr(builder, "NARROW_REACH", 0)
    monkeypatch.setattr(builder, "launch", noting)
    gpu.Reset()
    yield gpu
    gpu.Reset()
    assert kinds == {INT64}


def test_loops_products_and_grids(wide):
    numbers = np.random.default_rng(0).integers(-9, 9, (2, 3, 7, 9)).astype(np.float32)
    x, exact = tensor.from_numpy(numbers, wide), numbers.astype(float)
    windows = sliding_window_view(exact, (2, 2), (2, 3))[:, :, ::2, ::2]
    for got, wanted in [
        (tensor.sum(x, 2), exact.sum(2)),
        (autograd.matmul(x, x.transpose((0, 1, 3, 2))), exact @ exact.swapaxes(2, 3)),
        (layer.MaxPool2d(2)(x), windows.max((4, 5))),
    ]:
        np.testing.assert_array_equal(tensor.to_numpy(got), wanted)
