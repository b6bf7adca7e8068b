"""`singa export` gives a file that predicts in ONNX Runtime what the run predicts."""

import json

import numpy as np
from PIL import Image

from support.onnx_models import in_runtime

# isort: split
import singa
from singa import data, sonnx
from singa._cli import main


def trained(source, run, *options):
    assert main(["train", "--data", str(source), "--out", str(run), "--epochs", "1", *options]) == 0


def check(file, run, inputs, samples, tolerance=1e-5):
    exported = sonnx.load(file)
    notes = {note.key: json.loads(note.value) for note in exported.metadata_props}
    loaded = singa.load_run(run)
    assert data.Recipe.from_dict(notes["recipe"]) == loaded.recipe
    predictions = loaded.predict(inputs, top=9)
    expected = [[p.top[name] for name in notes["classes"]] for p in predictions]
    for count in 1, len(samples):
        (got,) = in_runtime(exported, samples[:count])
        np.testing.assert_allclose(got, expected[:count], atol=tolerance)


def test_images(tmp_path, capsys):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 8, 8, 3), np.uint8)
    files = [tmp_path / "photos" / ("été", "hiver")[i % 2] / f"{i}.png" for i in range(20)]
    for file, image in zip(files, pixels, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)
    run = tmp_path / "run"
    trained(tmp_path / "photos", run, "--size", "8")
    assert main(["export", str(run)]) == 0
    assert capsys.readouterr().out.endswith("model.onnx\n")
    check(run / "model.onnx", run, files, pixels)

    small = tmp_path / "small.onnx"
    assert main(["export", str(run), str(small), "--int8"]) == 0
    assert "On 4 validation samples, int8 moves" in capsys.readouterr().err
    assert small.stat().st_size < 0.4 * (run / "model.onnx").stat().st_size
    check(small, run, files, pixels, 0.02)

    weights = (run / "model.safetensors").read_bytes()
    assert main(["export", str(run), str(run / "model.safetensors")]) == 2
    assert (run / "model.safetensors").read_bytes() == weights


def test_a_table(tmp_path, capsys):
    rows = [("" if i % 7 == 0 else i * 1.5, "ABC"[i % 3], "yn"[i % 2]) for i in range(60)]
    table, run, file = tmp_path / "t.csv", tmp_path / "run", tmp_path / "new" / "t.onnx"
    table.write_text("price,town,sold\n" + "".join("{},{},{}\n".format(*row) for row in rows))
    trained(table, run, "--label", "sold")
    assert main(["export", str(run), str(file)]) == 0
    towns = singa.load_run(run).recipe.columns[1].values
    samples = np.array([[price or np.nan, towns.index(town)] for price, town, _ in rows])
    check(file, run, table, samples)
    assert main(["export", str(run), "--int8"]) == 2
    assert "No layer of the model suits int8" in capsys.readouterr().err
