"""What all readers and writers share, and what is particular to TextFile and LMDB."""

import json
import os
import pickle
import shutil
import sys

import pytest

from singa import io
from singa.io import _lmdb
from singa.io._index import index_records
from support.damage import mutations
from support.optional import need


@pytest.fixture(params=["BinFile", "TextFile", "LMDB"])
def kind(request):
    if request.param == "LMDB":
        need("lmdb")
    return getattr(io, f"{request.param}Reader"), getattr(io, f"{request.param}Writer")


@pytest.fixture
def lmdb():
    return need("lmdb")


def expected(samples, folder):
    case = json.loads((samples / folder / "expected.json").read_text())
    return case["written"], [(key.encode(), value.encode()) for key, value in case["records"]]


RECORDS = [(b"0", b"a"), (b"1", b"b"), (b"2", b"c")]


def test_only_read_and_seek_move_the_position(kind, tmp_path):
    Reader, Writer = kind
    with Writer(tmp_path / "a") as writer:
        assert all(writer.write(*record) for record in RECORDS)
    with Reader(tmp_path / "a") as reader:
        assert reader.path == writer.path == str(tmp_path / "a")
        assert reader.read() == RECORDS[0]
        assert reader.count() == 3
        assert list(zip(reader, reader, strict=True)) == [(record, record) for record in RECORDS]
        assert [reader.read() for _ in range(4)] == [*RECORDS[1:], None, None]
        reader.seek_to_first()
        assert reader.read() == RECORDS[0]


def test_flushed_records_can_be_read_and_a_dropped_writer_flushes(kind, tmp_path):
    Reader, Writer = kind
    writer = Writer(tmp_path / "a")
    writer.write(*RECORDS[0])
    writer.flush()
    with Reader(tmp_path / "a") as reader:
        assert list(reader) == RECORDS[:1]
    writer.close()
    Writer(tmp_path / "a", "append").write(*RECORDS[1])
    with Reader(tmp_path / "a") as reader:
        assert list(reader) == RECORDS[:2]


def test_misuse_is_explained(kind, tmp_path):
    Reader, Writer = kind
    with pytest.raises(FileNotFoundError):
        Reader(tmp_path / "a")
    with pytest.raises(ValueError, match='"create" or "append"'):
        Writer(tmp_path / "a", "w")
    with Writer(tmp_path / "a") as writer, pytest.raises(TypeError, match="key must be bytes"):
        writer.write(3, "value")
    (reader := Reader(tmp_path / "a")).close()
    reader.close()
    for use in (writer.flush, reader.read, reader.count, lambda: writer.write("k", "v")):
        with pytest.raises(ValueError, match="is closed"):
            use()


def test_text_files_match_singas(samples, tmp_path):
    _, records = expected(samples, "text")
    with io.TextFileWriter(tmp_path / "a") as writer:
        assert all(writer.write(*record) for record in records)  # one is empty
    assert (tmp_path / "a").read_bytes() == (samples / "text/lines.txt").read_bytes()
    with io.TextFileReader(samples / "text/lines.txt") as reader:
        assert (list(reader), reader.count()) == (records, len(records))


@pytest.mark.parametrize("value", ["two\nparts", "ended\n", "\ufeffmarked", b"\xff\xfe"])
def test_a_text_value_that_would_not_read_back_is_refused(tmp_path, value):
    with io.TextFileWriter(tmp_path / "a") as writer:
        with pytest.raises(ValueError, match=r"read back.* write a BinFile"):
            writer.write("", value)
        writer.write("", "next")
    assert (tmp_path / "a").read_bytes() == b"next\n"


def test_text_as_editors_save_it(tmp_path):
    (path := tmp_path / "a").write_text("one", "utf-8-sig")
    with io.TextFileWriter(path, "append") as writer:
        writer.write("", "two")
    with io.TextFileReader(path) as reader:
        assert list(reader) == [(b"0", b"one"), (b"1", b"two")]
        path.write_text("one", "utf-16")
    with io.TextFileReader(path) as reader, pytest.raises(io.FormatError, match="UTF-16"):
        reader.read()


