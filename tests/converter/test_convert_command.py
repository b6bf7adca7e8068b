"""`singa convert`, checked in ONNX Runtime."""

import json

import numpy as np
import pytest

from singa._cli import main
from support.caffe import FIXTURES, assert_close
from support.optional import need

INDEX = json.loads((FIXTURES / "index.json").read_text())


def converted(name, path, *options):
    need("onnx")
    runtime, folder = need("onnxruntime"), FIXTURES / name
    files = folder / "deploy.prototxt", folder / "weights.caffemodel", path
    assert main(["convert", *map(str, files), *options]) == 0
    return runtime.InferenceSession(path), np.load(folder / "expected.npz")


OPTIONS = {"fcn": ["--shape", "data=1,3,13,10", "--free-batch"], "misc": []}


@pytest.mark.parametrize("name", INDEX)
def test_onnx_runtime_gives_caffes_outputs(name, tmp_path):
    options = OPTIONS.get(name, ["--free-batch"])
    session, expected = converted(name, tmp_path / "net.onnx", *options)
    feeds = {blob: expected[f"input/{blob}"] for blob in INDEX[name]["inputs"]}
    if options:  # a batch of another size than declared
        feeds = {blob: np.concatenate([x] * 3) for blob, x in feeds.items()}
    for blob in INDEX[name]["outputs"]:
        wanted = np.concatenate([expected[f"output/{blob}"]] * (3 if options else 1))
        assert_close(session.run([blob], feeds)[0], wanted, blob)


def test_the_declared_batch_size_is_the_default(tmp_path, capsys):
    session, _ = converted("lenet", tmp_path / "net.onnx")
    assert all(isinstance(n, int) for n in session.get_inputs()[0].shape)
    assert capsys.readouterr().out == f"{tmp_path / 'net.onnx'}\n"


def test_weights_of_another_net_leave_no_file(tmp_path, capsys):
    need("onnx")
    files = FIXTURES / "lenet/deploy.prototxt", FIXTURES / "resnet/weights.caffemodel"
    assert main(["convert", *map(str, files), str(tmp_path / "net.onnx")]) == 2
    assert "weights.caffemodel" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
