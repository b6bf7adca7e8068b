"""Data layers and mean files."""

import io
from itertools import islice

import numpy as np
import pytest
from PIL import Image

from singa import converter, tensor
from singa.io import LMDBWriter
from singa.proto import caffe_pb2
from support.caffe import FIXTURES, assert_close, written
from support.optional import need

TRAIN = FIXTURES / "train"
DATA = np.load(TRAIN / "data.npz")
PIXELS, MEAN = DATA["pixels_bgr"], DATA["mean"].reshape(3, 6, 7)
MEAN_FILE = f'mean_file: "{(TRAIN / "mean.binaryproto").as_posix()}"'


def batches(folder, source, transform="", old="", phase="TEST", count=1):
    need("lmdb")
    text = f"""layer {{ name: "in" type: "Data" top: "x" top: "y" transform_param {{ {transform} }}
        data_param {{ source: "{source.as_posix()}" backend: LMDB batch_size: 4 {old} }} }}"""
    found = islice(converter.load_caffe(written(folder, text), phase=phase).batches(), count)
    return [np.concatenate([*map(tensor.to_numpy, tops)]) for tops in zip(*found, strict=True)]


def database(folder, *datums):
    need("lmdb")
    with LMDBWriter(folder / "db") as writer:
        for key, datum in enumerate(datums):
            writer.write(str(key), caffe_pb2.Datum(**datum).SerializeToString())
    return folder / "db"


def test_the_mean_file():
    np.testing.assert_array_equal(converter.read_mean(TRAIN / "mean.binaryproto"), MEAN)
    with pytest.raises(ValueError, match="mean file"):
        converter.read_mean(TRAIN / "initial.caffemodel")


@pytest.mark.parametrize("source", ["lmdb", "lmdb_png"])
def test_records_come_in_order_and_wrap_round(source, tmp_path):
    x, y = batches(tmp_path, TRAIN / source, count=3)
    np.testing.assert_array_equal(x, PIXELS[np.arange(12) % 10])
    np.testing.assert_array_equal(y, DATA["labels"][np.arange(12) % 10])


@pytest.mark.parametrize("place", ["transform", "old"])
def test_the_test_phase_crops_image_and_mean_at_the_centre(place, tmp_path):
    x, _ = batches(tmp_path, TRAIN / "lmdb", **{place: f"{MEAN_FILE} crop_size: 3 scale: 0.5"})
    assert_close(x, (PIXELS - MEAN)[:4, :, 1:4, 2:5] / 2)


def test_training_crops_anywhere_and_mirrors_some(tmp_path):
    transform = "mean_value: [1, 2, 3] crop_size: 5 mirror: true"
    x, _ = batches(tmp_path, TRAIN / "lmdb", transform, phase="TRAIN", count=40)
    seen = []
    for n, crop in enumerate(x + np.reshape([1, 2, 3], (3, 1, 1))):
        for top, left, flip in np.ndindex(2, 3, 2):
            part = PIXELS[n % 10, :, top : top + 5, left : left + 5]
            seen += [(top, left, flip)] * np.array_equal(crop, part[..., :: 1 - 2 * flip])
    assert (len(seen), len(set(seen))) == (160, 12)


def test_float_data(tmp_path):
    datum = {"channels": 1, "height": 1, "width": 2, "float_data": [0.5, -3]}
    assert_close(batches(tmp_path, database(tmp_path, datum))[0], np.tile([0.5, -3], (4, 1, 1, 1)))


@pytest.mark.parametrize(("transform", "channels"), [("", 1), ("force_color: true", 3)])
def test_a_grey_picture_keeps_one_channel(transform, channels, tmp_path):
    Image.fromarray(PIXELS[0, 0]).save(picture := io.BytesIO(), "PNG")
    source = database(tmp_path, {"data": picture.getvalue(), "encoded": True})
    assert_close(
        batches(tmp_path, source, transform)[0], np.tile(PIXELS[0, 0], (4, channels, 1, 1))
    )


@pytest.mark.parametrize(
    ("second", "transform", "message"),
    [
        ({"data": b"abc"}, "", "record '1'.*3 values"),
        ({"data": b"ab", "width": 1}, "", r"shapes \(1, 2, 2\) and \(1, 2, 1\)"),
        ({"encoded": True}, "", "record '1'.*not an image"),
        ({}, "crop_size: 3", "crop_size: 3"),
        ({}, MEAN_FILE, r"mean of shape \(3, 6, 7\)"),
    ],
    ids=["short", "resized", "no picture", "crop", "mean"],
)
def test_a_record_that_does_not_fit_is_named(second, transform, message, tmp_path):
    first = {"channels": 1, "height": 2, "width": 2, "data": b"abcd"}
    with pytest.raises(ValueError, match=message):
        batches(tmp_path, database(tmp_path, first, first | second), transform)
