"""Run this project and its peers in turn, and print the ratios.

    python compare.py [--rounds 3] [--seconds 3] [--at-least X] [--memory X] [WORKLOAD ...]
    python compare.py resnet50 mobilenet gpt tabular unet3d    # further workloads, beside PyTorch
    python compare.py --eager mlp vgg resnet18          # eager mode beside eager PyTorch

Needs singa, torch and jax in this interpreter, and a quiet machine. Each contestant runs in its
own process, rounds are interleaved, and each keeps its best round's median step.
"""

import argparse
import statistics
import sys

from harness import BATCH, FURTHER, batches, run

PEERS = ("eager", "channels-last", "compile", "jax")


def peer_modes(workload, eager):
    if workload in BATCH and not eager:
        return PEERS
    has_images = batches(workload, 1)[0][0].ndim >= 4
    return ["eager", *["channels-last"] * has_images, *["compile"] * (not eager)]


def measure(workload, rounds, seconds, eager):
    """Return our (speed, memory) relative to the fastest and the leanest peer."""
    ours, peers, modes = [], [], peer_modes(workload, eager)
    for _ in range(rounds):
        ours.append(run("product.py", workload, "eager" if eager else "graph", seconds))
        peers += [run("peers.py", workload, mode, seconds) for mode in modes]
        fastest = min(peers, key=lambda row: row["step_ms"])
        modes = {row["mode"] for row in peers if row["step_ms"] < 1.5 * fastest["step_ms"]}
    step = min(row["step_ms"] for row in ours)
    speed = fastest["step_ms"] / step
    memory = min(row["peak_rss_mb"] for row in ours) / min(row["peak_rss_mb"] for row in peers)
    start = min(row["first_step_s"] for row in peers if row["mode"] == "eager")
    print(
        f"{workload:9} {step:8.2f} ms | {fastest['mode']:13} {fastest['step_ms']:8.2f} ms"
        f" | speed {speed:.2f}x | memory {memory:.2f}x"
        f" | first step {[row['first_step_s'] for row in ours]} s, eager PyTorch {start} s",
        flush=True,
    )
    return speed, memory


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(BATCH))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--at-least", type=float, default=0, help="required geometric mean")
    parser.add_argument("--memory", type=float, default=float("inf"), help="largest ratio allowed")
    parser.add_argument("--eager", action="store_true", help="neither side compiles a graph")
    args = parser.parse_args()
    if unknown := set(args.workloads) - {*BATCH, *FURTHER}:
        parser.error(f"unknown: {', '.join(unknown)}. Choose from {', '.join(BATCH | FURTHER)}.")
    speeds, memories = zip(
        *(measure(w, args.rounds, args.seconds, args.eager) for w in args.workloads), strict=True
    )
    mean = statistics.geometric_mean(speeds)
    print(f"speed {mean:.2f}x (lowest {min(speeds):.2f}x), memory at most {max(memories):.2f}x")
    slow = mean < args.at_least or (args.at_least > 0 and min(speeds) < 1)
    sys.exit(slow or max(memories) > args.memory)