def test_singas_lmdb_is_read_without_writing_beside_it(lmdb, samples):
    records, path = expected(samples, "lmdb")[1], samples / "lmdb/db"
    with io.LMDBReader(path) as reader, io.LMDBReader(path) as second:
        assert list(reader) == list(second) == records
        assert list(pickle.loads(pickle.dumps(index_records(path)))) == records
    assert [file.name for file in path.iterdir()] == ["data.mdb"]


def test_our_lmdb_is_a_plain_one(lmdb, samples, tmp_path):
    written, records = expected(samples, "lmdb")
    with io.LMDBWriter(tmp_path / "db") as writer:
        assert all(writer.write(*record) for record in written)
    with lmdb.open(str(tmp_path / "db")) as environment, environment.begin() as transaction:
        assert list(transaction.cursor()) == records


def test_lmdb_grows_and_flushes_by_itself(lmdb, tmp_path, monkeypatch):
    monkeypatch.setattr(_lmdb, "_PENDING_BYTES", 2**20)
    with io.LMDBWriter(tmp_path / "db") as writer, io.LMDBReader(tmp_path / "db") as reader:
        writer.write(b"k" * 511, b"x" * 25_000_000)
        assert [len(value) for _, value in reader] == [25_000_000]


def test_pages_left_spare_by_an_overwrite_are_no_damage(lmdb, tmp_path):
    with lmdb.open(str(tmp_path)) as environment, environment.begin(write=True) as transaction:
        for size in (50_000, 10):
            transaction.put(b"k", b"v" * size)
    with io.LMDBReader(tmp_path) as reader:
        assert list(reader) == [(b"k", b"v" * 10)]


def test_an_lmdb_cut_at_any_page_is_an_error(lmdb, tmp_path):
    with io.LMDBWriter(tmp_path / "db") as writer:
        for size in (1, 2, 3, 4, 5, 50_000):  # so that the last pages are the large value's
            writer.write("k", b"v" * size)
            writer.flush()
    for size in reversed(range(0, os.path.getsize(tmp_path / "db/data.mdb"), 4096)):
        os.truncate(tmp_path / "db/data.mdb", size)
        with pytest.raises(io.FormatError, match="damaged"):
            io.LMDBReader(tmp_path / "db")


def test_lmdb_refusals(lmdb, tmp_path):
    with pytest.raises(FileNotFoundError):
        io.LMDBWriter(tmp_path / "db", "append")
    with io.LMDBWriter(tmp_path / "db") as writer:
        for key in ("", "k" * 512):
            with pytest.raises(ValueError, match="1 to 511 bytes"):
                writer.write(key, "value")
    with pytest.raises(FileExistsError):
        io.LMDBWriter(tmp_path / "db")
    with io.LMDBReader(tmp_path / "db"), pytest.raises(ValueError, match="Close its readers"):
        io.LMDBWriter(tmp_path / "db", "append")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "lmdb", None)
    with pytest.raises(ImportError, match=r"\.\[lmdb\]"):
        io.LMDBWriter(tmp_path / "db")
    assert not (tmp_path / "db").exists()


def test_a_damaged_lmdb_gives_an_error_or_records_that_it_holds(lmdb, tmp_path):
    with io.LMDBWriter(tmp_path / "db") as writer:
        for number in range(60):
            writer.write(f"key {number}", b"v" * (9000 if number == 7 else 100))
    whole, errors = (tmp_path / "db/data.mdb").read_bytes(), 0
    headers = [at for at in range(len(whole)) if at % 4096 < 160]
    for number, data in enumerate(mutations(whole, 300, headers)):
        (path := tmp_path / str(number)).mkdir()
        (path / "data.mdb").write_bytes(data)
        try:
            with io.LMDBReader(path) as reader:
                assert all(key in data and value in data for key, value in reader)
        except (io.FormatError, OSError) as error:
            assert str(path) in str(error)
            errors += 1
        shutil.rmtree(path)
    assert 0 < errors < 300
