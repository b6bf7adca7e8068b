"""A few seeded steps of a small network that has one layer of each common kind."""

from singa import layer, model, opt, tensor
from support.values import normal


class Net(model.Model):
    def __init__(self):
        super().__init__()
        self.body = layer.Sequential(
            *(layer.Conv2d(8, 3, padding=1, bias=False), layer.BatchNorm2d(), layer.ReLU()),
            *(layer.MaxPool2d(2, 2), layer.Conv2d(8, 3, stride=2), layer.Flatten()),
            layer.Linear(3),
        )
        self.loss = layer.SoftMaxCrossEntropy()
        self.optimizer = opt.SGD(lr=0.02, momentum=0.9)

    def forward(self, x):
        return self.body(x)

    def train_one_batch(self, x, y):
        loss = self.loss(self.forward(x), y)
        self.optimizer(loss)
        return loss


def losses_of(net, dev, steps=6):
    """Each step gets new tensors, and all results are kept, so no address is ever the same."""
    dev.SetRandSeed(0)
    images = normal(0, 12, 3, 10, 10)
    arrays = images, images.mean((2, 3)).argmax(1).astype("int32")
    batches = [[tensor.from_numpy(x) for x in arrays] for _ in range(steps)]
    for batch in batches:
        for x in batch:
            x.to_device(dev)
    net.compile(batches[0][:1], is_train=True, use_graph=True)
    losses = [net(*batch) for batch in batches]
    return [tensor.to_numpy(loss).item() for loss in losses]
