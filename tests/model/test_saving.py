import io
import json
import os
import pickle
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from singa import autograd, layer, model, tensor
from support.models import Small, assert_states_equal, batch, compiled, put, states_of, train

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=["states", "safetensors"])
def form(request):
    return request.param


def save(net, form, path):
    getattr(net, f"save_{form}")(path)


def load(net, form, path):
    return getattr(net, f"load_{form}")(path)


class Block(layer.Layer):
    def __init__(self):
        self.conv, self.bn = layer.Conv2d(4, 3, padding=1, bias=False), layer.BatchNorm2d()

    def forward(self, x):
        return autograd.relu(self.bn(self.conv(x)))


class Cnn(model.Model):
    def __init__(self):
        self.conv1, self.block = layer.Conv2d(3, 3), Block()
        self.pool, self.fc = layer.MaxPool2d(2, 2), layer.Linear(5)

    def forward(self, x):
        return self.fc(autograd.flatten(self.pool(self.block(self.conv1(x)))))


@pytest.mark.parametrize(
    "file",
    ["singa-files/states/cnn.zip", "states-format-1/cnn.zip", "states-format-1/cnn.safetensors"],
)
def test_singas_file_and_our_samples_load(dev, use_graph, file):
    expected, net = np.load(FIXTURES / "singa-files/states/cnn.npz"), Cnn()
    x = put(dev, expected["input"])
    net.compile([x], is_train=False, use_graph=use_graph)
    net(x)
    if file.endswith("zip"):
        extras = net.load_states(FIXTURES / file)
        assert list(extras) == ["epoch", "lr"]
        for name, found in extras.items():
            np.testing.assert_array_equal(
                tensor.to_numpy(found), expected[f"aux/{name}"], strict=True
            )
    else:
        assert net.load_safetensors(FIXTURES / file) == {"note": "a sample"}
    assert_states_equal(net, {n[6:]: expected[n] for n in expected if n.startswith("state/")})
    np.testing.assert_allclose(tensor.to_numpy(net(x)), expected["output"], rtol=1e-4, atol=1e-5)


def contents(path):
    with zipfile.ZipFile(path) as archive:
        members = {info.filename: info.compress_type for info in archive.infolist()}
        arrays = dict(np.load(io.BytesIO(archive.read("tensor_dict.npz"))))
        return members, json.loads(archive.read("states_attr.json")), arrays


def test_our_zip_holds_what_singas_does(tmp_path):
    theirs, net = FIXTURES / "singa-files/states/cnn.zip", Cnn()
    net.compile([tensor.Tensor((2, 2, 6, 6))])
    net.save_states(tmp_path / "no suffix", net.load_states(theirs))
    np.testing.assert_equal(contents(tmp_path / "no suffix"), contents(theirs))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])
def test_states_come_back_exactly(dev, form, dtype, tmp_path):
    nets = Small(), Small()
    for net in nets:
        net.compile([batch(dev)[0].as_type(getattr(tensor, dtype))])
    save(nets[0], form, tmp_path / "é x")
    assert load(nets[1], form, str(tmp_path / "é x")) == {}
    assert_states_equal(nets[1], states_of(nets[0]))


def test_a_model_inside_another_saves_its_own_paths(dev, form, tmp_path):
    holder, alone = model.Model(), compiled(Small(), dev, False)
    holder.part = compiled(Small(), dev, False)
    train(holder.part, dev, 1)
    save(holder.part, form, tmp_path / "a")
    load(alone, form, tmp_path / "a")
    train(holder.part, dev, 1)
    load(holder.part, form, tmp_path / "a")
    assert_states_equal(holder, {f"part.{name}": x for name, x in states_of(alone).items()})


def test_auxiliary_tensors_keep_their_names_and_dtypes(dev, tmp_path):
    net = compiled(Small(), dev, False)
    dtypes = {"file": tensor.int64, "a/é.npy": tensor.bfloat16, "allow_pickle": tensor.uint8}
    extras = {name: put(dev, [[1, 2], [3, 4]]).as_type(kind).T() for name, kind in dtypes.items()}
    net.save_states(tmp_path / "a", extras)
    found = net.load_states(tmp_path / "a")
    assert {name: x.dtype for name, x in found.items()} == dtypes
    assert all(tensor.to_numpy(x).tolist() == [[1, 3], [2, 4]] for x in found.values())


def test_another_programs_safetensors_file_is_converted(dev, tmp_path):
    net = compiled(Small(), dev, False)
    arrays = {name: np.full(x.shape, 0.5, np.float16) for name, x in states_of(net).items()}
    safetensors.numpy.save_file(arrays, tmp_path / "a")
    net.load_safetensors(tmp_path / "a")
    assert_states_equal(net, {name: x.astype(np.float32) for name, x in arrays.items()})

    safetensors.numpy.save_file(arrays | {"out.b": np.full(3, 1e300)}, tmp_path / "a")
    with pytest.raises(ValueError, match=r"float64 values for out.b.*float32 cannot hold"):
        net.load_safetensors(tmp_path / "a")
    safetensors.numpy.save_file(arrays, tmp_path / "a", {"lionet.states.version": "2"})
    with pytest.raises(ValueError, match=r"version '2'.*Upgrade"):
        net.load_safetensors(tmp_path / "a")


