"""The loader against PyTorch's DataLoader with Pillow, and again at ten times the data.

    python benchmarks/loader.py [--images 1000] [--size 64] [--epochs 3] [--repeats 3]

Both turn one folder of generated 500 x 375 JPEGs into shuffled, standardised float32 batches. The
time runs from listing the folder to the last batch, imports apart, in a fresh process. Ours starts
with an empty cache of decoded images. PyTorch runs without workers and with one for each core, and
also with Pillow's reduced-scale decoding, which few programs ask for.

The targets: 1.5 times PyTorch's images per second; and at ten times the data at most 11 times the
time, with memory growing only by the index. Memory is the main process's peak resident size.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

CLASSES, BATCH = 10, 64


def generate(folder: Path, numbers: range) -> None:
    """Smooth shapes under some grain, which compress about as photographs do."""
    for number in numbers:
        generator = np.random.default_rng(number)
        shapes = Image.fromarray(generator.integers(0, 240, (12, 16, 3), np.uint8))
        grain = generator.integers(0, 16, (375, 500, 1), np.uint8)
        pixels = np.minimum(shapes.resize((500, 375), Image.Resampling.BICUBIC), 240) + grain
        path = folder / f"class{number % CLASSES}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path, quality=90)


class Photos:
    """What torchvision's ImageFolder does with Resize, ToTensor and Normalize."""

    def __init__(self, folder: Path, size: int, reduced: bool) -> None:
        self.paths, self.size, self.reduced = sorted(folder.glob("*/*.jpg")), size, reduced

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: int) -> tuple[Any, int]:
        import torch

        with Image.open(path := self.paths[number]) as file:
            if self.reduced:
                file.draft(None, (self.size, self.size))
            image = file.convert("RGB").resize((self.size, self.size), Image.Resampling.BICUBIC)
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous()
        return pixels.float().div_(255).sub_(0.5).div_(0.25), int(path.parent.name[5:])


def lionet() -> Callable[[Path, int], Iterable[Any]]:
    from singa import data

    return lambda folder, size: data.Loader(
        data.load(folder, size=size, val=0).train, batch_size=BATCH
    )


def pytorch(workers: int, reduced: bool) -> Callable[[Path, int], Iterable[Any]]:
    from torch.utils.data import DataLoader

    settings = {"shuffle": True, "num_workers": workers, "persistent_workers": workers > 0}
    return lambda folder, size: DataLoader(Photos(folder, size, reduced), BATCH, **settings)


def contenders() -> dict[str, Callable[[], Callable[[Path, int], Iterable[Any]]]]:
    from singa._backends.cpu.resources import usable_cores

    cores = usable_cores()
    return {
        "Lionet": lionet,
        "PyTorch, no workers": partial(pytorch, 0, False),
        f"PyTorch, {cores} workers": partial(pytorch, cores, False),
        f"PyTorch, {cores} workers, reduced scale": partial(pytorch, cores, True),
    }


def run_here(name: str, folder: Path, size: int, epochs: int) -> None:
    make = contenders()[name]()
    start = time.perf_counter()
    loader = make(folder, size)
    images = sum(len(x) for _ in range(epochs) for x, _ in loader)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        json.dumps([images / seconds, seconds, peak / (1e6 if sys.platform == "darwin" else 1e3)])
    )


def measure(names: list[str], folder: Path, options: argparse.Namespace) -> dict[str, list[float]]:
    """Each contender's median images per second, seconds and peak MB, taken in turns."""
    runs: dict[str, list[list[float]]] = {name: [] for name in names}
    for _ in range(options.repeats):
        for name in names:
            with tempfile.TemporaryDirectory() as cache:
                command = [sys.executable, __file__, *sys.argv[1:], "--run", name, str(folder)]
                output = subprocess.check_output(
                    command, env=os.environ | {"SINGA_CACHE_DIR": cache}
                )
            runs[name].append(json.loads(output))
    return {name: list(map(statistics.median, zip(*runs[name], strict=True))) for name in names}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, default=1000, help="in the smaller folder")
    parser.add_argument("--size", type=int, default=64, help="the side they are resized to")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        return run_here(options.run[0], Path(options.run[1]), options.size, options.epochs)

    with tempfile.TemporaryDirectory() as temporary:
        generate(folder := Path(temporary), range(options.images))
        results = measure(list(contenders()), folder, options)
        print("| loader | images/s | Lionet's speed-up |\n|---|---|---|")
        for name, (speed, _, _) in results.items():
            print(f"| {name} | {speed:,.0f} | {results['Lionet'][0] / speed:.2f}x |", flush=True)

        generate(folder, range(options.images, 10 * options.images))
        small, large = results["Lionet"], measure(["Lionet"], folder, options)["Lionet"]
        print("\n| images | seconds | against the smaller folder | peak MB |\n|---|---|---|---|")
        for count, (_, seconds, peak) in ((options.images, small), (10 * options.images, large)):
            print(f"| {count:,} | {seconds:.2f} | {seconds / small[1]:.1f}x | {peak:,.0f} |")


if __name__ == "__main__":
    main()
