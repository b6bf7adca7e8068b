"""The float32 masters of 16-bit parameters."""

import numpy as np
import pytest

from singa import opt, tensor
from singa._tape.replay import Replayer, run_eagerly

halves = pytest.mark.parametrize("dtype", [tensor.float16, tensor.bfloat16])
START = np.linspace(1, 1.9, 37)


def rounded(dev, dtype, array):
    return tensor.Tensor(device=dev, dtype=dtype, data=array)


def descend(dev, use_graph, optimizer, w, steps):
    gradient = rounded(dev, w.dtype, np.ones(w.shape))

    def some_steps():
        for _ in range(5):
            optimizer.apply("w", w, gradient)
            optimizer.step()

    run = Replayer() if use_graph else run_eagerly
    for _ in range(steps // 5):
        run(dev, some_steps)
    return tensor.to_numpy(w).astype(float)


@halves
@pytest.mark.parametrize("kind", [opt.SGD, opt.Adam])
def test_steps_too_small_for_16_bits_add_up(dev, use_graph, dtype, kind):
    w, optimizer = rounded(dev, dtype, START), kind(4e-4)
    expected = tensor.to_numpy(w).astype(float) - 30 * 4e-4
    found = descend(dev, use_graph, optimizer, w, 30)
    master = optimizer.get_states()["masters"]["w"]
    np.testing.assert_allclose(tensor.to_numpy(master), expected, atol=3e-6)
    np.testing.assert_array_equal(found, tensor.to_numpy(master.as_type(dtype)).astype(float))
    assert master.dtype == tensor.float32


@halves
@pytest.mark.parametrize(
    "write",
    [
        lambda w: w.copy_from(-START),
        lambda w: w.__imul__(0.5),
        lambda w: w.__setitem__(slice(3, 9), 7),
        lambda w: setattr(w, "data", (w * 3).data),
    ],
)
def test_a_written_parameter_goes_on_from_what_was_written(dev, use_graph, dtype, write):
    w, optimizer = rounded(dev, dtype, START), opt.SGD(2e-5)
    before = descend(dev, use_graph, optimizer, w, 5)
    write(w)
    written = tensor.to_numpy(w).astype(float)
    descend(dev, use_graph, optimizer, w, 5)
    expected = written - np.where(written == before, 2e-4, 1e-4)
    np.testing.assert_allclose(
        tensor.to_numpy(optimizer.get_states()["masters"]["w"]), expected, atol=3e-6
    )


@pytest.mark.parametrize("has_masters", [True, False])
def test_states_carry_the_masters_and_may_lack_them(dev, has_masters):
    w, first, second = rounded(dev, tensor.float16, START), opt.Adam(3e-4), opt.Adam(3e-4)
    twin = w.clone()
    descend(dev, False, first, w, 5)
    descend(dev, False, second, twin, 10)
    states = first.get_states()
    master = tensor.to_numpy(states["masters"]["w"] if has_masters else w).astype(float)
    second.set_states({k: x for k, x in states.items() if has_masters or k != "masters"})
    twin.copy_from(w)
    descend(dev, False, second, twin, 5)
    found = tensor.to_numpy(second.get_states()["masters"]["w"])
    np.testing.assert_allclose(found, master - 5 * 3e-4, atol=1e-6)
