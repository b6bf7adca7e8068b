"""Train an LSTM to predict the next character of a text file, and let it write."""

import argparse
from pathlib import Path

import numpy as np

from singa import autograd, device, layer, model, opt, tensor


class CharRNN(model.Model):
    def __init__(self, characters, hidden, optimizer):
        super().__init__()
        self.embed = layer.Embedding(characters, 32)
        self.lstm = layer.CudnnRNN(hidden, num_layers=2, dropout=0.1)  # on any device
        self.head = layer.Linear(characters)
        self.optimizer = optimizer

    def forward(self, codes):
        return self.head(self.lstm(self.embed(codes)))  # (batch, steps, characters)

    def train_one_batch(self, codes, following):
        logits = self.forward(codes).flat_to_2d()
        loss = autograd.softmax_cross_entropy(logits, following.flat_to_1d())
        self.optimizer(loss)
        return loss


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path, help="any UTF-8 text file")
parser.add_argument("--steps", type=int, default=1000)
parser.add_argument("--hidden", type=int, default=128, help="cells in each layer")
parser.add_argument("--context", type=int, default=64, help="characters in each sequence")
parser.add_argument("--length", type=int, default=300, help="characters to write")
parser.add_argument("--device", default="cpu", help="cpu, cuda or opencl")
args = parser.parse_args()

text = args.text.read_text(encoding="utf-8")
if len(text) <= args.context:
    parser.error(f"{args.text} needs more than --context {args.context} characters.")
alphabet = sorted(set(text))
code_of = {character: code for code, character in enumerate(alphabet)}
codes = np.array([code_of[character] for character in text], np.int32)
windows = np.lib.stride_tricks.sliding_window_view(codes, args.context + 1)

dev, rng = device.get_device(args.device), np.random.default_rng(0)
dev.SetRandSeed(0)
rnn = CharRNN(len(alphabet), args.hidden, opt.Adam(1e-2, clip_norm=5))
rnn.compile([tensor.from_numpy(windows[:1, :-1], dev)], use_graph=True)

for step in range(1, args.steps + 1):
    batch = windows[rng.integers(len(windows), size=32)]
    loss = rnn(tensor.from_numpy(batch[:, :-1], dev), tensor.from_numpy(batch[:, 1:], dev))
    if step in (1, args.steps) or step % 100 == 0:
        print(f"step {step}: loss {float(loss):.3f}")

# Go on from the start of the text. Each character is drawn from the last `context` before it.
rnn.eval()
written = list(codes[: args.context])
for _ in range(args.length):
    logits = rnn(tensor.from_numpy(np.int32([written[-args.context :]]), dev))
    scores = tensor.to_numpy(logits)[0, -1] / 0.7  # a temperature below 1 favours likely ones
    written.append(np.argmax(scores + rng.gumbel(size=len(alphabet))))  # a draw from their softmax
print("".join(alphabet[code] for code in written[args.context :]))
