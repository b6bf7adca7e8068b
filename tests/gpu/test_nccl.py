"""NCCL on one card, as a group of one: every message goes through it and must come back whole."""

import numpy as np
import pytest

from singa import autograd, layer, model, opt, singa_wrap, tensor
from singa.dist import _nccl

UPDATES = {
    "plain": lambda o, loss: o.backward_and_update(loss, 20),
    "half": lambda o, loss: o.backward_and_update_half(loss, 20),
    "partial": lambda o, loss: o.backward_and_partial_update(loss, 20),
    "sparse": lambda o, loss: o.backward_and_sparse_update(loss, 20, 1.0, topK=True),
}


@pytest.fixture
def over_nccl(cuda):
    try:
        _nccl.library()
    except ImportError as error:
        pytest.skip(str(error))
    if cuda.id():
        pytest.skip("Rank 0 has card 0.")
    return opt.DistOpt(opt.SGD(0.1, 0.9), singa_wrap.NcclIdHolder(), 0, 1)


class Net(model.Model):
    def __init__(self, optimizer, update):
        super().__init__()
        self.hidden, self.head = layer.Linear(16), layer.Linear(3)
        self.optimizer, self.update = optimizer, update

    def forward(self, x):
        return self.head(autograd.tanh(self.hidden(x)))

    def train_one_batch(self, x, y):
        self.update(self.optimizer, autograd.softmax_cross_entropy(self.forward(x), y))


def trained(net, card, use_graph):
    generator = np.random.default_rng(0)
    card.SetRandSeed(0)
    net.compile([tensor.Tensor((8, 5), card)], True, use_graph)
    for _ in range(8):
        batch = generator.normal(size=(8, 5)), generator.integers(3, size=8)
        net(*(tensor.from_numpy(part, card) for part in batch))
    return np.concatenate([tensor.to_numpy(w).ravel() for w in net.get_params().values()])


@pytest.mark.parametrize("kind", UPDATES)
def test_one_rank_trains_as_the_plain_optimizer_does(cuda, over_nccl, use_graph, kind):
    got = trained(Net(over_nccl, UPDATES[kind]), cuda, use_graph)
    wanted = trained(Net(opt.SGD(0.1, 0.9), lambda o, loss: o(loss)), cuda, use_graph)
    np.testing.assert_allclose(got, wanted, rtol=0, atol=2e-3 if kind == "half" else 1e-5)
    assert over_nccl.communicator.bytes_sent > 0


def test_raw_sums_and_the_hosts_messages(cuda, over_nccl):
    arrays = [np.arange(5, dtype=kind) for kind in (np.float32, np.int32)]
    tensors = [tensor.from_numpy(array, cuda) for array in arrays]
    for x in tensors:
        over_nccl.all_reduce(x.data)
        x.set_value(9)  # the sum has its own copy, and overwrites this
    over_nccl.wait()
    for x, array in zip(tensors, arrays, strict=True):
        np.testing.assert_array_equal(tensor.to_numpy(x), array)
    assert over_nccl.communicator.sum(1.5, 2) == [1.5, 2]
    (part,) = over_nccl.communicator.start_gather(np.arange(3, dtype=np.uint8))()
    assert part.tolist() == [0, 1, 2]
