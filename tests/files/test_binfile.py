import json
import pickle
import random
import struct
import subprocess
import sys
import time
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from singa import io
from singa.io._index import index_records, record_format
from support.damage import mutations


def pairs(entries):
    return [(bytes.fromhex(entry["key"]), bytes.fromhex(entry["value"])) for entry in entries]


def expected(samples, name):
    return json.loads((samples / "binfile/expected.json").read_text())[name]


def read(path):
    with io.BinFileReader(path) as reader:
        return list(reader)


def write(path, records, *options):
    with io.BinFileWriter(path, *options) as writer:
        return [writer.write(*record) for record in records]


def framed(key, value):
    head = b"sg\1\0" + struct.pack("<Q", len(key)) + key if key else b"sg\0\0"
    return head + struct.pack("<Q", len(value)) + value


@pytest.mark.parametrize("name", ["keyed.bin", "mixed.bin", "empty.bin", "appended.bin"])
def test_singas_files_give_their_records(samples, name):
    records = pairs(expected(samples, name)["records"])
    with io.BinFileReader(samples / "binfile" / name) as reader:
        assert (list(reader), reader.count()) == (records, len(records))
    assert list(index_records(samples / "binfile" / name)) == records


@pytest.mark.parametrize("name", ["keyed.bin", "mixed.bin", "empty.bin"])
def test_our_files_are_singas_byte_for_byte(samples, tmp_path, name):
    case, path = expected(samples, name), tmp_path / name
    path.write_bytes(b"emptied by create")
    assert write(path, pairs(case["written"])) == case["write_returned"]
    assert path.read_bytes() == (samples / "binfile" / name).read_bytes()


def test_appending_creates_the_file_and_adds_to_it(samples, tmp_path):
    records, path = pairs(expected(samples, "appended.bin")["records"]), tmp_path / "a"
    write(path, records[:3], "append")
    write(path, records[3:], "append")
    assert path.read_bytes() == (samples / "binfile/appended.bin").read_bytes()


def test_a_torn_tail_is_a_warning(samples):
    with pytest.warns(io.TornRecordWarning, match=r"torn\.bin: record 2 "):
        records = read(samples / "binfile/torn.bin")
    assert records == pairs(expected(samples, "torn.bin")["complete_records"])


def test_what_singa_appended_to_a_torn_file_is_an_error_and_never_a_record(samples):
    name = "torn_then_appended.bin"
    with io.BinFileReader(samples / "binfile" / name) as reader:
        assert [reader.read(), reader.read()] == pairs(expected(samples, name)["intact_records"])
        for _ in range(2):
            with pytest.raises(io.FormatError, match=r"appended\.bin: record 2 "):
                reader.read()


@pytest.mark.parametrize("last", [(b"key", b"value"), (b"", b"v"), (b"k", framed(b"", b"v") * 2)])
def test_a_cut_at_any_byte_of_the_last_record_loses_only_that_one(tmp_path, last):
    path, whole = tmp_path / "a", [(b"a", b"1"), (b"", b"22")]
    for size in range(1, len(framed(*last))):
        path.write_bytes(b"".join(framed(*record) for record in whole) + framed(*last)[:size])
        with io.BinFileReader(path) as reader, pytest.warns(io.TornRecordWarning):
            assert (list(reader), reader.count()) == (whole, 2)
        with pytest.warns(io.TornRecordWarning):
            write(path, [("new", "é")], "append")
        assert read(path) == [*whole, (b"new", "é".encode())]


def test_appending_keeps_the_records_behind_a_damaged_length(tmp_path):
    path = tmp_path / "a"
    tail = b"sg\0\0" + struct.pack("<Q", 9999) + b"2" + framed(b"c", b"3")
    path.write_bytes(framed(b"a", b"1") + tail)
    with pytest.warns(io.TornRecordWarning, match="moved to"):
        write(path, [], "append")
    assert [spare.read_bytes() for spare in tmp_path.glob("a.torn-*")] == [tail]


def test_appending_to_another_kind_of_file_leaves_it_alone(tmp_path):
    (path := tmp_path / "notes.txt").write_bytes(b"my notes")
    with pytest.raises(io.FormatError, match="not a BinFile"):
        io.BinFileWriter(path, "append")
    assert (path.read_bytes(), record_format(path)) == (b"my notes", None)


WRITER = """
import sys
from singa import io
with io.BinFileWriter(sys.argv[1], "append", capacity=1000) as writer:
    for number in range(int(sys.argv[2]), 10**5):
        writer.write(str(number), bytes([number % 251]) * (1 + number * 997 % 5000))
        if number % 7 == 0:
            writer.flush()
            print(number, flush=True)
"""


@pytest.mark.filterwarnings("ignore::singa.io.TornRecordWarning")
def test_a_killed_writer_loses_no_flushed_record(tmp_path):
    path, count, rng = tmp_path / "a", 0, random.Random(0)
    for _ in range(3):
        command = [sys.executable, "-c", WRITER, path, str(count)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
            reports = writer.stdout.readline()
            time.sleep(rng.random() / 100)
            writer.kill()
            flushed = int((reports + writer.stdout.read()).split()[-1])
        records = read(path)
        count = len(records)
        assert count > flushed
        for number, record in enumerate(records):
            assert record == (b"%d" % number, bytes([number % 251]) * (1 + number * 997 % 5000))


@given(
    records=st.lists(st.tuples(st.binary(max_size=9), st.binary(min_size=1, max_size=99))),
    capacity=st.integers(1, 64),
)
def test_capacity_is_no_limit(tmp_path, records, capacity):
    write(tmp_path / "a", records, "create", capacity)
    with io.BinFileReader(tmp_path / "a", capacity) as reader:
        assert list(reader) == records


def test_a_damaged_file_gives_an_error_or_records_that_it_holds(samples, tmp_path):
    path, outcomes = tmp_path / "a", set()
    for data in mutations((samples / "binfile/appended.bin").read_bytes(), 400):
        path.write_bytes(data)
        try:
            with warnings.catch_warnings(record=True) as torn:
                warnings.simplefilter("always")
                records = read(path)
        except io.FormatError as error:
            assert f"{path}: record " in str(error)
            outcomes.add("error")
        else:
            assert all(key in data and value in data for key, value in records)
            assert torn or sum(len(framed(*record)) for record in records) == len(data)
            outcomes.add("torn" if torn else "read")
    assert outcomes == {"error", "torn", "read"}


def test_lengths_are_checked_before_anything_is_allocated(tmp_path):
    (path := tmp_path / "a").write_bytes(b"sg\0\0" + struct.pack("<Q", 2**31) + b"x")
    tracemalloc.start()
    with pytest.warns(io.TornRecordWarning):
        records = read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert records == [] and peak < 2**20
    path.write_bytes(b"sg\0\0" + struct.pack("<Q", 2**60) + b"x")
    with pytest.raises(io.FormatError, match="2 GiB"):
        read(path)


def test_an_index_serves_threads_and_survives_pickling(tmp_path):
    records = [(b"%d" % n, b"x" * (n + 1)) for n in range(200)]
    write(tmp_path / "a", records)
    index = pickle.loads(pickle.dumps(index_records(tmp_path / "a")))
    order = random.Random(0).sample(range(200), 200)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(index.__getitem__, order)) == [records[n] for n in order]
    write(tmp_path / "a", records[:1])
    with pytest.raises(io.FormatError, match="has changed"):
        index[5]
