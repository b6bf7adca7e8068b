"""Each rank trains on a simulated card of its own, and rank 0 names the cards."""

import numpy as np

from singa import autograd, device, dist, layer, opt, tensor
from support import simulated_card
from support.simulated_card.driver import state
from support.values import normal


def trained(dev, optimizer, share):
    dev.SetRandSeed(0)
    linear, autograd.training = layer.Linear(3), True
    for step in range(3):
        x = tensor.from_numpy(normal(step, 8, 5)[share], dev)
        optimizer(autograd.reduce_mean(autograd.tanh(linear(x)), keepdims=0))
    return tensor.to_numpy(linear.W)


simulated_card.install(cards=2)
card = device.create_cuda_gpu_on(dist.local_rank())
shared = trained(card, opt.DistOpt(opt.SGD(0.5)), slice(dist.rank(), None, 2))
alone = trained(device.get_default_device(), opt.SGD(0.5), slice(None))
np.testing.assert_allclose(shared, alone, atol=1e-6)
assert state.contexts == {card.id()}
cards = dist.all_gather(repr(card))
if not dist.rank():
    print(*cards)
