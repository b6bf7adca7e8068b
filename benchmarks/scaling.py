"""Two one-thread ranks against twice one rank, and against PyTorch's DistributedDataParallel.

    python scaling.py [--workload vgg] [--rounds 3] [--seconds 5]

Needs the `mpi` and `peers` extras and two quiet cores. Each rank has a whole batch of the workload.
PyTorch runs on gloo over loopback, in the faster of its two memory layouts. Rounds are interleaved,
and each contestant keeps its best round's median step.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import BATCH, batches

THRESHOLD = 1 << 18  # elements in a bucket, as in `fit`; PyTorch chooses its own
WARM_UP = 3
LEAST_SCALING, LEAST_LEAD = 0.9, 1.5


def median_step(step, workload, seconds, agree):
    """`agree(number)` is rank 0's number, so that all ranks take the same steps."""
    data = batches(workload)

    def timed(count):
        times = []
        for index in range(count):
            start = time.perf_counter()
            step(*data[index % len(data)])
            times.append(time.perf_counter() - start)
        return times

    return statistics.median(timed(agree(max(3, int(seconds / min(timed(WARM_UP)))))))


def our_rank(workload, seconds):
    import product

    from singa import dist, opt

    class Bucketed(opt.DistOpt):
        def __call__(self, loss):
            self.backward_and_update(loss, THRESHOLD)

    net, step = product.build(workload, use_graph=True)
    if dist.world_size() > 1:
        net.optimizer = Bucketed(net.optimizer)
    median = median_step(step, workload, seconds, lambda number: dist.all_gather(number)[0])
    if not dist.rank():
        print(median)


def torch_rank(workload, seconds, mode, rank, meeting_place):
    import peers
    import torch
    from torch import distributed

    distributed.init_process_group("gloo", meeting_place, world_size=2, rank=int(rank))

    def wrap(net):
        return torch.nn.parallel.DistributedDataParallel(
            net, forward_sync_buffers=False, gradient_as_bucket_view=True
        )

    def agree(number):
        distributed.broadcast_object_list(box := [number])
        return box[0]

    print(median_step(peers.torch_step(workload, mode, wrap), workload, seconds, agree))
    distributed.destroy_process_group()


def run(*commands):
    """Run the commands side by side. Returns the number that the first prints."""
    settings = {"SINGA_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    options = {"env": os.environ | settings, "stdout": subprocess.PIPE, "text": True}
    jobs = [subprocess.Popen([sys.executable, *command], **options) for command in commands]
    try:
        while any(job.poll() is None for job in jobs) and not any(job.returncode for job in jobs):
            time.sleep(0.5)
    finally:
        for job in jobs:
            job.terminate()
    if any(job.wait() for job in jobs):
        sys.exit(f"{' '.join(commands[0])} failed")
    return float(jobs[0].stdout.read().split()[-1])


def compare(workload, rounds, seconds):
    me = [__file__, "--workload", workload, "--seconds", str(seconds)]
    steps = {"one rank": [], "two ranks": [], "PyTorch, two ranks": []}
    for _ in range(rounds):
        steps["one rank"].append(run([*me, "--our-rank"]))
        steps["two ranks"].append(run(["-m", "singa", "launch", "-n", "2", *me, "--our-rank"]))
        for mode in ("eager", "channels-last"):
            with tempfile.TemporaryDirectory() as folder:
                place = Path(folder, "meeting").as_uri()
                ranks = ([*me, "--torch-rank", mode, rank, place] for rank in "01")
                steps["PyTorch, two ranks"].append(run(*ranks))
    one, two, theirs = map(min, steps.values())
    for (name, times), ranks in zip(steps.items(), (1, 2, 2), strict=True):
        rate = ranks * BATCH[workload] / min(times)
        print(f"{name:19} {1e3 * min(times):8.1f} ms a step {rate:9.0f} samples/s")
    print(f"{one / two:.0%} of twice one rank; {theirs / two:.2f}x PyTorch")
    return one / two >= LEAST_SCALING and theirs / two >= LEAST_LEAD


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=list(BATCH), default="vgg")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--our-rank", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--torch-rank", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.our_rank:
        our_rank(args.workload, args.seconds)
    elif args.torch_rank:
        torch_rank(args.workload, args.seconds, *args.torch_rank)
    else:
        sys.exit(not compare(args.workload, args.rounds, args.seconds))
