"""Classify pictures of clothes with a convolutional network made of layers, in graph mode."""

import argparse

from singa import autograd, data, device, layer, model, opt, tensor


def block(channels):
    """Halves the height and the width. Layers read their input sizes from the first input."""
    convolution = layer.Conv2d(channels, 3, padding=1, bias=False)
    return layer.Sequential(convolution, layer.BatchNorm2d(), layer.ReLU(), layer.MaxPool2d(2))


class CNN(model.Model):
    def __init__(self, width, classes, optimizer):
        super().__init__()
        self.features = layer.Sequential(block(width), block(2 * width), layer.Flatten())
        self.dropout = layer.Dropout(0.25)
        self.head = layer.Linear(classes)
        self.optimizer = optimizer

    def forward(self, x):
        return self.head(self.dropout(self.features(x)))

    def train_one_batch(self, x, y):
        loss = autograd.softmax_cross_entropy(self.forward(x), y)
        self.optimizer(loss)
        return loss


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a data set's name or an image folder; by default, the sample")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--width", type=int, default=16, help="channels of the first convolution")
parser.add_argument("--eager", action="store_true", help="run each operation at once, to debug")
parser.add_argument("--save", metavar="FILE", help="where to write the trained states, as a zip")
parser.add_argument("--device", default="cpu", help="cpu, cuda or opencl")
args = parser.parse_args()

dev = device.get_device(args.device)
dev.SetRandSeed(0)
pictures = data.load(args.data)
batches = data.Loader(pictures.train, batch_size=64)

cnn = CNN(args.width, len(pictures.classes), opt.Adam(2e-3))
cnn.compile([tensor.Tensor((64, *pictures.train.shape), dev)], use_graph=not args.eager)

for epoch in range(1, args.epochs + 1):
    cnn.train()  # a call now runs `train_one_batch`
    total = 0.0
    for images, labels in batches:
        total += float(cnn(tensor.from_numpy(images, dev), tensor.from_numpy(labels, dev)))

    cnn.eval()  # and now `forward`
    right = 0
    for images, labels in data.Loader(pictures.val, batch_size=250, shuffle=False):
        right += (tensor.to_numpy(cnn(tensor.from_numpy(images, dev))).argmax(1) == labels).sum()
    print(
        f"epoch {epoch}: loss {total / len(batches):.3f}, accuracy {right / len(pictures.val):.3f}"
    )

if args.save:
    cnn.save_states(args.save)
