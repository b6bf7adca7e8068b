"""Train a graph attention network to find the communities of a graph from a few known members."""

import argparse

import numpy as np

from singa import device, layer, model, opt, tensor
from singa import functional as F


class GraphAttention(layer.Layer):
    """Each node takes a weighted mean of the messages on the edges that lead to it."""

    def __init__(self, width):
        super().__init__()
        self.message, self.own, self.score = (
            layer.Linear(width),
            layer.Linear(width),
            layer.Linear(1),
        )

    def forward(self, x, sources, targets):
        messages = self.message(x)
        scores = F.leaky_relu(self.score(F.cat([messages[sources], messages[targets]], 1)))
        weights = (scores - scores.max().detach()).exp()
        totals = F.zeros(len(x), 1, device=x.device).index_add(0, targets, weights)
        arriving = messages[sources] * weights / totals[targets]
        return self.own(x).index_add(0, targets, arriving)


class Network(model.Model):
    def __init__(self, width, communities):
        super().__init__()
        self.first, self.second = GraphAttention(width), GraphAttention(communities)
        self.optimizer = opt.AdamW(0.01, weight_decay=0.1)

    def forward(self, x, sources, targets):
        return self.second(F.dropout(F.elu(self.first(x, sources, targets)), 0.5), sources, targets)

    def train_one_batch(self, x, sources, targets, labels):
        loss = F.cross_entropy(self.forward(x, sources, targets), labels, ignore_index=-1)
        self.optimizer(loss)
        return loss


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--nodes", type=int, default=2000)
parser.add_argument("--communities", type=int, default=4)
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--device", default="cpu", help="cpu, cuda or opencl")
args = parser.parse_args()

# A made-up graph. Members mostly link to each other, and a node's own features say little.
rng, dev = np.random.default_rng(0), device.get_device(args.device)
dev.SetRandSeed(0)
community = rng.integers(args.communities, size=args.nodes)
features = np.eye(16)[community] + rng.normal(size=(args.nodes, 16))
pairs = rng.integers(args.nodes, size=(2, 40 * args.nodes))
edges = pairs[:, (community[pairs[0]] == community[pairs[1]]) | (rng.random(pairs.shape[1]) < 0.1)]
labels = np.where(rng.random(args.nodes) < 0.1, community, -1)
x, sources, targets, labels, community = (
    tensor.from_numpy(array, dev) for array in (features, *edges, labels, community)
)

net = Network(16, args.communities)
for step in range(1, args.steps + 1):
    loss = net(x, sources, targets, labels)
    if step % 20 == 0:
        print(f"step {step}: loss {loss:.3f}")

net.eval()
right = net(x, sources, targets).argmax(1) == community
print(f"accuracy {right[labels < 0].mean():.3f} on the nodes with no label")
