"""Time training steps on a CUDA card beside PyTorch, and print the ratios.

    python gpu.py [--rounds 3] [--seconds 0.5] [--no-compile] [--profile] [WORKLOAD ...]

A step takes host arrays and returns the loss as a Python float. Both sides use TF32, and for
resnet50 bfloat16 mixed precision. PyTorch also tunes its convolutions; its eager time is that of
its faster memory layout, and it is compiled with CUDA graphs. Rounds are interleaved, and each
contestant keeps its best round's median step.
"""

import argparse
import gc

import numpy as np
import peers
import product
import torch
from harness import BATCH, batches, best_medians
from torch import nn

from singa import device


def data_for(workload):
    if workload != "resnet50":
        return batches(workload)
    rng = np.random.default_rng(0)
    return [
        (rng.standard_normal((256, 3, 224, 224), np.float32), rng.integers(0, 1000, 256, np.int32))
        for _ in range(2)
    ]


def our_step(workload, dev, batch):
    dev.tf32, dev.mixed_precision = True, workload == "resnet50"
    return product.trainer(product.network(workload), batch, dev, use_graph=True)[1]


def torch_step(workload, layout, compiled=False):
    net = peers.torch_net(workload).to("cuda", memory_format=layout)
    sgd = torch.optim.SGD(net.parameters(), peers.LR, peers.MOMENTUM, fused=True)

    def loss_of(x, y):
        with torch.autocast("cuda", torch.bfloat16, enabled=workload == "resnet50"):
            return nn.functional.cross_entropy(net(x), y)

    if compiled:
        torch.compiler.reset()
        loss_of = torch.compile(loss_of, mode="reduce-overhead")

    def step(x, y):
        sgd.zero_grad()
        x, y = torch.from_numpy(x).cuda(), torch.from_numpy(y).cuda()
        loss = loss_of(x.to(memory_format=layout), y.long())
        loss.backward()
        sgd.step()
        return loss.item()

    return step


def measure(workload, dev, args):
    data = data_for(workload)
    has_images = data[0][0].ndim == 4
    layouts = [torch.preserve_format, *[torch.channels_last] * has_images]
    steps = [our_step(workload, dev, data[0]), *(torch_step(workload, each) for each in layouts)]
    if args.compile:
        steps.append(torch_step(workload, layouts[-1], compiled=True))
    ours, *theirs = best_medians(steps, data, args.rounds, args.seconds)
    others = {"eager": min(theirs[: len(layouts)])} | {"compiled": theirs[-1]}
    cells = [f"{name} {1e3 * t:7.3f} ms, {t / ours:.2f}x" for name, t in others.items()]
    print(f"{workload:9} {1e3 * ours:7.3f} ms", *cells[: 1 + args.compile], sep=" | ", flush=True)
    if args.profile:
        dev.SetVerbosity(2)
        dev.SetSkipIteration(1)
        for _ in range(4):
            steps[0](*data[0])
        dev.PrintTimeProfiling()
        dev.SetVerbosity(0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=[*BATCH, "resnet50"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each round")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--profile", action="store_true", help="also time each of our operations")
    args = parser.parse_args()
    dev = device.create_cuda_gpu()
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    cudnn = "with" if dev.context().cudnn else "without"
    print(f"{torch.cuda.get_device_name()}, {cudnn} cuDNN, beside PyTorch {torch.__version__}")
    for workload in args.workloads:
        measure(workload, dev, args)
        gc.collect()
        dev.Reset()
        torch.cuda.empty_cache()
