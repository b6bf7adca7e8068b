"""Each rank trains on a simulated card of its own, and rank 0 names the cards.

With the argument "nccl_id", only the simulated NCCL knows that a launcher started the ranks.
"""

import os
import sys

import numpy as np
from mpi4py import MPI

from singa import autograd, device, dist, layer, opt, singa_wrap, tensor
from support import simulated_card
from support.simulated_card.driver import state
from support.values import normal

RANK = MPI.COMM_WORLD.rank


def trained(dev, optimizer, share, synchronized):
    dev.SetRandSeed(0)
    linear, norm = layer.Linear(3), layer.BatchNorm2d(synchronized=synchronized)
    autograd.training = True
    for step in range(3):
        x = tensor.from_numpy(normal(step, 8, 5)[share], dev)
        y = norm(autograd.reshape(linear(x), (-1, 3, 1, 1)))
        optimizer(autograd.reduce_mean(autograd.sigmoid(y), keepdims=0))
    return tensor.to_numpy(linear.W)


simulated_card.install(cards=2)
if sys.argv[1] == "nccl_id":
    del os.environ["PMI_SIZE"]
    optimizer = opt.DistOpt(opt.SGD(5.0), singa_wrap.NcclIdHolder(), RANK, 2)
else:
    optimizer = opt.DistOpt(opt.SGD(5.0))
card = device.create_cuda_gpu_on(dist.local_rank())
shared = trained(card, optimizer, slice(RANK, None, 2), True)
alone = trained(device.get_default_device(), opt.SGD(5.0), slice(None), False)
np.testing.assert_allclose(shared, alone, atol=1e-5)
assert state.contexts == {RANK}
cards = dist.all_gather(repr(card))
if not RANK:
    print(*cards)
