"""Train a small GPT on the bytes of any file, and let it continue a prompt."""

import argparse
import os
import sys
from pathlib import Path

import numpy as np

from singa import autograd, device, layer, model, opt, tensor

BYTES, BATCH = 256, 16


class GPT(model.Model):
    def __init__(self, context, width, layers, optimizer):
        super().__init__()
        self.context, self.width, self.optimizer = context, width, optimizer
        self.embed = layer.Embedding(BYTES, width)
        blocks = (layer.TransformerBlock(num_heads=4, causal=True) for _ in range(layers))
        self.blocks = layer.Sequential(*blocks, layer.LayerNorm())
        self.head = layer.Linear(BYTES)

    def initialize(self, tokens):
        self.positions = tensor.Tensor((self.context, self.width), tokens.device, stores_grad=True)
        self.positions.gaussian(0, 1)

    def forward(self, tokens):  # (B, T)
        x = self.embed(tokens) + self.positions[: tokens.shape[1]]  # (B, T, width)
        return self.head(self.blocks(x))  # (B, T, BYTES)

    def train_one_batch(self, tokens, targets):
        loss = autograd.softmax_cross_entropy(
            self.forward(tokens).flat_to_2d(), targets.flat_to_1d()
        )
        self.optimizer(loss)
        return loss


def generate(gpt, prompt, length, dev, rng):
    """`prompt`, and `length` more bytes, each drawn from the ten likeliest."""
    tokens = bytearray(prompt)
    for _ in range(length):
        # Padding keeps one shape, and so one graph. Causal attention never looks at it.
        seen = tokens[-gpt.context :]
        padded = np.int32([list(seen.ljust(gpt.context))])
        logits = tensor.to_numpy(gpt(tensor.from_numpy(padded, dev)))[0, len(seen) - 1]
        likeliest = np.argsort(logits)[-10:]
        odds = np.exp(logits[likeliest] - logits.max(), dtype=np.float64)
        tokens.append(rng.choice(likeliest, p=odds / odds.sum()))
    return tokens


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", type=Path, help="what to learn from, usually text")
parser.add_argument("--steps", type=int, default=1000)
parser.add_argument("--width", type=int, default=96, help="features of a token; a multiple of 4")
parser.add_argument("--layers", type=int, default=3)
parser.add_argument("--context", type=int, default=64, help="tokens that the model sees")
parser.add_argument("--prompt", type=os.fsencode, help="by default, the first byte of the file")
parser.add_argument("--length", type=int, default=300, help="bytes to write")
parser.add_argument("--device", default="cpu", help="cpu, cuda or opencl")
args = parser.parse_args()

corpus = np.fromfile(args.file, np.uint8)
if corpus.size <= args.context:
    parser.error(f"{args.file} needs more than --context {args.context} bytes.")

dev, rng = device.get_device(args.device), np.random.default_rng(0)
dev.SetRandSeed(0)
rate = opt.WarmUp(opt.CosineDecay(5e-3, args.steps), warmup_steps=args.steps // 20)
gpt = GPT(args.context, args.width, args.layers, opt.AdamW(rate, clip_norm=1))
gpt.compile([tensor.Tensor((BATCH, args.context), dev, tensor.int32)], use_graph=True)

for step in range(1, args.steps + 1):
    places = rng.integers(corpus.size - args.context, size=(BATCH, 1)) + np.arange(args.context)
    loss = gpt(*(tensor.from_numpy(np.int32(corpus[places + shift]), dev) for shift in (0, 1)))
    if step in (1, args.steps) or step % 100 == 0:
        print(f"step {step}: loss {float(loss):.3f}", flush=True)

gpt.eval()
written = generate(gpt, args.prompt or corpus[:1].tobytes(), args.length, dev, rng)
print(written.decode(sys.stdout.encoding, errors="replace"))
