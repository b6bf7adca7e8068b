"""Train a restricted Boltzmann machine by one-step contrastive divergence, with no tape at all."""

import argparse

from singa import data, device, opt, tensor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a data set's name or an image folder; by default, the sample")
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--hidden", type=int, default=256, help="hidden units")
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--device", default="cpu", help="cpu, cuda or opencl")
args = parser.parse_args()

dev = device.get_device(args.device)
dev.SetRandSeed(0)
pictures = data.load(args.data)
train, val = (part.samples().reshape(len(part), -1) for part in (pictures.train, pictures.val))

weights = tensor.Tensor((train.shape[1], args.hidden), dev).gaussian(0, 0.01)
visible_bias, hidden_bias = (tensor.zeros((size,), dev) for size in weights.shape)


def as_visible(pixels):
    """Bytes as the chances, from 0 to 1, that the visible units are on."""
    return tensor.from_numpy(pixels, dev).as_type(tensor.float32) / 255


def up(visible):
    return tensor.sigmoid(visible @ weights + hidden_bias)


def down(hidden):
    return tensor.sigmoid(hidden @ weights.T() + visible_bias)


def report(epoch):
    visible = as_visible(val)
    error = tensor.average(tensor.square(down(up(visible)) - visible))
    print(f"epoch {epoch}: reconstruction error {error:.4f}")


sgd = opt.SGD(args.lr, momentum=0.5, weight_decay=2e-4)
batches = data.Loader(train, batch_size=100)
report(0)
for epoch in range(1, args.epochs + 1):
    for pixels, _ in batches:
        visible = as_visible(pixels)
        hidden = up(visible)
        dreamt = down(tensor.random(hidden.shape, dev) < hidden)
        echo = up(dreamt)

        # Make the data likelier, and what the machine dreamt from it less likely.
        sgd.update(weights, (dreamt.T() @ echo - visible.T() @ hidden) / len(pixels))
        sgd.update(visible_bias, tensor.average(dreamt - visible, 0))
        sgd.update(hidden_bias, tensor.average(echo - hidden, 0))
        sgd.step()
    report(epoch)
