"""Cut the embedded sample from Fashion-MNIST: the first images of each class, in their order.

    python tools/cut_fashion_sample.py [FOLDER]

FOLDER holds the four published files, by default those of Debian's dataset-fashion-mnist.
The sample has the same layout, so one reader serves both.
"""

import gzip
import struct
import sys
from pathlib import Path

import numpy as np

SAMPLE = Path(__file__).parents[1] / "src/singa/data/fashion_sample"
PER_CLASS = {"train": 600, "t10k": 100}


def read(path: Path, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def write(path: Path, array: np.ndarray) -> None:
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    path.write_bytes(gzip.compress(header + array.tobytes(), mtime=0))


def main(folder: str = "/usr/share/datasets/fashion-mnist") -> None:
    for part, count in PER_CLASS.items():
        image_file, label_file = f"{part}-images-idx3-ubyte.gz", f"{part}-labels-idx1-ubyte.gz"
        images = read(Path(folder, image_file), 16).reshape(-1, 28, 28)
        labels = read(Path(folder, label_file), 8)
        kept = np.sort(np.concatenate([np.flatnonzero(labels == c)[:count] for c in range(10)]))
        write(SAMPLE / image_file, images[kept])
        write(SAMPLE / label_file, labels[kept])


if __name__ == "__main__":
    main(*sys.argv[1:])
