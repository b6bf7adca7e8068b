"""Time training steps on an OpenCL device and on the CPU back end, and print the ratios.

    python opencl.py [--device opencl] [--rounds 3] [--seconds 1] [WORKLOAD ...]

Rounds are interleaved, and each device keeps its best round's median step.
"""

import argparse

import product
from harness import batches, best_medians

from singa import device

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["mlp", "lenet"])
    parser.add_argument("--device", default="opencl")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1, help="for each round")
    args = parser.parse_args()
    devices = device.get_device(args.device), device.get_default_device()
    for workload in args.workloads:
        steps = [product.build(workload, True, dev)[1] for dev in devices]
        there, here = best_medians(steps, batches(workload), args.rounds, args.seconds)
        print(
            f"{workload:9} {devices[0]} {1e3 * there:8.2f} ms | cpu {1e3 * here:8.2f} ms"
            f" | {there / here:.1f} times as long",
            flush=True,
        )
