"""Reading MNIST's and CIFAR's files as their publishers lay them out."""

import gzip
import math
import struct
import tarfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from singa._core.dtypes import Array
from singa.data._classes import Labels
from singa.data._errors import DataError
from singa.io._pickles import unpickle

MAX_EXPANDED_BYTES = 1 << 30  # of one compressed file; CIFAR's 185 MB is the largest in use
_MAX_MEMBERS = 100
_MAX_PADDING = 1 << 20
_CIFAR_PLANES = (3, 32, 32)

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
class _Cifar(ABC):
    """CIFAR's files, as their archive or unpacked."""

    archive: str
    folder: str
    class_file: str
    train: tuple[str, ...]
    test: str

    @abstractmethod
    def _classes(self, content: bytes) -> tuple[str, ...]: ...

    @abstractmethod
    def _batch(self, content: bytes) -> tuple[Array, Array]:
        """A row of RGB planes for each image, and the labels."""

    def find(self, path: Path) -> Path | None:
        for folder in (path, path / self.folder):
            if (folder / self.class_file).is_file() and (folder / self.train[0]).is_file():
                return folder
        archive = path if path.name == self.archive else path / self.archive
        return archive if archive.is_file() else None

    def read(self, path: Path) -> Parts:
        with _reading(path):
            files = self._files(path)
            classes = self._classes(files[self.class_file])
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
        batches = []
        for name in names:
            try:
                batches.append(self._batch(files.pop(name)))
            except ValueError as error:
                raise ValueError(f"{name} is damaged ({error})") from error
        rows, labels = map(np.concatenate, zip(*batches, strict=True))
        return rows.reshape(-1, *_CIFAR_PLANES).transpose(0, 2, 3, 1), _labels(labels, classes)


@dataclass(frozen=True)
class Cifar(_Cifar):
    """The binary version. A record is labels, then RGB planes."""

    label_bytes: int  # the last is the finest

    def _classes(self, content: bytes) -> tuple[str, ...]:
        return tuple(content.decode().split())

    def _batch(self, content: bytes) -> tuple[Array, Array]:
        width = self.label_bytes + math.prod(_CIFAR_PLANES)
        if not content or len(content) % width:
            raise ValueError(f"it ends inside record {len(content) // width + 1}")
        records = np.frombuffer(content, np.uint8).reshape(-1, width)
        return records[:, self.label_bytes :], records[:, self.label_bytes - 1]


@dataclass(frozen=True)
class PickledCifar(_Cifar):
    """The Python version. Nothing in its pickles is run."""

    label_key: str

    def _classes(self, content: bytes) -> tuple[str, ...]:
        return tuple(_list_of(str, unpickle(content), f"{self.label_key}_names"))

    def _batch(self, content: bytes) -> tuple[Array, Array]:
        batch = unpickle(content)
        rows, labels = batch.get("data"), _list_of(int, batch, f"{self.label_key}s")
        wanted = (len(labels), math.prod(_CIFAR_PLANES)), np.uint8
        if not isinstance(rows, np.ndarray) or (rows.shape, rows.dtype) != wanted:
            raise ValueError(f"it has {len(labels):,} labels, but not as many images")
        return rows, np.frombuffer(bytes(labels), np.uint8)


def _list_of(kind: type, entries: dict[str, Any], key: str) -> list[Any]:
    if not isinstance(items := entries.get(key), list) or {*map(type, items)} != {kind}:
        raise ValueError(f"it has no list of {key}")
    return items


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
