import numpy as np
import pytest

from singa import device, layer, model, opt, tensor
from singa._backends.cpu import jit
from singa._backends.cpu.builder import Vectors
from singa._backends.kernel_cache import kernel_cache
from support import programs

DRAW = """
    from singa import device, tensor
    from singa._backends.kernel_cache import kernel_cache

    device.get_default_device().SetRandSeed(1)
    print(tensor.to_numpy(tensor.random((99,))).sum(), kernel_cache.compiled)
"""


def test_an_unwritable_cache_costs_one_warning(tmp_path):
    (tmp_path / "file").touch()
    out, err = programs.run(DRAW, SINGA_CACHE_DIR=tmp_path / "file" / "cache")
    assert int(out.split()[1]) > 1
    assert err.count("Set SINGA_CACHE_DIR") == 1


def test_racing_writers_leave_whole_entries_and_damaged_ones_are_rebuilt(tmp_path):
    racers = [programs.start(DRAW, SINGA_CACHE_DIR=tmp_path) for _ in range(3)]
    (total,) = {programs.finish(racer)[0].split()[0] for racer in racers}
    assert programs.run(DRAW, SINGA_CACHE_DIR=tmp_path)[0] == f"{total} 0"

    cut, flipped, swapped, other, *_ = sorted(tmp_path.glob("kernels/*"))
    cut.write_bytes(cut.read_bytes()[:100])
    flipped.write_bytes(flipped.read_bytes()[:-1] + b"\xff")
    swapped.write_bytes(other.read_bytes())
    assert programs.run(DRAW, SINGA_CACHE_DIR=tmp_path)[0] == f"{total} 3"


@pytest.mark.parametrize(
    ("owner", "name", "other"),
    [
        (jit, "_host_features", lambda: ""),
        (jit, "_vectors", lambda *_: Vectors(2, 8)),
        (jit, "generator_digest", lambda _: "edited"),
        (jit.llvm, "get_host_cpu_name", lambda: "generic"),
        (jit.llvmlite, "__version__", "0.0"),
    ],
)
def test_the_key_covers_the_cpu_and_the_compiler(monkeypatch, owner, name, other):
    own = jit.host_jit().identity
    monkeypatch.setattr(owner, name, other)
    assert jit.Jit().identity != own


class Net(model.Model):
    def __init__(self):
        super().__init__()
        self.body = layer.Sequential(
            *(layer.Conv2d(24, 3, padding=1), layer.BatchNorm2d(), layer.ReLU()),
            *(layer.Conv2d(40, 3, padding=1), layer.MaxPool2d(2), layer.Conv2d(13, 3, stride=2)),
            *(layer.Flatten(), layer.Dropout(), layer.Linear(10)),
        )
        self.loss, self.optimizer = layer.SoftMaxCrossEntropy(), opt.Adam(0.01)

    def forward(self, x):
        return self.body(x)

    def train_one_batch(self, x, y):
        self.optimizer(loss := self.loss(self.forward(x), y))
        return loss


def test_another_batch_size_compiles_nothing(use_graph, monkeypatch):
    fresh = jit.Jit()  # which has loaded nothing for other tests
    cpu = device.get_default_device()
    cpu.Reset()
    monkeypatch.setattr(cpu.backend, "jit", fresh)
    net, loaded = Net(), {}
    net.compile([tensor.Tensor((64, 3, 16, 16))], use_graph=use_graph)
    for size in (64, 64, 37, 2, 300, 1):
        before = kernel_cache.compiled
        net(tensor.ones((size, 3, 16, 16)), tensor.from_numpy(np.zeros(size, np.int32)))
        loaded[size] = len(fresh._addresses)
    assert set(loaded.values()) == {loaded[64]}
    assert kernel_cache.compiled == before
