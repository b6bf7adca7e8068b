"""Run this project and its peers in turn, and print the ratios.

    python compare.py [--rounds 3] [--seconds 3] [--at-least X] [--memory X] [WORKLOAD ...]

Needs singa, torch and jax in this interpreter, and a quiet machine. Each contestant runs in its
own process, rounds are interleaved, and each keeps its best round's median step.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from harness import BATCH

HERE = Path(__file__).parent
PEERS = ("eager", "channels-last", "compile", "jax")


def run(script, workload, mode, seconds):
    command = [sys.executable, str(HERE / script), workload, mode, str(seconds)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{script} {workload} {mode} failed: {done.stderr.strip()[-300:]}")
    return json.loads(done.stdout.splitlines()[-1])


def measure(workload, rounds, seconds):
    """Return (speed, memory) of graph mode relative to the fastest and the leanest peer."""
    ours, peers, modes = [], [], PEERS
    for _ in range(rounds):
        ours.append(run("product.py", workload, "graph", seconds))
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
    args = parser.parse_args()
    speeds, memories = zip(
        *(measure(w, args.rounds, args.seconds) for w in args.workloads), strict=True
    )
    mean = statistics.geometric_mean(speeds)
    print(f"speed {mean:.2f}x (lowest {min(speeds):.2f}x), memory at most {max(memories):.2f}x")
    slow = mean < args.at_least or (args.at_least > 0 and min(speeds) < 1)
    sys.exit(slow or max(memories) > args.memory)
