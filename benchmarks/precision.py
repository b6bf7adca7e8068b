"""A training step in mixed precision, beside float32 and PyTorch's autocast to bfloat16.

    python precision.py [WORKLOAD ...]

Each contestant has a process of its own, and they are timed in turn.
"""

import sys
from contextlib import ExitStack

from harness import batches
from turns import Contestant, race


def ours(workload, precision):
    import product

    from singa import tensor

    (net, step), batch = product.build(workload, True), batches(workload)[0]
    net.compile([tensor.from_numpy(batch[0])], use_graph=True, precision=precision)
    return [lambda: step(*batch)], step(*batch)


def autocast(workload):
    import torch
    from peers import torch_step

    def wrap(net):
        net.forward = torch.autocast("cpu", torch.bfloat16)(net.forward)
        return net

    batch = batches(workload)[0]
    step = torch_step(workload, "channels-last" if batch[0].ndim == 4 else "eager", wrap)
    return [lambda: step(*batch)], step(*batch)


if __name__ == "__main__":
    for workload in sys.argv[1:] or ["mlp", "lenet", "resnet18", "char-rnn", "gpt"]:
        with ExitStack() as stack:
            contestants = [stack.enter_context(Contestant()) for _ in range(3)]
            contestants[0].load(ours, workload, "mixed")
            contestants[1].load(ours, workload, "float32")
            contestants[2].load(autocast, workload)
            mixed, plain, theirs = race(contestants, 4, 0.4)
        print(
            f"{workload:9} {1e3 * mixed:7.2f} ms | {plain / mixed:.2f}x float32"
            f" | {theirs / mixed:.2f}x PyTorch's autocast",
            flush=True,
        )
