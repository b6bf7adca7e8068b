"""Train a generative adversarial network to draw clothes, with two optimizers in one step."""

import argparse

import numpy as np
from PIL import Image

from singa import autograd, data, device, layer, model, opt, tensor

NOISE = 32  # random numbers that the generator makes each picture from


def perceptron(hidden, outputs):
    first, second = ((layer.Linear(hidden), layer.SiLU()) for _ in range(2))
    return layer.Sequential(*first, *second, layer.Linear(outputs))


def surprise(logits):
    """The mean of `-log(sigmoid(logits))`, which is low when the logits are high."""
    return autograd.reduce_mean(autograd.softplus(-logits))


class GAN(model.Model):
    def __init__(self, hidden, pixels, lr):
        super().__init__()
        self.generator, self.critic = perceptron(hidden, pixels), perceptron(hidden, 1)
        self.teach_generator = opt.Adam(lr, beta_1=0.5, only=self.generator)
        self.teach_critic = opt.Adam(lr, beta_1=0.5, only=self.critic)

    def forward(self, noise):
        return autograd.tanh(self.generator(noise))  # (batch, pixels), from -1 to 1

    def train_one_batch(self, real):
        fake = self.forward(tensor.Tensor((real.shape[0], NOISE), real.device).gaussian(0, 1))
        critic_loss = surprise(self.critic(real)) + surprise(-self.critic(fake))
        self.teach_critic(critic_loss)
        generator_loss = surprise(self.critic(fake))
        self.teach_generator(generator_loss)
        return critic_loss, generator_loss


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a data set's name or an image folder; by default, the sample")
parser.add_argument("--epochs", type=int, default=30)
parser.add_argument("--hidden", type=int, default=256, help="units in each hidden layer")
parser.add_argument("--lr", type=float, default=1e-3)
parser.add_argument("--save", metavar="FILE", help="where to write a sheet of 100 drawings")
parser.add_argument("--device", default="cpu", help="cpu, cuda or opencl")
args = parser.parse_args()

dev = device.get_device(args.device)
dev.SetRandSeed(0)
samples = data.load(args.data).train.samples()  # bytes, (count, height, width, channels)
real = samples.reshape(len(samples), -1) / np.float32(127.5) - 1
noise = tensor.Tensor((100, NOISE), dev).gaussian(0, 1)

gan = GAN(args.hidden, real.shape[1], args.lr)
gan.compile([noise], use_graph=True)


def draw():
    """Pictures from fixed noise, and their mean distance per pixel from the nearest real one."""
    gan.eval()
    drawn = tensor.to_numpy(gan(noise))
    return drawn, np.mean([np.abs(real[:500] - picture).mean(1).min() for picture in drawn])


drawn, distance = draw()
print(f"epoch 0: distance {distance:.3f}")
batches = data.Loader(real, batch_size=50)
for epoch in range(1, args.epochs + 1):
    gan.train()
    losses = [[float(loss) for loss in gan(tensor.from_numpy(x, dev))] for x, _ in batches]
    (critic, generator), (drawn, distance) = np.mean(losses, 0), draw()
    print(f"epoch {epoch}: critic {critic:.3f}, generator {generator:.3f}, distance {distance:.3f}")

if args.save:
    rows = np.uint8((drawn + 1) * 127.5).reshape(10, 10, *samples.shape[1:])
    Image.fromarray(np.vstack([np.hstack(row) for row in rows]).squeeze()).save(args.save)
