"""Train a denoising diffusion model to draw clothes."""

import argparse
import math

import numpy as np
from PIL import Image

from singa import data, device, layer, model, opt, tensor
from singa import functional as F

STEPS = 200  # from a picture to pure noise


class Block(layer.Layer):
    """A residual block that is told how noisy its input is."""

    def __init__(self, width):
        super().__init__()
        self.norm, self.time = layer.GroupNorm(4), layer.Linear(width)
        self.first, self.second = (layer.Conv2d(width, 3, padding=1) for _ in range(2))

    def forward(self, x, time):
        hidden = self.first(F.silu(self.norm(x))) + self.time(time)[..., None, None]
        return x + self.second(F.silu(hidden))


class Denoiser(model.Model):
    def __init__(self, width, channels):
        super().__init__()
        self.time, self.down = layer.Linear(4 * width), layer.Conv2d(width, 3, padding=1)
        self.blocks = [Block(width) for _ in range(3)]
        self.up = layer.Conv2d(4 * channels, 3, padding=1)
        self.optimizer = opt.Adam(0.002)

    def forward(self, x, step):
        """The noise in `x`, which has had `step` steps of it."""
        angles = step[:, None] * F.exp(F.linspace(0, -6, 16, device=x.device))
        time = F.silu(self.time(F.cat([angles.sin(), angles.cos()], 1)))
        x = self.down(F.pixel_unshuffle(x, 2))
        for block in self.blocks:
            x = block(x, time)
        return F.pixel_shuffle(self.up(x), 2)

    def train_one_batch(self, pictures):
        step, noise = F.randint(STEPS, (len(pictures),), device=dev), F.randn_like(pictures)
        kept = signal[step].reshape(-1, 1, 1, 1)
        loss = F.mse_loss(
            self.forward(kept.sqrt() * pictures + (1 - kept).sqrt() * noise, step), noise
        )
        self.optimizer(loss)
        return loss


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a data set's name or an image folder; by default, the sample")
parser.add_argument("--epochs", type=int, default=30)
parser.add_argument("--width", type=int, default=64, help="channels, a multiple of 4")
parser.add_argument("--save", metavar="FILE", help="where to write a sheet of 16 drawings")
parser.add_argument("--device", default="cpu", help="cpu, cuda or opencl")
args = parser.parse_args()

dev = device.get_device(args.device)
dev.SetRandSeed(0)
real = data.load(args.data).train.samples().transpose(0, 3, 1, 2) / np.float32(127.5) - 1
signal = (
    F.linspace(0.02, math.pi / 2 - 0.05, STEPS, device=dev).cos() ** 2
)  # its share at each step

net = Denoiser(args.width, real.shape[1])
for epoch in range(1, args.epochs + 1):
    losses = [net(tensor.from_numpy(x, dev)).item() for x, _ in data.Loader(real, batch_size=50)]
    print(f"epoch {epoch}: loss {np.mean(losses):.4f}")

net.eval()
x = F.randn(16, *real.shape[1:], device=dev)
for step in range(STEPS - 1, -1, -5):  # guess the picture, and put back a little less noise
    noise, kept = net(x, F.full((16,), step, device=dev)), signal[step]
    drawn, less = (
        ((x - (1 - kept).sqrt() * noise) / kept.sqrt()).clamp(-1, 1),
        signal[max(step - 5, 0)],
    )
    x = less.sqrt() * drawn + (1 - less).sqrt() * F.randn_like(x)

if args.save:
    sheet = (
        ((drawn + 1) * 127.5)
        .unflatten(0, (4, 4))
        .permute(0, 3, 1, 4, 2)
        .flatten(2, 3)
        .flatten(0, 1)
    )
    Image.fromarray(np.uint8(sheet.numpy()).squeeze()).save(args.save)