def test_a_file_that_does_not_fit_is_listed_and_not_loaded(dev, form, tmp_path):
    other = Small()
    other.hidden, other.out = layer.Linear(6), layer.Linear(3, bias=False)
    save(compiled(other, dev, False, width=8), form, tmp_path / "a")
    net = compiled(Small(), dev, False)
    train(net, dev, 1)
    before = states_of(net)
    with pytest.raises(ValueError, match="nothing was loaded") as caught:
        load(net, form, tmp_path / "a")
    assert str(caught.value).splitlines()[1:4] == [
        "  Missing from the file: out.b",
        "  Not in the model: hidden.b",
        "  Wrong shape: hidden.W is (8, 6) in the file and (7, 6) in the model",
    ]
    assert_states_equal(net, before)
    with pytest.raises(ValueError, match="call `compile` first"):
        load(Small(), form, tmp_path / "a")
    with pytest.raises(FileNotFoundError, match="absent"):
        load(net, form, tmp_path / "absent")


def test_a_layer_that_refuses_its_states_leaves_all_as_they_were(dev, form, tmp_path):
    class Refusing(Small):
        def set_states(self, states):
            super().set_states(states)
            raise KeyError("refused")

    net = compiled(Refusing(), dev, False)
    save(net, form, tmp_path / "a")
    train(net, dev, 1)
    before = states_of(net)
    with pytest.raises(KeyError, match="refused"):
        load(net, form, tmp_path / "a")
    assert_states_equal(net, before)


def test_a_failed_save_leaves_the_old_file(dev, form, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    net = compiled(Small(), dev, False)
    save(net, form, tmp_path / "a")
    old = (tmp_path / "a").read_bytes()
    train(net, dev, 1)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", full_disk)
        save(net, form, tmp_path / "a")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [old]
    save(net, form, tmp_path / "a")
    assert (tmp_path / "a").read_bytes() != old


def test_a_damaged_file_is_refused_or_read_whole(form, tmp_path):
    """Safetensors has no checksum, so only its header is damaged here."""
    net, path = compiled(Small(), tensor.Tensor().device, False), tmp_path / "a"
    save(net, form, path)
    good, before, rng = path.read_bytes(), states_of(net), np.random.default_rng(0)
    reach = len(good) if form == "states" else 8 + int.from_bytes(good[:8], "little")
    cases = [good[:length] for length in range(0, len(good), 37)]
    for at in rng.integers(reach, size=300):
        cases.append(good[:at] + bytes([good[at] ^ 1 << rng.integers(8)]) + good[at + 1 :])
    errors = []
    for case in cases:
        path.write_bytes(case)
        try:
            load(net, form, path)
        except ValueError as error:
            errors.append(str(error))
        assert_states_equal(net, before)
    assert len(errors) > 200
    assert all(str(path) in message for message in errors)


def with_extra(path, shape, write):
    """Rewrite a saved file with one more auxiliary entry, whose `.npy` comes from `write`."""
    with zipfile.ZipFile(path) as archive:
        inner = io.BytesIO(archive.read("tensor_dict.npz"))
        table = json.loads(archive.read("states_attr.json"))
    with zipfile.ZipFile(inner, "a", zipfile.ZIP_DEFLATED) as npz, npz.open("x.npy", "w") as member:
        write(member)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("tensor_dict.npz", inner.getvalue())
        row = {"state_type": 1, "shape": shape, "dtype": 0}
        archive.writestr("states_attr.json", json.dumps(table | {"x": row}))


def test_loading_runs_no_code(dev, form, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    net = compiled(Small(), dev, False)
    (tmp_path / "pickle").write_bytes(pickle.dumps(Trap()))
    net.save_states(tmp_path / "zip")
    with_extra(tmp_path / "zip", [1], lambda member: np.save(member, np.array([Trap()])))
    for name in ("pickle", "zip"):
        with pytest.raises(ValueError, match="nothing was loaded"):
            load(net, form, tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("real_bytes", "words"), [(0, "stated shape"), (8 << 20, "past the limit")]
)
def test_sizes_are_checked_before_memory_is_taken(dev, tmp_path, monkeypatch, real_bytes, words):
    def write(member):
        header = {"descr": "<f4", "fortran_order": False, "shape": (length,)}
        np.lib.format.write_array_header_1_0(member, header)
        member.write(bytes(real_bytes))

    monkeypatch.setattr("singa.model._zip.SPARE_BYTES", 1 << 20)
    net, length = compiled(Small(), dev, False), real_bytes // 4 or 1 << 40
    net.save_states(tmp_path / "a")
    with_extra(tmp_path / "a", [length], write)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=words):
            net.load_states(tmp_path / "a")
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()


def test_what_cannot_be_saved_is_explained(dev, form, tmp_path):
    with pytest.raises(ValueError, match="Call `compile` first"):
        save(Small(), form, tmp_path / "a")
    net = compiled(Small(), dev, False)
    with pytest.raises(TypeError, match="got int for 'epoch'"):
        getattr(net, f"save_{form}")(tmp_path / "a", {"epoch": 3})
    with pytest.raises(ValueError, match=r"name 'out\.W'"):
        net.save_states(tmp_path / "a", {"out.W": net.out.b})
    assert not list(tmp_path.iterdir())
