"""Batch-1 inference from one ONNX file, beside ONNX Runtime on as many threads.

    python inference.py [--rounds 5] [--seconds 0.5] [resnet18] [minilm]

A call takes host arrays and returns host arrays. resnet18 is for 224 x 224 images, with random
weights, as PyTorch exports it: batch norm is already folded in. minilm is Xenova/all-MiniLM-L6-v2
from Hugging Face, on 128 tokens. Rounds are interleaved, and each contestant keeps its best round's
median call.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from turns import Contestant, race

TOLERANCE = 1e-3  # of the largest output


def resnet18(folder):
    import torch
    import twins

    torch.manual_seed(0)
    x, path = torch.randn(1, 3, 224, 224), str(Path(folder, "resnet18.onnx"))
    with warnings.catch_warnings(action="ignore"):
        net = twins.imagenet_resnet18().eval()
        torch.onnx.export(net, (x,), path, input_names=["x"], dynamo=False)
    return path, {"x": x.numpy()}


def minilm(_folder):
    from huggingface_hub import hf_hub_download

    ids = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), inputs


MODELS = {"resnet18": resnet18, "minilm": minilm}


def ours(path, inputs):
    from singa import device, sonnx

    rep = sonnx.prepare(sonnx.load(path))
    return [lambda: rep.run(inputs)], (rep.run(inputs)[0], device.get_num_threads())


def session(path, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def theirs(path, inputs, threads):
    run = session(path, threads).run
    return [lambda: run(None, inputs)], run(None, inputs)[0]


def measure(name, rounds, seconds):
    with tempfile.TemporaryDirectory() as folder, Contestant() as us, Contestant() as them:
        path, inputs = MODELS[name](folder)
        got, threads = us.load(ours, path, inputs)
        expected = them.load(theirs, path, inputs, threads)
        error = np.abs(got - expected).max() / np.abs(expected).max()
        if got.shape != expected.shape or not error <= TOLERANCE:
            sys.exit(f"{name}: the outputs differ by {error:.1e} of the largest")
        our_time, their_time = race((us, them), rounds, seconds)
    print(
        f"{name:9} {1e3 * our_time:7.2f} ms | ONNX Runtime {1e3 * their_time:7.2f} ms"
        f" | speed {their_time / our_time:.2f}x | {threads} threads | outputs within {error:.0e}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each turn")
    args = parser.parse_args()
    if not set(args.models) <= set(MODELS):
        parser.error(f"choose from {', '.join(MODELS)}")
    for name in args.models:
        measure(name, args.rounds, args.seconds)
