import json
from pathlib import Path

import pytest

from singa import profiler
from singa.profiler import _profile
from support.optional import need


@pytest.fixture(autouse=True)
def _without_measuring_the_ceilings(monkeypatch):
    monkeypatch.setattr(_profile, "measure_ceilings", lambda _: profiler.Ceilings(100.0, 10.0))


def products(trace):
    events = json.loads(Path(trace).read_text())["traceEvents"]
    return [event["name"] for event in events if "Contract" in event["name"]]


@pytest.mark.parametrize(("flags", "count"), [((), 8), (("--inference",), 3)])
def test_a_model_of_the_zoo(singa, flags, count):
    options = "--batch-size", 5, "--steps", 2, "--top", 2, "--trace", "t.json"
    lines = singa("profile", "mlp", *options, *flags).out.splitlines()
    assert lines[0].startswith(f"mlp, {'inference' if flags else 'training'}, batch 5: ")
    assert [line.split()[-1] for line in lines[5:]] == ["more", "Python", "all", "t.json"]
    assert len(products("t.json")) == 2 * count and "(5, 784)" in products("t.json")[0]


def test_a_model_with_its_own_step(singa):
    assert "(3, 784)" in singa("profile", "rbm", "--batch-size", 3, "--steps", 1).out


def test_a_run_is_left_as_it_was_and_its_export_is_profiled_too(singa, table):
    singa("train", "mlp", "--data", table, "--epochs", 1, "--out", "run")
    before = Path("run/model.safetensors").read_bytes()
    assert "run, training" in singa("profile", "run").out
    assert Path("run/model.safetensors").read_bytes() == before

    need("onnx")
    singa("export", "run")
    out = singa("profile", "run/model.onnx", "--batch-size", 3).out
    assert "inference, batch 3" in out and "(3, 256) (256, 256)" in out
    assert "no free axis" in singa("profile", "run/model.onnx", "--length", 4, code=2).err


def test_free_axes_of_an_onnx_file_need_a_length(singa):
    onnx = need("onnx")
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[2, T] x) => (y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), "m.onnx")
    assert "--length" in singa("profile", "m.onnx", code=2).err
    assert "--batch-size 2" in singa("profile", "m.onnx", "--length", 7, code=2).err
    assert "(2, 7)" in singa("profile", "m.onnx", "--length", 7, "--batch-size", 2).out
    Path("m.onnx").write_bytes(b"\xff" * 20)
    assert "not an ONNX file" in singa("profile", "m.onnx", code=2).err


def test_bad_arguments_are_explained(singa):
    assert "singa zoo" in singa("profile", "nothing", code=2).err
    assert "ONNX files" in singa("profile", "mlp", "--length", 3, code=2).err
