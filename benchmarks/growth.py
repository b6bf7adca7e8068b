"""How a training step's time changes with a second thread, and with ten times the batch.

    python growth.py [--workload vgg] [--rounds 3] [--seconds 1]

Needs two quiet cores. Steps run in graph mode, and the large batch on two threads. Rounds are
interleaved, and each contestant keeps its best round's median step.
"""

import argparse

from harness import BATCH, FURTHER, batches
from turns import Contestant, race


def ours(workload, threads, size):
    import product

    from singa import device

    device.set_num_threads(threads)
    (batch,) = batches(workload, 1, size)
    dev = device.get_default_device()
    _, step = product.trainer(product.network(workload), batch, dev, use_graph=True)
    return [lambda: step(*batch)], None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=list(BATCH | FURTHER), default="vgg")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1, help="for each turn")
    args = parser.parse_args()
    size = (BATCH | FURTHER)[args.workload]
    settings = (1, size), (2, size), (2, 10 * size)
    with Contestant() as a, Contestant() as b, Contestant() as c:
        for contestant, setting in zip((a, b, c), settings, strict=True):
            contestant.load(ours, args.workload, *setting)
        one, two, large = times = race((a, b, c), args.rounds, args.seconds)
    for (threads, batch), seconds in zip(settings, times, strict=True):
        print(f"{args.workload}, batch {batch:4}, {threads} thread(s): {1e3 * seconds:9.2f} ms")
    print(f"two threads give {one / two:.2f}x one; ten times the batch takes {large / two:.2f}x")
