"""Classify pictures of clothes with a small residual network, in the API of SINGA 1.1 and 2.0."""

import argparse

from singa import data, device, layer, loss, metric, net, optimizer, tensor


def build(shape, width, classes):
    """Each layer reads the one added before it, unless `add` is told otherwise."""
    built = net.FeedForwardNet(loss.SoftmaxCrossEntropy(), metric.Accuracy())
    built.add(layer.Conv2D("conv1", width, 5, stride=2, input_sample_shape=shape))
    built.add(layer.BatchNormalization("norm"))
    built.add(layer.Activation("relu1"))

    shortcut = built.add(layer.Split("split", 2))
    branch = built.add(layer.Conv2D("conv2", width, 3), shortcut)
    built.add(layer.Merge("sum"), [branch, shortcut])
    built.add(layer.Activation("relu2"))

    built.add(layer.MaxPooling2D("pool", 2))
    built.add(layer.Flatten("flat"))
    built.add(layer.Dense("dense", classes, b_specs={"decay_mult": 0}))
    return built


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a data set's name or an image folder; by default, the sample")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--width", type=int, default=16, help="channels of the convolutions")
parser.add_argument("--save", metavar="PREFIX", help="write the parameters to PREFIX.bin and .desc")
parser.add_argument("--device", default="cpu", help="cpu, cuda or opencl")
args = parser.parse_args()

dev = device.get_device(args.device)
device.get_default_device().SetRandSeed(0)  # parameters are filled on the host, and then moved
pictures = data.load(args.data)
batches = data.Loader(pictures.train, batch_size=64)

network = build(pictures.train.shape, args.width, len(pictures.classes))
network.to_device(dev)
names, values = network.param_names(), network.param_values()
sgd = optimizer.SGD(momentum=0.9, weight_decay=5e-4)
for name, spec in zip(names, network.param_specs(), strict=True):
    sgd.register(name, spec)

for epoch in range(1, args.epochs + 1):
    total = 0.0
    for batch in batches:
        gradients, (error, _) = network.train(*(tensor.from_numpy(part, dev) for part in batch))
        for name, value, gradient in zip(names, values, gradients, strict=True):
            sgd.apply_with_lr(epoch, 0.01 / epoch, gradient, value, name)
        total += error

    right = 0.0
    for batch in data.Loader(pictures.val, batch_size=250, shuffle=False):
        x, y = (tensor.from_numpy(part, dev) for part in batch)
        right += network.evaluate(x, y)[1] * x.shape[0]
    print(
        f"epoch {epoch}: loss {total / len(batches):.3f}, accuracy {right / len(pictures.val):.3f}"
    )

if args.save:
    network.save(args.save)
