"""Classify pictures of clothes with a two-layer perceptron, written from bare operations."""

import argparse

from singa import autograd, data, device, opt, tensor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a data set's name or an image folder; by default, the sample")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--hidden", type=int, default=128, help="units in the hidden layer")
parser.add_argument("--lr", type=float, default=0.02)
parser.add_argument("--device", default="cpu", help="cpu, cuda or opencl")
args = parser.parse_args()

dev = device.get_device(args.device)
dev.SetRandSeed(0)
pictures = data.load(args.data)
pixels, classes = tensor.product(pictures.train.shape), len(pictures.classes)


def parameter(*shape):
    """A tensor with `stores_grad` is one that `autograd.backward` gives a gradient for."""
    return tensor.Tensor(shape, dev, stores_grad=True)


w1, b1 = parameter(pixels, args.hidden).gaussian(0, pixels**-0.5), parameter(args.hidden)
w2, b2 = parameter(args.hidden, classes).gaussian(0, args.hidden**-0.5), parameter(classes)


def forward(images):
    x = tensor.from_numpy(images, dev).reshape((-1, pixels))
    return autograd.relu(x @ w1 + b1) @ w2 + b2  # (batch, classes)


sgd = opt.SGD(args.lr, momentum=0.9)
batches = data.Loader(pictures.train, batch_size=64)
for epoch in range(1, args.epochs + 1):
    autograd.training = True  # operations now leave a tape
    total = 0.0
    for images, labels in batches:
        loss = autograd.softmax_cross_entropy(forward(images), tensor.from_numpy(labels, dev))
        for value, gradient in autograd.backward(loss):
            sgd.update(value, gradient)
        sgd.step()
        total += float(loss)

    autograd.training = False
    guesses = tensor.to_numpy(forward(pictures.val.inputs())).argmax(1)
    accuracy = (guesses == pictures.val.labels).mean()
    print(f"epoch {epoch}: loss {total / len(batches):.3f}, accuracy {accuracy:.3f}")
