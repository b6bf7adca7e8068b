import shutil
import subprocess
import sys
from contextlib import suppress
from itertools import permutations

import numpy as np
import pytest

from singa import io, tensor
from singa.proto import core_pb2
from singa.snapshot import Snapshot
from support.damage import mutations


def read(prefix):
    return {name: tensor.to_numpy(t) for name, t in Snapshot(prefix, False).read().items()}


def one_record(tmp_path, **fields):
    with io.BinFileWriter(tmp_path / "s.bin") as writer:
        writer.write("w", core_pb2.TensorProto(**{"data_type": 0, **fields}).SerializeToString())
    return tmp_path / "s"


@pytest.mark.parametrize(
    "name",
    [f"snapshot/v{release}" for release in ("1_0", "1_1", "2_0", "3_0", "3_0_plain")]
    + ["feedforward/net_2_0"],
)
def test_every_releases_snapshot_gives_its_tensors(samples, name):
    with np.load(samples / f"{name}.npz") as expected:
        found = read(samples / name)
        assert list(found) == list(expected)
        for key, array in found.items():
            np.testing.assert_array_equal(array, expected[key], strict=True)


@pytest.mark.parametrize("buffer_size", [10, 1e-6])
def test_our_snapshot_is_singas_byte_for_byte(samples, tmp_path, dev, buffer_size):
    with (
        np.load(samples / "snapshot/v3_0_plain.npz") as arrays,
        Snapshot(tmp_path / "s", True, buffer_size) as snapshot,
    ):
        for name, array in arrays.items():
            snapshot.write(name, tensor.from_numpy(array, dev))
    for suffix in (".bin", ".desc"):
        theirs = samples / f"snapshot/v3_0_plain{suffix}"
        assert (tmp_path / f"s{suffix}").read_bytes() == theirs.read_bytes()


def test_unusual_tensors_survive(tmp_path):
    tensors = {
        "view é": tensor.from_numpy(np.arange(6).reshape(2, 3) - 2**31).transpose(),
        "precise": tensor.from_numpy([np.pi, np.nan, -np.inf], dtype=np.float64),
        "large": tensor.random((3, 50_000)),
        "none": tensor.Tensor(),
        "no rows": tensor.Tensor((0, 3)),
    }
    with Snapshot(tmp_path / "s", True) as snapshot:
        for name, t in tensors.items():
            snapshot.write(name, t)
    for name, t in Snapshot(tmp_path / "s", False).read().items():
        assert t.shape == tensors[name].shape
        np.testing.assert_array_equal(*map(tensor.to_numpy, (t, tensors.pop(name))), strict=True)
    assert not tensors


@pytest.mark.parametrize("axes", list(permutations(range(4))))
def test_strides_of_any_permutation_are_followed(tmp_path, axes):
    view = np.arange(24, dtype=np.float32).reshape(2, 1, 3, 4).transpose(axes)
    strides = [step // 4 for step in view.strides]
    prefix = one_record(tmp_path, shape=view.shape, stride=strides, float_data=range(24))
    np.testing.assert_array_equal(read(prefix)["w"], view)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"shape": [2**31, 2**31], "stride": [0, 0], "float_data": [1]}, "but 1 values"),
        ({"shape": [0, 2**31, 2**31]}, "but 0 values"),
        ({"shape": [2, 2], "stride": [9, 1], "float_data": range(4)}, "strides"),
        ({"shape": [2, 2], "stride": [2], "float_data": range(4)}, "strides"),
        ({"shape": [1] * 99, "float_data": [1]}, "99 axes"),
        ({"shape": [1], "data_type": core_pb2.kChar}, "float32, int32 or float64"),
    ],
)
def test_an_impossible_tensor_is_refused(tmp_path, fields, cause):
    with pytest.raises(io.FormatError, match=rf"s\.bin: record 0 \('w'\).*{cause}"):
        read(one_record(tmp_path, **fields))


