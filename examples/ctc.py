"""Train a network to name the notes of a tune, told which were played but not when."""

import argparse
from itertools import groupby

import numpy as np

from singa import device, layer, model, opt, tensor
from singa import functional as F

NOTES, MOST_NOTES, HOP, FRAMES = 7, 6, 32, 48  # class 0 is the blank


class Listener(model.Model):
    def __init__(self, width):
        super().__init__()
        self.hidden, self.head = layer.Linear(width), layer.Linear(1 + NOTES)
        self.optimizer = opt.Adam(0.01)

    def forward(self, sound):
        window = F.hann_window(2 * HOP, device=sound.device)
        power = F.stft(sound, 2 * HOP, HOP, window=window).square().sum(-1)
        frames = F.log1p(power).permute(2, 0, 1)  # (steps, batch, frequencies)
        changes = F.pad(frames[1:] - frames[:-1], (0, 0, 0, 0, 1, 0))
        return self.head(F.gelu(self.hidden(F.cat([frames, changes], 2)))).log_softmax(2)

    def train_one_batch(self, sound, notes, durations, counts):
        loss = F.ctc_loss(self.forward(sound), notes, durations, counts)
        self.optimizer(loss)
        return loss


def tunes(batch):
    """Noisy sounds, their padded notes, and how many frames and notes each one has."""
    counts, durations = rng.integers(1, MOST_NOTES + 1, batch), []
    notes = rng.integers(1, NOTES + 1, (batch, MOST_NOTES))
    sounds = rng.normal(0, 0.2, (batch, FRAMES * HOP))
    for sound, played, count in zip(sounds, notes, counts, strict=True):
        end = 0
        for note in played[:count]:
            start, length = end + rng.integers(2 * HOP, 3 * HOP), rng.integers(2 * HOP, 5 * HOP)
            sound[start : (end := start + length)] += np.sin(0.3 * note * np.arange(length))
        durations.append(end // HOP + 1)
    return [tensor.from_numpy(x, dev) for x in (sounds, notes, np.array(durations), counts)]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=400)
parser.add_argument("--width", type=int, default=64)
parser.add_argument("--device", default="cpu", help="cpu, cuda or opencl")
args = parser.parse_args()

rng, dev = np.random.default_rng(0), device.get_device(args.device)
dev.SetRandSeed(0)
net = Listener(args.width)
for step in range(1, args.steps + 1):
    loss = net(*tunes(32))
    if step % 50 == 0:
        print(f"step {step}: loss {loss:.3f}")

net.eval()
sound, *facts = tunes(200)
best = net(sound).argmax(2).T()
right = [
    [note for note, _ in groupby(path[:duration]) if note] == notes[:count]
    for path, notes, duration, count in zip(*(x.tolist() for x in (best, *facts)), strict=True)
]
print(f"accuracy {np.mean(right):.3f} on whole tunes")
