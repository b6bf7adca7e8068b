"""A PyTorch program's training step with `torch.compile(backend="lionet")`, and without.

    python torch_compile.py speed [--rounds 3] [--seconds 1.5] [WORKLOAD ...]
    python torch_compile.py memory [WORKLOAD ...]
    python torch_compile.py cold [WORKLOAD ...]

All contestants use PyTorch's fused SGD. Lionet gets the model as eager mode does, and Inductor gets
it channels-last.

speed: contestants take turns in one process, and each keeps its best round's median.
memory: the peak of a process for each, over four steps.
cold: seconds from before the import to the first loss, with empty caches. Lionet has an empty PATH.
"""

import argparse
import json
import resource
import tempfile
import time

from harness import STARTED, batches, best_medians, run
from peers import torch_step

WORKLOADS = ["vgg", "resnet18", "resnet50", "mobilenet", "gpt"]
PEERS = {"eager": "eager", "channels-last": "channels-last", "compile": "Inductor"}


def speed(workload, args):
    import torch

    torch.compiler.reset()
    steps = [torch_step(workload, mode) for mode in ("lionet", *PEERS)]
    ours, *theirs = best_medians(steps, batches(workload), args.rounds, args.seconds)
    peers = (f"{name} {1e3 * t:.1f}" for name, t in zip(PEERS.values(), theirs, strict=True))
    return f"{min(theirs) / ours:.2f}x | Lionet {1e3 * ours:.1f} ms | {', '.join(peers)}"


def measure_memory(workload, mode):
    step = torch_step(workload, mode)
    for batch in batches(workload):
        step(*batch)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def memory(workload, _args):
    ours, eager = (
        run("torch_compile.py", "memory", workload, "--as", m) for m in ("lionet", "eager")
    )
    return f"{ours / eager:.2f}x | Lionet {ours} MB | eager {eager} MB"


def measure_cold(workload, mode):
    torch_step(workload, mode)(*batches(workload, 1)[0])
    return time.perf_counter() - STARTED


def cold(workload, _args):
    def start(mode, **environment):
        with tempfile.TemporaryDirectory() as cache:
            environment |= {
                "SINGA_CACHE_DIR": cache,
                "TORCHINDUCTOR_CACHE_DIR": cache,
                "TMPDIR": cache,
            }
            return run("torch_compile.py", "cold", workload, "--as", mode, **environment)

    ours, theirs = start("lionet", PATH=""), start("compile")
    return f"{ours / theirs:.2f}x | Lionet {ours:.1f} s | Inductor {theirs:.1f} s"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=["speed", "memory", "cold"])
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5)
    parser.add_argument("--as", dest="mode", help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()
    if args.mode:
        measure = {"memory": measure_memory, "cold": measure_cold}[args.what]
        print(json.dumps(measure(*args.workloads, args.mode)))
    else:
        compare = {"speed": speed, "memory": memory, "cold": cold}[args.what]
        for workload in args.workloads or (["resnet18"] if compare is cold else WORKLOADS):
            print(f"{workload:9} {compare(workload, args)}", flush=True)