def test_a_cut_at_any_byte_is_an_error(samples, tmp_path):
    shutil.copy(samples / "snapshot/v3_0_plain.desc", tmp_path / "s.desc")
    data = (samples / "snapshot/v3_0_plain.bin").read_bytes()
    for size in range(len(data)):
        (tmp_path / "s.bin").write_bytes(data[:size])
        with pytest.raises(io.FormatError, match="cut short"):
            read(tmp_path / "s")


@pytest.mark.parametrize("name", ["v1_0.model", "v3_0.bin"])
def test_damage_gives_an_error_or_tensors_no_larger_than_the_file(samples, tmp_path, name):
    errors = 0
    for data in mutations((samples / "snapshot" / name).read_bytes(), 300):
        (tmp_path / "s.bin").write_bytes(data)
        try:
            assert sum(array.size for array in read(tmp_path / "s").values()) <= len(data)
        except io.FormatError as error:
            assert "s.bin: record " in str(error)
            errors += 1
    assert 0 < errors < 300


def test_a_snapshot_is_finished_when_dropped_or_opened_again(tmp_path):
    Snapshot(tmp_path / "s", True).write("dropped", tensor.ones((1,)))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["s.bin", "s.desc"]
    snapshot = Snapshot(tmp_path / "s", True)
    snapshot.write("kept", tensor.ones((1,)))
    snapshot.write("dropped", tensor.ones((1,)))
    assert list(read(tmp_path / "s")) == ["kept", "dropped"]
    with pytest.raises(ValueError, match="not open for writing"):
        snapshot.write("late", tensor.ones((1,)))


def test_a_failure_leaves_the_old_snapshot(tmp_path):
    with Snapshot(tmp_path / "s", True) as snapshot:
        snapshot.write("old", tensor.ones((1,)))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match="already has 'new'"), Snapshot(tmp_path / "s", True) as s:
        s.write("new", tensor.ones((1,)))
        s.write("new", tensor.ones((1,)))
    del s
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("names", "last_step"),
    [("a", lambda _: 1 / 0), ("ab", lambda snapshot: snapshot.write("c", np.ones(1)))],
)
def test_a_writer_dropped_after_a_caught_exception_leaves_the_old(tmp_path, names, last_step):
    def save(names, number, last_step=id):
        snapshot = Snapshot(tmp_path / "s", True)
        for name in names:
            snapshot.write(name, tensor.ones((1,)) * number)
        last_step(snapshot)

    save("ab", 0)
    save("ab", 1)
    with pytest.warns(UserWarning, match="old one is kept"), suppress(ZeroDivisionError, TypeError):
        save(names, 2, last_step)
    assert read(tmp_path / "s") == {"a": 1, "b": 1}
    assert read(tmp_path / "s.unfinished") == dict.fromkeys(names, 2)
    save("a", 3, Snapshot.close)
    assert read(tmp_path / "s") == {"a": 3}


def test_a_script_that_dies_while_writing_loses_neither_snapshot(tmp_path):
    with Snapshot(tmp_path / "s", True) as snapshot:
        snapshot.write("old", tensor.ones((1,)))
    script = (
        "from singa import snapshot, tensor\n"
        "s = snapshot.Snapshot('s', True); s.write('old', tensor.Tensor((1,))); 1 / 0"
    )

    ended = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)

    assert b"the old one is kept" in ended.stderr
    assert [read(tmp_path / name)["old"].item() for name in ("s", "s.unfinished")] == [1, 0]
    assert len(list(tmp_path.iterdir())) == 3


def test_misuse_is_explained(tmp_path):
    with pytest.raises(FileNotFoundError, match="without the suffix"):
        Snapshot(tmp_path / "s.bin", False)
    with pytest.raises(TypeError, match="True to write"):
        Snapshot(tmp_path / "s", "r")
    with Snapshot(tmp_path / "s", True) as snapshot:
        with pytest.raises(TypeError, match="'half' is float16"):
            snapshot.write("half", tensor.Tensor((1,), dtype=tensor.float16))
        with pytest.raises(ValueError, match="not open for reading"):
            snapshot.read()
