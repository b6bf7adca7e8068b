"""Reading a BinFile against a plain read of the same file, and again at ten times the data.

    python benchmarks/records.py [--records 1000] [--kilobytes 100] [--repeats 7]

The file is in the page cache, where parsing costs the most beside the read. The targets: half the
plain read's speed or better; and at ten times the data at most 11 times the time, with memory
growing only by the index. Memory is the peak of Python's allocations.
"""

import argparse
import os
import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

from singa import io
from singa.io._index import index_records


def plain(path: Path) -> None:
    """The quickest way through a file: unbuffered, into one buffer that fits the cache."""
    buffer = bytearray(2**18)
    with open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def in_order(path: Path) -> None:
    with io.BinFileReader(path) as reader:
        for _ in reader:
            pass


def by_index(path: Path) -> None:
    """As a loader reads, building the index included."""
    index = index_records(path)
    for number in reversed(range(len(index))):
        index[number]


READERS = {"plain read": plain, "BinFileReader": in_order, "by index": by_index}


def measure(path: Path, repeats: int) -> dict[str, tuple[float, int]]:
    """Each reader's median seconds, taken in turns, and its peak bytes."""
    seconds: dict[str, list[float]] = {name: [] for name in READERS}
    for _ in range(repeats):
        for name, read in READERS.items():
            start = time.perf_counter()
            read(path)
            seconds[name].append(time.perf_counter() - start)
    results = {}
    for name, read in READERS.items():
        tracemalloc.start()
        read(path)
        results[name] = statistics.median(seconds[name]), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--records", type=int, default=1000, help="in the smaller file")
    parser.add_argument("--kilobytes", type=int, default=100, help="in each record")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()

    print("| records | reader | MB/s | of plain | time, against the smaller file | peak KB |")
    print("|---|---|---|---|---|---|")
    value, smaller = os.urandom(options.kilobytes * 1000), None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "records.bin")
        for count in (options.records, 10 * options.records):
            with io.BinFileWriter(path) as writer:
                for number in range(count):
                    writer.write(f"{number:08d}", value)
            with path.open("r+b") as file:
                os.fsync(file.fileno())  # so that the disk is not busy during the reads
            results = measure(path, options.repeats)
            smaller = smaller or results
            for name, (seconds, peak) in results.items():
                print(
                    f"| {count:,} | {name} | {path.stat().st_size / seconds / 1e6:,.0f} "
                    f"| {results['plain read'][0] / seconds:.2f} "
                    f"| {seconds / smaller[name][0]:.1f}x | {peak / 1000:,.0f} |"
                )


if __name__ == "__main__":
    main()
