from collections import namedtuple

import numpy as np
import pytest
from PIL import Image

from singa._cli import main

Result = namedtuple("Result", "code out err")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def singa(capsys):
    """Runs the command in this process. It must succeed unless another `code` is given."""

    def run(*arguments, code=0):
        capsys.readouterr()
        result = Result(main([str(argument) for argument in arguments]), *capsys.readouterr())
        assert result.code == code, result.err
        return result

    return run


@pytest.fixture
def photos(tmp_path):
    """Twelve noisy pictures each of red, green and blue."""
    rng, folder = np.random.default_rng(0), tmp_path / "my photos"
    for channel, name in enumerate(["red", "green", "blue"]):
        (folder / name).mkdir(parents=True)
        for number in range(12):
            pixels = rng.integers(0, 70, (12, 15, 3), np.uint8)
            pixels[..., channel] += 180
            Image.fromarray(pixels).save(folder / name / f"{number}.png")
    return folder


@pytest.fixture
def rows():
    """A table in which high prices mostly stay unsold."""
    rng = np.random.default_rng(1)
    prices = rng.uniform(0, 20, 150).round(2)
    sold = np.where(prices + rng.normal(0, 1.5, 150) < 10, "yes", "no")
    towns = rng.choice(["Köln", "Lyon", "Oslo"], 150)
    return [
        ["price", "town", "sold"],
        *map(list, zip(prices.astype(str), towns, sold, strict=True)),
    ]


@pytest.fixture
def table(tmp_path, rows):
    path = tmp_path / "sales.csv"
    path.write_text("".join(",".join(row) + "\n" for row in rows), "utf-8")
    return path
