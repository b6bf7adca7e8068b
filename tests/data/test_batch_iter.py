import json
import os
import random
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from singa import image_tool
from singa.data import DataError, ImageBatchIter
from support.pictures import noise, save

FIXTURES = Path(__file__).parents[1] / "fixtures/singa-files/image_list"


def load(path):
    return [image_tool.load_img(path)]


def take(count, *arguments, **settings):
    iterator = ImageBatchIter(*arguments, **settings)
    iterator.start()
    batches = [next(iterator) for _ in range(count)]
    iterator.end()
    return batches


def test_batches_are_singas():
    expected = np.load(FIXTURES / "expected.npz")

    batches = take(2, FIXTURES / "labels.txt", 2, load, shuffle=False, image_folder=FIXTURES)

    for number, (images, labels) in enumerate(batches):
        np.testing.assert_array_equal(images, expected[f"x{number}"], strict=True)
        np.testing.assert_array_equal(labels, expected[f"y{number}"], strict=True)


def test_labels_stay_text_unless_all_are_digits():
    batches = take(2, FIXTURES / "names.csv", 2, load, False, ",", FIXTURES)

    expected = json.loads((FIXTURES / "expected.json").read_text())["names.csv"]
    assert [labels for _, labels in batches] == expected


def test_lines_may_have_spaces_in_paths_stray_blanks_and_crlf(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("my cat.png", "a.png"):
        save(tmp_path / name, noise(0))
    lines = "\ufeffmy cat.png 1\r\n\r\n  a.png    2  \r\nmy cat.png   3 \r\na.png 4 ignored"
    Path("list").write_bytes(lines.encode())

    assert ImageBatchIter("list", 4, load).num_samples == 4
    assert take(1, "list", 4, load, shuffle=False)[0][1].tolist() == [1, 2, 3, 4]


def test_a_bad_line_is_reported_with_file_and_number(tmp_path):
    (tmp_path / "list.txt").write_text("p0.png 1\n\ngone.png 2\n")

    with pytest.raises(DataError, match=r"list\.txt:3: 'gone\.png 2' names no file"):
        ImageBatchIter(tmp_path / "list.txt", 1, load, image_folder=FIXTURES)


def test_each_pass_is_reshuffled_with_fresh_draws_that_a_seed_reproduces():
    def draw(_):
        return [Image.new("RGB", (1, 1), (random.randrange(256), *np.random.randint(256, size=2)))]

    def passes():
        random.seed(0)
        batches = take(6, FIXTURES / "labels.txt", 3, draw, image_folder=FIXTURES)
        return [(images.tobytes(), tuple(labels)) for images, labels in batches]

    first = passes()
    images, labels = map(set, zip(*first, strict=True))
    assert first == passes()
    assert len(images) == 6
    assert len(labels) > 1
    assert all(sorted(order) == [0, 2, 11] for order in labels)


@pytest.mark.parametrize(
    ("transform", "error", "message"),
    [
        (lambda path: load(path) * 2, DataError, "room for 1"),
        (lambda path: [][0], RuntimeError, r"(?s)IndexError.*p0\.png.*labels\.txt:1"),
        (lambda path: os._exit(3), RuntimeError, "exited with status 3"),
    ],
)
def test_failures_in_the_background_are_raised(transform, error, message):
    with pytest.raises(error, match=message):
        take(1, FIXTURES / "labels.txt", 3, transform, shuffle=False, image_folder=FIXTURES)
