"""A small sample of each stored format, and the contents that it must keep giving.

`python tests/compat/samples.py tests/fixtures/written-by-X.Y` writes a release's set, which is
never changed afterwards. Model states, image runs, recipes and pickled tensors have their samples
beside those folders.
"""

import contextlib
import pickle
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from singa import autograd, converter, io, layer, model, net, opt, snapshot, tensor
from singa._cli import main
from singa.proto import caffe_pb2

RECORDS = [(b"first", b"one"), (b"second", bytes(range(11, 256))), (b"third", "é".encode())]
ARRAYS = {
    "w": np.arange(6, dtype=np.float32).reshape(2, 3) / 4,
    "counts": np.array([-1, 2**31 - 1], np.int32),
    "précis": np.array([1 / 3]),
}
COLOURS = {"blue": (0, 0, 250), "red": (250, 0, 0)}
X = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
Y = (X[:, 0] > 0).astype(np.int32)

_NET = """
layer { name: "x" type: "Data" top: "x" top: "y" transform_param { scale: 0.001 }
  data_param { source: "datums.lmdb" backend: LMDB batch_size: 2 } }
layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc"
  inner_product_param { num_output: 2 weight_filler { type: "gaussian" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "y" top: "loss" }
"""
_SOLVER = """
net: "net.prototxt" base_lr: 1 momentum: 0.9 lr_policy: "fixed" max_iter: 9
snapshot_prefix: "caffe"
"""


class Tiny(model.Model):
    def __init__(self):
        super().__init__()
        self.hidden, self.out = layer.Linear(4), layer.Linear(2)

    def forward(self, x):
        return self.out(autograd.tanh(self.hidden(x)))


def tiny():
    made = Tiny()
    made.compile([tensor.from_numpy(X)], is_train=True)
    return made


def step(network, optimizer):
    network.train()
    logits = network.forward(tensor.from_numpy(X))
    optimizer(autograd.softmax_cross_entropy(logits, tensor.from_numpy(Y)))
    return network.predict(X)


def outputs_of(layers):
    shapes = (1, 2, 4, 3), (2, 4, 3), (2, 4, 3)
    pairs = zip(layers, shapes, strict=True)
    return np.concatenate([np.ravel(f(tensor.from_numpy(X.reshape(shape)))) for f, shape in pairs])


def dense_net():
    made = net.FeedForwardNet()
    made.add(layer.Dense("dense", 3, input_sample_shape=(2,)))
    return made


def _write_records():
    writers = {"records.bin": io.BinFileWriter, "records.txt": io.TextFileWriter}
    for name, kind in (writers | {"records.lmdb": io.LMDBWriter}).items():
        with kind(name) as writer:
            for key, value in RECORDS:
                writer.write(key, value)
    sample = [tensor.from_numpy(ARRAYS["w"]), tensor.from_numpy(np.array([7], np.int32))]
    with io.TextFileWriter("encoded.csv") as writer:
        writer.write("", io.CSVEncoder().encode(sample))
    for name, colour in COLOURS.items():
        Path("pictures", name).mkdir(parents=True)
        for side in (8, 9):
            Image.new("RGB", (side, side), colour).save(f"pictures/{name}/{side}.png")
    for name in ("packed.bin", "packed.lmdb"):
        assert main(["pack", "pictures", name]) == 0


def _write_parameters():
    with snapshot.Snapshot("snapshot", True) as file:
        for name, array in ARRAYS.items():
            file.write(name, tensor.from_numpy(array, dtype=array.dtype))
    dense = dense_net()
    for parameter, array in zip(dense.param_values(), (ARRAYS["w"], ARRAYS["w"][1]), strict=True):
        parameter.copy_from_numpy(array)
    dense.save("net")
    dense.save("net", use_pickle=True)


def _write_training():
    network, optimizer = tiny(), opt.Adam(0.1)
    expected = {"output": step(network, optimizer)}
    network.save_safetensors("tiny.safetensors")
    Path("adam.pickle").write_bytes(pickle.dumps(optimizer.get_states(), protocol=4))
    from singa import sonnx

    sonnx.save(sonnx.export_model(network, [tensor.from_numpy(X)], free_batch=True), "tiny.onnx")
    expected["next output"] = step(network, optimizer)

    network = tiny()
    network.load_safetensors("tiny.safetensors")
    network.fit(X, Y, epochs=3, batch_size=4, out="fit-run", on_epoch=lambda _: True)
    network = tiny()
    network.load_safetensors("tiny.safetensors")
    network.fit(X, Y, epochs=3, batch_size=4)
    expected["fitted output"] = network.predict(X)

    images = [layer.Conv2d(2, 2), layer.BatchNorm2d(), layer.MaxPool2d((2, 1)), layer.ReLU()]
    layers = [layer.Sequential(*images), layer.CudnnRNN(2), layer.TransformerBlock(1)]
    autograd.training = False
    expected["layers"] = outputs_of(layers)
    Path("layers.pickle").write_bytes(pickle.dumps(layers, protocol=4))

    with io.LMDBWriter("datums.lmdb") as writer:
        for label, (name, colour) in enumerate(COLOURS.items()):
            datum = caffe_pb2.Datum(channels=3, height=1, width=1, data=bytes(colour), label=label)
            writer.write(name, datum.SerializeToString())
    Path("net.prototxt").write_text(_NET.lstrip())
    Path("solver.prototxt").write_text(_SOLVER.lstrip())
    solver = converter.CaffeSolver("solver.prototxt")
    solver.step()
    solver.snapshot()
    expected["caffe losses"] = np.concatenate([solver.step()["loss"] for _ in range(2)])
    np.savez("expected.npz", **expected)


def _write_table_run():
    """Its table spells dates in several ways, and has a comma that may be a decimal mark."""
    days = ["2024-01-15", "15 Jan 2024", "2024-02-20", "45342"]
    rows = [f'"{n % 7 + 1},{n * 37:03}",{days[n % 4]},{"ab"[n % 7 > 3]}\n' for n in range(20)]
    Path("table.csv").write_text("".join(["weight,date,class\n", *rows]))
    Path("new.csv").write_text(
        'date,weight\n2024-01-15,"2,100"\n45342,"6,000"\n1/15/2024,"5,500"\n'
    )
    assert main(["train", "--data", "table.csv", "--epochs", "2", "--out", "table-run"]) == 0
    assert main(["predict", "table-run", "new.csv", "--out", "predicted.csv"]) == 0
    Path("table-run/checkpoint.safetensors").unlink()  # the largest by far; the other runs resume


def write(folder):
    folder.mkdir()
    with contextlib.chdir(folder):
        _write_records()
        _write_parameters()
        _write_training()
        _write_table_run()
    for path in list(folder.rglob("*")):
        if path.name in ("lock.mdb", "report.html"):
            path.unlink()
        elif path.suffix in (".json", ".csv"):
            path.write_bytes(path.read_bytes().replace(f"{folder}/".encode(), b""))


if __name__ == "__main__":
    write(Path(sys.argv[1]).resolve())
