"""Seconds from before the import to the first loss, in graph mode and in eager PyTorch.

    python first_step.py [--rounds 2] [WORKLOAD ...]

Cold is with an empty kernel cache, and warm with the cache that the cold run left. Python's
bytecode is compiled beforehand, as pip does. Each start is a process of its own, rounds are
interleaved, and each contestant keeps its best.
"""

import argparse
import compileall
import json
import tempfile
import time
from importlib.util import find_spec

from harness import BATCH, FURTHER, STARTED, batches, run


def start(side, workload):
    if side == "ours":
        import product

        step = product.build(workload, use_graph=True)[1]
    else:
        import peers

        step = peers.torch_step(workload, "eager")
    step(*batches(workload, 1)[0])
    return time.perf_counter() - STARTED


def one_round(workload):
    with tempfile.TemporaryDirectory() as cache:
        return [
            run("first_step.py", "--start", side, workload, SINGA_CACHE_DIR=cache)
            for side in ("ours", "ours", "theirs")
        ]


def compare(workloads, rounds):
    compileall.compile_dir(*find_spec("singa").submodule_search_locations, quiet=1)
    for workload in workloads:
        cold, warm, theirs = map(min, zip(*map(one_round, [workload] * rounds), strict=True))
        print(
            f"{workload:9} cold {cold:5.2f} s, {cold / theirs:.2f}x"
            f" | warm {warm:5.2f} s, {warm / theirs:.2f}x | eager PyTorch {theirs:5.2f} s",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(BATCH))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--start", choices=["ours", "theirs"], help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not set(args.workloads) <= {*BATCH, *FURTHER}:
        parser.error(f"choose from {', '.join(BATCH | FURTHER)}")
    if args.start:
        print(json.dumps(start(args.start, *args.workloads)))
    else:
        compare(args.workloads, args.rounds)
