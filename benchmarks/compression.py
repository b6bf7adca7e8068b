"""Train `cnn` on the Fashion-MNIST sample with each kind of update; print accuracy and bytes.

    singa launch -n 2 benchmarks/compression.py [MODE ...]

The recipe is that of `singa train`. Bytes are those that rank 0 hands to its collectives, as a
mean over the steps after the first epoch. Accuracy is that of rank 0's replica.
Fails if a mode is more than two points below the plain one.
"""

import sys

from singa import autograd, data, dist, model, opt, tensor, zoo

EPOCHS, BATCH, PEAK, THRESHOLD = 5, 64, 0.003, 1 << 16
MODES = {
    "plain": lambda o, loss: o.backward_and_update(loss, THRESHOLD),
    "half": lambda o, loss: o.backward_and_update_half(loss, THRESHOLD),
    "partial": lambda o, loss: o.backward_and_partial_update(loss, THRESHOLD),
    "threshold": lambda o, loss: o.backward_and_sparse_update(loss, THRESHOLD, 0.01),
    "top-k": lambda o, loss: o.backward_and_sparse_update(loss, THRESHOLD, 0.05, topK=True),
}


class Classifier(model.Model):
    def __init__(self, classes, steps, update):
        super().__init__()
        self.body, self.update = zoo.create("cnn", num_classes=classes), update
        rate = opt.WarmUp(opt.LinearDecay(PEAK, steps - steps // 5), steps // 5)
        self.optimizer = opt.DistOpt(opt.Adam(rate))

    def forward(self, x):
        return self.body.forward(x)

    def train_one_batch(self, x, y):
        out = self.forward(x)
        loss = autograd.softmax_cross_entropy(out, y)
        self.update(self.optimizer, loss)
        return out, loss


def measure(found, update):
    """The validation accuracy, and the bytes of a step."""
    share = {"rank": dist.rank(), "world_size": dist.world_size()}
    batches = data.Loader(found.train, batch_size=BATCH, **share)
    net = Classifier(len(found.classes), EPOCHS * len(batches), update)
    example = tensor.Tensor((1, *found.train.shape))
    example.device.SetRandSeed(dist.rank())
    net.compile([example], is_train=True, use_graph=True)
    ranks, sent = net.optimizer.communicator, 0
    for epoch in range(EPOCHS):
        for x, y in batches.epoch(epoch):
            before = ranks.bytes_sent
            net(tensor.from_numpy(x), tensor.from_numpy(y, dtype=tensor.int32))
            sent += (ranks.bytes_sent - before) * (epoch > 0)
    return net.evaluate(found.val)["accuracy"], sent / ((EPOCHS - 1) * len(batches))


if __name__ == "__main__":
    sample, accuracies = data.load(), []
    for name in dict.fromkeys(["plain", *(sys.argv[1:] or MODES)]):
        accuracy, nbytes = measure(sample, MODES[name])
        accuracies.append(accuracy)
        if not dist.rank():
            print(f"{name:10} accuracy {accuracy:.4f}  {nbytes:11,.0f} bytes a step", flush=True)
    sys.exit(not dist.rank() and min(accuracies) < accuracies[0] - 0.02)
