"""Steps whose shapes change: a transformer on 40 lengths, and MiniLM beside ONNX Runtime.

    python shapes.py [--rounds 5] [transformer] [minilm]

transformer compares an epoch over the lengths in random order, from the second on, with the mean of
each length's step when it is repeated. minilm compares a pass over 80 sentences of 4 to 64 tokens,
from the second on. Rounds are interleaved, and each side keeps its best.
"""

import argparse
import sys
from time import perf_counter

import inference
import numpy as np
import product
from turns import Contestant, race

from singa import autograd, layer, tensor

LENGTHS, BATCH, WORDS, WIDTH = range(8, 48), 8, 256, 64


class Decoder(layer.Layer):
    def __init__(self):
        super().__init__()
        self.tokens = layer.Embedding(WORDS, WIDTH)
        self.places = layer.Embedding(max(LENGTHS), WIDTH)
        blocks = (layer.TransformerBlock(4, causal=True) for _ in range(2))
        self.body = layer.Sequential(*blocks, layer.LayerNorm(), layer.Linear(WORDS))

    def forward(self, x):
        steps = tensor.from_numpy(np.arange(x.shape[1]), x.device)
        return autograd.reshape(self.body(self.tokens(x) + self.places(steps)), (-1, WORDS))


def transformer(rounds):
    rng = np.random.default_rng(0)
    texts = [rng.integers(WORDS, size=(BATCH, n + 1)) for n in rng.permutation(LENGTHS)]

    def step(net, text):
        start = perf_counter()
        float(net(tensor.from_numpy(text[:, :-1]), tensor.from_numpy(text[:, 1:].ravel()))[1])
        return perf_counter() - start

    def epoch(net):
        return np.mean([step(net, text) for text in texts])

    def repeated(text):
        return np.median([step(fixed, text) for _ in range(5)])

    net, fixed, eager = (product.Classifier(Decoder()) for _ in range(3))
    eager.graph(False)
    first, second, _, _ = epoch(net), epoch(net), epoch(fixed), epoch(eager)
    times = [[epoch(net), np.mean([*map(repeated, texts)]), epoch(eager)] for _ in range(rounds)]
    mixed, steady, eagerly = 1e3 * np.min(times, 0)
    print(
        f"transformer {mixed:.2f} ms a step, {mixed / steady:.2f} of fixed shapes' {steady:.2f} ms"
        f" | first epoch {1e3 * first:.1f} ms, second {1e3 * second:.2f} ms",
        f"| eager {eagerly:.2f} ms",
    )


def ours(path, sentences):
    from singa import device, sonnx

    rep = sonnx.prepare(sonnx.load(path))
    return _pass(lambda x: rep.run(x)[0], sentences, device.get_num_threads())


def theirs(path, sentences, threads):
    session = inference.session(path, threads)
    return _pass(lambda x: session.run(None, x)[0], sentences, threads)


def _pass(run, sentences, threads):
    start = perf_counter()
    outputs = list(map(run, sentences))
    return [lambda: list(map(run, sentences))], (outputs, perf_counter() - start, threads)


def minilm(rounds):
    path, whole = inference.minilm(None)
    lengths = np.random.default_rng(0).integers(4, 65, 80)
    sentences = [{name: x[:, :n] for name, x in whole.items()} for n in lengths]
    with Contestant() as us, Contestant() as them:
        got, first, threads = us.load(ours, path, sentences)
        expected, _, _ = them.load(theirs, path, sentences, threads)
        if not all(np.allclose(a, b, atol=1e-3) for a, b in zip(got, expected, strict=True)):
            sys.exit("minilm: the outputs differ")
        our_time, their_time = race((us, them), rounds, 0.5)
    print(
        f"minilm {1e3 * our_time:.0f} ms a pass, {our_time / their_time:.2f} of ONNX Runtime's"
        f" {1e3 * their_time:.0f} ms | first pass {1e3 * first:.0f} ms"
    )


if __name__ == "__main__":
    cases = {"transformer": transformer, "minilm": minilm}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases))
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if not set(args.cases) <= set(cases):
        parser.error(f"choose from {', '.join(cases)}")
    for name in args.cases:
        cases[name](args.rounds)
