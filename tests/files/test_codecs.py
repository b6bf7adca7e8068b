import json
from io import BytesIO

import numpy as np
import pytest
from PIL import Image, JpegImagePlugin

from singa import io
from singa.io._image_records import ImageRecord
from singa.proto import io_pb2
from singa.tensor import from_numpy, to_numpy
from support.damage import mutations


def values(path):
    with io.BinFileReader(path) as reader:
        return [value for _, value in reader]


@pytest.fixture
def images(samples):
    with np.load(samples / "images/expected.npz") as arrays:
        return dict(arrays)


@pytest.mark.parametrize("stored", ["chw", "hwc"])
@pytest.mark.parametrize("order", ["CHW", "HWC"])
def test_singas_jpegs_decode_in_the_decoders_order(samples, images, stored, order):
    for n, value in enumerate(values(samples / f"images/{stored}.bin")):
        image, label = map(to_numpy, io.JPGDecoder(order).decode(value))
        np.testing.assert_allclose(
            image, images[f"decoded_{order.lower()}"][n], atol=3, strict=True
        )
        np.testing.assert_array_equal(label, images["labels"][n : n + 1], strict=True)


@pytest.mark.parametrize("order", ["CHW", "HWC"])
def test_our_records_hold_what_singas_hold(samples, images, order, dev):
    source = images["source_chw"][0]
    image = from_numpy(source if order == "CHW" else source.transpose(1, 2, 0), dev)
    value = io.JPGEncoder(order).encode([image, from_numpy(images["labels"][:1], dev)])
    singas = values(samples / f"images/{order.lower()}.bin")[0]
    ours, theirs = map(io_pb2.ImageRecord.FromString, (value, singas))
    assert (ours.shape, ours.label) == (theirs.shape, theirs.label)
    ours, theirs = (Image.open(BytesIO(record.pixel)) for record in (ours, theirs))
    assert ours.quantization == theirs.quantization
    assert JpegImagePlugin.get_sampling(ours) == JpegImagePlugin.get_sampling(theirs)
    np.testing.assert_allclose(np.asarray(ours, int), np.asarray(theirs), atol=4)


def test_setup_takes_the_messages_defaults():
    encoder, decoder = io.JPGEncoder(), io.JPGDecoder("HWC")
    encoder.setup(io_pb2.EncoderConf())
    decoder.setup(io_pb2.DecoderConf(has_label=False))
    value = encoder.encode([from_numpy(np.zeros((4, 5, 3))), from_numpy([1])])
    assert [t.shape for t in decoder.decode(value)] == [(3, 4, 5)]
    (rows := io.CSVDecoder()).setup(io_pb2.DecoderConf())
    assert [to_numpy(t).tolist() for t in rows.decode("1,2")] == [[2], [1]]
    with pytest.raises(TypeError, match="DecoderConf"):
        decoder.setup(io_pb2.EncoderConf())


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ([np.zeros((4, 5, 3))], "CHW image with 3 channels"),
        ([np.full((3, 2, 2), 256.0)], "0 to 255"),
        ([np.full((3, 2, 2), np.nan)], "0 to 255"),
        ([np.zeros((3, 2, 2)), [1, 2]], "one whole number"),
        ([np.zeros((3, 1, 70_000))], "65,500"),
    ],
)
def test_the_encoder_refuses_what_a_jpeg_cannot_hold(data, cause):
    with pytest.raises(ValueError, match=cause):
        io.JPGEncoder().encode([from_numpy(array) for array in data])


def test_raw_pixels_are_rgb():
    rgb = np.arange(60, dtype=np.uint8).reshape(4, 5, 3)
    rgb[0, 0] = 0xFF, 0xD8, 0xFF  # as a JPEG begins
    grey = np.dstack([rgb[..., 0]] * 3)
    for stored, picture in [(rgb.transpose(2, 0, 1), rgb), (rgb, rgb), (rgb[..., 0], grey)]:
        value = io_pb2.ImageRecord(shape=stored.shape, pixel=stored.tobytes()).SerializeToString()
        np.testing.assert_array_equal(np.asarray(ImageRecord.parse(value).image()), picture)
        assert ImageRecord.parse(value).size() == (5, 4)
        (image,) = io.JPGDecoder("HWC").decode(value)
        np.testing.assert_array_equal(to_numpy(image), picture[..., ::-1])


def test_a_damaged_record_gives_an_error_or_an_image(samples):
    errors = 0
    for value in mutations(values(samples / "images/chw.bin")[0], 300, range(40)):
        try:
            assert io.JPGDecoder().decode(value)[0].shape[0] == 3
        except io.FormatError:
            errors += 1
    assert 0 < errors < 300


def test_csv_lines_match_singas_where_those_lose_nothing(samples):
    cases = json.loads((samples / "csv/expected.json").read_text())
    exact = {1: "0,1234567,1e-05,0.0001,3.1415927", 2: "1234567,100000,-0,1e+10"}
    for n, case in enumerate(cases["encode"]):
        label = [] if case["label"] is None else [from_numpy([case["label"]])]
        data = [from_numpy(np.float32(case["data"])), *label]
        assert io.CSVEncoder().encode(data).decode() == exact.get(n, case["line"])
    for case in cases["decode"][:4]:
        data, *label = map(to_numpy, io.CSVDecoder(case["has_label"]).decode(case["line"]))
        np.testing.assert_array_equal(data, np.float32(case["data"]), strict=True)
        assert [array.tolist() for array in label] == [[case["label"]]] * case["has_label"]
    for case in cases["decode"][4:]:  # SINGA shifts their values
        with pytest.raises(io.FormatError):
            io.CSVDecoder(case["has_label"]).decode(case["line"])
    with io.TextFileReader(samples / "csv/rows.csv") as reader:
        assert [line.decode() for _, line in reader] == [c["line"] for c in cases["encode"][:2]]


@pytest.mark.parametrize("line", ["3,1.5,-2\r", '"3","1.5","-2"', " 3.0 , 15E-1 , -2. ,,"])
def test_csv_as_spreadsheets_save_it_is_read(line):
    sample = io.CSVDecoder(has_label=True).decode(line)
    assert [to_numpy(t).tolist() for t in sample] == [[1.5, -2], [3]]


@pytest.mark.parametrize(
    "line",
    ["3;1,5;2", "3\t1.5", "3 1.5", "label,x", '3,"1,234.5"', "3,1\r4,2", "", "3", "9" * 20 + ",1"],
)
def test_csv_that_cannot_be_a_sample_is_refused(line):
    with pytest.raises(io.FormatError, match="The line"):
        io.CSVDecoder(has_label=True).decode(line)


@pytest.mark.parametrize("cell", ["", "abc", "2x", "1e39", "-1e999"])
def test_a_cell_that_is_no_float32_is_named(cell):
    with pytest.raises(io.FormatError, match=f"'{cell}' in cell 3"):
        io.CSVDecoder(has_label=True).decode(f"1,2,{cell},4")


def test_every_float_and_label_reads_back():
    bits = np.random.default_rng(0).integers(0, 2**32, 50_000, np.uint32).view(np.float32)
    row = np.float32([np.nan, np.inf, -np.inf, np.finfo("f4").max, *bits[np.isfinite(bits)]])
    line = io.CSVEncoder().encode([from_numpy(row), from_numpy([2**31 - 1])])
    data, label = io.CSVDecoder(has_label=True).decode(line)
    np.testing.assert_array_equal(to_numpy(data), row)
    assert int(label) == 2**31 - 1
