"""Batch-1 inference from one ONNX file, beside ONNX Runtime and OpenVINO on as many threads.

    python inference.py [--rounds 5] [--seconds 0.5] [resnet18[-int8]] [minilm[-int8]]

A call takes host arrays and returns host arrays. resnet18 is for 224 x 224 images, with random
weights, as PyTorch exports it: batch norm is already folded in. minilm is Xenova/all-MiniLM-L6-v2
from Hugging Face, on 128 tokens. In int8, the first is as ONNX Runtime's own tool calibrates it,
and the second is the published file, which finds its ranges as it runs. Rounds are interleaved, and
each contestant keeps its best round's median call. The speed is over the faster peer's.

OpenVINO takes part if it is installed, and keeps to float32 where a file does. Memory is what
loading and running a model adds to a process's resident size, over the bytes of its weights. It is
measured in a new process, which finds its kernels in the cache and has run a model of one node.
Tensors are the part of it that the device holds: weights, what is derived from them, and the arena.
"""

import argparse
import gc
import sys
import tempfile
import warnings
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from turns import Contestant, race

TOLERANCE = 1e-3  # of the largest output
INT8_TOLERANCE = 0.15  # a level that differs at one tie changes others in every later layer


def resnet18(folder):
    import torch
    import twins

    torch.manual_seed(0)
    x, path = torch.randn(1, 3, 224, 224), str(Path(folder, "resnet18.onnx"))
    with warnings.catch_warnings(action="ignore"):
        net = twins.imagenet_resnet18().eval()
        torch.onnx.export(net, (x,), path, input_names=["x"], dynamo=False)
    return path, {"x": x.numpy()}


def resnet18_int8(folder):
    import onnxruntime
    from onnxruntime import quantization

    path, inputs = resnet18(folder)
    plain, small = (str(Path(folder, name)) for name in ("plain.onnx", "small.onnx"))
    options = onnxruntime.SessionOptions()  # the tool needs each bias to be an initializer
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = plain
    onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    class Reader(quantization.CalibrationDataReader):
        get_next = partial(next, iter([inputs]), None)

    settings = {"per_channel": True, "reduce_range": True}  # or sums saturate on AVX2
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(plain, small, Reader(), activation_type=unsigned, **settings)
    return small, inputs


def minilm(_folder, file="model.onnx"):
    from huggingface_hub import hf_hub_download

    ids = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"), inputs


MODELS = {"resnet18": resnet18, "minilm": minilm, "resnet18-int8": resnet18_int8}
MODELS["minilm-int8"] = partial(minilm, file="model_quantized.onnx")


def ours(path, inputs):
    from singa import device, sonnx

    rep = sonnx.prepare(sonnx.load(path))
    return [lambda: rep.run(inputs)], (rep.run(inputs)[0], device.get_num_threads())


def session(path, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def in_runtime(path, inputs, threads):
    run = session(path, threads).run
    return [lambda: run(None, inputs)], run(None, inputs)[0]


def in_openvino(path, inputs, threads):
    # Its converter, which is not needed, would report the import over the network.
    sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    settings["PERFORMANCE_HINT"] = "LATENCY"
    model = openvino.Core().read_model(path)
    model.reshape({name: list(x.shape) for name, x in inputs.items()})
    run = openvino.Core().compile_model(model, "CPU", settings).create_infer_request().infer
    return [lambda: run(inputs)], run(inputs)[0]


PEERS = {"ONNX Runtime": in_runtime} | ({"OpenVINO": in_openvino} if find_spec("openvino") else {})


def resident():
    """In bytes, or NaN on a system that has no such file."""
    gc.collect()
    status = Path("/proc/self/status")
    return (
        1024 * int(status.read_text().split("VmRSS:")[1].split()[0]) if status.exists() else np.nan
    )


def memory(path, inputs):
    from onnx import helper

    from singa import device, sonnx

    sonnx.run_node(helper.make_node("MatMul", ["x", "x"], ["y"]), [np.eye(8, dtype=np.float32)] * 2)
    before = resident()
    _kept = ours(path, inputs)
    added = resident() - before, device.get_default_device().GetAllocatedMem()
    return np.divide(added, sum(x.ByteSize() for x in sonnx.load(path).graph.initializer))


def measure(name, rounds, seconds):
    tolerance = INT8_TOLERANCE if name.endswith("int8") else TOLERANCE
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        us, fresh, *peers = (stack.enter_context(Contestant()) for _ in range(2 + len(PEERS)))
        path, inputs = MODELS[name](folder)
        got, threads = us.load(ours, path, inputs)
        (added, held), errors = fresh.submit(memory, path, inputs).result(), []
        for peer, (title, build) in zip(peers, PEERS.items(), strict=True):
            expected = peer.load(build, path, inputs, threads)
            errors.append(np.abs(got - expected).max() / np.abs(expected).max())
            if got.shape != expected.shape or not errors[-1] <= tolerance:
                sys.exit(f"{name}: {title}'s outputs differ by {errors[-1]:.1e} of the largest")
        our_time, *times = race((us, *peers), rounds, seconds)
    theirs = (f"{title} {1e3 * time:7.2f} ms" for title, time in zip(PEERS, times, strict=True))
    print(
        f"{name:13} {1e3 * our_time:7.2f} ms | {' | '.join(theirs)}"
        f" | speed {min(times) / our_time:.2f}x | memory {added:.2f}x weights, {held:.2f}x tensors"
        f" | {threads} threads | outputs within {max(errors):.0e}",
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
