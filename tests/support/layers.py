"""Running a layer forward and backward, from arrays to arrays."""

import numpy as np

from singa import autograd, tensor
from support.modes import run


def parameter(array, dev=None):
    return tensor.Tensor(device=dev, data=array, stores_grad=True)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def randomize(net):
    """Give all parameters fresh values, biases too, and return those as float64."""
    values = {}
    for seed, (name, p) in enumerate(net.get_params().items(), 100):
        values[name] = noise(*p.shape, seed=seed) / np.float32(p.size() ** 0.25)
    net.set_params(values)
    return {name: array.astype(np.float64) for name, array in values.items()}


def forward_and_backward(dev, use_graph, function, arrays, dy):
    """The result in training mode, and the gradients by parameter name and by input position."""
    autograd.training = True
    inputs = [parameter(array, dev) for array in arrays]
    positions = {id(x): position for position, x in enumerate(inputs)}

    def step(dy, *inputs):
        y = function(*inputs)
        return y, {positions.get(id(p), p.name): g for p, g in autograd.backward(y, dy)}

    y, gradients = run(dev, use_graph, step, tensor.from_numpy(dy, dev), *inputs)
    return tensor.to_numpy(y), {key: tensor.to_numpy(g) for key, g in gradients.items()}
