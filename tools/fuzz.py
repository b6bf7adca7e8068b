"""Fuzz one of our parsers with atheris: `python tools/fuzz.py TARGET SECONDS`.

A finding is an error that is not the parser's own refusal, a broken promise below, 10 seconds on
one input, or 1 GiB of memory. Its input is saved under `build/fuzz/`; give that file in place of
SECONDS to run it again. Inputs that reached new code are kept there too, for the next run.
"""

import os
import shutil
import sys
import warnings
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np

from singa import layer, tensor

with atheris.instrument_imports(include=["singa"], enable_loader_override=False):
    from singa import data, io, snapshot
    from singa.io._index import index_records
    from singa.io._pickles import read_pickled_arrays
    from singa.model import _zip

ROOT = Path(__file__).resolve().parents[1]
FIXTURES = ROOT / "tests/fixtures"


def binfile(path):
    """Reading, counting and indexing agree, and appending loses nothing."""
    with suppress(io.FormatError), io.BinFileReader(path) as reader:
        records = list(reader)
        assert reader.count() == len(records)
        assert list(map((index := index_records(path)).__getitem__, range(len(index)))) == records
        with io.BinFileWriter(path, "append", capacity=64) as writer:
            writer.write(b"key", b"value")
        with io.BinFileReader(path) as longer:
            assert list(longer) == [*records, (b"key", b"value")]
    for spare in Path().glob("*.torn-*"):
        spare.unlink()


def snapshots(path):
    with suppress(io.FormatError):
        for found in snapshot.Snapshot(path.stem, False).read().values():
            assert tensor.to_numpy(found).nbytes <= 8 * path.stat().st_size


def pickles(path):
    with suppress(io.FormatError):
        read_pickled_arrays(path)


def states(path):
    """Only a `ValueError` of ours names the file."""
    try:
        _zip.load(path, layer.Layer())
    except ValueError as error:
        assert str(path) in str(error)


def image_list(path):
    with suppress(data.DataError):
        found = data.load(path, val=0)
        assert np.isfinite(found.train.inputs()).all()
    with suppress(data.DataError):
        assert data.ImageBatchIter(str(path), 1, list, image_folder=".").num_samples


def table(path):
    """What trains has finite inputs, and a recipe that can be stored and reads the rows alike."""
    try:
        found = data.load(path, val=0)
    except data.DataError:
        return
    assert np.isfinite(inputs := found.train.inputs()).all()
    assert data.Recipe.from_dict(found.recipe.to_dict()) == found.recipe
    with suppress(data.DataError):
        again = data.load_labelled(path, found.recipe)
        assert np.array_equal(again.inputs(), inputs)


def csv_line(path):
    for has_label in (False, True):
        with suppress(io.FormatError):
            assert io.CSVDecoder(has_label).decode(path.read_bytes())[0].size()


def _files(*patterns):
    return [path.read_bytes() for pattern in patterns for path in FIXTURES.glob(pattern)]


def _states():
    _zip.write("input", {}, {"a": np.ones(3, np.float32), "b": np.arange(2, dtype=np.int32)})
    return [Path("input").read_bytes()]


_TABLES = [
    b"Sale\n\nid;price;date;y\n1;1.234,5;31.01.24;a\n2;(7);45322;b\n3;5%;1/2/24;A\n4;;2 Feb 24;b\n",
    b'a,"b c",y\n"$1,200",Oslo,1\n7,oslo,1.0\nNA,"x\ny",2\n1e3,Oslo,2\nTotal,,\n',
    b"t\tx\ty\n2024-01-31T18:00Z\t1\ta\nJan 5, 2024 6:00 pm\t0.5\tb\n20240131\t4\ta\n?\t4\tb\n",
]
_LISTS = [b"p0.png 0\np1.png 0\np2.png 1\np0.png 1\n", b"p0.png;a b\r\np1.png,a b\np2.png\tc\n" * 2]
TARGETS = {
    "binfile": (binfile, lambda: _files("singa-files/binfile/*.bin", "written-by-*/records.bin")),
    "snapshot": (snapshots, lambda: _files("*/snapshot/*.bin", "*/snapshot/*.model", "*/net.bin")),
    "pickle": (pickles, lambda: _files("*/feedforward/*.pickle", "*/net.pickle")),
    "states": (states, _states),
    "image-list": (image_list, lambda: _LISTS),
    "table": (table, lambda: _TABLES),
    "csv-line": (csv_line, lambda: [b'3,1.5,-2e3,"4",inf,x', b"7,0,0.25"]),
}


def main(name, seconds_or_file):
    check, seeds = TARGETS[name]
    (corpus := ROOT / "build/fuzz" / name).mkdir(parents=True, exist_ok=True)
    if seconds_or_file.isdecimal():
        arguments = [f"-max_total_time={seconds_or_file}", str(corpus)]
    else:
        arguments = [os.path.abspath(seconds_or_file)]
    limits = ["-timeout=10", "-rss_limit_mb=1024", "-max_len=4096", "-print_final_stats=1"]

    def run(content):
        (path := Path("input.bin")).unlink(missing_ok=True)  # overwriting would wait for the disk
        path.write_bytes(content)
        check(path)

    shutil.rmtree(scratch := corpus.with_name("scratch"), ignore_errors=True)
    shutil.copytree(FIXTURES / "singa-files/image_list", scratch)
    os.environ["SINGA_CACHE_DIR"] = str(scratch)
    os.chdir(scratch)
    for number, seed in enumerate(seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", RuntimeWarning)  # NumPy's, of an overflow
    atheris.Setup([sys.argv[0], f"-artifact_prefix={corpus}-", *limits, *arguments], run)
    atheris.Fuzz()


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in TARGETS:
        sys.exit(f"{__doc__}\nThe targets are {', '.join(TARGETS)}.")
    main(*sys.argv[1:])
