"""Folders, spreadsheets and records as people have them, through the whole command."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.optional import need
from support.runs import metrics, outcome, read_csv

COLOURS = {"café": (200, 40, 40), "Größe": (30, 60, 210), "grey": (120, 120, 120)}
QUICK = "--epochs", 4, "--batch-size", 8


def save_in_every_way(folder, colour, rng):
    def picture():
        return Image.fromarray((colour + rng.integers(-25, 25, (14, 18, 3))).astype(np.uint8))

    sideways = Image.Exif()
    sideways[0x0112] = 6
    (folder / "nested").mkdir(parents=True)
    picture().save(folder / "plain.jpg")
    picture().save(folder / "UPPER.JPG", "JPEG")
    picture().save(folder / "really a png.JPEG", "PNG")
    picture().save(folder / "nested" / "old.bmp")
    picture().convert("CMYK").save(folder / "print.jpeg")
    picture().quantize(16).save(folder / "palette.png")
    picture().convert("RGBA").save(folder / "alpha.PNG")
    picture().save(folder / "rotated.jpg", exif=sideways)
    if len(set(colour)) == 1:
        Image.fromarray(np.asarray(picture())[..., 0] * np.uint16(257)).save(folder / "deep.png")
    for litter in ".DS_Store", "Thumbs.db", "._plain.jpg", "desktop.ini":
        (folder / litter).write_bytes(b"\0\5\26\7")


def test_a_messy_folder_trains_and_predicts(singa):
    rng = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        save_in_every_way(Path("my photos", name), colour, rng)
    before = sorted(Path("my photos").rglob("*"))
    singa("train", "--data", "my photos", "--epochs", 10, "--batch-size", 8)
    lines = [line.split("\t") for line in singa("predict", "runs/1", "my photos").out.splitlines()]
    assert len(lines) == 25
    assert [name for _, name, _ in lines] == [Path(source).parts[1] for source, _, _ in lines]
    assert singa("evaluate", "runs/1", "--data", "my photos").out.startswith("Accuracy: 1.0000")
    assert sorted(Path("my photos").rglob("*")) == before


def test_a_broken_image_is_named_or_skipped_on_request(singa, photos):
    broken = photos / "red" / "5.png"
    broken.write_bytes(broken.read_bytes()[:200])
    error = singa("train", "--data", photos, code=2).err
    assert str(broken) in error and "--skip-bad" in error
    assert "5.png" in singa("train", "--data", photos, "--skip-bad", "--epochs", 1).out
    assert str(broken) in singa("predict", "runs/1", photos, "--out", "a.csv", code=2).err
    assert not Path("a.csv").exists()
    (photos / "red" / "empty.jpg").touch()
    skipping = singa("predict", "runs/1", photos, "--skip-bad")
    assert str(broken) in skipping.err and "empty.jpg is an empty file" in skipping.err
    assert len(skipping.out.splitlines()) == len(list(photos.rglob("*.png"))) - 1
    assert "No image is readable" in singa("predict", "runs/1", broken, "--skip-bad", code=2).err
    assert "5.png" in singa("evaluate", "runs/1", "--data", photos, "--skip-bad").err


def test_a_run_inside_the_data_folder_is_not_taken_for_data(singa, photos, monkeypatch):
    monkeypatch.chdir(photos)
    singa("train", "--data", ".", "--epochs", 1)
    singa("resume", "runs/1", "--epochs", 2)
    assert len(metrics("runs/1")) == 2


def test_validation_data_may_be_another_folder(singa, photos):
    shutil.copytree(photos, "held out", ignore=shutil.ignore_patterns("[1-9]*"))
    singa("train", "--data", photos, "--val", "held out", "--epochs", 1)
    sources = [Path(row[0]) for row in read_csv("runs/1/validation.csv")[1:]]
    assert sorted(sources) == sorted(Path("held out").absolute().glob("*/0.png"))


@pytest.mark.parametrize("name", ["photos.bin", "photos.lmdb"])
def test_packed_records_train(singa, photos, name):
    if name.endswith("lmdb"):
        need("lmdb")
    singa("pack", photos, name)
    singa("train", "--data", name, *QUICK)
    assert metrics("runs/1")[-1]["val_accuracy"] == 1
    assert singa("evaluate", "runs/1", "--data", name).out.startswith("Accuracy: 1.0000")


def lines(rows, delimiter):
    return "".join(delimiter.join(row) + "\r\n" for row in rows)


def test_spreadsheets_give_the_clean_files_result(singa, rows, table):
    commas = [[cell.replace(".", ",") for cell in row] for row in rows]
    padded = [["Sales", "", "", ""], [""] * 4, *([*row, ""] for row in rows), [""] * 4]
    moved = [[row[2], str(number % 7), *row[:2]] for number, row in enumerate(rows)]
    saved = {
        "with a mark": (lines(rows, ",").encode("utf-8-sig"), []),
        "european": (lines(commas, ";").encode("cp1252"), ["--encoding", "cp1252"]),
        "unicode text": (lines(rows, "\t").encode("utf-16"), ["--encoding", "utf-16"]),
        "titled": (lines(padded, ",").encode(), []),
        "quoted": (lines([[f'"{cell}"' for cell in row] for row in rows], ",").encode(), []),
        "rearranged": (lines(moved, ",").encode(), ["--label", "sold", "--ignore", "0"]),
    }

    def result(path, *options):
        singa("train", "--data", path, "--epochs", 1, "--out", path.stem, *options)
        encoding = options if "--encoding" in options else ()
        predicted = singa("predict", path.stem, path, *encoding).out.splitlines()
        return outcome(path.stem), [line.split("\t")[1:] for line in predicted]

    clean = result(table)
    for name, (contents, options) in saved.items():
        (path := Path(f"{name}.csv")).write_bytes(contents)
        assert result(path, *options) == clean, name


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"1.5,K\xf6ln,no\n", "--encoding"),
        (b"1.5,Oslo,no,extra\n", "152"),
        (b"ten,Oslo,no\n", "152"),
    ],
)
def test_a_spoilt_spreadsheet_is_refused_with_the_cause(singa, table, line, message):
    table.write_bytes(table.read_bytes() + line)
    error = singa("train", "--data", table, code=2).err
    assert table.name in error and message in error


def test_users_text_stays_text(singa, rows):
    names = {"yes": "=1+1", "no": "<b>[red]\x1b[2J&"}
    renamed = [[price, town, names.get(sold, sold)] for price, town, sold in rows]
    Path("odd.csv").write_text(lines(renamed, ","), "utf-8", newline="")
    printed = singa("train", "--data", "odd.csv", "--epochs", 2).out
    printed += singa("evaluate", "runs/1").out + singa("predict", "runs/1", "odd.csv").out
    assert "\x1b" not in printed and "\t<b>[red]\\x1b[2J&\t" in printed and "\t=1+1\t" in printed
    page = Path("runs/1/report.html").read_text("utf-8")
    assert "&lt;b&gt;[red]" in page and "<b>[red]" not in page
    singa("predict", "runs/1", "odd.csv", "--out", "out.csv")
    for path in "out.csv", "runs/1/validation.csv":
        assert {row[1] for row in read_csv(path)[1:]} == {"'=1+1", names["no"]}
