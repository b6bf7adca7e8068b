"""The files of `FeedForwardNet.save`."""

import os
import pickle
import struct
import tracemalloc

import numpy as np
import pytest

from singa import io, tensor
from singa.io._parameters import load_parameters, save_parameters
from singa.io._pickles import read_pickled_arrays
from singa.snapshot import Snapshot
from support.damage import mutations


def stored(samples, release):
    with np.load(samples / f"feedforward/net_{release}.npz") as arrays:
        return {k.replace("_", "/"): v for k, v in arrays.items() if k != "SINGA_VERSION"}


@pytest.mark.parametrize(
    ("name", "use_pickle"),
    [("1_0", True), ("1_0.pickle", True), ("2_0", True), ("2_0", False), ("2_0.bin", False)],
)
def test_singas_files_fill_the_parameters(samples, dev, name, use_pickle):
    arrays = stored(samples, name[:3])
    parameters = {key: tensor.zeros(array.shape, dev) for key, array in arrays.items()}
    parameters["new/bias"] = tensor.ones((1,), dev)
    path = samples / f"feedforward/net_{name}"
    load_parameters(path, parameters, use_pickle=use_pickle, partial=True)
    for key, array in {**arrays, "new/bias": [1]}.items():
        np.testing.assert_array_equal(tensor.to_numpy(parameters[key]), array)


def test_saved_files_have_singas_names_and_version(tmp_path):
    weight = np.arange(6, dtype=np.float32).reshape(2, 3)
    for use_pickle in (False, True):
        save_parameters(tmp_path / "net", {"a/w": tensor.from_numpy(weight)}, 10, use_pickle)
    assert sorted(os.listdir(tmp_path)) == ["net.bin", "net.desc", "net.pickle"]
    pickled = pickle.loads((tmp_path / "net.pickle").read_bytes())
    for content in (pickled, Snapshot(tmp_path / "net", False).read()):
        assert list(content) == ["SINGA_VERSION", "a/w"]
        assert int(content["SINGA_VERSION"]) == 3000
        np.testing.assert_array_equal(np.asarray(content["a/w"]), weight)


def test_shapes_must_agree_and_an_error_changes_nothing(samples):
    path = samples / "feedforward/net_2_0"
    parameters = {"conv1/weight": tensor.zeros((4, 3, 3, 3)), "dense/weight": tensor.zeros((3, 16))}
    with pytest.raises(ValueError, match=r"'dense/weight' has shape \(16, 3\).*\(3, 16\)"):
        load_parameters(path, parameters)
    assert not tensor.to_numpy(parameters["conv1/weight"]).any()
    with pytest.raises(io.FormatError, match="none of the net's parameters"):
        load_parameters(path, {"other/weight": tensor.zeros((1,))})


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_numeric_arrays_of_any_layout_are_read(tmp_path, protocol):
    grid = np.arange(6).reshape(2, 3)
    arrays = {"f": np.asfortranarray(grid / 2), "big": grid.astype(">f4"), "a": grid, "b": grid}
    (tmp_path / "p").write_bytes(pickle.dumps(arrays, protocol))
    np.testing.assert_equal(read_pickled_arrays(tmp_path / "p"), arrays)


def test_nothing_in_a_pickle_is_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "p").write_bytes(pickle.dumps({"w": MakesAFolder()}))
    with pytest.raises(io.FormatError, match="mkdir', which is not loaded"):
        read_pickled_arrays(tmp_path / "p")
    assert not (tmp_path / "ran").exists()


REFUSED = {
    "objects": pickle.dumps({"w": np.array([None])}),
    "text": pickle.dumps({"w": np.array(["a"])}),
    "fields": pickle.dumps({"w": np.zeros(1, "f4,i4")}),
    "list": pickle.dumps({"w": [1.0]}),
    "no dict": pickle.dumps(np.zeros(1)),
    "empty": b"",
    "long bytes": pickle.BINBYTES8 + struct.pack("<Q", 2**33),
    "long bytearray": pickle.BYTEARRAY8 + struct.pack("<Q", 2**33),
    "far memo": pickle.NONE + pickle.LONG_BINPUT + struct.pack("<I", 2**30) + pickle.STOP,
    "nested key": b"})" + pickle.TUPLE1 * 100_000 + pickle.NONE + pickle.SETITEM + pickle.STOP,
}


@pytest.mark.parametrize("case", REFUSED)
def test_anything_else_is_refused_in_little_memory(tmp_path, case):
    (tmp_path / "p").write_bytes(REFUSED[case])
    tracemalloc.start()
    with pytest.raises(io.FormatError, match="not a pickled dict of numeric arrays"):
        read_pickled_arrays(tmp_path / "p")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24


@pytest.mark.filterwarnings("ignore:.*invalid.*escape sequence")
@pytest.mark.parametrize("release", ["1_0", "2_0"])
def test_damage_gives_an_error_or_numeric_arrays(samples, tmp_path, release):
    errors = 0
    for data in mutations((samples / f"feedforward/net_{release}.pickle").read_bytes(), 300):
        (tmp_path / "p").write_bytes(data)
        try:
            for item in read_pickled_arrays(tmp_path / "p").values():
                assert isinstance(item, int) or item.dtype.kind in "biuf"
        except io.FormatError:
            errors += 1
    assert 0 < errors < 300
