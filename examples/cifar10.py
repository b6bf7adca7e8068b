"""Train one of the zoo's three CIFAR-10 networks by SINGA's recipe for it."""

import argparse

import numpy as np

from singa import autograd, data, device, opt, tensor, zoo

# Epochs, weight decay, and the learning rate in each epoch, counted from 0.
RECIPES = {
    "cnn": (140, 4e-3, lambda epoch: 1e-3 / 10 ** ((epoch >= 120) + (epoch >= 130))),
    "vgg": (250, 5e-4, lambda epoch: 0.1 / 2 ** (epoch // 25)),
    "resnet": (200, 1e-4, lambda epoch: 0.1 / 10 ** ((epoch >= 81) + (epoch >= 122))),
}


def train_one_batch(x, y):
    """A zoo model has only `forward`, so it is given this step."""
    loss = autograd.softmax_cross_entropy(net.forward(x), y)
    net.optimizer(loss)
    return loss


def planes(samples):
    """(N, 3, 32, 32), in 0..255."""
    return samples.samples().transpose(0, 3, 1, 2).astype(np.float32, order="C")


def after_epoch(record):
    print("epoch {epoch}: loss {loss:.4f}, accuracy {val_accuracy:.4f}".format(**record))
    net.optimizer.lr = rate(record["epoch"])


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("network", choices=RECIPES)
parser.add_argument("--data", default="cifar-10", help="or the path of a copy, or of other images")
parser.add_argument("--epochs", type=int, help="by default, the recipe's")
parser.add_argument("--save", metavar="FILE", help="where to write the weights, as safetensors")
parser.add_argument("--device", default="cpu", help="cpu, cuda or opencl")
args = parser.parse_args()

epochs, decay, rate = RECIPES[args.network]
pictures = data.load(args.data, size=32)
if args.network == "vgg":
    train, val = pictures.train.inputs(), pictures.val.inputs()  # standardised
else:
    train, val = planes(pictures.train), planes(pictures.val)
    mean_image = train.mean(0)
    train -= mean_image
    val -= mean_image

dev = device.get_device(args.device)
dev.SetRandSeed(0)
net = zoo.create(f"cifar_{args.network}", num_classes=len(pictures.classes))
net.optimizer = opt.SGD(rate(0), momentum=0.9, weight_decay=decay)
net.train_one_batch = train_one_batch
net.compile([tensor.Tensor((100, *train.shape[1:]), dev)], use_graph=True)
if args.network == "cnn":  # it has no batch norm, so inputs this large need small weights
    matrices = [weights for name, weights in net.get_params().items() if name.endswith(".W")]
    for weights, deviation in zip(matrices, (1e-4, 0.01, 0.01, 0.01), strict=True):
        weights.gaussian(0, deviation)

net.fit(
    train,
    pictures.train.labels,
    val=(val, pictures.val.labels),
    epochs=args.epochs or epochs,
    batch_size=100,
    on_epoch=after_epoch,
)
if args.save:
    net.save_safetensors(args.save)
