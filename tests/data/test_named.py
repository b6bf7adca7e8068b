import dataclasses
import gzip
import hashlib
import io
import pickle
import struct
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from singa import data
from singa.data._named import catalogue

DEBIAN = Path("/usr/share/datasets/fashion-mnist")


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_mnist(folder, suffix=".gz"):
    folder.mkdir(exist_ok=True)
    images = np.random.default_rng(0).integers(0, 256, (20, 28, 28), np.uint8)
    pack = gzip.compress if suffix else bytes
    for part, count in (("train", 20), ("t10k", 10)):
        labels = np.arange(count, dtype=np.uint8) % 10
        (folder / f"{part}-images-idx3-ubyte{suffix}").write_bytes(pack(idx(images[:count])))
        (folder / f"{part}-labels-idx1-ubyte{suffix}").write_bytes(pack(idx(labels)))
    return images


def write_cifar(folder, classes):
    """The archive, and the RGB planes of each of its files' images, labelled 0, 1, 0, 1."""
    planes = np.random.default_rng(0).integers(0, 256, (4, 3, 32, 32), np.uint8)
    coarse = b"\x07" * (classes == 100)
    records = b"".join(coarse + bytes([n % 2]) + planes[n].tobytes() for n in range(4))
    if classes == 10:
        inside, meta = "cifar-10-batches-bin", "batches.meta.txt"
        names = ["test_batch.bin", *(f"data_batch_{n}.bin" for n in range(1, 6))]
    else:
        inside, meta, names = "cifar-100-binary", "fine_label_names.txt", ["test.bin", "train.bin"]
    with tarfile.open(path := folder / f"cifar-{classes}-binary.tar.gz", "w:gz") as archive:
        for name, content in {meta: b"apple\nbee\n\n", **dict.fromkeys(names, records)}.items():
            member = tarfile.TarInfo(f"{inside}/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path, planes


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serves `tmp_path` on this machine as a data set's home, and lists what was asked for."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    def publish(name):
        real = catalogue.PUBLICATIONS[name]
        sums = {
            file: "md5:" + hashlib.md5((tmp_path / file).read_bytes()).hexdigest()
            for file in real.checksums
        }
        url = f"http://127.0.0.1:{server.server_port}/"
        local = dataclasses.replace(real, url=url, checksums=sums, installed=None)
        monkeypatch.setitem(catalogue.PUBLICATIONS, name, local)
        return requests

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield publish
        server.shutdown()


def test_the_sample_is_balanced_standardised_and_credited():
    sample = data.load()

    assert np.bincount(sample.train.labels).tolist() == [600] * 10
    assert np.bincount(sample.val.labels).tolist() == [100] * 10
    x = sample.train.inputs()
    assert (x.shape, x.dtype) == ((6000, 1, 28, 28), np.float32)
    np.testing.assert_allclose([x.mean(), x.std()], [0, 1], atol=1e-5)
    assert sample.classes[sample.train.labels[0]] == "Ankle boot"
    assert "Zalando SE" in (Path(data.__file__).parent / "fashion_sample/LICENSE").read_text()


@pytest.mark.skipif(not DEBIAN.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_the_sample_is_the_first_of_each_class_of_the_full_set():
    sample, full = data.load(), data.load("fashion-mnist")

    assert (len(full.train), len(full.val)) == (60000, 10000)
    for part, whole in ((sample.train, full.train), (sample.val, full.val)):
        for label in range(10):
            first = np.flatnonzero(whole.labels == label)[: len(part) // 10]
            assert (part.samples(part.labels == label) == whole.samples(first)).all()


def test_named_images_take_a_pretrained_models_size_and_colours(tmp_path):
    write_mnist(tmp_path)

    x = data.load(tmp_path, size=32, mean=[0, 0, 0.5], std=[1, 1, 1]).val.inputs()

    assert x.shape == (10, 3, 32, 32)
    np.testing.assert_allclose(x[:, 0], x[:, 2] + 0.5, atol=1e-6)


def test_a_data_set_is_downloaded_once(tmp_path, publish):
    images, requests, progress = write_mnist(tmp_path), publish("mnist"), []

    loaded = data.load("MNIST", progress=lambda *report: progress.append(report))

    assert (loaded.train.samples()[..., 0] == images).all()
    assert data.load("mnist").fingerprint == loaded.fingerprint
    assert len(requests) == 4
    assert progress[-1][1] == progress[-1][2] > 0


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_bytes(b"other")])
def test_a_failed_download_leaves_nothing_behind(tmp_path, cache, publish, spoil):
    archive, _ = write_cifar(tmp_path, 10)
    publish("cifar-10")
    spoil(archive)

    with pytest.raises(data.DataError, match=r"Cannot download cifar-10 .*(404|MD5)"):
        data.load("cifar10")
    assert not [path for path in cache.rglob("*") if path.is_file()]


@pytest.mark.parametrize("classes", [10, 100])
def test_cifar_reads_alike_downloaded_as_an_archive_and_unpacked(tmp_path, publish, classes):
    path, planes = write_cifar(tmp_path, classes)
    publish(f"cifar-{classes}")
    with tarfile.open(path) as archive:
        archive.extractall(tmp_path / "unpacked", filter="data")

    for source in (f"cifar-{classes}", path, tmp_path / "unpacked"):
        loaded = data.load(source)
        assert loaded.classes == ("apple", "bee")
        assert len(loaded.train) == (20 if classes == 10 else 4)
        assert loaded.val.labels.tolist() == [0, 1, 0, 1]
        assert (loaded.val.samples() == planes.transpose(0, 2, 3, 1)).all()


def test_a_copy_in_the_cache_is_used_and_a_damaged_download_is_mended(tmp_path, cache, publish):
    archive, _ = write_cifar(tmp_path, 10)
    requests = publish("cifar-10")
    (folder := cache / "datasets/cifar-10").mkdir(parents=True)
    copy, _ = write_cifar(folder, 10)
    expected = data.load("cifar-10").fingerprint
    assert not requests

    copy.write_bytes(archive.read_bytes()[:-8] + bytes(8))  # only its checksum is wrong

    assert (data.load("cifar-10").fingerprint, len(requests)) == (expected, 1)


@pytest.mark.parametrize("classes", [10, 100])
def test_pickled_cifar_reads_like_the_binary_version_and_runs_nothing(tmp_path, classes):
    binary, planes = write_cifar(tmp_path, classes)
    if classes == 10:
        inside, meta, key = "cifar-10-batches-py", "batches.meta", "label"
        names = ["test_batch", *(f"data_batch_{n}" for n in range(1, 6))]
    else:
        inside, meta, key, names = "cifar-100-python", "meta", "fine_label", ["test", "train"]
    batch = {"data": planes.reshape(4, -1), f"{key}s": [0, 1, 0, 1], "filenames": [*"abcd"]}
    (folder := tmp_path / "copy" / inside).mkdir(parents=True)
    for name, content in {
        meta: {f"{key}_names": ["apple", "bee"]},
        **dict.fromkeys(names, batch),
    }.items():
        (folder / name).write_bytes(pickle.dumps(content))
    with tarfile.open(archive := tmp_path / f"cifar-{classes}-python.tar.gz", "w:gz") as file:
        file.add(folder, inside)

    for source in (archive, folder, folder.parent):
        assert data.load(source).fingerprint == data.load(binary).fingerprint
    for spoilt in ({"data": print}, batch | {f"{key}s": [0, 1]}, batch | {f"{key}s": [-1] * 4}):
        (folder / names[0]).write_bytes(pickle.dumps(spoilt))
        with pytest.raises(data.DataError, match=f"{names[0]} is damaged"):
            data.load(folder)


def test_what_would_expand_too_far_is_refused_from_its_header(tmp_path):
    write_mnist(tmp_path / "idx", "")
    header = struct.pack(">4I", 0x803, 2**31, 28, 28)
    (tmp_path / "idx/train-images-idx3-ubyte").write_bytes(header)
    member = tarfile.TarInfo("huge")
    member.size = 2**32
    (tmp_path / "cifar-10-binary.tar.gz").write_bytes(gzip.compress(member.tobuf()))

    for source in (tmp_path / "idx", tmp_path):
        with pytest.raises(data.DataError, match="over the limit"):
            data.load(source)


@given(share=st.floats(0, 0.9), suffix=st.sampled_from(["", ".gz"]), name=st.integers(0, 3))
def test_a_truncated_file_is_named(tmp_path_factory, share, suffix, name):
    write_mnist(folder := tmp_path_factory.mktemp("copy"), suffix)
    path = sorted(folder.iterdir())[name]
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])

    with pytest.raises(data.DataError, match=path.name):
        data.load(folder)
