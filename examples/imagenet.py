"""Train AlexNet, or another of the zoo's ImageNet models, by SINGA's recipe for AlexNet."""

import argparse
import random

from singa import autograd, data, device, opt, tensor, zoo


def random_view(pixels):
    top, left = random.randint(0, margin), random.randint(0, margin)
    view = pixels[top : top + side, left : left + side]
    return view[:, ::-1] if random.random() < 0.5 else view


def central_view(pixels):
    return pixels[margin // 2 : margin // 2 + side, margin // 2 : margin // 2 + side]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train", help="image records, as `singa pack` writes, or an image folder")
parser.add_argument("val", help="the same, for validation")
parser.add_argument("--model", default="alexnet", help="one from `singa zoo`")
parser.add_argument("--size", type=int, default=256, help="the side that crops are taken from")
parser.add_argument("--epochs", type=int, default=90)
parser.add_argument("--batch-size", type=int, default=256)
parser.add_argument("--save", metavar="FILE", help="where to write the weights after each epoch")
parser.add_argument("--device", default="cpu", help="cpu, cuda or opencl")
args = parser.parse_args()

side = args.size * 227 // 256
margin = args.size - side
pictures = data.load(args.train, val=args.val, size=args.size)
train = data.Loader(pictures.train, batch_size=args.batch_size, transform=random_view)
val = data.Loader(pictures.val, batch_size=args.batch_size, transform=central_view, shuffle=False)

dev = device.get_device(args.device)
dev.SetRandSeed(0)
net = zoo.create(args.model, num_classes=len(pictures.classes))
rate = opt.ExponentialDecay(0.01, 20 * len(train), 0.1, staircase=True)  # a tenth every 20 epochs
net.optimizer = opt.SGD(rate, momentum=0.9, weight_decay=5e-4)


def train_one_batch(x, y):
    loss = autograd.softmax_cross_entropy(net.forward(x), y)
    net.optimizer(loss)
    return loss


def after_epoch(record):
    print("epoch {epoch}: loss {loss:.4f}, accuracy {val_accuracy:.4f}".format(**record))
    if args.save:
        net.save_safetensors(args.save)


net.train_one_batch = train_one_batch
net.compile(
    [tensor.Tensor((args.batch_size, pictures.train.shape[0], side, side), dev)], use_graph=True
)
net.fit(train, val=val, epochs=args.epochs, on_epoch=after_epoch)
