"""`singa pack` and `singa inspect`."""

import os

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

from singa import data, io, layer, model, tensor
from singa._cli import main
from singa.io._image_records import ImageRecord
from singa.io._index import index_records, record_format
from support.optional import need

COLOURS = {
    "café/a b.JPG": (200, 30, 30),
    "café/deep/b.png": (180, 60, 20),
    "tea/c.bmp": (20, 90, 200),
    "tea/d.jpeg": (30, 200, 90),
}


@pytest.fixture
def singa(capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder. Gives the exit code and all it printed, spaced evenly."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        code = main(list(map(str, arguments)))
        lines = "".join(capsys.readouterr()).splitlines()
        return code, "\n".join(" ".join(line.split()) for line in lines)

    return run


@pytest.fixture
def photos(tmp_path):
    for name, colour in COLOURS.items():
        (path := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 20), colour).save(path)
    (tmp_path / "photos/tea/Thumbs.db").write_bytes(b"litter")
    return tmp_path / "photos"


def records(path):
    return [(key.decode(), ImageRecord.parse(value)) for key, value in index_records(path)]


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [(["a.bin"], "BinFile"), (["a.lmdb"], "LMDB"), (["a", "--format", "lmdb"], "LMDB")],
)
def test_a_packed_folder_has_its_images_and_classes(singa, photos, arguments, kind):
    if kind == "LMDB":
        need("lmdb")
    out = arguments[0]
    assert singa("pack", photos, *arguments) == (0, f"Packed 4 images of 2 classes into {out}")
    assert (record_format(out), sorted(os.listdir())) == (kind, [out, "photos"])
    for (key, record), (name, colour) in zip(records(out), COLOURS.items(), strict=True):
        assert key.endswith(name) and record.shape == (3, 20, 40)
        assert (record.label, record.label_name) == (name.startswith("tea"), name.split("/")[0])
        np.testing.assert_allclose(record.image().getpixel((0, 0)), colour, atol=3)
    assert records(out)[0][1].pixel == (photos / "café/a b.JPG").read_bytes()
    code, text = singa("inspect", out)
    assert code == 0 and f"{kind}, 4 records (4 of them images)" in text and "\n1 tea 2" in text


def test_a_list_keeps_its_order_repeats_and_numbers(singa, photos):
    need("lmdb")
    lines = "tea/c.bmp 7\r\ncafé/a b.JPG 3\r\ntea/c.bmp 10\r\n"
    (photos / "list.txt").write_bytes(lines.encode("cp1252"))
    options = "--encoding", "cp1252", "--size", 5
    assert singa("pack", photos / "list.txt", "a.lmdb", *options)[0] == 0
    found = [(record.label, record.shape, record.size()) for _, record in records("a.lmdb")]
    assert found == [(label, (3, 5, 10), (10, 5)) for label in (7, 3, 10)]


def test_packed_records_train_as_their_folder_does(singa, photos):
    singa("pack", photos, "a.bin")
    assert data.load("a.bin", val=0.5).classes == data.load(photos, val=0.5).classes


def test_a_bad_image_stops_packing_unless_skipped(singa, photos):
    (photos / "tea/bad.png").write_bytes(b"not an image")
    code, text = singa("pack", photos, "a.bin")
    assert code == 2 and "bad.png is not an image" in text and "--skip-bad" in text
    assert os.listdir() == ["photos"]
    code, text = singa("pack", photos, "a.bin", "--skip-bad")
    assert code == 0 and "skipped 1" in text and len(records("a.bin")) == 4


def test_packing_overwrites_nothing(singa, photos):
    before = (photos / "tea/c.bmp").read_bytes()
    assert singa("pack", photos, photos / "tea/c.bmp")[0] == 2
    assert (photos / "tea/c.bmp").read_bytes() == before


@pytest.mark.parametrize(
    ("name", "code", "parts"),
    [
        ("binfile/keyed.bin", 0, ["BinFile, 3 records, 28 bytes", "second 11 hello world"]),
        ("binfile/empty.bin", 0, ["BinFile, 0 records"]),
        ("binfile/torn.bin", 0, ["2 records", "warning: ", "record 2 (at byte 61) is cut short"]),
        ("binfile/torn_then_appended.bin", 2, ["error: ", "record 2"]),
        ("text/lines.txt", 0, ["TextFile, 6 records", "... and 1 more"]),
        ("images/hwc.bin", 0, ["img0.jpg", "image (12, 16, 3), label 7"]),
        ("snapshot/v1_0", 0, ["v1_0.model: snapshot, 5 tensors, 47 elements"]),
        ("snapshot/v2_0.desc", 0, ["precise float64 (3,)"]),
        ("snapshot/v3_0.bin", 0, ["permuted float32 (3, 4, 2)"]),
        ("feedforward/net_1_0.pickle", 0, ["pickle, 8 tensors", "conv1_weight float32 (4, 27)"]),
        ("feedforward/net_2_0.pickle", 0, ["SINGA_VERSION: 1200"]),
        ("states/cnn.zip", 0, ["fc.W float32 (16, 5)", "epoch (auxiliary) int32 (1,)"]),
        ("lmdb/db/data.mdb", 2, ["unlike any"]),
        ("binfile", 2, ["neither a run nor an LMDB"]),
        ("missing", 2, ["missing: No such file"]),
    ],
)
def test_inspecting_singas_files(singa, samples, name, code, parts):
    ended, text = singa("inspect", samples / name)
    assert ended == code
    assert all(part in text for part in parts), text


def test_inspecting_safetensors(singa):
    save_file({"a": np.zeros((2, 3), np.float16), "b": np.zeros(1)}, "w", {"note": "hello"})
    lines = singa("inspect", "w", "--limit", 1)[1].splitlines()
    assert lines[0] == "w: safetensors, 2 tensors, 7 elements"
    assert lines[2:] == ["a F16 (2, 3)", "... and 1 more; --limit shows them", "note: hello"]
    os.truncate("w", os.path.getsize("w") - 1)
    code, text = singa("inspect", "w")
    assert code == 2 and "w is damaged" in text


def test_inspecting_a_run(singa):
    class Net(model.Model):
        def __init__(self):
            super().__init__()
            self.out = layer.Linear(2)

        def forward(self, x):
            return self.out(x)

    Net().fit(tensor.to_numpy(tensor.random((20, 3))), np.arange(20) % 2, epochs=2, out="run")
    code, text = singa("inspect", "run")
    assert code == 0
    assert all(part in text for part in ["2 finished epochs", "val_loss", "out.W F32 (3, 2)"]), text


def test_a_files_text_cannot_steer_the_terminal(singa):
    with io.BinFileWriter("a") as writer:
        writer.write("\x1b[2J[bold]", b"\xff\x07")
    assert r"\x1b[2J[bold] 2 \xff\x07" in singa("inspect", "a")[1]
