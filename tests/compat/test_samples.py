"""What each release wrote still opens, whole."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from compat import samples
from compat.samples import ARRAYS, COLOURS, RECORDS, X, Y

import singa
from singa import converter, data, io, opt, snapshot, tensor
from singa._cli import main
from support.optional import need
from support.runs import metrics, read_csv

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(autouse=True, params=sorted(p.name for p in FIXTURES.glob("written-by-*")))
def _in_a_copy(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / request.param, tmp_path / "copy"))


def assert_expected(name, found):
    with np.load("expected.npz") as expected:
        np.testing.assert_allclose(found, expected[name], rtol=1e-4, atol=1e-5)


def trained():
    network = samples.tiny()
    network.load_safetensors("tiny.safetensors")
    return network


@pytest.mark.parametrize("kind", ["BinFile", "TextFile", "LMDB"])
def test_records_read_back_and_take_more(kind):
    path = {"BinFile": "records.bin", "TextFile": "records.txt", "LMDB": "records.lmdb"}[kind]
    expected = [*RECORDS, (b"zero", b"more")]
    if kind == "LMDB":
        need("lmdb")
    if kind == "TextFile":
        expected = [(b"%d" % n, value) for n, (_, value) in enumerate(expected)]
    with getattr(io, f"{kind}Writer")(path, "append") as writer:
        writer.write("zero", "more")
    with getattr(io, f"{kind}Reader")(path) as reader:
        assert list(reader) == expected


def test_an_encoded_line_decodes():
    values, label = io.CSVDecoder(has_label=True).decode(Path("encoded.csv").read_bytes())
    assert (np.array(values) == ARRAYS["w"].ravel()).all() and int(label) == 7


@pytest.mark.parametrize("path", ["packed.bin", "packed.lmdb"])
def test_packed_images_load_with_their_classes(path):
    if path.endswith("lmdb"):
        need("lmdb")
    found = data.load(path, val=0, size=1)
    assert found.classes == tuple(COLOURS) and sorted(found.train.labels) == [0, 0, 1, 1]
    colours = np.array([*COLOURS.values()])[found.train.labels]
    np.testing.assert_allclose(found.train.samples()[:, 0, 0], colours, atol=2)


def test_a_snapshot_reads_back():
    found = snapshot.Snapshot("snapshot", False).read()
    assert list(found) == list(ARRAYS)
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(tensor.to_numpy(found[name]), array, strict=True)


@pytest.mark.parametrize("use_pickle", [False, True])
def test_a_nets_parameters_load(use_pickle):
    (dense := samples.dense_net()).load("net", use_pickle=use_pickle)
    found = [tensor.to_numpy(parameter) for parameter in dense.param_values()]
    np.testing.assert_equal(found, [ARRAYS["w"], ARRAYS["w"][1]])


def test_pickled_optimizer_states_give_the_same_next_step():
    optimizer = opt.Adam(0.1)
    optimizer.set_states(pickle.loads(Path("adam.pickle").read_bytes()))
    assert_expected("next output", samples.step(trained(), optimizer))


def test_pickled_layers_compute_the_same():
    assert_expected("layers", samples.outputs_of(pickle.loads(Path("layers.pickle").read_bytes())))


def test_an_exported_model_imports():
    need("onnx")
    assert_expected("output", singa.sonnx.prepare(singa.sonnx.load("tiny.onnx")).run([X])[0])


def test_a_caffe_snapshot_restores():
    need("lmdb")
    (solver := converter.CaffeSolver("solver.prototxt")).restore("caffe_iter_1.solverstate")
    assert_expected("caffe losses", np.concatenate([solver.step()["loss"] for _ in range(2)]))


def test_a_run_of_fit_resumes():
    (network := samples.tiny()).fit(X, Y, epochs=3, batch_size=4, out="fit-run", resume=True)
    assert_expected("fitted output", network.predict(X))


@pytest.mark.filterwarnings("ignore:.*may be 2.1 or 2100")
def test_a_run_on_a_table_predicts_and_evaluates(capsys):
    _, *expected = read_csv("predicted.csv")
    found = [prediction[:3] for prediction in singa.load_run("table-run").predict("new.csv")]
    assert found == [(row, label, pytest.approx(float(p), abs=2e-4)) for row, label, p in expected]

    assert main(["evaluate", "table-run"]) == 0
    assert f"Accuracy: {metrics('table-run')[-1]['val_accuracy']:.4f}" in capsys.readouterr().out


def test_newer_arrays_in_a_run_are_refused():
    for path in Path().glob("*-run/*.safetensors"):
        with safetensors.safe_open(path, "numpy") as file:
            notes = file.metadata() | {"lionet.run.version": "99"}
        path.write_bytes(safetensors.numpy.save(safetensors.numpy.load(path.read_bytes()), notes))
    with pytest.raises(ValueError, match=r"model\.safetensors has format 99.*Upgrade"):
        singa.load_run("table-run")
    with pytest.raises(ValueError, match=r"checkpoint\.safetensors has format 99.*Upgrade"):
        samples.tiny().fit(X, Y, epochs=3, batch_size=4, out="fit-run", resume=True)


@pytest.mark.filterwarnings("ignore:.*may be 1 or 1000")
def test_a_table_loads_as_it_did_for_its_run():
    stored = json.loads(Path("table-run/run.json").read_text("utf-8"))
    found = data.load("table.csv", recipe=data.Recipe.from_dict(stored["recipe"]))
    assert found.fingerprint == stored["fingerprint"]
