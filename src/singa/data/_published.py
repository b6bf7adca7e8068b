"""Reading MNIST's and CIFAR's files as their publishers lay them out."""

import gzip
import math
import struct
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from singa.data._arrays import Array
from singa.data._classes import Labels
from singa.data._errors import DataError

MAX_EXPANDED_BYTES = 1 << 30  # of one compressed file; CIFAR's 185 MB is the largest in use
_MAX_MEMBERS = 100
_MAX_PADDING = 1 << 20

FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)

Part = tuple[Array, Labels]  # uint8 (N, H, W, C) images
Parts = tuple[Part, Part]  # for training and for validation


@dataclass(frozen=True)
class Idx:
    """MNIST's layout: images and labels in four files, compressed or not."""

    classes: tuple[str, ...] = tuple("0123456789")

    def find(self, folder: Path) -> Path | None:
        return folder if self._file(folder, "train-images", 3).is_file() else None

    def read(self, folder: Path) -> Parts:
        return self._part(folder, "train"), self._part(folder, "t10k")

    def _part(self, folder: Path, prefix: str) -> Part:
        images = _read_idx(self._file(folder, f"{prefix}-images", 3), 3)
        labels = _read_idx(path := self._file(folder, f"{prefix}-labels", 1), 1)
        with _reading(path):
            if len(labels) != len(images):
                raise ValueError(f"it has {len(labels):,} labels for {len(images):,} images")
            return images[..., None], _labels(labels, self.classes)

    def _file(self, folder: Path, name: str, rank: int) -> Path:
        paths = [folder / f"{name}{dot}idx{rank}-ubyte{gz}" for dot in "-." for gz in (".gz", "")]
        return next(filter(Path.is_file, paths), paths[0])


@dataclass(frozen=True)
class Cifar:
    """CIFAR's binary version, as its archive or unpacked. A record is labels, then RGB planes."""

    archive: str
    folder: str
    class_file: str
    train: tuple[str, ...]
    test: str
    label_bytes: int  # the last is the finest

    def find(self, path: Path) -> Path | None:
        for folder in (path, path / self.folder):
            if (folder / self.class_file).is_file():
                return folder
        archive = path if path.name == self.archive else path / self.archive
        return archive if archive.is_file() else None

    def read(self, path: Path) -> Parts:
        with _reading(path):
            files = self._files(path)
            classes = tuple(files[self.class_file].decode().split())
            train, test = (
                self._part(files, names, classes) for names in (self.train, (self.test,))
            )
        return train, test

    def _files(self, path: Path) -> dict[str, bytes]:
        names = {self.class_file, self.test, *self.train}
        if path.is_dir():
            return {name: (path / name).read_bytes() for name in names}
        files, expanded = {}, 0
        # Members are read into memory, and none becomes a file.
        with gzip.open(path) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
            for count, member in enumerate(archive, 1):
                _check_expansion(expanded := expanded + member.size)
                if count > _MAX_MEMBERS:
                    raise ValueError(f"it has more than the limit of {_MAX_MEMBERS} members")
                name = PurePosixPath(member.name).name
                if name in names and member.isfile() and (file := archive.extractfile(member)):
                    files[name] = file.read()
            stream.read(_MAX_PADDING)  # reaching the end makes gzip compare its checksum
        if missing := names - files.keys():
            raise ValueError(f"it lacks {min(missing)}")
        return files

    def _part(
        self, files: dict[str, bytes], names: tuple[str, ...], classes: tuple[str, ...]
    ) -> Part:
        width = self.label_bytes + 3 * 32 * 32
        for name in names:
            if not files[name] or len(files[name]) % width:
                raise ValueError(f"{name} ends inside record {len(files[name]) // width + 1}")
        records = np.frombuffer(b"".join(map(files.pop, names)), np.uint8).reshape(-1, width)
        images = records[:, self.label_bytes :].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        return images, _labels(records[:, self.label_bytes - 1], classes)


def _read_idx(path: Path, rank: int) -> Array:
    with _reading(path), (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        magic, *shape = struct.unpack(f">4s{rank}I", file.read(4 + 4 * rank))
        if magic != bytes([0, 0, 8, rank]) or 0 in shape:
            raise ValueError(f"it is not an IDX file of bytes on {rank} axes")
        _check_expansion(size := math.prod(shape))
        if len(content := file.read(size + 1)) != size:
            raise ValueError(f"its length does not fit the shape in its header, {tuple(shape)}")
        return np.frombuffer(content, np.uint8).reshape(shape)


def _labels(numbers: Array, classes: tuple[str, ...]) -> Labels:
    if numbers.max() >= len(classes):
        raise ValueError(f"it has the label {numbers.max()} but only {len(classes)} classes")
    return Labels(classes, numbers.astype(np.int32))


def _check_expansion(size: int) -> None:
    if size > MAX_EXPANDED_BYTES:
        raise ValueError(f"it expands to {size:,} bytes, over the limit of {MAX_EXPANDED_BYTES:,}")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError, ValueError, struct.error, tarfile.TarError, zlib.error) as error:
        raise DataError(f"Cannot read {path}: {error}. Replace it with a fresh copy.") from error
