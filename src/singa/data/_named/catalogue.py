"""Finding the data sets that have names: on this machine, or else by one download."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from singa._core.settings import cache_dir
from singa.data._errors import DataError
from singa.data._named.formats import FASHION_CLASSES, Cifar, Idx, Parts, PickledCifar
from singa.data._progress import Progress


@dataclass(frozen=True)
class Publication:
    layout: Idx | Cifar
    url: str = ""
    checksums: dict[str, str] = field(default_factory=dict)  # MD5 is all that the publishers give
    installed: Path | None = None


_CIFAR_10 = Cifar(
    archive="cifar-10-binary.tar.gz",
    folder="cifar-10-batches-bin",
    class_file="batches.meta.txt",
    train=tuple(f"data_batch_{number}.bin" for number in range(1, 6)),
    test="test_batch.bin",
    label_bytes=1,
)
_CIFAR_100 = Cifar(
    archive="cifar-100-binary.tar.gz",
    folder="cifar-100-binary",
    class_file="fine_label_names.txt",
    train=("train.bin",),
    test="test.bin",
    label_bytes=2,
)
_PICKLED_CIFAR_10 = PickledCifar(
    archive="cifar-10-python.tar.gz",
    folder="cifar-10-batches-py",
    class_file="batches.meta",
    train=tuple(f"data_batch_{number}" for number in range(1, 6)),
    test="test_batch",
    label_key="label",
)
_PICKLED_CIFAR_100 = PickledCifar(
    archive="cifar-100-python.tar.gz",
    folder="cifar-100-python",
    class_file="meta",
    train=("train",),
    test="test",
    label_key="fine_label",
)
SAMPLE = "fashion-mnist-sample"
PUBLICATIONS = {
    SAMPLE: Publication(
        Idx(FASHION_CLASSES), installed=Path(__file__).parents[1] / "fashion_sample"
    ),
    "mnist": Publication(
        Idx(),
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        {
            "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "fashion-mnist": Publication(
        Idx(FASHION_CLASSES),
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        {
            "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
        },
        installed=Path("/usr/share/datasets/fashion-mnist"),  # Debian's dataset-fashion-mnist
    ),
    "cifar-10": Publication(
        _CIFAR_10,
        "https://www.cs.toronto.edu/~kriz/",
        {_CIFAR_10.archive: "md5:c32a1d4ab5d03f1284b67883e8d87530"},
    ),
    "cifar-100": Publication(
        _CIFAR_100,
        "https://www.cs.toronto.edu/~kriz/",
        {_CIFAR_100.archive: "md5:03b5dce01913d631647c71ecec9e9cb8"},
    ),
}
NAMES = tuple(PUBLICATIONS)


def name_of(source: object) -> str | None:
    """The data set that a string names, whatever its case and hyphens."""
    if not isinstance(source, str):
        return None
    wanted = source.lower().replace("_", "").replace("-", "")
    return next((name for name in NAMES if name.replace("-", "") == wanted), None)


def read_named(name: str, progress: Progress) -> Parts:
    publication = PUBLICATIONS[name]
    layout = publication.layout
    if publication.installed and (found := layout.find(publication.installed)):
        return layout.read(found)
    folder = cache_dir() / "datasets" / name
    if found := layout.find(folder):
        with suppress(DataError):  # incomplete or damaged, which the download mends
            return layout.read(found)
    _download(name, publication, folder, progress)
    return layout.read(layout.find(folder) or folder)


def is_copy(path: Path) -> bool:
    return any(layout.find(path) for layout in _layouts(path))


def read_copy(path: Path) -> Parts | None:
    """The data at `path`, if it is in a publisher's layout."""
    for layout in _layouts(path):
        if found := layout.find(path):
            return layout.read(found)
    return None


def _layouts(path: Path) -> tuple[Idx | Cifar | PickledCifar, ...]:
    # Nothing in the files tells Fashion-MNIST from MNIST, so classes are named only on a hint.
    fashion = any("fashion" in part.lower() for part in path.absolute().parts[-2:])
    idx = Idx(FASHION_CLASSES) if fashion else Idx()
    return idx, _CIFAR_10, _CIFAR_100, _PICKLED_CIFAR_10, _PICKLED_CIFAR_100


def _download(name: str, publication: Publication, folder: Path, progress: Progress) -> None:
    """Fetch the files that `folder` lacks or has damaged. Each appears whole and checked."""
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    for file, checksum in publication.checksums.items():
        url = publication.url + file
        downloader = pooch.HTTPDownloader(_Bar(f"Downloading {file}", progress), timeout=30)
        try:
            pooch.retrieve(url, checksum, file, folder, downloader=downloader)
        except (OSError, ValueError) as error:
            raise DataError(
                f"Cannot download {name} from {url}: {error}\nTry again, or give the path of a "
                f"copy in place of the name, such as ./{name}."
            ) from error


@dataclass
class _Bar:
    """What pooch needs of a progress bar."""

    what: str
    progress: Progress
    done: int = 0
    total: int = 0

    def update(self, count: int) -> None:
        self.done += count
        self.progress(self.what, min(self.done, self.total), self.total)

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        pass
