"""Train a 3-D U-Net to find the balls and the cubes in noisy volumes."""

import argparse

import numpy as np

from singa import device, layer, model, opt, tensor
from singa import functional as F


def twice(width):
    def once():
        return layer.Conv3d(width, 3, padding=1, bias=False), layer.BatchNorm2d(), layer.ReLU()

    return layer.Sequential(*once(), *once())


class UNet(model.Model):
    def __init__(self, widths, classes):
        super().__init__()
        self.downs = [twice(width) for width in widths]
        self.ups = [twice(width) for width in widths[-2::-1]]
        self.head = layer.Conv3d(classes, 1)
        self.optimizer = opt.Adam(0.01)

    def forward(self, x):  # (N, 1, D, H, W), of any size
        skips = [self.downs[0](x)]
        for down in self.downs[1:]:
            skips.append(down(F.max_pool3d(skips[-1], 2, ceil_mode=True)))
        x = skips.pop()
        for up, skip in zip(self.ups, skips[::-1], strict=True):
            x = up(F.cat([skip, F.interpolate(x, skip.shape[2:], mode="trilinear")], 1))
        return self.head(x)  # (N, classes, D, H, W)

    def train_one_batch(self, x, labels):
        loss = F.cross_entropy(self.forward(x), labels)
        self.optimizer(loss)
        return loss


def volumes(count):
    """Made-up scans, and each voxel's class: 1 in a bright ball, 2 in a dark cube, else 0."""
    voxels = np.indices((args.side,) * 3) / args.side
    ball, cube = abs(voxels - rng.uniform(0.25, 0.75, (2, count, 3, 1, 1, 1)))
    labels = np.where(np.linalg.norm(ball, axis=1) < 0.3, 1, 2 * (cube.max(1) < 0.25))
    scans = np.array([0, 1, -1])[labels] + rng.normal(size=labels.shape)
    return tensor.from_numpy(scans[:, None], dev), tensor.from_numpy(labels, dev)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--side", type=int, default=32, help="voxels along each axis")
parser.add_argument("--widths", type=int, nargs="+", default=[16, 32, 64], help="of each level")
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--device", default="cpu", help="cpu, cuda or opencl")
args = parser.parse_args()

rng, dev = np.random.default_rng(0), device.get_device(args.device)
dev.SetRandSeed(0)
net = UNet(args.widths, 3)
for step in range(1, args.steps + 1):
    loss = net(*volumes(2))
    if step % 20 == 0:
        print(f"step {step}: loss {loss:.3f}")

net.eval()
scans, labels = volumes(4)
found = net(scans).argmax(1)
for kind, name in (1, "balls"), (2, "cubes"):
    ours, true = found == kind, labels == kind
    print(f"{name}: overlap {(ours & true).sum().item() / (ours | true).sum().item():.3f}")
